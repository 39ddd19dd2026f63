"""Scores of predictions, and summaries of scores across data sets."""

import numpy as np

MIN_PROBABILITY = 1e-15
CALIBRATION_BIN_COUNT = 10
# Added to both errors of a ratio, so that a data set with almost no errors does not dominate.
ERROR_SMOOTHING = 0.005


def compute_log_losses(y, probabilities):
    """Return each row's log loss, for class indices ``y``."""
    return -np.log(np.maximum(probabilities[np.arange(len(y)), y], MIN_PROBABILITY))


def compute_risk_coverage_area(is_error, confidence):
    """Return the area under the risk-coverage curve. Tied rows get their mean error."""
    _, tie_indices, tie_sizes = np.unique(-confidence, return_inverse=True, return_counts=True)
    sorted_errors = np.repeat(np.bincount(tie_indices, is_error) / tie_sizes, tie_sizes)
    return float(np.mean(np.cumsum(sorted_errors) / np.arange(1, len(is_error) + 1)))


def compute_calibration_error(is_error, confidence):
    """Return the expected calibration error over equal-frequency bins."""
    bins = np.array_split(np.argsort(confidence, kind="stable"), CALIBRATION_BIN_COUNT)
    differences = [1 - is_error[rows].mean() - confidence[rows].mean() for rows in bins]
    return float(np.mean(np.abs(differences)))


def compute_rmse(y, predictions):
    return float(np.sqrt(np.mean((y - predictions) ** 2)))


def compute_interval_score(y, intervals, level=0.9):
    """Return the mean width, plus a penalty for each target's distance outside (Winkler 1972)."""
    lower, upper = np.transpose(intervals)
    distances = np.maximum(lower - y, 0) + np.maximum(y - upper, 0)
    return float(np.mean(upper - lower + 2 / (1 - level) * distances))


def compute_coverage(y, intervals):
    return float(np.mean((intervals[:, 0] <= y) & (y <= intervals[:, 1])))


def compute_geometric_mean(values):
    return float(np.exp(np.mean(np.log(list(values)))))


def compute_error_ratio(error, baseline_error):
    return (error + ERROR_SMOOTHING) / (baseline_error + ERROR_SMOOTHING)


def get_base_name(dataset):
    """Return a data set's name without its subdirectory."""
    return dataset.rpartition("/")[2]


def format_worst_ratio(ratios):
    """Format the largest value of a series that is indexed by data set, with that set's name."""
    return f"{ratios.max():.2f} ({get_base_name(ratios.idxmax())})"
