"""Calibration for regression: a model of the absolute residual.

Its scales normalize the conformity scores of ``ConformalIntervals`` (locally weighted conformal
prediction, Lei and others 2018).
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated, NamedTuple, Self

import numpy as np

from competent._inference.neighbors.metric_space import MetricSpace
from competent._method.fitted_method import FittedMethod
from competent._numerics.kernels.jit import noalloc_kernel
from competent._uncertainty.calibration_set import CalibrationSet
from competent._uncertainty.calibrator import CalibratedPrediction, Calibrator, SignalBatch
from competent._uncertainty.held_out import HeldOutEstimates
from competent._uncertainty.residual_scale import ResidualScaleModel
from competent._utils.array_specs import Dimensions, index_array
from competent._utils.types import Array, require_not_none
from competent.evidence import Evidence
from competent.parts import Queries

_VALUE, _RANGE_BELOW, _RANGE_ABOVE, _MEAN_DEVIATION = range(4)
COMMON_SIGNAL_COUNT = 4
NO_MEMBERS = np.empty(0, np.int64)
_MAX_MEMBER_SIGNALS = 16  # bounds the signals of a large pool
_MAX_SIGNAL = 1e30  # trees compare in single precision
_NO_POINTS = np.empty((0, 0))


class ResidualScale(NamedTuple):
    """How far each row's value may be off, in standardized units.

    Attributes
    ----------
    scale : array of shape (row_count,)
        The expected absolute residual; infinite if no member has answered.
    member_range : array of shape (row_count, 2)
        How far the members' values extend below and above the row's value.
    outage_scale : array of shape (row_count,)
        The scale to use with the calibration of an outage.
    """

    scale: Array
    member_range: Array
    outage_scale: Array


@dataclass(frozen=True, eq=False, repr=False)
class RegressionCalibrator(Calibrator, type_name="RegressionCalibrator"):
    """A method's signals include the members at ``member_indices``, and its point in ``space``."""

    is_pool_independent = False

    scale_model: ResidualScaleModel
    held_out: HeldOutEstimates
    member_indices: Annotated[Array, index_array(None, upper_bound="members")]
    space: MetricSpace | None

    @classmethod
    def fit(cls, batch: SignalBatch, calibration_set: CalibrationSet, evidence: Evidence) -> Self:
        residuals = calibration_set.y - batch.label
        scale_model, out_of_bag_scales = ResidualScaleModel.fit(
            batch.signals, residuals, calibration_set, evidence.seed, evidence.n_jobs
        )
        held_out = HeldOutEstimates(np.ascontiguousarray(batch.label), out_of_bag_scales)
        return cls(scale_model, held_out, NO_MEMBERS, None)

    @classmethod
    def fit_to_method(cls, method: FittedMethod, recent: Evidence | None) -> Self:
        evidence = method.evidence
        member_indices = evidence.member_order[:_MAX_MEMBER_SIGNALS]
        is_dense = evidence.schema.has_distance_features and not evidence.schema.is_sparse
        space = evidence.space() if is_dense else None
        extract = partial(_extract_signals, member_indices, space)
        if recent is None:
            batch = method.evaluate_held_out(extract)
        else:
            batch = method.evaluate_on_recent(recent, extract)
        calibrator = cls.fit(batch, CalibrationSet.from_evidence(evidence, recent), evidence)
        return replace(calibrator, member_indices=member_indices, space=space)

    def extract_signals(self, queries: Queries) -> SignalBatch:
        return _extract_signals(self.member_indices, self.space, queries)

    def calibrate(self, batch: SignalBatch) -> CalibratedPrediction:
        label, probabilities, signals = batch
        scale = self.scale_model.predict(signals)
        confidence = ResidualScale(scale, signals[:, _RANGE_BELOW : _RANGE_ABOVE + 1], scale)
        return CalibratedPrediction(label, probabilities, confidence)

    def with_held_out(self, held_out: HeldOutEstimates) -> Self:
        return replace(self, held_out=held_out)

    def count_method_signals(self, method: FittedMethod) -> int:
        axis_count = 0 if self.space is None else self.space.axis_count
        return COMMON_SIGNAL_COUNT + len(self.member_indices) + axis_count

    def check_signal_count(self, signal_count: int) -> None:
        self.scale_model.check_signal_count(signal_count)

    def _get_dimensions(self) -> Dimensions:
        # The space holds only the complete rows, which may be fewer than the ensemble's evidence.
        return {} if self.space is None else {"rows": self.space.row_count}


def _extract_signals(
    member_indices: Array, space: MetricSpace | None, queries: Queries
) -> SignalBatch:
    predictions, outputs = queries.probabilities, queries.outputs
    weights = np.asarray(require_not_none(queries.parts.fusion).voters(queries), np.float64)
    supports = outputs.get_supports(None if outputs.has_all_supports else weights > 0)
    points = _NO_POINTS if space is None else queries.points(space)
    values = predictions[:, 0]
    signals = compute_residual_signals(values, weights, supports, member_indices, points)
    return SignalBatch(values, predictions, signals)


def compute_residual_signals(
    values: Array, weights: Array, supports: Array, member_indices: Array, extra_signals: Array
) -> Array:
    """Return the features of the residual scale model, with one row for each of ``values``.

    The columns are the value; the range of the weighted members below and above it, and their
    mean absolute deviation from it; the deviation of each member at ``member_indices``; and
    ``extra_signals``. ``weights`` has shape (row_count, member_count), and ``supports`` a further
    axis of length 1.
    """
    signal_count = COMMON_SIGNAL_COUNT + len(member_indices) + extra_signals.shape[1]
    signals = np.empty((len(values), signal_count))
    values = np.ascontiguousarray(values)
    _write_signals(values, weights, supports, member_indices, extra_signals, signals)
    return signals


@noalloc_kernel
def _write_signals(
    values: Array, weights: Array, supports: Array, member_indices: Array, extra_signals: Array,
    signals: Array,
) -> None:  # fmt: skip
    first_extra_column = COMMON_SIGNAL_COUNT + len(member_indices)
    for row in range(len(values)):
        range_below = range_above = deviation_sum = total_weight = 0.0
        for member in range(weights.shape[1]):
            weight = weights[row, member]
            if weight:
                deviation = supports[row, member, 0] - values[row]
                range_below, range_above = max(range_below, -deviation), max(range_above, deviation)
                deviation_sum += weight * abs(deviation)
                total_weight += weight
        signals[row, _VALUE] = values[row]
        signals[row, _RANGE_BELOW], signals[row, _RANGE_ABOVE] = range_below, range_above
        signals[row, _MEAN_DEVIATION] = deviation_sum / max(total_weight, 1e-300)
        for index in range(len(member_indices)):
            member = member_indices[index]
            deviation = supports[row, member, 0] - values[row]
            signals[row, COMMON_SIGNAL_COUNT + index] = deviation * (weights[row, member] > 0)
        for index in range(extra_signals.shape[1]):
            signals[row, first_extra_column + index] = extra_signals[row, index]
        for column in range(signals.shape[1]):
            signals[row, column] = min(max(signals[row, column], -_MAX_SIGNAL), _MAX_SIGNAL)
