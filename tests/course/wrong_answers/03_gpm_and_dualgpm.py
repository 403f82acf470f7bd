from cltoolkit.course.lessons.n03_gpm_and_dualgpm import check_directions_needed, check_dual_project, check_smaller_side
from cltoolkit.subspace import complement


def switches_one_way(held, is_free):
    return (complement(held), True) if not is_free and 2 * held.shape[1] > len(held) else (held, is_free)


def forgets_the_flag(held, is_free):
    return complement(held) if 2 * held.shape[1] > len(held) else held, is_free


WRONG = [
    (check_directions_needed, lambda S, epsilon: ((S**2).cumsum(0) < epsilon * (S**2).sum()).sum(), "One too few"),
    (check_directions_needed, lambda S, epsilon: (S.cumsum(0) < epsilon * S.sum()).sum() + 1, "Square them"),
    (check_dual_project, lambda G, held, is_free: G - G @ held @ held.T, "part to keep"),
    (check_smaller_side, switches_one_way, "both ways"),
    (check_smaller_side, forgets_the_flag, "flag"),
]
