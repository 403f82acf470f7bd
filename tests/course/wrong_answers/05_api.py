import math

import numpy as np
import scipy.linalg
import torch
import torch.nn.functional as F

from cltoolkit import subspace
from cltoolkit.course.lessons.n05_api import check_channels, check_grow_free


def grown(free, block):
    return torch.block_diag(free, block.double())


def rule(grr, rho, K):
    return max(math.floor(K * (rho - grr) + 0.5), 0)


WRONG = [
    (check_grow_free, lambda free, extra: F.pad(free, (0, 0, 0, extra)), "Rows of zeros"),
    (check_grow_free, lambda free, extra: torch.block_diag(torch.eye(extra).double(), free), "come last"),
    (check_grow_free, lambda free, extra: F.pad(torch.eye(extra), (0, 0, len(free), 0)), "stays free"),
    (check_grow_free, lambda free, extra: grown(free, torch.ones(extra, extra)), "not orthonormal"),
    (check_grow_free, lambda free, extra: grown(free, torch.zeros(extra, extra)), "not orthonormal"),
    (check_grow_free, lambda free, extra: grown(free, torch.eye(extra)).T, "columns of length"),
    (check_grow_free, lambda free, extra: grown(free, torch.eye(max(extra, 1))), "and 0 new"),
    (check_grow_free, lambda free, extra: torch.eye(len(free) + extra), "should have"),
    (check_channels, lambda grr, rho, K: math.floor(K * (rho - grr) + 0.5), "never shrinks"),
    (check_channels, lambda grr, rho, K: max(math.ceil(K * (rho - grr)), 0), "rounded up"),
    (check_channels, lambda grr, rho, K: max(round(K * (rho - grr)), 0), "rounded down"),
    (check_channels, lambda grr, rho, K: max(K * (rho - grr), 0), "whole"),
    (check_channels, lambda grr, rho, K: math.floor(K * abs(rho - grr) + 0.5), "its sign"),
    (check_channels, lambda grr, rho, K: max(rule(grr, rho, K), grr < rho), "rounded up"),
    (check_channels, lambda grr, rho, K: rule(grr, 0.5, K), "ρ = 0.7"),
    (check_channels, lambda grr, rho, K: rule(grr, rho, 10), "K = 15"),
    (check_channels, lambda grr, rho, K: min(rule(grr, rho, K), 20), "K = 40"),
]

RIGHT = [
    (check_grow_free, lambda free, extra: scipy.linalg.block_diag(-free.numpy(), np.eye(extra)[::-1])),
    (check_grow_free, lambda free, extra: subspace.complement(F.pad(subspace.complement(free), (0, 0, 0, extra)))),
    (check_channels, lambda grr, rho, K: 0 if grr >= rho else int(K * (rho - grr) + 0.5)),
    (check_channels, lambda grr, rho, K: torch.tensor(K * (rho - grr) + 0.5).double().floor().clamp(min=0)),
]
