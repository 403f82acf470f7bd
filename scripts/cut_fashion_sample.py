"""Cut the bundled sample from Fashion-MNIST: the first 600 training and 200 test images of each class.

    python scripts/cut_fashion_sample.py FOLDER

FOLDER holds the four gzipped IDX files, as Debian's dataset-fashion-mnist package or torchvision's download do.
"""

import argparse
import gzip
from pathlib import Path

import numpy as np

TARGET = Path(__file__).parents[1] / "cltoolkit" / "data" / "bundled" / "fashion_sample.npz"
SPLITS = {"train": ("train", 600), "test": ("t10k", 200)}


def read_idx(path: Path, header_bytes: int) -> np.ndarray:
    return np.frombuffer(gzip.decompress(path.read_bytes()), np.uint8, offset=header_bytes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    arrays = {}
    for split, (prefix, per_class) in SPLITS.items():
        images = read_idx(folder / f"{prefix}-images-idx3-ubyte.gz", 16).reshape(-1, 28, 28)
        labels = read_idx(folder / f"{prefix}-labels-idx1-ubyte.gz", 8)
        # Classes take turns, so that the first 10·n images are balanced for every n.
        chosen = np.stack([np.flatnonzero(labels == label)[:per_class] for label in range(10)], axis=1).ravel()
        arrays |= {f"{split}_images": images[chosen], f"{split}_labels": labels[chosen]}
    np.savez_compressed(TARGET, **arrays)
    print(f"Wrote {TARGET.name}: {TARGET.stat().st_size / 1e6:.2f} MB")


if __name__ == "__main__":
    main()
