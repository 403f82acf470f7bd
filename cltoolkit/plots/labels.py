"""The small print that says where a plot's numbers come from."""

from collections.abc import Iterable, Sequence

from cltoolkit.results import Result, tested_differently

_MOST_NAMES = 2  # more would not fit on the line


def source_label(results: Result | Iterable[Result]) -> str:
    """Such as "recorded: split-cifar100, laptop scale, seeds 0, 1, 2; task given". Origins are named apart."""
    groups: dict[tuple[str, str, str], set[int]] = {}
    for result in (runs := as_list(results)):
        groups.setdefault((result.origin, result.benchmark, result.scale), set()).add(result.seed)
    sources = "; ".join(
        f"{origin}: {benchmark}, {scale} scale, seed{'s' * (len(seeds) > 1)} {', '.join(map(str, sorted(seeds)))}"
        for (origin, benchmark, scale), seeds in groups.items()
    )
    return f"{sources}; task given{statistics_label(runs)}"


def statistics_label(runs: Sequence[Result]) -> str:
    """Such as "; batch statistics for finetune, stored for the rest", or nothing if all were tested alike."""
    if not tested_differently(runs):
        return ""
    names: dict[str, dict[str, None]] = {}
    for run in runs:
        if run.statistics:
            names.setdefault(run.statistics, {})[run.method] = None
    *others, commonest = sorted(names, key=lambda norm: (len(names[norm]), norm))
    if any(len(names[norm]) > _MOST_NAMES or names[norm].keys() & names[commonest].keys() for norm in others):
        return f"; some tested with {' or '.join(others)} statistics, and some with {commonest}"
    listed = ", ".join(f"{norm} statistics for {' and '.join(names[norm])}" for norm in others)
    return f"; {listed}, {commonest} for the rest"


def as_list(results: Result | Iterable[Result]) -> list[Result]:
    found = [results] if isinstance(results, Result) else list(results)
    if not found or not all(isinstance(result, Result) and result.tasks for result in found):
        raise ValueError("There is nothing to plot. Pass one or more results of cl.run, each with a finished task.")
    return found
