"""A figure or a table, declared once: the runs that it needs, and a function from their results to it."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from cltoolkit.experiments.comparing import head_start, paired
from cltoolkit.figures.panels import close_up
from cltoolkit.figures.sources import DERIVED_NOTE, Need, Runs, Source
from cltoolkit.figures.table import Table
from cltoolkit.plots import Picture, drawing
from cltoolkit.plots.charts import statistics_label

Needs = Mapping[Any, Need]
Found = dict[Any, Runs]  # under the keys of the needs


@dataclass(frozen=True)
class Exhibit:
    name: str  # such as "api_fig03"
    title: str
    look_for: str  # what the paper says that it shows
    needs: Callable[[str], Needs]  # of the scale, since a sweep is cut down below `paper` scale
    build: Callable[[Found], Picture | Table]

    @property
    def is_figure(self) -> bool:
        return "_fig" in self.name

    @property
    def label(self) -> str:
        """Such as "API Fig. 3"."""
        paper, _, rest = self.name.partition("_")
        number = rest.lstrip("figtable0")
        return f"{paper.upper()} {'Fig.' if self.is_figure else 'Table'} {number}" if rest else paper.title()

    def find(self, source: Source) -> Found:
        """A figure sets lines side by side, so on each benchmark it takes the seeds that they share, if any."""
        found = {key: source.runs(need, self.name) for key, need in self.needs(source.scale).items()}
        for place in {runs.place for runs in found.values() if runs and self.is_figure}:
            here = {key: runs for key, runs in found.items() if runs and runs.place == place}
            if shared := {pair[0].seed for pair in paired(*here.values())}:
                found |= {key: runs.with_seeds(shared) for key, runs in here.items()}
        return found

    def make(self, source: Source | None = None) -> Picture | Table:
        """The figure or table, from the shipped `laptop` records unless `source` says otherwise."""
        source = source or Source()
        found = self.find(source)
        heading, origin = f"{self.label}: {self.title}", source.describe(found.values())
        data = source.data_notes(found.values())
        with drawing():
            made = self.build(found)
            if isinstance(made, Picture):
                close_up(made)
                made.suptitle(heading, x=0.005, ha="left", weight="bold", fontsize=11)
                origin += statistics_label([run for runs in found.values() for run in runs])
                if any(len(runs) > 1 for runs in found.values()):
                    origin += "; shaded: range over seeds"
                stand_in = [DERIVED_NOTE] if any(runs.derived for runs in found.values()) else []
                made.note("\n".join([origin, *stand_in, *self._cautions(found, source), *data, *_not_run(found)]))
                return made
        notes = [f"Ours: {origin}.", *made.notes, *data]
        if any(runs.earlier for runs in found.values()):
            notes.append("Settings in brackets are those of an earlier preset, under which that row was run.")
        if source.scale != "paper":
            notes.append("The published numbers are at the papers' full scale, so compare gaps and not levels.")
        if missing := [runs for runs in found.values() if not runs]:
            notes.append(f"To fill in what is not run: `{missing[0].command}`")
        return Table(made.header, made.rows, notes, heading)

    def _cautions(self, found: Found, source: Source) -> Iterator[str]:
        """What a figure must say of its runs, benchmark by benchmark. A table says it in its rows."""
        needs = self.needs(source.scale)
        for place in dict.fromkeys(runs.place for runs in found.values() if runs):
            here = {key: runs for key, runs in found.items() if runs and runs.place == place}
            if earlier := dict.fromkeys(runs.earlier for runs in here.values() if runs.earlier):
                yield f"{place} was run under an earlier preset: {'; '.join(earlier)}."
            if not (compared := [runs for key, runs in here.items() if not needs[key].timed]):
                continue
            if not (pairs := paired(*compared)):
                yield f"No pair on {place}: the lines share no seed, so a gap between them may be luck."
            elif gap := head_start(pairs):
                yield f"No true pair on {place}: the runs differ by {gap:.1f} points on task 1, before any method acts."


def _not_run(found: Found) -> list[str]:
    if not (missing := [runs for runs in found.values() if not runs]):
        return []
    places = " or ".join(dict.fromkeys(runs.place for runs in missing))
    return [f"What was not run on {places} is left out. To make it:", missing[0].command]


def exhibit(
    name: str, title: str, look_for: str, needs: Needs | Callable[[str], Needs]
) -> Callable[[Callable[[Found], Picture | Table]], Exhibit]:
    return lambda build: Exhibit(name, title, look_for, needs if callable(needs) else lambda scale: needs, build)
