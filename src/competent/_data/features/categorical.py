"""Levels: the repeated values of categories, texts, integer codes and calendar fields."""

from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np
import pandas as pd

from competent._numerics.kernels.jit import noalloc_kernel
from competent._numerics.kernels.lookup import binary_search
from competent._utils.array_specs import (
    Dimensions,
    float_array,
    index_array,
    is_strictly_increasing,
    require,
)
from competent._utils.serializable import Serializable
from competent._utils.types import Array

UNKNOWN_LEVEL = -1
_MISSING_SENTINEL = -1e300  # replaces NaN, which cannot be sorted or compared

_MAX_ORDINAL_VALUES = 12  # a model can separate so few integers by their magnitude
_MIN_REPEATED_ROWS = 20
_COLLISION_RATIO = 3
_MIN_Z_SCORE = 3.0


@dataclass(eq=False, repr=False)
class CategoryLevels(Serializable, type_name="CategoryLevels"):
    """The values of one column that occur at least twice. A missing value can be a level.

    ``values`` is sorted. ``codes`` ranks them by descending frequency and then by first
    occurrence, so that renaming a category does not change a model.
    """

    values: Annotated[Array, float_array("levels")]
    codes: Annotated[Array, index_array("levels", upper_bound="levels")]

    @classmethod
    def fit(cls, column: Array, max_level_count: int) -> Self:
        """Keep the most frequent values. A constant column gets no level."""
        inverse, distinct = pd.factorize(np.where(np.isnan(column), _MISSING_SENTINEL, column))
        counts = np.bincount(inverse)
        level_count = min(np.count_nonzero(counts > 1), max_level_count) if len(counts) > 1 else 0
        by_frequency = distinct[np.argsort(-counts, kind="stable")[:level_count]]
        codes = np.argsort(by_frequency)
        return cls(by_frequency[codes], codes)

    def __len__(self) -> int:
        return len(self.values)

    def _get_dimensions(self) -> Dimensions:
        return {"levels": len(self)}

    def _validate_state(self, dimensions: Dimensions) -> None:
        is_valid = len(self) and is_strictly_increasing(self.values)
        require(is_valid, "`values` must be non-empty and strictly increasing")


class LevelEncoder:
    """Looks up the levels of several columns in one kernel call.

    The levels of ``columns[i]`` are at ``offsets[i]:offsets[i + 1]`` among those of all columns.
    """

    def __init__(self, columns: Array, levels: list[CategoryLevels]) -> None:
        self.columns = columns
        self.offsets = np.cumsum([0, *map(len, levels)])
        self._values = np.concatenate([np.empty(0), *(entry.values for entry in levels)])
        self._codes = np.concatenate([np.empty(0, np.int64), *(entry.codes for entry in levels)])

    def transform(self, values: Array) -> Array:
        """Return codes of shape (row_count, len(columns)), or ``UNKNOWN_LEVEL``."""
        codes = np.empty((len(values), len(self.columns)), np.int32)
        if codes.size:
            _look_up_levels(values, self.columns, self.offsets, self._values, self._codes, codes)
        return codes


def has_integer_codes(column: Array, strata: Array) -> bool:
    """Return whether a numeric column holds categorical codes, such as postal codes.

    In a count, adjacent integers behave like equal ones. In a code they do not: equal values are
    far more frequent than adjacent ones, or predict the label ``strata`` significantly better.
    """
    is_present = ~np.isnan(column)
    if (column[is_present] % 1).any():
        return False
    values, inverse, counts = np.unique(column[is_present], return_inverse=True, return_counts=True)
    if len(values) <= _MAX_ORDINAL_VALUES or len(inverse) - len(values) < _MIN_REPEATED_ROWS:
        return False
    steps = np.diff(values)
    adjacent_pair_count = (counts[1:] * counts[:-1])[steps == steps.min()].sum()
    counts_without_mode = np.sort(counts)[:-1]  # the mode may be a default, such as 0
    equal_pair_count = counts_without_mode @ (counts_without_mode - 1)
    if equal_pair_count > _COLLISION_RATIO * adjacent_pair_count + 2 * _MIN_REPEATED_ROWS:
        return True
    return _compute_agreement_z_score(inverse, counts, strata[is_present]) > _MIN_Z_SCORE


def _compute_agreement_z_score(ranks: Array, counts: Array, strata: Array) -> float:
    """Test whether rows share their stratum more often with equal values than with adjacent ones.

    ``ranks`` gives each row's index among the sorted distinct values, which occur ``counts`` times.
    """
    stratum_count = strata.max() + 1
    keys, key_counts = np.unique(ranks * stratum_count + strata, return_counts=True)

    def count_same_stratum(other_ranks: Array) -> Array:
        query_keys = other_ranks * stratum_count + strata
        indices = keys.searchsorted(query_keys).clip(max=len(keys) - 1)
        return key_counts[indices] * (keys[indices] == query_keys)

    # The smallest and the largest value use their only neighbor twice.
    last_rank = len(counts) - 1
    below = np.where(ranks > 0, ranks - 1, 1)
    above = np.where(ranks < last_rank, ranks + 1, last_rank - 1)
    adjacent_agreement = (
        count_same_stratum(below) / counts[below] + count_same_stratum(above) / counts[above]
    ) / 2
    equal_agreement = (count_same_stratum(ranks) - 1) / np.maximum(counts[ranks] - 1, 1)
    differences = np.bincount(ranks, equal_agreement - adjacent_agreement) / np.sqrt(counts)
    differences = differences[counts > 1]
    return float(differences.sum() / np.sqrt(differences @ differences + 1e-9))


@noalloc_kernel
def _look_up_levels(
    values: Array, columns: Array, offsets: Array, level_values: Array, level_codes: Array,
    codes: Array,
) -> None:  # fmt: skip
    for row in range(len(values)):
        for index in range(len(columns)):
            value = values[row, columns[index]]
            key = _MISSING_SENTINEL if np.isnan(value) else value
            position = binary_search(level_values, offsets[index], offsets[index + 1], key)
            codes[row, index] = UNKNOWN_LEVEL if position < 0 else level_codes[position]
