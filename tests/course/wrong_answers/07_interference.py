from cltoolkit.course.lessons.n07_interference import check_mean_omega, check_omega


def total(G, space, spaces):
    return sum((G @ space @ space.T @ S).square().sum() for S in spaces)


WRONG = [
    (check_omega, lambda G, spaces: sum((G @ S).norm() for S in spaces), "squares"),
    (check_mean_omega, total, "Divide by the dimension"),
    (check_mean_omega, lambda G, space, spaces: total(G, space, spaces) / space.shape[1], "empty space"),
]
