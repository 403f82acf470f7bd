import statistics

import numpy as np
import scipy.stats

from cltoolkit.course.lessons.n10_the_papers_figures import (
    check_paired_gap,
    check_paired_verdict,
)

WORDS = ("holds", "does not hold", "cannot be told")


def judge(margin, words=WORDS):
    def verdict(gap, error, seeds=None):
        return words[2] if abs(gap) <= margin(error, seeds) else words[gap < 0]

    return verdict


def student(share=0.975, lost=1):
    return lambda error, seeds: error * scipy.stats.t.ppf(share, seeds - lost)


def by_p_value(gap, error, seeds):
    return WORDS[2] if 2 * scipy.stats.t.sf(abs(gap) / error, seeds - 1) > 0.05 else WORDS[gap < 0]


def by_interval(gap, error, seeds):
    low, high = scipy.stats.t.interval(0.95, seeds - 1, gap, error)
    return "holds" if low > 0 else "does not hold" if high < 0 else "cannot be told"


def in_plain_python(first, second):
    gaps = [a - b for a, b in zip(first.tolist(), second.tolist(), strict=True)]
    return [statistics.mean(gaps), statistics.stdev(gaps) / len(gaps) ** 0.5]


WRONG = [
    (check_paired_gap, lambda a, b: ((a - b).mean(), ((a.var() + b.var()) / len(a)) ** 0.5), "independent"),
    (check_paired_gap, lambda a, b: ((a - b).mean(), (a - b).std()), "steadier"),
    (check_paired_gap, lambda a, b: ((a - b).mean(), np.std((a - b).numpy()) / len(a) ** 0.5), "n − 1"),
    (check_paired_gap, lambda a, b: ((a - b).mean(), (a - b).std() / 3**0.5), ""),
    (check_paired_gap, lambda a, b: ((a - b).mean().abs(), (a - b).std() / len(a) ** 0.5), "sign"),
    (check_paired_gap, lambda a, b: (a - b).mean(), "two numbers"),
    (check_paired_verdict, judge(lambda error, seeds: 2 * error), "4.30"),
    (check_paired_verdict, judge(lambda error, seeds: 4.303 * error), "12.71"),
    (check_paired_verdict, judge(student(share=0.95)), "holds zero"),
    (check_paired_verdict, judge(student(lost=0)), "degrees of freedom"),
    (check_paired_verdict, judge(lambda error, seeds: student()(1, seeds)), "standard error of 0.02"),
    (check_paired_verdict, judge(lambda error, seeds: 0), "holds zero"),
    (check_paired_verdict, judge(lambda error, seeds: 2 * error, ("hold", "does", "cann")), "exactly"),
]
RIGHT = [
    (check_paired_gap, in_plain_python),
    (check_paired_gap, lambda a, b: (a.mean() - b.mean(), scipy.stats.sem((a - b).numpy()))),
    (check_paired_verdict, by_p_value),
    (check_paired_verdict, by_interval),
]
