"""An aggregator's output as a final prediction: its label, confidence signals and calibration."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from competent._data.tasks.base import Task
from competent._data.tasks.classification import Classification
from competent._data.tasks.regression import Regression
from competent._numerics.scores import compute_margins, safe_divide
from competent._routing.aggregators.base import (
    FIRST_INPUT_FEATURE,
    LABEL_FEATURE,
    RISK_FEATURE,
    AggregatedPrediction,
)
from competent._uncertainty.calibrator import CalibratedPrediction, Calibrator, SignalBatch
from competent._uncertainty.classification_calibrator import (
    ClassConfidence,
    ClassificationCalibrator,
)
from competent._uncertainty.held_out import HeldOutEstimates, HeldOutLabels, HeldOutPredictions
from competent._uncertainty.regression_calibrator import (
    COMMON_SIGNAL_COUNT,
    NO_MEMBERS,
    RegressionCalibrator,
    compute_residual_signals,
)
from competent._utils.types import Array

_PSEUDO_ROW_COUNT = 4  # as in the Agresti-Coull estimate of a proportion
_MIN_PROBABILITY = 1e-4  # keeps log odds finite
_TIE_BREAK_MARGIN = 1e-6


@dataclass(eq=False, repr=False)
class AggregatorPrediction(ABC):
    """The prediction for some rows that an aggregator has answered.

    Attributes
    ----------
    aggregated : AggregatedPrediction
    task : Task
    label_shift : array or None
        The adjustment to the recent rows.
    member_labels : array of shape (row_count, input_count), or None
        If passed, each row keeps the label of its one called member.
    has_failure : boolean array of shape (row_count,), or bool
        The rows that requested an input and did not get it.
    """

    calibrator_type: ClassVar[type[Calibrator]]
    signal_count: ClassVar[int]

    aggregated: AggregatedPrediction
    task: Task
    label_shift: Array | None
    member_labels: Array | None = None
    has_failure: Array | bool = True

    @cached_property
    def probabilities(self) -> Array:
        """Shape (row_count, output_count)."""
        return self._shifted_outputs

    @cached_property
    def label(self) -> Array:
        return self.task.to_predictions(self.probabilities)

    @cached_property
    def has_answer(self) -> Array:
        """The rows for which at least one member has answered."""
        return np.asarray(self.aggregated.weights.any(axis=1))

    @cached_property
    def _shifted_outputs(self) -> Array:
        outputs = self.task.normalize_scores(self.aggregated.probabilities)
        if self.label_shift is None:
            return outputs
        return self.task.apply_label_shift(outputs, self.label_shift)

    @property
    def _input_features(self) -> Array:
        """For each row and input, the aggregator's measure of how it supports the prediction."""
        input_count = self.aggregated.weights.shape[1]
        return self.aggregated.policy_features[:, FIRST_INPUT_FEATURE:][:, :input_count]

    def extract_signals(self) -> SignalBatch:
        return SignalBatch(self.label, self.probabilities, self._compute_signals())

    @abstractmethod
    def _compute_signals(self) -> Array:
        """Return the confidence signals, of shape (row_count, signal_count)."""

    @abstractmethod
    def calibrate(self, calibrator: Calibrator) -> CalibratedPrediction:
        """Return the prediction with its confidence, which is nil for a row without an answer."""

    @abstractmethod
    def to_held_out(self, calibrator: Calibrator) -> HeldOutPredictions:
        """Return the results of calibration rows on which an outage was simulated."""

    @staticmethod
    def smooth_held_out(held_out: Any, calibration_size: int) -> HeldOutPredictions:
        """Apply to a calibrator's held-out results any smoothing that ``calibrate`` applies."""
        return held_out


class AggregatorLabels(AggregatorPrediction):
    """For classification."""

    calibrator_type = ClassificationCalibrator
    signal_count = 4

    @cached_property
    def probabilities(self) -> Array:
        if self.member_labels is None:
            return self._shifted_outputs
        scores, rows = self._shifted_outputs.copy(), np.flatnonzero(self.has_answer)
        kept_labels = self.member_labels[rows, self.aggregated.weights[rows].argmax(axis=1)]
        scores[rows, kept_labels] = scores[rows].max(axis=1) + _TIE_BREAK_MARGIN
        return self.task.normalize_scores(scores)

    def _compute_signals(self) -> Array:
        """The label's log odds, its margin, the number of inputs, and the share that agree."""
        weights, outputs = self.aggregated.weights, self._shifted_outputs
        probability = outputs[np.arange(len(outputs)), self.label]
        probability = probability.clip(_MIN_PROBABILITY, 1 - _MIN_PROBABILITY)
        agreeing_weight = (weights * (self._input_features > 0)).sum(axis=1)
        signals = [
            np.log(probability / (1 - probability)),
            compute_margins(outputs),
            np.log1p((weights > 0).sum(axis=1)),
            safe_divide(agreeing_weight, weights.sum(axis=1)),
        ]
        return np.column_stack(signals)

    def calibrate(self, calibrator: Calibrator) -> CalibratedPrediction:
        label, probabilities, confidence = calibrator.calibrate(self.extract_signals())
        row_count, class_count = len(calibrator.held_out), probabilities.shape[1]
        reliability, selection_score = (
            _smooth_scores(scores, row_count, class_count) * self.has_answer
            for scores in (confidence.reliability, confidence.selection_score)
        )
        confidence = ClassConfidence(reliability, selection_score, reliability)
        return CalibratedPrediction(label, probabilities, confidence)

    def to_held_out(self, calibrator: Calibrator) -> HeldOutLabels:
        label, probabilities, confidence = self.calibrate(calibrator)
        reliability, selection_score = confidence.reliability, confidence.selection_score
        return HeldOutLabels(label, reliability, selection_score, probabilities.astype(np.float32))

    @staticmethod
    def smooth_held_out(held_out: HeldOutLabels, calibration_size: int) -> HeldOutLabels:
        class_count = held_out.probabilities.shape[1]
        return replace(
            held_out,
            reliability=_smooth_scores(held_out.reliability, calibration_size, class_count),
            selection_score=_smooth_scores(held_out.selection_score, calibration_size, class_count),
        )


class AggregatorValues(AggregatorPrediction):
    """For regression."""

    calibrator_type = RegressionCalibrator
    signal_count = COMMON_SIGNAL_COUNT + 2

    @cached_property
    def _estimated_rmse(self) -> Array:
        """The aggregator's own estimate, which no residual of a replayed row has influenced."""
        return np.sqrt(self.aggregated.policy_features[:, RISK_FEATURE])

    def _compute_signals(self) -> Array:
        """The method's common signals, the estimated RMSE, and whether an input has failed."""
        rmse = self._estimated_rmse
        # The input features are deviations from the aggregate, in units of the RMSE.
        aggregate = self.aggregated.policy_features[:, [LABEL_FEATURE]]
        input_values = self._input_features * rmse[:, None] + aggregate
        extra_signals = np.empty((len(rmse), 2))
        extra_signals[:, 0], extra_signals[:, 1] = rmse, self.has_failure
        return compute_residual_signals(
            self.label, self.aggregated.weights, input_values[:, :, None], NO_MEMBERS, extra_signals
        )

    def calibrate(self, calibrator: Calibrator) -> CalibratedPrediction:
        label, probabilities, confidence = calibrator.calibrate(self.extract_signals())
        scale = np.where(self.has_answer, confidence.scale, np.inf)
        confidence = confidence._replace(scale=scale, outage_scale=self._estimated_rmse)
        return CalibratedPrediction(label, probabilities, confidence)

    def to_held_out(self, calibrator: Calibrator) -> HeldOutEstimates:
        return HeldOutEstimates(self.label, self._estimated_rmse)


PREDICTION_TYPES: dict[type[Task], type[AggregatorPrediction]] = {
    Classification: AggregatorLabels,
    Regression: AggregatorValues,
}


def _smooth_scores(scores: Array, calibration_size: int, class_count: int) -> Array:
    """Add pseudo-rows at chance level: an aggregator fitted on few rows is overconfident."""
    pseudo_correct_count = _PSEUDO_ROW_COUNT / class_count
    total_count = calibration_size + _PSEUDO_ROW_COUNT
    return (calibration_size * scores + pseudo_correct_count) / total_count
