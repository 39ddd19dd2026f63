"""The aggregator for regression: the convex combination with the least expected squared error.

This is the generalized ensemble method (Perrone and Cooper 1993) with non-negative weights. Each
row solves its own small quadratic program by pairwise Frank-Wolfe steps, since its available
inputs and their error scales differ from those of other rows.
"""

from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np

from competent._numerics.kernels.jit import noalloc_kernel
from competent._routing.aggregators.base import (
    FIRST_INPUT_FEATURE,
    LABEL_FEATURE,
    RISK_FEATURE,
    AggregatedPrediction,
    AggregatorInputs,
    SubsetAggregator,
)
from competent._utils.array_specs import Dimensions, float_array, require
from competent._utils.types import Array

_ITERATIONS_PER_INPUT = 8
_RELATIVE_TOLERANCE = 1e-3  # of the difference between two gradients, at which iteration stops
# Off-diagonal moments are shrunk, so that nearly equal inputs do not divide their weight by noise.
_CROSS_MOMENT_FACTOR = 0.995
_MIN_RISK = 1e-12  # the policy optimizer divides by the risk
_MAX_FEATURE = 1e30  # the policy's trees work in single precision


@dataclass(frozen=True, eq=False, repr=False)
class RegressionAggregator(SubsetAggregator, type_name="RegressionAggregator"):
    """Minimizes ``weights @ moments @ weights`` over the available inputs.

    Attributes
    ----------
    error_moments : array of shape (input_count, input_count)
        The mean products of the inputs' errors, each divided by its row's error scale.
    member_count : int
        How many of the inputs are members, which have a prior competence of their own.
    """

    error_moments: Annotated[Array, float_array("inputs", "inputs")]
    member_count: int

    @classmethod
    def fit(cls, errors: Array, is_available: Array, weights: Array, member_count: int) -> Self:
        """Fit to scaled ``errors``, of shape (row_count, input_count). Weights have a mean of 1."""
        root_weights = np.sqrt(weights)[:, None]
        weighted_errors = errors * is_available * root_weights
        weighted_mask = is_available * root_weights
        pair_counts = weighted_mask.T @ weighted_mask
        # An input without rows gets the squared error of a constant prediction, which is 1.
        pseudo_errors = np.diag(np.where(np.diag(pair_counts) < 1, 1.0, 0.0))
        moments = (weighted_errors.T @ weighted_errors + pseudo_errors) / np.maximum(pair_counts, 1)
        is_diagonal = np.eye(len(moments), dtype=bool)
        return cls(np.where(is_diagonal, moments, moments * _CROSS_MOMENT_FACTOR), member_count)

    @property
    def input_count(self) -> int:
        return len(self.error_moments)

    def write_inputs(
        self,
        inputs: AggregatorInputs,
        rows: Array,
        input_indices: Array,
        supports: Array,
        labels: Array,
    ) -> None:
        inputs.labels[rows, input_indices] = labels
        inputs.scores[rows, input_indices] = supports

    def aggregate_rows(
        self, inputs: AggregatorInputs, steps: Array, rows: Array, prediction: AggregatedPrediction
    ) -> None:
        scales = compute_error_scales(inputs.prior_competence[rows], self.member_count)
        gradient = np.empty(self.input_count)
        _aggregate_rows(
            rows, steps, self.error_moments, scales, inputs.scores, inputs.labels, gradient,
            *prediction,
        )  # fmt: skip

    def _validate_state(self, dimensions: Dimensions) -> None:
        require(
            0 < self.member_count <= self.input_count,
            f"`member_count` must be from 1 to {self.input_count}; got {self.member_count}",
        )


def compute_error_scales(prior_competence: Array, member_count: int) -> Array:
    """Return each input's relative error scale, of shape (row_count, input_count).

    An input that is no member gets the geometric mean of the members' scales.
    """
    scales = np.exp(prior_competence)
    if member_count < scales.shape[1]:
        mean_log_scale = prior_competence[:, :member_count].mean(axis=1, keepdims=True)
        scales[:, member_count:] = np.exp(mean_log_scale)
    return scales


@noalloc_kernel
def _aggregate_rows(
    rows: Array, steps: Array, moments: Array, scales: Array, scores: Array, labels: Array,
    gradient: Array, values: Array, weights: Array, features: Array,
) -> None:  # fmt: skip
    """``scales`` has one row for each of ``rows``, and ``gradient`` is a work array."""
    input_count = len(moments)
    for position in range(len(rows)):
        row, row_scales = rows[position], scales[position]
        # Until the end of this row, the agreement features hold 1 for each available input.
        is_available = features[row, FIRST_INPUT_FEATURE : FIRST_INPUT_FEATURE + input_count]
        for index in range(input_count):
            is_available[index] = steps[row, index] > 0 and labels[row, index] >= 0
        risk = _minimize_risk(moments, row_scales, is_available, gradient, weights[row])
        risk = min(max(risk, _MIN_RISK), _MAX_FEATURE)
        value = 0.0
        for index in range(input_count):
            if is_available[index]:
                value += weights[row, index] * scores[row, index, 0]

        values[row, 0] = value
        features[row, RISK_FEATURE], features[row, LABEL_FEATURE] = risk, _clip_feature(value)
        for index in range(input_count):
            if is_available[index]:
                deviation = (scores[row, index, 0] - value) / np.sqrt(risk)
                features[row, FIRST_INPUT_FEATURE + index] = _clip_feature(deviation)
            features[row, FIRST_INPUT_FEATURE + input_count + index] = np.log(row_scales[index])


@noalloc_kernel
def _minimize_risk(
    moments: Array, scales: Array, is_available: Array, gradient: Array, weights: Array
) -> float:
    """Write one row's ``weights``, and return their expected squared error; 1 without any input."""
    input_count = len(moments)
    best, best_risk, available_count = -1, np.inf, 0
    for index in range(input_count):
        weights[index] = 0.0
        if is_available[index]:
            available_count += 1
            if moments[index, index] * scales[index] ** 2 < best_risk:
                best, best_risk = index, moments[index, index] * scales[index] ** 2
    if not available_count:
        return 1.0

    # Start at the best single input. ``gradient`` is half that of the risk.
    for index in range(input_count):
        weights[index] = index == best
        gradient[index] = moments[index, best] * scales[index] * scales[best]
    for _ in range(_ITERATIONS_PER_INPUT * (available_count - 1)):
        # Move weight from the input with the highest gradient to that with the lowest.
        source = target = best
        highest, lowest = -np.inf, np.inf
        for index in range(input_count):
            if is_available[index] and gradient[index] < lowest:
                target, lowest = index, gradient[index]
            if weights[index] and gradient[index] > highest:
                source, highest = index, gradient[index]
        if highest - lowest <= _RELATIVE_TOLERANCE * abs(highest):
            break
        target_scale, source_scale = scales[target], scales[source]
        curvature = moments[target, target] * target_scale**2
        curvature += moments[source, source] * source_scale**2
        curvature -= 2 * moments[target, source] * target_scale * source_scale
        step = min((highest - lowest) / max(curvature, 1e-300), weights[source])
        weights[target] += step
        weights[source] -= step
        for index in range(input_count):
            change = moments[index, target] * target_scale - moments[index, source] * source_scale
            gradient[index] += step * scales[index] * change

    risk = 0.0
    for index in range(input_count):
        risk += weights[index] * gradient[index]
    return risk


@noalloc_kernel
def _clip_feature(value: float) -> float:
    return min(max(value, -_MAX_FEATURE), _MAX_FEATURE)
