"""Writes the files that tests/samples/ lacks. A sample is never rewritten: it stands for the files that users have."""

from functools import partial
from pathlib import Path

import torch
from core_tools import trained

import cltoolkit as cl
from cltoolkit import memories, results, storage

SAMPLES = Path(__file__).parents[1] / "samples"
RUNS = {"api": {"rho": 0.9}, "trgp+sd": {"trust_threshold": 0.0}, "adam-nscl": {"cutoff": 10.0}}
MEMORIES = {
    "gpm": cl.GPM,
    "dualgpm": cl.DualGPM,
    "trgp": memories.TRGPMemory,
    "null-space": partial(memories.NullSpace, cutoff=10.0),
    "sd": partial(cl.SpaceDecoupling, settings=cl.Decoupling(15.0, 1.0, 1.0, 0.0, 0.0)),
    "sd-null-space": partial(memories.DecoupledNullSpace, settings=cl.Decoupling(15.0, 1.0, 1.0, 0.0, 0.0)),
}
AXES = torch.eye(5, dtype=torch.float64)  # each sample memory has met axes 0 and 1, and then axes 1 and 2


def write(name, content):
    if not (SAMPLES / name).exists():
        storage.write_atomically(SAMPLES / name, content)


def main():
    for method, settings in RUNS.items():
        trainer = trained(method, "convnet", learn=2, **settings)
        write(f"checkpoint-v{storage.CHECKPOINT_VERSION}-{method}.ckpt", trainer.checkpoint())
        if method == "api" and not (path := SAMPLES / f"result-v{results.FORMAT_VERSION}.json").exists():
            trainer.learn_task().save(path)
    for name, kind in MEMORIES.items():
        memory = kind(5)
        for inputs in (AXES[:2], AXES[1:3]):
            memory.update(inputs, 1.0)
        if not (path := SAMPLES / f"memory-v{memories.base.FORMAT_VERSION}-{name}.pt").exists():
            torch.save(memory.state_dict(), path)


if __name__ == "__main__":
    main()
