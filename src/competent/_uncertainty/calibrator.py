"""The calibrator protocol: from a prediction's confidence signals to a calibrated confidence.

``ClassificationCalibrator`` gives the probability that a label is correct, and
``RegressionCalibrator`` the scale of a value's residual. Each serves both the method and the
aggregator of a routing policy, which differ only in the signals that they supply.
"""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, NamedTuple, Self

from competent._method.fitted_method import FittedMethod
from competent._uncertainty.calibration_set import CalibrationSet
from competent._uncertainty.held_out import HeldOutPredictions
from competent._utils.array_specs import require
from competent._utils.serializable import Serializable
from competent._utils.types import Array
from competent.evidence import Evidence
from competent.parts import Queries


class SignalBatch(NamedTuple):
    """Predictions with the features from which their confidence is estimated.

    Attributes
    ----------
    label : array of shape (row_count,)
        Class indices, or standardized values.
    probabilities : array of shape (row_count, output_count)
    signals : array of shape (row_count, signal_count)
    """

    label: Array
    probabilities: Array
    signals: Array


class CalibratedPrediction(NamedTuple):
    """As ``SignalBatch``, with a ``ClassConfidence`` or a ``ResidualScale`` for the signals."""

    label: Array
    probabilities: Array
    confidence: Any


class Calibrator(Serializable, ABC):
    """A fitted model of confidence, with its own ``held_out`` results on the calibration rows.

    All thresholds, sets and intervals are computed from ``held_out``.
    """

    is_pool_independent: ClassVar[bool]
    """Whether the signals stay the same when members without weight are dropped."""

    held_out: HeldOutPredictions

    @classmethod
    @abstractmethod
    def fit(cls, batch: SignalBatch, calibration_set: CalibrationSet, evidence: Evidence) -> Self:
        """Fit on a ``batch`` of held-out predictions, one for each row of ``calibration_set``."""

    @classmethod
    @abstractmethod
    def fit_to_method(cls, method: FittedMethod, recent: Evidence | None) -> Self:
        """Fit on the method's predictions for the ``recent`` rows, or for held-out evidence."""

    @abstractmethod
    def extract_signals(self, queries: Queries) -> SignalBatch:
        """Return the method's signals. They use only members that have already been called."""

    @abstractmethod
    def calibrate(self, batch: SignalBatch) -> CalibratedPrediction:
        """Return the predictions of ``batch`` with their calibrated confidence."""

    @abstractmethod
    def with_held_out(self, held_out: Any) -> Self:
        """Return the same model with other held-out results."""

    @abstractmethod
    def check_signal_count(self, signal_count: int) -> None:
        """Raise ``StateError`` if a loaded model does not read ``signal_count`` signals."""

    @abstractmethod
    def count_method_signals(self, method: FittedMethod) -> int:
        """Return how many signals ``extract_signals`` gives for ``method``."""

    def check_method(self, method: FittedMethod, recent: Evidence | None) -> None:
        """Raise ``StateError`` if a loaded calibrator was not fitted to these arguments."""
        self.check_signal_count(self.count_method_signals(method))
        row_count = len((method.evidence if recent is None else recent).sample()[0])
        require(
            len(self.held_out) == row_count,
            f"held_out must have the {row_count} calibration rows; got {len(self.held_out)}",
        )
