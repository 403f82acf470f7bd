"""Finds CIFAR-100's Parquet files, and keeps a decoded copy in the user's cache."""

import io
import os
from pathlib import Path

import numpy as np

from cltoolkit.data.labelled import Labelled, Pair, canonical
from cltoolkit.files import cache_folder, write_atomically


def cifar100() -> Pair:
    copy = cache_folder() / "decoded" / "cifar100-first.npz"
    if not copy.exists():
        import pyarrow.parquet as pq
        from PIL import Image

        arrays = []
        for split in ("train", "test"):
            table = pq.read_table(sorted(Path(os.environ["CLTOOLKIT_DATA"]).glob(f"cifar100/{split}-*.parquet")))
            images = np.stack([Image.open(io.BytesIO(row["bytes"])) for row in table["img"].to_pylist()])
            arrays += canonical(Labelled(images.transpose(0, 3, 1, 2).copy(), table["fine_label"].to_numpy()))
        buffer = io.BytesIO()
        np.savez(buffer, *arrays)
        write_atomically(copy, buffer.getvalue())
    a, b, c, d = np.load(copy).values()
    return Labelled(a, b), Labelled(c, d)
