"""Feature vectors: the tables and sparse matrices that people keep them in, and the faults that a column can have."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from cltoolkit.data.labelled import Labelled
from cltoolkit.data.labels import some

_VALUES_AT_ONCE = 2**20
_ROWS_COMPARED = 2000


def columns_of(values: Any) -> tuple[str, ...]:
    """A table's headings, as text, and otherwise nothing."""
    return tuple(map(str, values.columns)) if Rows.is_table(values) and hasattr(values, "columns") else ()


def _order(found: Sequence[str], wanted: Sequence[str]) -> list[int]:
    """Where each of the `wanted` headings is among those `found`."""
    if not wanted or tuple(found) == tuple(wanted):
        return list(range(len(found)))
    if odd := sorted(set(found) ^ set(wanted)):
        raise ValueError(f"Every table must have the same columns, but only one has {some(odd)}.")
    if twice := sorted({name for side in (found, wanted) for name in side if side.count(name) > 1}):
        raise ValueError(f"The heading {some(twice)} is there twice, so the columns cannot be matched. Rename one.")
    places = {name: place for place, name in enumerate(found)}
    return [places[name] for name in wanted]


def in_column_order(row: Any, columns: Sequence[str]) -> Any:
    """One row of a table, which pandas gives as a Series. Anything else is left as it is."""
    return Rows(row.to_frame().T, columns)[0] if hasattr(row, "to_frame") else row


class Rows(Sequence[np.ndarray]):
    """A table or a sparse matrix, made dense a block at a time, so that the limit on size can be checked first."""

    def __init__(self, table: Any, columns: Sequence[str]) -> None:
        self._table = table.tocsr() if hasattr(table, "tocsr") else table
        self._order = _order(list(map(str, table.columns)), columns) if hasattr(table, "columns") else []
        self._step, self._start, self._block = max(1, _VALUES_AT_ONCE // table.shape[1]), -1, np.empty(0)

    @staticmethod
    def is_table(values: Any) -> bool:
        """A frame of one column may instead hold whole images, or their paths."""
        if hasattr(values, "columns") and values.shape[1] == 1:
            return values.to_numpy().dtype.kind in "buif"
        return hasattr(values, "columns") or hasattr(values, "tocsr")

    @classmethod
    def if_table(cls, values: Any, columns: Sequence[str]) -> Any:
        return cls(values, columns) if cls.is_table(values) else values

    def __len__(self) -> int:
        return self._table.shape[0]

    def __getitem__(self, index: Any) -> Any:
        block, row = divmod(range(len(self))[index], self._step)
        if self._start != (start := block * self._step):
            rows = getattr(self._table, "iloc", self._table)[start : start + self._step]
            self._block, self._start = rows.toarray() if hasattr(rows, "toarray") else self._numbers(rows), start
        return self._block[row]

    def _numbers(self, rows: Any) -> np.ndarray:
        import pandas as pd

        values, block = rows.to_numpy(), np.empty((len(rows), len(self._order)))
        for column, place in zip(block.T, self._order, strict=True):
            try:
                column[:] = np.where(pd.isna(values[:, place]), np.nan, values[:, place])
            except (TypeError, ValueError) as error:
                raise ValueError(
                    f"A table of features must hold numbers alone, but column {rows.columns[place]!r} does not "
                    f"({error}). Drop it, or encode it."
                ) from None
        return block


def survey(training: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """For each column: the offset to take off it, or 0 if float32 keeps its detail; and whether it is constant.

    A column counts as constant if its values differ only by the rounding of the type that they were computed in.
    """
    low = np.min([rows.min(0) for rows in training], axis=0).ravel()
    high = np.max([rows.max(0) for rows in training], axis=0).ravel()
    size, spread = np.maximum(abs(low), abs(high)), high - low
    were_float32 = (low == low.astype(np.float32)) & (high == high.astype(np.float32)) & (spread < 1)
    constant = spread <= 4 * size * np.where(were_float32, np.finfo(np.float32).eps, np.finfo(np.float64).eps)
    return np.where((spread < size / 1000) & ~constant, low, 0), constant


def warn_of_units(train: Labelled, test: Labelled, columns: Sequence[str]) -> None:
    """Another unit multiplies a column. So we compare the logarithms of the values' sizes, class by class.

    Logarithms have short tails, however skewed the values are. Zeros say nothing about units, and are left out.
    """
    import pandas as pd

    logs = []
    for images, labels in (train, test):
        rows = np.linspace(0, len(labels) - 1, min(len(labels), _ROWS_COMPARED, 8 + 2**23 // images[0].size), dtype=int)
        sizes = abs(images[rows, :, 0, 0])
        logs.append(pd.DataFrame(np.log(np.where(sizes > 0, sizes, np.nan)), labels[rows]))
    usual = logs[0].groupby(level=0).mean()
    known, met = (side - usual.reindex(side.index).to_numpy() for side in logs)
    error = np.maximum(np.maximum(known.std(), met.std()), 0.1) * np.sqrt(1 / known.count() + 1 / met.count())
    if (odd := np.flatnonzero((met.mean().abs() > np.log(1.4) + 5 * error) & (met.count() > 4))).size:
        names = [columns[place] if columns else place for place in odd.tolist()]
        warnings.warn(
            f"Column {some(names)} seems to be in other units in the test set: the values of the first are about "
            f"{np.exp(met.mean().iloc[odd[0]]):.2g} times those for training. Give both sets the same units.",
            stacklevel=4,
        )
