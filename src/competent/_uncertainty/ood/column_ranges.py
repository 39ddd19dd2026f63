"""The range of each column in the evidence, and how far a new value lies outside it.

Each end of a numeric range is extended by an exponential tail, fitted to the most extreme values
as in the peaks-over-threshold method, after a few gross outliers are dropped.
"""

from dataclasses import dataclass
from typing import Annotated, NamedTuple, Self

import numpy as np

from competent._numerics.kernels.jit import noalloc_kernel
from competent._uncertainty.ood.unknown_values import MISSING, UNSEEN, UnknownValueRisk
from competent._utils.array_specs import bool_array, float_array
from competent._utils.serializable import Serializable
from competent._utils.types import Array, require_not_none
from competent.evidence import Evidence

_ROWS_PER_EXCEEDANCE = 2000  # about one in-distribution row in so many lies beyond a limit
_MIN_MARGIN = 0.7  # in units of the tail's mean excess
_MIN_TAIL_SIZE, _TAIL_SHARE = 10, 0.02  # of a column's distinct values
_OUTLIER_SHARE = 0.005  # so few rows at either end may be data-entry errors
_OUTLIER_DISTANCE = 5  # in widths of the range of the other rows
_MIN_AMOUNT_VALUES = 20  # with fewer distinct values, a column is a count or a code
_AMOUNT_SCALE_DIVISOR = 3  # an amount is wholly invalid at most a third below its lower limit
_MAX_DEVIATION = 1e6  # so that squares and their sums stay finite


class RangeExcess(NamedTuple):
    """How values depart from the evidence: arrays of the table's shape, 0 for usual values."""

    invalidity: Array
    """From 0 to 1, how far the value is taken as uninformative."""
    deviation: Array
    """The distance beyond a limit in standard deviations; 0 for a column that has none."""
    measured_loss: Array
    """For an unknown value, the excess loss on such rows of the evidence."""


class _NumericRange(NamedTuple):
    low: float
    high: float
    scales: tuple[float, float]
    allows_zero: bool


@dataclass(frozen=True, eq=False, repr=False)
class ColumnRanges(Serializable, type_name="ColumnRanges"):
    """Limits slightly beyond the observed values, and the unit of a distance beyond each.

    Attributes
    ----------
    low, high : arrays of shape (column_count,)
        In a column of categories or text, ``high`` is infinite, and ``low`` is 0 if the negative
        codes of unseen values need a score.
    scales : array of shape (2, column_count)
        The units below ``low`` and above ``high``. The latter is the standard deviation.
    allows_zero : array of shape (column_count,)
        Whether 0 is valid although ``low`` is positive, as in a zero-inflated amount.
    allows_missing : array of shape (column_count,)
    unknown_risk : UnknownValueRisk
    """

    low: Annotated[Array, float_array("columns", finite=False)]
    high: Annotated[Array, float_array("columns", finite=False)]
    scales: Annotated[Array, float_array(2, "columns", min_value=0)]
    allows_zero: Annotated[Array, bool_array("columns")]
    allows_missing: Annotated[Array, bool_array("columns")]
    unknown_risk: UnknownValueRisk

    @classmethod
    def fit(cls, evidence: Evidence) -> Self:
        schema, table = evidence.schema, require_not_none(evidence.table)
        column_count = table.shape[1]
        low, high = np.full(column_count, -np.inf), np.full(column_count, np.inf)
        scales, allows_zero = np.zeros((2, column_count)), np.zeros(column_count, bool)
        unknown_risk = UnknownValueRisk.fit(evidence)
        allows_unseen = unknown_risk.mark_harmless_columns(UNSEEN)
        for column, values in enumerate(table.T):
            if column in schema.categories or column in schema.text_columns:
                low[column] = -np.inf if allows_unseen[column] else 0
            elif len(observed := values[~np.isnan(values)]):
                numeric_range = _fit_numeric_range(observed)
                low[column], high[column], scales[:, column], allows_zero[column] = numeric_range
        allows_missing = unknown_risk.mark_harmless_columns(MISSING)
        return cls(low, high, scales, allows_zero, allows_missing, unknown_risk)

    def find_out_of_range_rows(self, table: Array) -> Array:
        """Return the indices of the rows with a value out of range, or unexpectedly missing."""
        rows = np.empty(len(table), np.int64)
        row_count = _list_out_of_range_rows(
            table, self.low, self.high, self.allows_zero, self.allows_missing, rows
        )
        return rows[:row_count]

    def measure_excess(self, table: Array) -> RangeExcess:
        """Measure every value. A number is wholly invalid from one unit beyond a limit."""
        low_scale, scale = self.scales
        with np.errstate(all="ignore"):  # fmax turns the NaN of 0/0 and of missing values into 0
            below, above = np.fmax(self.low - table, 0), np.fmax(table - self.high, 0)
            below[(table == 0) & self.allows_zero] = 0
            excess = np.fmax(np.fmax(below / low_scale, above / scale), 0)
            deviation = np.where(scale > 0, np.minimum((below + above) / scale, _MAX_DEVIATION), 0)
        is_missing, is_unseen = np.isnan(table), (below > 0) & np.isinf(self.high)
        is_unknown, risk = [is_missing, is_unseen], self.unknown_risk
        invalidity = np.select(is_unknown, list(risk.novelty), np.minimum(excess, 1) ** 2)
        return RangeExcess(invalidity, deviation, np.select(is_unknown, list(risk.excess_loss)))


def _fit_numeric_range(observed: Array) -> _NumericRange:
    values = _drop_outliers(np.sort(observed))
    magnitude = abs(values).max() + 1e-300  # so that squares cannot overflow
    scale = (values / magnitude).std() * magnitude if values[0] < values[-1] else 0.0
    distinct, max_outlier_count = np.unique(values), _OUTLIER_SHARE * len(values)
    # An amount is positive, apart from zeros and outliers. Its range is that of the positive part.
    is_amount = (
        np.count_nonzero(values < 0) <= max_outlier_count
        and np.count_nonzero(distinct > 0) >= _MIN_AMOUNT_VALUES
    )
    allows_zero = is_amount and np.count_nonzero(values == 0) > max_outlier_count
    low, high = _estimate_limits(distinct[distinct > 0] if is_amount else distinct, len(values))
    # An amount near 0 is far off by its ratio, however large the standard deviation is.
    low_scale = min(scale, low / _AMOUNT_SCALE_DIVISOR) if low > 0 else scale
    return _NumericRange(low, high, (low_scale, scale), bool(allows_zero))


def _drop_outliers(values: Array) -> Array:
    """Return the sorted ``values`` without the few that would stretch the range by themselves."""
    trimmed_count = min(int(np.ceil(_OUTLIER_SHARE * len(values))), (len(values) - 1) // 2)
    low, high = values[trimmed_count], values[-1 - trimmed_count]
    with np.errstate(over="ignore"):
        margin = _OUTLIER_DISTANCE * (high - low) if low < high else np.inf
        return values[(low - margin <= values) & (values <= high + margin)]


def _estimate_limits(values: Array, row_count: int) -> tuple[float, float]:
    """Extend both ends of the sorted distinct ``values`` by a fitted exponential tail."""
    tail_size = max(_MIN_TAIL_SIZE, int(len(values) * _TAIL_SHARE))
    margin = max(np.log(_ROWS_PER_EXCEEDANCE / row_count), _MIN_MARGIN)

    def extend_tail(tail: Array) -> float:
        return tail[0] + margin * (tail - tail[-1]).mean()

    with np.errstate(over="ignore", invalid="ignore"):
        low, high = extend_tail(values[:tail_size]), extend_tail(values[::-1][:tail_size])
        if values[0] > 0:  # the lower tail of a positive amount is fitted on the log scale
            low = max(low, np.exp(extend_tail(np.log(values[:tail_size]))) * (1 - 1e-9))
    slack = 1e-6 * abs(values[[0, -1]])  # rounding to single precision must not cross a limit
    return np.fmin(low, values[0] - slack[0]), np.fmax(high, values[-1] + slack[1])


@noalloc_kernel
def _list_out_of_range_rows(
    table: Array, low: Array, high: Array, allows_zero: Array, allows_missing: Array, rows: Array
) -> int:
    """Write their indices to the start of ``rows``, and return their count."""
    row_count = 0
    for row in range(len(table)):
        invalid_count = 0
        for column in range(table.shape[1]):
            value = table[row, column]
            is_below = (value < low[column]) & ((value != 0) | (not allows_zero[column]))
            is_unexpected_nan = np.isnan(value) & (not allows_missing[column])
            invalid_count += is_below | (value > high[column]) | is_unexpected_nan
        rows[row_count] = row
        row_count += invalid_count > 0
    return row_count
