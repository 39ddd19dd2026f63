"""Predictions and labels as a monitor sees them: a predicted category and a true one.

For classification, the categories are the classes. For regression, they are the terciles of the
held-out predictions, and a prediction counts as correct if its interval covers the target.
"""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from competent._data.tasks.labels import encode_labels
from competent._estimators.ensemble.fitted_ensemble import FittedEnsemble
from competent._uncertainty.conformal_intervals import mark_covered
from competent._uncertainty.risk_control import MaxError
from competent._utils.types import Array
from competent._utils.validation import format_values

MONITORED_CONFIDENCE_LEVEL = 0.9

_NO_CATEGORY = -1


class Outcomes(NamedTuple):
    """Arrays of shape (row_count,), with indices into ``OutcomeEncoder.categories``."""

    predicted: Array
    actual: Array | None
    """Floats: -1 for none of the categories, NaN for a missing label. None without any ``y``."""


class OutcomeEncoder(ABC):
    """Encodes the results of one ensemble. ``create_outcome_encoder`` chooses the subclass."""

    error_name: ClassVar[str]
    """What a message calls the share of the rows that are not correct."""

    def __init__(self, ensemble: FittedEnsemble) -> None:
        self._ensemble = ensemble

    @property
    @abstractmethod
    def categories(self) -> Array: ...

    @abstractmethod
    def check_max_error(self, max_error: MaxError) -> None:
        """Raise if the task has no use for ``max_error``."""

    @abstractmethod
    def encode_held_out(self) -> tuple[Array, Array]:
        """Return each calibration row's predicted category, and whether that is an error."""

    def encode(self, decision: Any, y: ArrayLike | None) -> Outcomes:
        """Encode a ``Decision`` or an ``Estimate``. ``y`` may have missing labels."""
        predicted = self._encode_predictions(decision)
        if y is None:
            return Outcomes(predicted, None)
        targets = pd.Series([y] if np.ndim(y) == 0 else np.asarray(y, object).ravel())
        if len(targets) != len(predicted):
            raise ValueError(
                f"X has {len(predicted)} rows but y has {len(targets)}; pass one label for each "
                "row, with None where it is missing."
            )
        actual = np.full(len(predicted), np.nan)
        if len(rows := np.flatnonzero(targets.notna())):
            labels = self._ensemble.evidence.task.check_target(targets[rows], None)
            actual[rows] = self._encode_labels(labels, decision, rows, predicted[rows])
        return Outcomes(predicted, actual)

    @abstractmethod
    def _encode_predictions(self, decision: Any) -> Array: ...

    @abstractmethod
    def _encode_labels(self, labels: Array, decision: Any, rows: Array, predicted: Array) -> Array:
        """Return the true category of the labelled ``rows`` of ``decision``."""


class _ClassEncoder(OutcomeEncoder):
    error_name = "error rate"

    @property
    def categories(self) -> Array:
        return self._ensemble.evidence.classes

    def check_max_error(self, max_error: MaxError) -> None:
        return

    def encode_held_out(self) -> tuple[Array, Array]:
        predicted = self._ensemble.class_guarantees.controller.outcome.label
        return predicted, predicted != self._ensemble.split.calibration_set.y

    def _encode_predictions(self, decision: Any) -> Array:
        return encode_labels(decision.label, self.categories)

    def _encode_labels(self, labels: Array, decision: Any, rows: Array, predicted: Array) -> Array:
        classes = self.categories
        if isinstance(labels[0], str) != isinstance(classes[0], str):
            raise ValueError(
                f"y holds {format_values(labels, 2)}, but the classes are "
                f"{format_values(classes)}; pass labels of the same type as at fit."
            )
        return encode_labels(labels, classes)


class _TercileEncoder(OutcomeEncoder):
    error_name = "share of targets outside intervals"

    @property
    def categories(self) -> Array:
        return np.array(["low", "middle", "high"])

    def check_max_error(self, max_error: MaxError) -> None:
        if max_error is not None:
            raise ValueError(
                f"max_error={max_error!r} applies only to classification. Omit it; the monitor "
                "tests the coverage of the intervals."
            )

    def encode_held_out(self) -> tuple[Array, Array]:
        intervals = self._ensemble.interval_guarantees.intervals
        is_missed = intervals.find_missed_rows(MONITORED_CONFIDENCE_LEVEL)
        return self._find_terciles(intervals.held_out.label), is_missed

    def _encode_predictions(self, decision: Any) -> Array:
        return self._find_terciles(self._ensemble.evidence.task.encode(decision.value))

    def _encode_labels(self, labels: Array, decision: Any, rows: Array, predicted: Array) -> Array:
        """Return the predicted tercile if the target is in its interval, else ``_NO_CATEGORY``."""
        if decision.confidence_level != MONITORED_CONFIDENCE_LEVEL:
            raise ValueError(
                f"A monitor needs a decision with confidence_level={MONITORED_CONFIDENCE_LEVEL}; "
                f"got {decision.confidence_level}. Call decide with that level."
            )
        return np.where(mark_covered(labels, decision.interval[rows]), predicted, _NO_CATEGORY)

    def _find_terciles(self, values: Array) -> Array:
        # A value at an edge stays below it after the rounding of decoding and encoding.
        return self._tercile_edges.searchsorted(values - 1e-9)

    @cached_property
    def _tercile_edges(self) -> Array:
        held_out = self._ensemble.interval_guarantees.intervals.held_out
        return np.quantile(held_out.label, [1 / 3, 2 / 3])


def create_outcome_encoder(ensemble: FittedEnsemble) -> OutcomeEncoder:
    is_classification = ensemble.evidence.task.is_classification
    return _ClassEncoder(ensemble) if is_classification else _TercileEncoder(ensemble)
