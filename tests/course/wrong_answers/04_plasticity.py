from cltoolkit.course.lessons.n04_plasticity import check_retention, check_retention_of_each

WRONG = [
    (check_retention, lambda G, M: (G @ M).norm() / G.norm(), "removed"),
    (check_retention, lambda G, M: 1 - (G @ M).norm() / G.norm(), "right angles"),
    (check_retention, lambda G, M: (G - G @ M @ M.T).square().sum() / G.square().sum(), "no squares"),
    (check_retention_of_each, lambda X, M: (X - X @ M @ M.T).norm() / X.norm(), "whole batch"),
]
