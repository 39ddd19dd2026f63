"""Prediction intervals and abstention for regression.

Residuals are normalized by row, so a row that merely skips a member keeps its coverage. Only a row
on which a member failed also gets the interval of that outage's calibration.
"""

from typing import Any

import numpy as np

from competent._estimators.ensemble.guarantees import Guarantees
from competent._estimators.ensemble.prediction_batch import PredictionBatch
from competent._routing.calls import StopReason
from competent._routing.outages import OutageCalibrations, OutageSimulator
from competent._uncertainty.conformal_intervals import ConformalIntervals, IntervalInputs
from competent._uncertainty.decision_rule import DecisionRule
from competent._uncertainty.ood.detector import FAR_SCORE
from competent._uncertainty.regression_calibrator import RegressionCalibrator
from competent._utils.parallel import take_result_rows
from competent._utils.types import Array
from competent._utils.validation import check_range
from competent.goals import Goal


class IntervalGuarantees(Guarantees):
    """Applies ``intervals``, and widens them where a member has failed. There is no goal."""

    calibrator_type = RegressionCalibrator
    ood_fallback_threshold = FAR_SCORE
    uses_density = True

    def __init__(self, simulator: OutageSimulator, goal: Goal, rule: DecisionRule | None) -> None:
        held_out: Any = simulator.held_out
        task: Any = simulator.split.evidence.task
        self.intervals = ConformalIntervals(held_out, simulator.split.calibration_set, task)
        self._outages = OutageCalibrations(
            simulator, lambda results, rows: ConformalIntervals(results, rows, task)
        )

    @property
    def held_out_outputs(self) -> Array:
        return self.intervals.held_out.label[:, None]

    def get_calibrated_outputs(self, batch: PredictionBatch) -> Array:
        return batch.probabilities

    def predict_intervals(
        self, batch: PredictionBatch, level: float, max_width: float = np.inf
    ) -> tuple[Array, Array]:
        """Return intervals of shape (row_count, 2), and the rows that ``max_width`` rejects."""
        scale, member_range, outage_scale = batch.confidence
        inputs = IntervalInputs(batch.label, scale, member_range, batch.ood_score)
        intervals, is_rejected = self.intervals.select_intervals(inputs, level, max_width)
        if not np.count_nonzero(batch.availability):  # all are AVAILABLE, which is 0
            return intervals, is_rejected
        outage_inputs = inputs._replace(scales=outage_scale)
        for rows, calibration in self._outages.iterate_groups(batch.availability, False):
            bounds = np.array([[-np.inf, np.inf]])
            if calibration is not None:
                group_inputs = take_result_rows(outage_inputs, rows)
                bounds, is_too_wide = calibration.select_intervals(group_inputs, level, max_width)
                is_rejected[rows] |= is_too_wide
            intervals[rows, 0] = np.minimum(intervals[rows, 0], bounds[:, 0])
            intervals[rows, 1] = np.maximum(intervals[rows, 1], bounds[:, 1])
        return intervals, is_rejected | (intervals[:, 1] - intervals[:, 0] > max_width)


class WidthLimit:
    """The ``AbstentionRule`` of regression. It also sets the intervals."""

    def __init__(
        self, guarantees: IntervalGuarantees, max_width: float | None, level: float
    ) -> None:
        self._guarantees, self.level = guarantees, check_range("confidence_level", level, 0, 1)
        self.max_width = np.inf
        if max_width is not None:
            self.max_width = check_range("max_width", max_width, 0, np.inf)

    def apply(self, batch: PredictionBatch) -> PredictionBatch:
        interval, is_rejected = self._guarantees.predict_intervals(
            batch, self.level, self.max_width
        )
        has_no_answer = batch.calls.stop_reason == StopReason.NO_ANSWER
        return batch._replace(abstained=is_rejected | has_no_answer, interval=interval)
