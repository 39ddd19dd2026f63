"""Selective classification: the threshold above which the error is within a stated bound.

The threshold is chosen on held-out rows (Geifman and El-Yaniv 2017). Candidates are tested in a
fixed sequence, as in Learn then Test (Angelopoulos and others 2021), so trying many of them does
not weaken the confidence.
"""

import numpy as np
import pandas as pd
from scipy.special import betaincinv

from competent._numerics.scores import safe_divide
from competent._uncertainty.calibration_set import CalibrationSet
from competent._uncertainty.confidence_bounds import (
    CONFIDENCE,
    compute_effective_row_weight,
    compute_error_bounds,
)
from competent._utils.types import Array

_MAX_THRESHOLD_COUNT = 1000
_SCORE_TOLERANCE = 1e-9  # no threshold lies between selection scores that are closer
# One label dominates if the answers with any other are at most this share of the rows that truly
# are of other classes.
_MAX_OTHER_LABEL_SHARE = 0.02


class SelectiveRiskBound:
    """Upper bounds on the error among the held-out rows above each threshold.

    Parameters
    ----------
    selection_scores : array of shape (row_count,)
        Each row's estimated probability of being correct.
    labels : array of shape (row_count,)
        Each row's predicted class index.
    calibration_set : CalibrationSet

    Attributes
    ----------
    thresholds : array of shape (threshold_count,)
        Descending, and ending in minus infinity.
    coverage, errors : arrays of shape (threshold_count,)
        The weighted share of the rows that reach each threshold, and their observed error rate.
    bounds : array of shape (threshold_count,)
        Non-decreasing. NaN before the threshold at which the sequence of tests starts.
    """

    def __init__(
        self, selection_scores: Array, labels: Array, calibration_set: CalibrationSet
    ) -> None:
        self._selection_scores, self._labels, self._y = selection_scores, labels, calibration_set.y
        self._dominant_labels: dict[float, Array | None] = {}

        order = np.argsort(-selection_scores, kind="stable")
        scores, is_error = selection_scores[order], (labels != calibration_set.y)[order]
        weights, cluster_ids = calibration_set.weights[order], calibration_set.cluster_ids[order]
        end_indices, self.thresholds = _list_thresholds(scores)
        total_weight = weights.cumsum()[end_indices]
        self.coverage = total_weight / total_weight[-1]
        self.errors = (weights * is_error).cumsum()[end_indices] / total_weight

        expected_errors = (weights * (1 - scores)).cumsum()[end_indices] / total_weight
        sample_sizes = total_weight / compute_effective_row_weight(is_error, weights, cluster_ids)
        start = _find_first_test(expected_errors, sample_sizes)
        pointwise_bounds = compute_error_bounds(is_error, weights, cluster_ids, end_indices)
        self.bounds = np.full(len(end_indices), np.nan)
        self.bounds[start:] = np.maximum.accumulate(pointwise_bounds[start:])

    @property
    def min_error_bound(self) -> float:
        """The lowest ``max_error`` for which some threshold exists."""
        return float(np.nanmin(self.bounds))

    def find_threshold(self, max_error: float) -> float:
        """Return the lowest selection score to answer; infinite if ``max_error`` is infeasible."""
        return float(self.thresholds[self.bounds <= max_error].min(initial=np.inf))

    def find_dominant_label(self, threshold: float) -> Array | None:
        """Return the label that nearly all rows above ``threshold`` get, with shape (1,)."""
        if threshold == -np.inf:
            return None
        if threshold not in self._dominant_labels:
            counts = np.bincount(self._labels[self._selection_scores >= threshold], minlength=1)
            label = counts.argmax()
            other_class_count = np.count_nonzero(self._y != label)
            is_dominant = counts.sum() - counts[label] <= _MAX_OTHER_LABEL_SHARE * other_class_count
            self._dominant_labels[threshold] = np.array([label]) if is_dominant else None
        return self._dominant_labels[threshold]

    def to_frame(self) -> pd.DataFrame:
        """Return the risk-coverage curve, with the bound in the column ``promised``."""
        columns = {"coverage": self.coverage, "error": self.errors, "promised": self.bounds}
        return pd.DataFrame(columns)


def summarize_coverage_by_class(
    is_answered: Array, is_error: Array, y: Array, weights: Array, classes: Array
) -> pd.DataFrame:
    """Return the row count, coverage and selective error of each true class, and then of all."""

    def sum_by_class(values: Array) -> Array:
        return np.r_[np.bincount(y, values, len(classes)), values.sum()]

    total_weight, answered_weight = sum_by_class(weights), sum_by_class(weights * is_answered)
    error_weight = sum_by_class(weights * is_answered * is_error)
    columns = {
        "rows": sum_by_class(np.ones(len(y))).astype(int),
        "coverage": np.where(total_weight > 0, safe_divide(answered_weight, total_weight), np.nan),
        "error": np.where(answered_weight > 0, safe_divide(error_weight, answered_weight), np.nan),
    }
    return pd.DataFrame(columns, pd.Index([*classes.tolist(), "(all)"], name="class"))


def _list_thresholds(descending_scores: Array) -> tuple[Array, Array]:
    """Return the index of the last row above each candidate threshold, and the thresholds.

    They lie midway between two scores, so that rounding cannot move a row across one.
    """
    end_indices = np.flatnonzero(np.diff(descending_scores) < -_SCORE_TOLERANCE)
    end_indices = end_indices[:: 1 + len(end_indices) // _MAX_THRESHOLD_COUNT]
    midpoints = (descending_scores[end_indices] + descending_scores[end_indices + 1]) / 2
    return np.r_[end_indices, len(descending_scores) - 1], np.r_[midpoints, -np.inf]


def _find_first_test(expected_errors: Array, sample_sizes: Array) -> int:
    """Return the index of the threshold whose bound is lowest if the scores are calibrated."""
    error_counts = expected_errors * sample_sizes
    correct_counts = (1 - expected_errors) * sample_sizes
    expected_bounds = betaincinv(error_counts + 1, correct_counts + 1e-9, CONFIDENCE)
    return int(np.argmin(expected_bounds.round(12)))
