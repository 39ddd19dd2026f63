"""The statistics by which a monitor detects drift in each column.

Each is a function of one value, with results from 0 to 1, so that ``EProcess`` can test its mean.
A number enters by its quantile rank in the reference, which makes the tests distribution-free.
"""

from dataclasses import dataclass
from typing import Annotated, NamedTuple, Self

import numpy as np
import pandas as pd

from competent._data.categories import UNSEEN_CATEGORY
from competent._data.schema import Schema
from competent._numerics.kernels.jit import noalloc_kernel
from competent._numerics.kernels.lookup import compute_rank_knots, interpolate_rank
from competent._uncertainty.ood.unknown_values import mark_singleton_categories
from competent._utils.array_specs import bool_array, float_array
from competent._utils.serializable import Serializable
from competent._utils.types import Array

STATISTICS_PER_COLUMN = 5
# Their indices: one for every column, four for numbers, and four for categories and texts.
_MISSING = 0
_LOCATION, _DISPERSION, _TAILS, _NUMERIC_MODE = range(1, STATISTICS_PER_COLUMN)
_UNSEEN, _CATEGORICAL_MODE, _FIRST_BIT, _SECOND_BIT = range(1, STATISTICS_PER_COLUMN)

_KNOT_COUNT = 65
_TAIL_SHARE = 0.025  # at each end


class StatisticName(NamedTuple):
    change: str
    """The value in the ``change`` column of ``Monitor.to_frame``."""
    description: str
    """What the statistic's mean is, for a message."""


@dataclass(frozen=True, eq=False, repr=False)
class DriftStatistics(Serializable, type_name="DriftStatistics"):
    """The reference distribution of each column.

    Dates advance as a matter of course, so they are neither numeric nor categorical here. Like
    ignored columns, they are tested only for missing values.

    Attributes
    ----------
    is_numeric, is_categorical : arrays of shape (column_count,)
        The hashes of a text column count as categories.
    knots, ranks : arrays of shape (column_count, 65)
        Ascending values and their quantile ranks. The mode is left out: in a zero-inflated column
        it would take up most of the ranks.
    modes : array of shape (column_count,)
    """

    is_numeric: Annotated[Array, bool_array("monitored_columns")]
    is_categorical: Annotated[Array, bool_array("monitored_columns")]
    knots: Annotated[Array, float_array("monitored_columns", _KNOT_COUNT)]
    ranks: Annotated[Array, float_array("monitored_columns", _KNOT_COUNT)]
    modes: Annotated[Array, float_array("monitored_columns")]

    @classmethod
    def fit(cls, schema: Schema, table: Array) -> Self:
        """Fit to an encoded ``table``, which has the columns of ``schema`` or none."""
        column_count = table.shape[1]
        knots, ranks = np.zeros((2, column_count, _KNOT_COUNT))
        modes = np.zeros(column_count)
        for column, values in enumerate(table.T):
            if len(observed := values[~np.isnan(values)]):
                modes[column] = pd.Series(observed).value_counts().index[0]
            non_modal = observed[observed != modes[column]]
            knots[column], ranks[column] = compute_rank_knots(non_modal, _KNOT_COUNT)
        column_types = np.array(schema.column_types[:column_count], str)
        is_numeric = np.isin(column_types, ["number", "duration"])
        is_categorical = np.isin(column_types, ["category", "text"])
        return cls(is_numeric, is_categorical, knots, ranks, modes)

    @property
    def column_count(self) -> int:
        return len(self.modes)

    def transform(self, table: Array) -> Array:
        """Return shape (row_count, column_count * 5), with NaN where a statistic is undefined."""
        statistics = np.full((*table.shape, STATISTICS_PER_COLUMN), np.nan)
        _write_statistics(
            np.require(table, np.float64, ["C", "W"]), self.is_numeric, self.is_categorical,
            self.knots, self.ranks, self.modes, statistics,
        )  # fmt: skip
        return statistics.reshape(len(table), table.shape[1] * STATISTICS_PER_COLUMN)

    def get_name(self, schema: Schema, test: int) -> StatisticName:
        """Name the statistic at index ``test`` of the result of ``transform``."""
        column, statistic = divmod(test, STATISTICS_PER_COLUMN)
        if statistic == _MISSING:
            return StatisticName("gaps", "the share of missing values")
        column_type, mode = schema.column_types[column], self.modes[column]
        if column_type == "text":
            return _name_text_statistic(statistic)
        if column_type == "category":
            categories = schema.categories[column]
            is_named = 0 <= mode < len(categories)
            mode_name = f"the category '{categories[int(mode)]}'" if is_named else "rare categories"
            return _name_category_statistic(statistic, mode_name)
        mode_name = f"the value {mode:g}" if column_type == "number" else "the most frequent value"
        return _name_numeric_statistic(statistic, mode_name)


def replace_singleton_categories(schema: Schema, table: Array) -> Array:
    """Return a copy in which categories that occur once are unseen, as a new row's would be."""
    table = table.copy()
    for column in schema.categories:
        table[mark_singleton_categories(table[:, column]), column] = UNSEEN_CATEGORY
    return table


def _name_numeric_statistic(statistic: int, mode_name: str) -> StatisticName:
    return {
        _LOCATION: StatisticName("level", "the mean quantile rank"),
        _DISPERSION: StatisticName("spread", "the dispersion of the quantile ranks"),
        _TAILS: StatisticName("extremes", f"the share of values in the {_TAIL_SHARE:.1%} tails"),
        _NUMERIC_MODE: StatisticName("ties", f"the share of {mode_name}"),
    }[statistic]


def _name_category_statistic(statistic: int, mode_name: str) -> StatisticName:
    if statistic == _UNSEEN:
        return StatisticName("new categories", "the share of unseen categories")
    subject = mode_name if statistic == _CATEGORICAL_MODE else "a subset of the categories"
    return StatisticName("shares", f"the share of {subject}")


def _name_text_statistic(statistic: int) -> StatisticName:
    if statistic == _UNSEEN:
        return StatisticName("foreign texts", "the share of out-of-vocabulary texts")
    subject = (
        "the most frequent text" if statistic == _CATEGORICAL_MODE else "a subset of the texts"
    )
    return StatisticName("repeats", f"the share of {subject}")


@noalloc_kernel
def _write_statistics(
    table: Array, is_numeric: Array, is_categorical: Array, knots: Array, ranks: Array,
    modes: Array, statistics: Array,
) -> None:  # fmt: skip
    for row in range(len(table)):
        for column in range(len(modes)):
            value, output = table[row, column], statistics[row, column]
            output[_MISSING] = np.isnan(value)
            if np.isnan(value):
                continue
            is_mode = value == modes[column]
            if is_categorical[column]:
                output[_UNSEEN], output[_CATEGORICAL_MODE] = value < 0, is_mode
                if value >= 0:
                    # Each bit of the code splits the categories in half. A column that collapses
                    # to any one category empties a half.
                    code = np.int64(value)
                    output[_FIRST_BIT], output[_SECOND_BIT] = code & 1, (code >> 1) & 1
            elif is_numeric[column]:
                output[_NUMERIC_MODE] = is_mode
                if is_mode:
                    continue
                if value < knots[column, 0]:
                    rank = 0.0
                elif value > knots[column, -1]:
                    rank = 1.0
                else:
                    rank = interpolate_rank(value, knots, ranks, column)
                output[_LOCATION], output[_DISPERSION] = rank, abs(2 * rank - 1)
                output[_TAILS] = abs(rank - 0.5) > 0.5 - _TAIL_SHARE
