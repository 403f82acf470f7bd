"""Each network's float32 gradients against float64, on this processor and on an older one's kernels."""

import copy
import os
import platform
import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F
from core_tools import TINY_NETWORKS

from cltoolkit.models import NETWORKS, build_network
from cltoolkit.settings import Settings

# oneDNN has kernels of its own for fewer channels than a register holds: 8 with AVX2, and 16 with AVX-512.
WIDER = {"resnet18": (4, 6, 8, 17), "preact-resnet18": (7, 9, 15, 16)}


def gradient_error(name, widths):
    """The largest relative error in any shared layer. Float64 does not go through oneDNN."""
    torch.manual_seed(0)
    network = build_network(Settings(network=name, widths=widths), (3, 32, 32), [2]).eval()  # no dropout
    exact = copy.deepcopy(network).double()
    images, labels = torch.randn(16, 3, 32, 32), torch.arange(16) % 2
    F.cross_entropy(network(images, 0), labels).backward()
    F.cross_entropy(exact(images.double(), 0), labels).backward()
    pairs = zip(network.shared_weights(), exact.shared_weights(), strict=True)
    return max(float(((ours.grad - true.grad).norm() / true.grad.norm()).nan_to_num(1)) for ours, true in pairs)


@pytest.mark.parametrize("name", NETWORKS)
def test_gradients_agree_with_float64(name):
    for widths in {TINY_NETWORKS[name]["widths"], WIDER.get(name, ())}:
        assert gradient_error(name, widths) < 0.02, widths  # a ReLU that flips in float32 moves a gradient a little


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="AVX2 is an x86 extension")
def test_so_they_do_without_avx512_on_one_thread_and_on_several():
    """oneDNN reads the variable once, and its fault is a crash, so this takes a process of its own."""
    process = subprocess.run(
        [sys.executable, __file__], env=os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2"}, capture_output=True, timeout=600
    )
    assert process.returncode == 0, process.stderr[-600:]


if __name__ == "__main__":
    for threads in (1, 2):
        torch.set_num_threads(threads)
        for name in NETWORKS:
            test_gradients_agree_with_float64(name)
