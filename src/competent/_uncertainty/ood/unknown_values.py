"""Unknown values: missing values, unseen categories and out-of-vocabulary texts.

How often a new row has an unseen category is estimated by the share of the evidence whose category
occurs once (Good 1953).
"""

from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np
import pandas as pd

from competent._data.categories import UNSEEN_CATEGORY
from competent._data.schema import Schema
from competent._numerics.kernels.jit import noalloc_kernel
from competent._utils.array_specs import float_array
from competent._utils.serializable import Serializable
from competent._utils.types import TIE_TOLERANCE, Array, require_not_none
from competent.evidence import Evidence

MISSING, UNSEEN = range(2)
"""The types of unknown value. Unseen categories and out-of-vocabulary texts have negative codes."""

_MAX_SAMPLE_SIZE = 5000
_MIN_ROWS_TO_MEASURE = 30  # from here on, the rows' measured loss replaces the column's importance
# From either on, the calibration has learned such rows. The count also covers rows that are common
# only among those of a recalibration.
_COMMON_SHARE = 0.1
_COMMON_ROW_COUNT = 200
_MIN_Z_SCORE = 1.5  # an excess loss within this many standard errors may be sampling noise
_NO_ROWS = np.empty(0, np.int64)


@dataclass(frozen=True, eq=False, repr=False)
class UnknownValueRisk(Serializable, type_name="UnknownValueRisk"):
    """What an unknown value in each column costs. Both estimates are 0 if such values are common.

    Attributes
    ----------
    novelty : array of shape (2, column_count)
        For ``MISSING`` and ``UNSEEN``. It falls from 1 as the evidence has more such rows.
    excess_loss : array of shape (2, column_count)
        How much worse the members do on those rows, as a share of the target's variance.
    """

    novelty: Annotated[Array, float_array(2, "columns", min_value=0)]
    excess_loss: Annotated[Array, float_array(2, "columns", min_value=0)]

    @classmethod
    def fit(cls, evidence: Evidence) -> Self:
        """Estimate both fields for each column, from the evidence rows that have no known value."""
        rows = np.arange(0, len(evidence), 1 + len(evidence) // _MAX_SAMPLE_SIZE)
        is_unknown = _mark_held_out_unknown_values(evidence, rows)
        counts = is_unknown.sum(axis=1)
        common_share = min(_COMMON_SHARE, _COMMON_ROW_COUNT / len(evidence))
        rarity = (1 - counts / (common_share * len(rows))).clip(0)
        novelty = rarity * (1 - counts / _MIN_ROWS_TO_MEASURE).clip(0)

        excess_loss = np.zeros(counts.shape)
        is_measurable = (counts > 1) & (rarity > 0)
        if is_measurable.any():
            losses = _compute_relative_losses(evidence, rows)
            for value_type, column in np.argwhere(is_measurable):
                excess = _estimate_excess_loss(losses, is_unknown[value_type, :, column])
                excess_loss[value_type, column] = rarity[value_type, column] * excess
        return cls(novelty, excess_loss)

    def mark_harmless_columns(self, value_type: int) -> Array:
        """Mark the columns in which a ``MISSING`` or an ``UNSEEN`` value needs no score."""
        return (self.novelty[value_type] == 0) & (self.excess_loss[value_type] == 0)


class MostlyUnknownFilter:
    """Finds the rows whose count of unknown values is over halfway from the usual one to all."""

    def __init__(self, evidence: Evidence) -> None:
        shares = evidence.unknown_shares
        self._is_categorical = np.array(evidence.schema.column_types) == "category"
        self._max_unknown_count = float(len(shares) * ((1 + shares.mean()) / 2 + TIE_TOLERANCE))
        self._expects_unknown_values = bool(shares.any())

    def find_rows(self, table: Array) -> Array:
        """Return the indices of such rows."""
        if not self._expects_unknown_values:  # then every unknown value is out of range already
            return _NO_ROWS
        rows = np.empty(len(table), np.int64)
        count = _list_mostly_unknown_rows(
            table, self._is_categorical, self._max_unknown_count, rows
        )
        return rows[:count]


def mark_unknown_values(schema: Schema, table: Array) -> Array:
    """Mark the missing values and unseen categories of an encoded ``table``."""
    is_unknown = np.isnan(table)
    if columns := list(schema.categories):
        is_unknown[:, columns] |= table[:, columns] == UNSEEN_CATEGORY
    return is_unknown


def mark_singleton_categories(codes: Array) -> Array:
    """Mark the rows whose category occurs once, and so would be unseen if they were held out."""
    return ~pd.Series(codes).duplicated(keep=False).to_numpy() & (codes >= 0)


def _mark_held_out_unknown_values(evidence: Evidence, rows: Array) -> Array:
    """Mark what was unknown in the out-of-fold predictions; shape (2, len(rows), column_count)."""
    table, schema = require_not_none(evidence.table), evidence.schema
    sample = table[rows]
    is_unseen = np.zeros(sample.shape, bool)
    is_unseen[:, schema.text_columns] = sample[:, schema.text_columns] < 0
    for column in schema.categories:
        codes = table[:, column]
        is_unseen[:, column] = (mark_singleton_categories(codes) | (codes < 0))[rows]
    return np.stack([np.isnan(sample), is_unseen])


def _compute_relative_losses(evidence: Evidence, rows: Array) -> Array:
    """Return each row's squared error of the members' mean, over the target's variance."""
    targets = evidence.task.to_target_matrix(evidence.y[rows])
    member_mean = evidence.outputs.take(rows).supports.mean(axis=1)
    return ((member_mean - targets) ** 2).sum(axis=1) / (targets.var(axis=0).sum() + 1e-300)


def _estimate_excess_loss(losses: Array, is_unknown: Array) -> float:
    """Return a lower confidence bound, from 0 to 1, of the marked rows' excess over the others."""
    deviation = max(losses[is_unknown].std(ddof=1), losses.std())
    standard_error = deviation / np.sqrt(is_unknown.sum())
    excess = losses[is_unknown].mean() - losses[~is_unknown].mean()
    return np.clip(excess - _MIN_Z_SCORE * standard_error, 0, 1)


@noalloc_kernel
def _list_mostly_unknown_rows(
    table: Array, is_categorical: Array, max_unknown_count: float, rows: Array
) -> int:
    """Write their indices to the start of ``rows``, and return their count."""
    row_count = 0
    for row in range(len(table)):
        unknown_count = 0
        for column in range(table.shape[1]):
            value = table[row, column]
            is_unseen = is_categorical[column] & (value == UNSEEN_CATEGORY)
            unknown_count += np.isnan(value) | is_unseen
        rows[row_count] = row
        row_count += unknown_count > max_unknown_count
    return row_count
