"""Calibrated probabilities for all classes, from the reliability of the predicted one.

Most methods' outputs are not probabilities, but their reliabilities are (top-label calibration).
"""

from typing import NamedTuple, Self

import numpy as np

from competent._numerics.scores import normalize_rows
from competent._uncertainty.calibration_set import CalibrationSet
from competent._uncertainty.held_out import HeldOutLabels
from competent._utils.types import Array

_PRIOR_WEIGHT_GRID = np.array([0.001, 0.01, 0.03, 0.1, 0.2, 0.4, 0.7, 1.0])
_JEFFREYS_COUNT = 0.5
_MAX_FITTED_VALUES = 2**20  # rows times classes; errors are subsampled beyond it


class ClassProbabilityModel(NamedTuple):
    """The predicted label gets its reliability, and the other classes share the rest.

    Their shares are a mixture of the method's outputs and, with ``prior_weight``, of the
    unnormalized ``class_prior``.
    """

    class_prior: Array
    prior_weight: float

    @classmethod
    def fit(cls, held_out: HeldOutLabels, calibration_set: CalibrationSet) -> Self:
        """Choose ``prior_weight`` by the likelihood of the true classes of misclassified rows."""
        y, weights = calibration_set.y, calibration_set.sample_weights
        class_count = held_out.probabilities.shape[1]
        class_prior = np.bincount(y, weights / weights.mean(), class_count) + _JEFFREYS_COUNT
        stride = 1 + len(y) * class_count // _MAX_FITTED_VALUES
        rows = np.flatnonzero(held_out.label != y)[::stride]
        errors, zero_reliability = held_out.take(rows), np.zeros(len(rows))

        def compute_log_likelihood(model: ClassProbabilityModel) -> float:
            probabilities = model.predict(errors.probabilities, errors.label, zero_reliability)
            log_likelihoods = np.log(probabilities[np.arange(len(rows)), y[rows]])
            return float(np.round(weights[rows] @ log_likelihoods, 9))

        candidates = (cls(class_prior, prior_weight) for prior_weight in _PRIOR_WEIGHT_GRID)
        return max(candidates, key=compute_log_likelihood)

    def predict(self, probabilities: Array, label: Array, reliability: Array) -> Array:
        """Return calibrated probabilities of shape (row_count, class_count)."""
        is_other = np.arange(len(self.class_prior)) != label[:, None]
        shares = normalize_rows(
            (1 - self.prior_weight) * normalize_rows(probabilities * is_other)
            + self.prior_weight * normalize_rows(self.class_prior * is_other)
        )
        return np.where(is_other, shares * (1 - reliability[:, None]), reliability[:, None])

    def predict_held_out(self, held_out: HeldOutLabels) -> Array:
        """Return the calibrated probabilities of the calibration rows."""
        return self.predict(held_out.probabilities, held_out.label, held_out.reliability)
