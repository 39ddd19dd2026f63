"""Fixed (non-trainable) combination rules on the members' supports (Kuncheva 2004)."""

from typing import Literal, Self

import numpy as np

from competent._numerics.kernels.softmax import softmax
from competent._numerics.scores import blend_supports
from competent._utils.types import TIE_TOLERANCE, Array
from competent._utils.validation import check_choice
from competent.evidence import Evidence
from competent.parts import Fusion, Queries, Region

_MIN_SUPPORT = 1e-12  # keeps the logarithm finite, so that a support of 0 is not a veto
_MIN_DIVISOR = 1e-300  # a row of zero weights stays zero


class Mean(Fusion, type_name="Mean"):
    """The weighted mean of the supports (soft voting).

    References
    ----------
    Kuncheva (2004). Combining Pattern Classifiers: Methods and Algorithms.
    """

    learns = False

    has_custom_thresholds_: bool

    def fit(self, evidence: Evidence, region: Region | None = None) -> Self:
        self.has_custom_thresholds_ = evidence.has_custom_thresholds
        return self

    @property
    def keeps_consensus(self) -> bool:  # type: ignore[override]
        """True once fitted, unless a member's label may differ from its largest support."""
        return not getattr(self, "has_custom_thresholds_", True)

    def fuse(self, weights: Array, queries: Queries) -> Array:
        weighted_sums = blend_supports(weights, queries.outputs.get_supports(weights > 0))
        if queries.evidence.task.is_classification:
            return weighted_sums  # class scores are normalized by the caller
        return weighted_sums / weights.sum(axis=1, keepdims=True)


class Product(Fusion, type_name="Product"):
    """The product of the supports, each raised to its member's relative weight.

    References
    ----------
    Kuncheva (2004). Combining Pattern Classifiers: Methods and Algorithms.
    """

    learns = False
    needs_classes = True
    needs_probabilities = True

    def fuse(self, weights: Array, queries: Queries) -> Array:
        supports = queries.outputs.get_supports(weights > 0)
        log_supports = np.log(np.maximum(supports, _MIN_SUPPORT))
        return softmax(blend_supports(weights_to_exponents(weights), log_supports))


class OrderStatistic(Fusion, type_name="OrderStatistic"):
    """The maximum, minimum or median support among the selected members.

    Parameters
    ----------
    statistic : {"max", "min", "median"}
        The statistic, taken for each class.

    References
    ----------
    Kuncheva (2004). Combining Pattern Classifiers: Methods and Algorithms.
    """

    learns = False

    def __init__(self, statistic: Literal["max", "min", "median"] = "median") -> None:
        self.statistic = statistic

    @property
    def needs_probabilities(self) -> bool:  # type: ignore[override]
        """True except for the median, which on one-hot supports is a majority vote."""
        return self.statistic != "median"

    def fit(self, evidence: Evidence, region: Region | None = None) -> Self:
        check_choice("statistic", self.statistic, ["max", "min", "median"])
        return self

    def fuse(self, weights: Array, queries: Queries) -> Array:
        is_selected = weights > 0
        supports = queries.outputs.get_supports(is_selected).transpose(0, 2, 1)
        # Axes (query, class, member), with the members that are not selected sorted last.
        sorted_supports = np.sort(np.where(is_selected[:, None], supports, np.inf), axis=2)
        if self.statistic == "min":
            return sorted_supports[:, :, 0]
        rows = np.arange(len(weights))
        last_indices = np.maximum(is_selected.sum(axis=1) - 1, 0)
        if self.statistic == "max":
            return sorted_supports[rows, :, last_indices]
        lower_median = sorted_supports[rows, :, last_indices // 2]
        upper_median = sorted_supports[rows, :, (last_indices + 1) // 2]
        return (lower_median + upper_median) / 2


class Borda(Fusion, type_name="Borda"):
    """The Borda count: the weighted sum of the ranks that members give each class.

    Tied classes get the mean of their ranks.

    References
    ----------
    Kuncheva (2004). Combining Pattern Classifiers: Methods and Algorithms.
    """

    learns = False
    needs_classes = True
    needs_probabilities = True

    def fuse(self, weights: Array, queries: Queries) -> Array:
        supports = queries.outputs.get_supports(weights > 0)
        # A class scores 1 for each class below it and 1/2 for each tie. Its tie with itself is
        # subtracted in advance. Unlike `scipy.stats.rankdata`, this has a tolerance for ties.
        ranks = np.full(supports.shape, -0.5)
        for label in range(supports.shape[2]):
            differences = supports - supports[:, :, label, None]
            ranks += (differences > TIE_TOLERANCE) * 0.5 + (differences >= -TIE_TOLERANCE) * 0.5
        return blend_supports(weights, ranks)


def weights_to_exponents(weights: Array) -> Array:
    """Scale each row to a maximum of 1, so that equal weights give the unweighted product."""
    return weights / np.maximum(weights.max(axis=1, keepdims=True), _MIN_DIVISOR)
