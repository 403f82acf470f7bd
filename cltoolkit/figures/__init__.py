"""Every figure and table of the two papers, and the scoreboard of their claims (docs/reproduction.md)."""

from cltoolkit.checks import check_name
from cltoolkit.figures.api_figures import API_FIGURES
from cltoolkit.figures.exhibit import Exhibit
from cltoolkit.figures.retraining import retrain
from cltoolkit.figures.scoreboard import scoreboard
from cltoolkit.figures.sd_figures import SD_FIGURES
from cltoolkit.figures.sources import Source
from cltoolkit.figures.table import Table
from cltoolkit.figures.tables import API_TABLES, SD_TABLES
from cltoolkit.plots import Picture

EXHIBITS = {each.name: each for each in (*API_FIGURES, *API_TABLES, *SD_FIGURES, *SD_TABLES, scoreboard)}


def make(name: str, source: Source | None = None) -> Picture | Table:
    """The figure or table of this name, such as "api_fig03", from the shipped records or from `source`."""
    check_name("figure", name, EXHIBITS)
    return EXHIBITS[name].make(source)


__all__ = ["EXHIBITS", "Exhibit", "Source", "Table", "make", "retrain"]
