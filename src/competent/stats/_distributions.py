"""P-values and critical values of the null distributions.

These call ``scipy.special`` because a ``scipy.stats`` distribution takes longer to check its
arguments than McNemar's test takes on thousands of rows.
"""

import math

from scipy import special

from competent._utils.types import TIE_TOLERANCE
from competent._utils.validation import check_range


def divide_with_tolerance(numerator: float, denominator: float) -> float:
    """Divide, treating rounding error as zero: 0/0 is 0, and x/0 is infinite with the sign of x."""
    if abs(denominator) >= TIE_TOLERANCE:
        return float(numerator / denominator)
    return 0.0 if abs(numerator) < TIE_TOLERANCE else math.copysign(math.inf, numerator)


def compute_normal_pvalue(statistic: float) -> float:
    """Return ``2 * norm.sf(abs(statistic))``."""
    return float(2 * special.ndtr(-abs(statistic)))


def compute_t_pvalue(statistic: float, df: int) -> float:
    """Return ``2 * t.sf(abs(statistic), df)``."""
    return float(2 * special.stdtr(df, -abs(statistic)))


def compute_chi2_pvalue(statistic: float, df: int) -> float:
    """Return ``chi2.sf(statistic, df)``."""
    return float(special.chdtrc(df, statistic))


def compute_f_pvalue(statistic: float, df: tuple[int, int]) -> float:
    """Return ``f.sf(statistic, *df)``."""
    return float(special.fdtrc(*df, statistic))


def compute_sign_test_pvalue(win_count: int, loss_count: int) -> float:
    """Return ``binomtest(win_count, win_count + loss_count).pvalue``, or 1 with no trials."""
    lower_tail = special.bdtr(min(win_count, loss_count), win_count + loss_count, 0.5)
    return min(1.0, 2 * float(lower_tail))


def compute_upper_level(confidence: float) -> float:
    """Return the quantile level of a two-sided interval's upper end: 0.975 for 0.95."""
    return (1 + check_range("confidence", confidence, 0.01, 1 - TIE_TOLERANCE)) / 2


def compute_critical_z(confidence: float) -> float:
    """Return the two-sided critical value of the standard normal distribution."""
    return float(special.ndtri(compute_upper_level(confidence)))


def compute_critical_t(confidence: float, df: int) -> float:
    """Return the two-sided critical value of Student's t distribution."""
    return float(special.stdtrit(df, compute_upper_level(confidence)))
