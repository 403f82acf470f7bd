"""Run a cltoolkit command with oneDNN's matrix products in place of MKL's, which are slow on AMD's processors.

    python scripts/with_onednn.py study headline --benchmark split-cifar100 --device cpu

PyTorch hands a product to oneDNN only if it is allowed to lower the precision. A processor without matrix units
computes in float32 all the same. This script checks that, and refuses where precision would be lost.
"""

import sys

import torch

from cltoolkit.cli import main

FLOAT32_ERROR = 1e-5  # float32 gives about 1e-7, TensorFloat-32 3e-4 and bfloat16 2e-3


def product_error() -> float:
    """The relative error of a float32 matrix product on the CPU, against float64. A run on CUDA sets its own."""
    left, right = torch.randn(2, 256, 256, generator=torch.Generator().manual_seed(0))
    exact = left.double() @ right.double()
    return float((left @ right - exact).norm() / exact.norm())


if __name__ in ("__main__", "__mp_main__"):  # the second is a sweep's worker process
    torch.set_float32_matmul_precision("medium")
if __name__ == "__main__":
    if product_error() > FLOAT32_ERROR:
        sys.exit("On this machine the products would lose precision. Run the command with `cltoolkit` itself.")
    sys.exit(main())
