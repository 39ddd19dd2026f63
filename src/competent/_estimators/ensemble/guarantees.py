"""What each task makes of calibrated predictions. The ensemble selects one implementation."""

from abc import ABC, abstractmethod
from typing import ClassVar

from competent._estimators.ensemble.prediction_batch import PredictionBatch
from competent._uncertainty.calibrator import Calibrator
from competent._utils.types import Array


class Guarantees(ABC):
    """Thresholds or quantiles from an ensemble's held-out results, and their use on new rows.

    Implementations take an ``OutageSimulator``, the goal and the decision rule. They cache pure
    functions of those, and are never saved.
    """

    calibrator_type: ClassVar[type[Calibrator]]
    ood_fallback_threshold: ClassVar[float]
    """The out-of-distribution score from which ``auto`` falls back on the members' mean."""
    uses_density: ClassVar[bool]
    """Whether local outliers matter for every method, and not only for ``auto``."""

    @property
    @abstractmethod
    def held_out_outputs(self) -> Array:
        """Calibrated probabilities, or values; shape (calibration_row_count, output_count)."""

    @abstractmethod
    def get_calibrated_outputs(self, batch: PredictionBatch) -> Array:
        """Return the same for the rows of ``batch``."""

    def apply_decision_rule(self, batch: PredictionBatch) -> PredictionBatch:
        """Return ``batch`` with its final labels and confidence."""
        return batch
