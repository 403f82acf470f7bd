import math

import torch

from cltoolkit.course.lessons.n05_api import check_channels, check_grow_free

WRONG = [
    (check_grow_free, lambda free, extra: torch.cat([free, free.new_zeros(extra, free.shape[1])]), "Rows of zeros"),
    (check_grow_free, lambda free, extra: torch.block_diag(torch.eye(extra).double(), free), "come last"),
    (check_channels, lambda grr, rho, K: math.floor(K * (rho - grr) + 0.5), "never shrinks"),
    (check_channels, lambda grr, rho, K: max(math.ceil(K * (rho - grr)), 0), "rounded up"),
    (check_channels, lambda grr, rho, K: max(round(K * (rho - grr)), 0), "rounded down"),
]
