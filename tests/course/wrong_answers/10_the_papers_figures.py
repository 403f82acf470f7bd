from cltoolkit.course.lessons.n10_the_papers_figures import check_gap, check_verdict

WRONG = [
    (check_gap, lambda a, b: (a.mean() - b.mean(), (a.var() + b.var()) ** 0.5), "steadier"),
    (check_verdict, lambda gap, error: "holds" if gap > 0 else "does not hold", "holds zero"),
]
