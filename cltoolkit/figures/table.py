"""A table of text, and its forms: Markdown, CSV, LaTeX, and HTML for a notebook."""

import csv
import html
import io
import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

_LATEX = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "`": ""},
    **{"<": "$<$", ">": "$>$", "±": r"$\pm$", "−": "$-$", "×": r"$\times$", "--": "-{}-"},
    **{"ε": r"$\varepsilon$", "ζ": r"$\zeta$", "ρ": r"$\rho$", "Ω": r"$\Omega$"},
}


@dataclass(frozen=True, repr=False)
class Table:
    header: Sequence[str]
    rows: Sequence[Sequence[object]]
    notes: Sequence[str] = ()
    title: str = ""

    def __repr__(self) -> str:
        return self.markdown()

    def markdown(self) -> str:
        lines = [self.header, ["---"] * len(self.header), *self.rows]
        grid = "\n".join("| " + " | ".join(str(cell).replace("|", r"\|") for cell in line) + " |" for line in lines)
        return "\n\n".join(filter(None, [self.title and f"**{self.title}**", grid, " ".join(self.notes)])) + "\n"

    def csv(self) -> str:
        """The notes follow the rows, each on a line that starts with #."""
        text = io.StringIO()
        rows = [[str(cell).replace("−", "-") for cell in row] for row in self.rows]
        csv.writer(text, lineterminator="\n").writerows([self.header, *rows])
        return text.getvalue() + "".join(f"# {note}\n" for note in self.notes)

    def latex(self) -> str:
        header, *rows = (" & ".join(map(_escaped, line)) + r" \\" for line in (self.header, *self.rows))
        caption = _escaped(" ".join([f"{self.title}.", *self.notes]))
        opening = [r"\begin{table*}", rf"\caption{{{caption}}}", rf"\begin{{tabular}}{{{'l' * len(self.header)}}}"]
        body = [r"\hline", header, r"\hline", *rows, r"\hline"]
        return "\n".join([*opening, *body, r"\end{tabular}", r"\end{table*}", ""])

    def _repr_html_(self) -> str:
        def line(cells: Sequence[object], tag: str) -> str:
            parts = (f'<{tag} style="text-align: left">{html.escape(str(cell))}</{tag}>' for cell in cells)
            return f"<tr>{''.join(parts)}</tr>"

        grid = f"<thead>{line(self.header, 'th')}</thead><tbody>{''.join(line(row, 'td') for row in self.rows)}</tbody>"
        title, notes = html.escape(self.title), html.escape(" ".join(self.notes).replace("`", ""))
        return f'<div class="tex2jax_ignore"><b>{title}</b><table>{grid}</table><small>{notes}</small></div>'


def number(value: float, digits: int = 1, signed: bool = False) -> str:
    return f"{value:{'+' if signed else ''}z.{digits}f}".replace("-", "−")


def spread(values: Sequence[float], digits: int = 1, signed: bool = False) -> str:
    """The mean, and the standard deviation over the seeds if there are several."""
    mean = number(float(np.mean(values)), digits, signed)
    return f"{mean} ± {np.std(values, ddof=1):.{digits}f}" if len(values) > 1 else mean


def _escaped(cell: object) -> str:
    return re.sub("|".join(map(re.escape, _LATEX)), lambda found: _LATEX[found[0]], str(cell))
