from cltoolkit.course.lessons.n00_forgetting import check_bwt, check_just_learned

WRONG = [
    (check_bwt, lambda A: (A[-1] - A.diagonal()).mean(), "T − 1"),
    (check_bwt, lambda A: (A.diagonal() - A[-1])[:-1].mean(), "sign"),
    (check_bwt, lambda A: (A[:, -1] - A.diagonal())[:-1].mean(), "last row"),
    (check_just_learned, lambda acc, bwt, T: acc - bwt, "needs a factor"),
    (check_just_learned, lambda acc, bwt, T: acc + bwt * (T - 1) / T, "subtract"),
]
