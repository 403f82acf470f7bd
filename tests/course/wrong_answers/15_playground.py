import numpy as np

from cltoolkit.course.lessons.n15_playground import check_challenge, check_waking_rho
from cltoolkit.methods import added_channels


def by_bisection(grr, K):
    low, high = 0.0, 1.0
    for _ in range(40):
        middle = (low + high) / 2
        low, high = (low, middle) if any(added_channels(each, middle, K) for each in grr.flat) else (middle, high)
    return high


WRONG = [
    (check_waking_rho, lambda grr, K: grr.min(), "rounds"),
    (check_waking_rho, lambda grr, K: grr.min() + 1 / K, "half a channel is enough"),
    (check_waking_rho, lambda grr, K: grr.mean() + 0.5 / K, "average"),
    (check_waking_rho, lambda grr, K: grr.max() + 0.5 / K, "lowest GRR"),
    (check_waking_rho, lambda grr, K: grr.min() - 0.5 / K, "above the GRR"),
    (check_waking_rho, lambda grr, K: grr.min(0) + 0.5 / K, "each layer"),
    (check_waking_rho, lambda grr, K: grr.min() + 0.05, "K = 4"),
    (check_challenge, lambda: (0.97, 0.5), "budget is 10,000"),
    (check_challenge, lambda: (0.5, 0.5), "forgets too much"),
    (check_challenge, lambda: (0.999, 0), "learns too little"),
    (check_challenge, lambda: (0.3, 0.8), "ε and then ρ"),
    (check_challenge, lambda: 0.8, "ε and then ρ"),
]

RIGHT = [
    (check_waking_rho, by_bisection),
    (check_waking_rho, lambda grr, K: np.min(grr + 1 / (2 * K))),
    (check_challenge, lambda: [0.8, 0]),
    (check_challenge, lambda: np.array([0.8, 0.1])),
]
