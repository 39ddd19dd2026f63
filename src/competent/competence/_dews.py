"""The local scores of distance-weighted ensemble selection (DEWS), as in the deskit library."""

from typing import Literal

import numpy as np

from competent._inference.neighbors.local import Local
from competent._numerics.kernels.jit import kernel
from competent._utils.types import TIE_TOLERANCE, Array
from competent._utils.validation import check_choice
from competent.competence._local_mean import LocalMean, get_local
from competent.evidence import Evidence
from competent.parts import Queries

_ALL_ELIGIBLE = np.ones((0, 0), bool)  # an empty mask in place of None, so kernels compile once
_MIN_SUPPORT = 1e-15  # keeps the log loss finite; deskit's value


class LocalScore(LocalMean, type_name="LocalScore"):
    """A member's local loss or gain relative to the best member's, from 0 to 1.

    Parameters
    ----------
    measure : {"log-loss", "accuracy", "support", "absolute-error"}
        What is scored on each neighbour. The last is for regression, where the variance and the
        trend are those of the signed error.
    by_distance : bool
        Weight neighbours by inverse distance.
    adjust : {"none", "variance", "trend"}
        "variance" favours members whose score varies little. "trend" regresses the score on the
        distance and takes the intercept, where that fit has an R squared of at least ``min_r2``.
    min_r2 : float
        See ``adjust``.

    References
    ----------
    The DEWS methods of the deskit library.
    """

    def __init__(
        self,
        measure: Literal["log-loss", "accuracy", "support", "absolute-error"] = "log-loss",
        by_distance: bool = False,
        adjust: Literal["none", "variance", "trend"] = "none",
        min_r2: float = 0.7,
    ) -> None:
        self.measure = measure
        self.by_distance = by_distance
        self.adjust = adjust
        self.min_r2 = min_r2

    @property
    def needs_probabilities(self) -> bool:  # type: ignore[override]
        """True except for accuracy, which is computed from labels."""
        return self.measure != "accuracy"

    @property
    def needs_classes(self) -> bool:  # type: ignore[override]
        """True except for the absolute error, which is for regression."""
        return self.measure != "absolute-error"

    @property
    def needs_neighbors(self) -> bool:  # type: ignore[override]
        """True for the variance and the trend, which are computed over single rows."""
        return self.adjust != "none"

    def values(self, evidence: Evidence) -> Array:
        check_choice("measure", self.measure, ["log-loss", "accuracy", "support", "absolute-error"])
        check_choice("adjust", self.adjust, ["none", "variance", "trend"])
        match self.measure:
            case "log-loss":
                return -np.log(np.maximum(evidence.true_support, _MIN_SUPPORT))
            case "accuracy":
                return evidence.right.astype(np.float64)
            case "support":
                return evidence.true_support
            case "absolute-error":
                return abs(_compute_signed_errors(evidence))

    def score(self, queries: Queries) -> Array:
        local = get_local(queries, self.by_distance)
        scores = local.mean(self._get_cell_values(queries))
        is_loss = self.measure in ("log-loss", "absolute-error")
        eligible = _ALL_ELIGIBLE if queries.eligible is None else queries.eligible
        if self.adjust == "trend":
            self._fit_trends(queries, local, scores, self.min_r2)
        elif self.adjust == "variance":
            variances = self._fit_trends(queries, local, scores, min_r2=np.inf)
            if is_loss:
                scores *= -1.0
                is_loss = False
            _min_max_scale(scores, eligible)
            _min_max_scale(variances, eligible)
            variances += 1
            scores /= variances
        _divide_by_best(scores, eligible, is_loss)
        return scores

    def _fit_trends(self, queries: Queries, local: Local, scores: Array, min_r2: float) -> Array:
        """Return the local variances, and overwrite ``scores`` where a trend reaches ``min_r2``."""
        is_signed = self.measure == "absolute-error"
        if is_signed:
            values = queries.tabulated("signed_errors", _compute_signed_errors)
            means = local.mean(values)
        else:
            values, means = self._get_cell_values(queries), scores
        variances = np.zeros(scores.shape)
        _regress_on_distance(
            local.cells, local.weights, local.distances, values, means, min_r2, is_signed,
            scores, variances,
        )  # fmt: skip
        return variances


def _compute_signed_errors(evidence: Evidence) -> Array:
    if evidence.task.is_classification:
        raise ValueError(
            "measure='absolute-error' needs a regression target. For classification, use "
            "'log-loss', 'accuracy' or 'support'."
        )
    return evidence.y[:, None] - evidence.outputs.supports[:, :, 0]


@kernel
def _regress_on_distance(
    neighbors: Array,
    weights: Array,
    distances: Array,
    values: Array,
    means: Array,
    min_r2: float,
    is_signed: bool,
    scores: Array,
    variances: Array,
) -> None:
    """Weighted simple regression of each member's ``values`` on the neighbours' distances.

    Fills ``variances``. Where R squared reaches ``min_r2``, the intercept replaces the entry of
    ``scores``; if ``is_signed``, its absolute value does.
    """
    member_count = values.shape[1]
    covariances = np.empty(member_count)
    for query in range(len(neighbors)):
        total_weight = mean_distance = distance_variance = 0.0
        for rank in range(neighbors.shape[1]):
            total_weight += weights[query, rank]
            mean_distance += weights[query, rank] * distances[query, rank]
        mean_distance /= total_weight

        for member in range(member_count):
            covariances[member] = 0.0
        for rank in range(neighbors.shape[1]):
            row, weight = neighbors[query, rank], weights[query, rank] / total_weight
            centered_distance = distances[query, rank] - mean_distance
            distance_variance += weight * centered_distance * centered_distance
            for member in range(member_count):
                deviation = values[row, member] - means[query, member]
                variances[query, member] += weight * deviation * deviation
                covariances[member] += weight * deviation * centered_distance

        if distance_variance > TIE_TOLERANCE and min_r2 <= 1:
            for member in range(member_count):
                covariance, variance = covariances[member], variances[query, member]
                reaches_r2 = covariance * covariance >= min_r2 * variance * distance_variance
                has_trend = (variance > TIE_TOLERANCE) & reaches_r2
                intercept = means[query, member] - covariance * (mean_distance / distance_variance)
                intercept = abs(intercept) if is_signed else intercept
                scores[query, member] = intercept if has_trend else scores[query, member]


@kernel
def _find_eligible_range(values: Array, eligible: Array, query: int) -> tuple[float, float]:
    minimum, maximum = np.inf, -np.inf
    for member in range(values.shape[1]):
        if not len(eligible) or eligible[query, member]:
            minimum = min(minimum, values[query, member])
            maximum = max(maximum, values[query, member])
    return minimum, maximum


@kernel
def _min_max_scale(values: Array, eligible: Array) -> None:
    """Scale each row in place so that the eligible members span 0 to 1; 0 if they are equal."""
    for query in range(len(values)):
        minimum, maximum = _find_eligible_range(values, eligible, query)
        factor = 1 / (maximum - minimum) if maximum - minimum > TIE_TOLERANCE else 0.0
        for member in range(values.shape[1]):
            values[query, member] = max(values[query, member] - minimum, 0.0) * factor


@kernel
def _divide_by_best(scores: Array, eligible: Array, is_loss: bool) -> None:
    """Replace a gain by gain / best, and a loss by best / loss, in place."""
    for query in range(len(scores)):
        minimum, maximum = _find_eligible_range(scores, eligible, query)
        best = max(minimum if is_loss else maximum, TIE_TOLERANCE)
        for member in range(scores.shape[1]):
            score = max(scores[query, member], TIE_TOLERANCE)
            scores[query, member] = best / score if is_loss else score / best
