"""Set three tasks of DualGPM at `paper` scale, five epochs each, beside a run of the API authors' own code.

python benchmarks/against_the_authors.py
"""

import cltoolkit as cl

# One seed of the authors' released DualGPM under the same settings: ranks by layer, and accuracy when just learned.
AUTHORS = (([9, 101, 179, 68, 91], 72.0), ([11, 133, 252, 138, 186], 62.6), ([11, 137, 278, 206, 279], 58.0))


def main() -> None:
    result = cl.run("dualgpm", "split-cifar100", "paper", tasks=3, epochs=5, checkpoint=False)
    for task, (ranks, accuracy) in enumerate(AUTHORS):
        print(f"task {task + 1}: ours {result.ranks[task].tolist()}, {result.accuracy[task, task]:.1f} %", end="; ")
        print(f"the authors' {ranks}, {accuracy} %")
    print("Layers that hold their complement at the end:", (result.stored[-1] < result.ranks[-1]).tolist())


if __name__ == "__main__":
    main()
