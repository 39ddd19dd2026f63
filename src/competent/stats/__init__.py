"""Statistical tests and confidence intervals for comparing classifiers.

P-values are two-sided. A statistic of 0/0 gives p = 1, and x/0 gives p = 0.
"""

from competent.stats._multiple_datasets import (
    Ranking,
    friedman,
    holm,
    holm_wilcoxon,
    iman_davenport,
    nemenyi,
    wilcoxon,
)
from competent.stats._resampling import (
    five_by_two_f,
    five_by_two_t,
    resampled_t,
    score_differences,
)
from competent.stats._result import Result
from competent.stats._test_set import (
    ErrorRate,
    cochran_q,
    error,
    looney_f,
    mcnemar,
    proportion_interval,
    two_proportions,
)

__all__ = [
    "ErrorRate",
    "Ranking",
    "Result",
    "cochran_q",
    "error",
    "five_by_two_f",
    "five_by_two_t",
    "friedman",
    "holm",
    "holm_wilcoxon",
    "iman_davenport",
    "looney_f",
    "mcnemar",
    "nemenyi",
    "proportion_interval",
    "resampled_t",
    "score_differences",
    "two_proportions",
    "wilcoxon",
]
