"""Test rows on which a compiled member is compared with its estimator."""

from functools import cached_property

import numpy as np
import pandas as pd

from competent._data.table import Table
from competent._utils.types import Array

# The first two bound the time of the comparison. None of the three was tuned.
_MAX_SEARCHED_ROWS = 20_000
_MAX_EDGE_CASE_ROWS = 512
_MISSING_SHARE = 0.15


class EquivalenceProbes:
    """Probes drawn from ``table``, of which ``sample`` holds evenly spaced rows.

    They are built on first use, because a pool of presets or of batched members needs none.
    """

    def __init__(self, table: Table, sample: Table) -> None:
        self.table, self.sample = table, sample

    @cached_property
    def observed(self) -> Table:
        """Rows of the table: a sample, each category, and each column's extremes and a NaN."""
        rows = np.arange(0, self.table.row_count, 1 + self.table.row_count // _MAX_SEARCHED_ROWS)
        values = self.table.take(rows).values
        if not isinstance(values, np.ndarray):
            return self.sample
        evenly_spaced = np.arange(0, len(rows), 1 + len(rows) // self.sample.row_count)
        return self.table.take(rows[np.union1d(self._find_edge_cases(values), evenly_spaced)])

    def _find_edge_cases(self, values: Array) -> Array:
        filled = np.nan_to_num(values)
        rows = [np.isnan(values).argmax(axis=0), filled.argmin(axis=0), filled.argmax(axis=0)]
        for column in self.table.schema.categories:
            rows.append(np.unique(values[:, column], return_index=True)[1])
        shuffled = np.random.default_rng(0).permutation(np.unique(np.concatenate(rows)))
        return shuffled[:_MAX_EDGE_CASE_ROWS]

    @cached_property
    def synthetic(self) -> list[Table]:
        """``observed`` with each column shuffled, and the same with further missing values.

        A member's probabilities may be saturated on real rows, which would hide a wrong score.
        """
        X = self.observed.source
        if not isinstance(X, pd.DataFrame | np.ndarray) or X.ndim != 2:
            return []
        is_frame = isinstance(X, pd.DataFrame)
        frame = pd.DataFrame(X, dtype=None if is_frame else X.dtype).reset_index(drop=True)
        generator = np.random.default_rng(0)
        shuffled = [
            column.sample(frac=1, random_state=generator, ignore_index=True)
            for _, column in frame.items()
        ]
        with_missing = [_insert_missing_values(column, generator) for column in shuffled]
        tables = []
        for columns in (shuffled, with_missing):
            rows = pd.concat(columns, axis=1)
            tables.append(Table(rows if is_frame else rows.to_numpy(X.dtype), self.table.schema))
        return tables


def _insert_missing_values(column: pd.Series, generator: np.random.Generator) -> pd.Series:
    """Use the column's own marker, None or NaN. A dtype that has no marker is left unchanged."""
    missing_share = _MISSING_SHARE if column.dtype.kind in "fO" else 0
    is_replaced = generator.random(len(column)) < missing_share
    if column.dtype == object and any(value is None for value in column):
        return column.mask(is_replaced, None)
    return column.mask(is_replaced)
