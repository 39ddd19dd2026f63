"""Sequential tests of many means, which may be read at any time: testing by betting.

Each test bets that the mean of a statistic, whose values lie from 0 to 1, has left its null
interval (Waudby-Smith and Ramdas 2024). Every row starts a new bet with a small stake, so that a
late change is found nearly as soon as an early one. The stakes sum to at most 1, so the total
wealth is an e-process. By Ville's inequality, it reaches ``1 / level`` on an unchanged stream with
a probability of at most ``level``, however long the stream is.
"""

from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np
from scipy.special import ndtri

from competent._numerics.kernels.jit import noalloc_kernel
from competent._utils.array_specs import float_array, index_array
from competent._utils.serializable import Serializable
from competent._utils.types import Array

_LOWER, _UPPER = range(2)
# A mixture of bet sizes, as fractions of the largest bet that cannot lose all the wealth. Large
# bets find large changes quickly, and small bets find small changes eventually.
_BET_FRACTIONS = 0.95, 0.5, 0.15, 0.04
_STAKE_TIME_OFFSET = 200  # spreads the stakes over the first few hundred rows, not the first few
# Times the squared critical value over the sample size: the share of a stream that may have values
# which the reference sample lacks. It keeps an interval open where the sample's variance is 0.
_UNOBSERVED_SHARE_FACTOR = 0.7


@dataclass(eq=False, repr=False)
class EProcess(Serializable, type_name="EProcess"):
    """The mutable state of one two-sided test for each statistic.

    Attributes
    ----------
    null_intervals : array of shape (test_count, 2)
        The lowest and the highest mean that count as unchanged.
    significance_levels : array of shape (test_count,)
    independent_share : float
        The share of the rows that count as independent. Each bet's return is raised to this power.
    wealth : array of shape (test_count, 2, 4)
        By side and bet size. It stops changing once the test has raised an alarm.
    alarm_rows : array of shape (test_count,)
        The number of the row, from 1, at which each test raised its alarm; otherwise 0.
    row_count : int
    """

    null_intervals: Annotated[Array, float_array("tests", 2)]
    significance_levels: Annotated[Array, float_array("tests", min_value=0)]
    independent_share: float
    wealth: Annotated[Array, float_array("tests", 2, len(_BET_FRACTIONS), min_value=0)]
    alarm_rows: Annotated[Array, index_array("tests", upper_bound=None)]
    row_count: int = 0

    @classmethod
    def start(
        cls, null_intervals: Array, significance_levels: Array, independent_share: float
    ) -> Self:
        """Return tests that have seen no row."""
        test_count = len(null_intervals)
        return cls(
            np.ascontiguousarray(null_intervals),
            significance_levels,
            independent_share,
            np.zeros((test_count, 2, len(_BET_FRACTIONS))),
            np.zeros(test_count, np.int64),
        )

    @property
    def test_count(self) -> int:
        return len(self.alarm_rows)

    def update(self, statistics: Array) -> None:
        """Process ``statistics`` of shape (row_count, test_count). A NaN is skipped."""
        _update_wealth(
            np.require(statistics, np.float64, ["C", "W"]), self.null_intervals,
            self.significance_levels, self.independent_share, self.row_count, self.wealth,
            self.alarm_rows,
        )  # fmt: skip
        self.row_count += len(statistics)

    def describe_alarm(self, test: int) -> str:
        """Return which end of its null interval the mean has crossed, as in "rose above 0.53"."""
        side = self.wealth[test].sum(axis=1).argmax()
        direction = "rose above" if side == _UPPER else "fell below"
        return f"{direction} {self.null_intervals[test, side]:.3g}"


def estimate_null_intervals(
    statistics: Array, weights: Array, independent_share: float, significance_levels: Array
) -> Array:
    """Return a confidence interval for the mean of each column of a reference sample.

    ``statistics`` has shape (row_count, test_count), and NaN where one is undefined.
    """
    entry_weights = ~np.isnan(statistics) * weights[:, None]
    total_weights = entry_weights.sum(axis=0) + 1e-300
    squared_weights = (entry_weights**2).sum(axis=0) + 1e-300
    effective_sizes = independent_share * total_weights**2 / squared_weights + 1e-9
    means = np.nansum(entry_weights * statistics, axis=0) / total_weights
    variances = np.nansum(entry_weights * (statistics - means) ** 2, axis=0) / total_weights
    critical_values = -ndtri(np.maximum(significance_levels, 1e-12) / 2)
    margins = critical_values * np.sqrt(variances / effective_sizes)
    unobserved = np.minimum(_UNOBSERVED_SHARE_FACTOR * critical_values**2 / effective_sizes, 1)
    low, high = means - margins - unobserved * means, means + margins + unobserved * (1 - means)
    return np.column_stack([low, high])


@noalloc_kernel
def _update_wealth(
    statistics: Array, null_intervals: Array, significance_levels: Array, independent_share: float,
    first_row: int, wealth: Array, alarm_rows: Array,
) -> None:  # fmt: skip
    bet_count = 2 * len(_BET_FRACTIONS)
    for row in range(len(statistics)):
        # A telescoping series that sums to 1, and decays slowly enough for late changes.
        time = float(first_row + row + _STAKE_TIME_OFFSET)
        stake = np.log(_STAKE_TIME_OFFSET) * (1 / np.log(time) - 1 / np.log(time + 1)) / bet_count
        for test in range(len(significance_levels)):
            if alarm_rows[test] or np.isnan(statistics[row, test]):
                continue
            total_wealth = 0.0
            for side in range(2):
                value, max_mean = statistics[row, test], null_intervals[test, side]
                if side == _LOWER:  # a fall of the mean is a rise of its complement
                    value, max_mean = 1 - value, 1 - max_mean
                excess = value / max(max_mean, 1e-9) - 1
                for bet in range(len(_BET_FRACTIONS)):
                    growth = 1 + _BET_FRACTIONS[bet] * excess
                    if independent_share != 1:
                        growth **= independent_share
                    wealth[test, side, bet] = (wealth[test, side, bet] + stake) * growth
                    total_wealth += wealth[test, side, bet]
            if total_wealth * significance_levels[test] >= 1:
                alarm_rows[test] = first_row + row + 1
