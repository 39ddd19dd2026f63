"""The aggregator for classification: a logarithmic opinion pool.

As in naive Bayes combination, the log prior and each input's log-likelihood ratios are summed.
Members are not independent, so each input is weighted by which other inputs are present: it is
damped by those that would give the same information.
"""

from dataclasses import dataclass, replace
from typing import Annotated, Self

import numpy as np

from competent._numerics.kernels.jit import noalloc_kernel
from competent._numerics.kernels.lookup import interpolate_rank
from competent._numerics.kernels.softmax import softmax_row_inplace
from competent._routing.aggregators.base import (
    FIRST_INPUT_FEATURE,
    LABEL_FEATURE,
    RISK_FEATURE,
    AggregatedPrediction,
    AggregatorInputs,
    SubsetAggregator,
)
from competent._utils.array_specs import ArraySpec, Dimensions, float_array, require
from competent._utils.types import Array

SUPPORT_FLOOR = 0.001
"""Added to a support before its logarithm, so that a support of 0 cannot veto a class."""

_MIN_RISK = 1e-6  # the policy optimizer divides by the risk
_MIN_AGREEMENT = 0.01  # keeps the sign of an input whose confidence has rank 0


@dataclass(frozen=True, eq=False, repr=False)
class ClassificationAggregator(SubsetAggregator, type_name="ClassificationAggregator"):
    """``softmax(log_prior + sum(weight[j] * scores[j]))`` over the available inputs ``j``.

    Attributes
    ----------
    log_prior : array of shape (class_count,)
    knots, ranks : arrays of shape (input_count, knot_count)
        Each input's empirical distribution of confidence: ascending values and their quantiles.
    confusion : array of shape (input_count, class_count, grid_size, class_count)
        The score of each true class given the predicted label, on an even grid of rank.
    label_bonus : array of shape (input_count, grid_size)
        What the predicted class scores in addition, on an even grid of rank.
    coefficients : array of shape (input_count, 3)
        Of the log support; of that times the prior competence; and, for the predicted class, of
        the prior competence.
    damping, boost : arrays of shape (input_count, input_count)
        ``weight[j] = exp(boost[j, others].mean()) / (1 + damping[j, others].sum())``.
    """

    log_prior: Annotated[Array, float_array("classes")]
    knots: Annotated[Array, float_array("inputs", "knots")]
    ranks: Annotated[Array, float_array("inputs", "knots", min_value=0)]
    confusion: Annotated[
        Array, ArraySpec(np.float32, ("inputs", "classes", None, "classes"), finite=True)
    ]
    label_bonus: Annotated[Array, float_array("inputs", None)]
    coefficients: Annotated[Array, float_array("inputs", 3)]
    damping: Annotated[Array, float_array("inputs", "inputs", min_value=0)]
    boost: Annotated[Array, float_array("inputs", "inputs")]

    @property
    def input_count(self) -> int:
        return len(self.boost)

    def write_inputs(
        self,
        inputs: AggregatorInputs,
        rows: Array,
        input_indices: Array,
        supports: Array,
        labels: Array,
    ) -> None:
        _write_inputs(
            rows, input_indices, supports, labels.astype(np.int64), self.knots, self.ranks,
            self.confusion, self.label_bonus, self.coefficients, *inputs,
        )  # fmt: skip

    def aggregate_rows(
        self, inputs: AggregatorInputs, steps: Array, rows: Array, prediction: AggregatedPrediction
    ) -> None:
        _aggregate_rows(rows, steps, self.log_prior, self.damping, self.boost, *inputs, *prediction)

    def apply_class_costs(self, class_costs: Array | None) -> Self:
        """Scale the prior, which is ``class_costs.apply_class_costs`` followed by normalization."""
        if class_costs is None:
            return self
        return replace(self, log_prior=self.log_prior + np.log(class_costs))

    def _validate_state(self, dimensions: Dimensions) -> None:
        require(
            self.knots.size and self.confusion.size and self.label_bonus.size,
            "`knots`, `confusion` and `label_bonus` must not be empty",
        )
        require(self.ranks.max() <= 1, f"`ranks` must be at most 1; got {self.ranks.max()}")


@noalloc_kernel
def _locate_on_grid(rank: float, grid_size: int) -> tuple[int, int, float]:
    """Return the grid points on either side of ``rank``, and the weight of the upper one."""
    position = rank * (grid_size - 1)
    lower = min(max(int(position), 0), grid_size - 1)
    return lower, min(lower + 1, grid_size - 1), position - lower


@noalloc_kernel
def _write_inputs(
    rows: Array, input_indices: Array, supports: Array, new_labels: Array, knots: Array,
    knot_ranks: Array, confusion: Array, label_bonus: Array, coefficients: Array, scores: Array,
    labels: Array, ranks: Array, prior_competence: Array,
) -> None:  # fmt: skip
    for entry in range(len(rows)):
        row, index, label = rows[entry], input_indices[entry], new_labels[entry]
        labels[row, index] = label
        if label < 0:
            continue
        rank = interpolate_rank(supports[entry, label], knots, knot_ranks, index)
        ranks[row, index] = rank
        competence = prior_competence[row, index]
        support_coefficient = coefficients[index, 0] + coefficients[index, 1] * competence

        lower, upper, fraction = _locate_on_grid(rank, confusion.shape[2])
        previous_support, log_support = -1.0, 0.0
        for true_class in range(supports.shape[1]):
            # A member that gives only a label has one support for all the other classes.
            if supports[entry, true_class] != previous_support:
                previous_support = supports[entry, true_class]
                log_support = np.log(previous_support + SUPPORT_FLOOR)
            low = confusion[index, label, lower, true_class]
            high = confusion[index, label, upper, true_class]
            confusion_score = low + (high - low) * fraction
            scores[row, index, true_class] = confusion_score + support_coefficient * log_support

        lower, upper, fraction = _locate_on_grid(rank, label_bonus.shape[1])
        bonus = label_bonus[index, lower] * (1 - fraction) + label_bonus[index, upper] * fraction
        scores[row, index, label] += bonus + coefficients[index, 2] * competence


@noalloc_kernel
def _aggregate_rows(
    rows: Array, steps: Array, log_prior: Array, damping: Array, boost: Array, scores: Array,
    labels: Array, ranks: Array, prior_competence: Array, probabilities: Array, weights: Array,
    features: Array,
) -> None:  # fmt: skip
    _, input_count, class_count = scores.shape
    for row in rows:
        # Until the end of this row, the agreement features hold 1 for each available input.
        available_count = 0
        for index in range(input_count):
            is_available = steps[row, index] > 0 and labels[row, index] >= 0
            features[row, FIRST_INPUT_FEATURE + index] = is_available
            available_count += is_available

        for label in range(class_count):
            probabilities[row, label] = log_prior[label]
        for index in range(input_count):
            weights[row, index] = 0.0
            if not features[row, FIRST_INPUT_FEATURE + index]:
                continue
            total_damping, total_boost = 1.0, 0.0
            for other in range(input_count):
                total_damping += features[row, FIRST_INPUT_FEATURE + other] * damping[index, other]
                total_boost += features[row, FIRST_INPUT_FEATURE + other] * boost[index, other]
            weight = np.exp(total_boost / max(available_count - 1, 1)) / total_damping
            weights[row, index] = weight
            for label in range(class_count):
                probabilities[row, label] += weight * scores[row, index, label]
        softmax_row_inplace(probabilities, row, class_count)

        best = 0
        for label in range(class_count):
            best = label if probabilities[row, label] > probabilities[row, best] else best
        features[row, RISK_FEATURE] = 1 - probabilities[row, best] + _MIN_RISK
        features[row, LABEL_FEATURE] = best
        for index in range(input_count):
            sign = 1 if labels[row, index] == best else -1
            features[row, FIRST_INPUT_FEATURE + index] *= sign * (
                ranks[row, index] + _MIN_AGREEMENT
            )
            features[row, FIRST_INPUT_FEATURE + input_count + index] = prior_competence[row, index]
