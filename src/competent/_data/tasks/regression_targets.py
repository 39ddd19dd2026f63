"""Validation of regression targets, and detection of outliers among them by Tukey's fences."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from competent._data.tasks.labels import check_target_vector
from competent._utils.types import Array
from competent._utils.user_warnings import warn_user
from competent._utils.validation import format_values

# An outlier lies this many ranges of the central 90% of the distinct values beyond that range.
# A misplaced decimal point usually does; a normal or exponential sample practically never does.
_OUTLIER_DISTANCE = 10
_TRIMMED_SHARE = 0.05
# More outliers than the larger of these are a heavy tail, as of insurance claims, and not reported.
_MAX_OUTLIER_COUNT = 3
_MAX_OUTLIER_SHARE = 0.002
_MAX_TARGET = 1e150  # its square is finite in float64


def check_regression_targets(y: ArrayLike | None, row_count: int | None = None) -> Array:
    """Return ``y`` as finite floats of shape (row_count,), or raise ValueError."""
    raw_targets = check_target_vector(y, row_count, "regressor")
    if raw_targets.dtype.kind in "mM":
        raise ValueError("y holds dates or durations; pass them as numbers, such as days.")
    targets = coerce_to_float(raw_targets)
    is_invalid = ~(abs(targets) <= _MAX_TARGET)  # true for NaN
    if is_invalid.any():
        raise ValueError(
            "Input y contains infinity, a value too large, or a value that is not a number: "
            f"{format_values(raw_targets[is_invalid], 3)}, first in row {is_invalid.argmax()}. "
            "Correct or drop those rows; for classes, use a classifier."
        )
    return targets


def coerce_to_float(values: Array) -> Array:
    """Return a new float64 array, with NaN for each value that is not a number."""
    if values.dtype.kind in "biuf":
        return values.astype(np.float64)
    numbers = pd.to_numeric(pd.Series(values, dtype=object), errors="coerce")
    return numbers.to_numpy(np.float64, copy=True, na_value=np.nan)


def find_target_outliers(targets: Array) -> Array:
    """Return the indices of isolated extreme values, by Tukey's fences on a wider quantile range.

    The result is only reported: outliers count in full in training and in every error.
    """
    distinct = np.unique(targets)  # a zero-inflated target then has a positive range too
    trimmed_count = int(np.ceil(_TRIMMED_SHARE * (len(distinct) - 1)))
    low, high = distinct[[trimmed_count, -1 - trimmed_count]]
    margin = _OUTLIER_DISTANCE * (high - low) if high > low else np.inf
    indices = np.flatnonzero((targets < low - margin) | (targets > high + margin))
    max_count = max(_MAX_OUTLIER_COUNT, _MAX_OUTLIER_SHARE * len(targets))
    return indices if len(indices) <= max_count else indices[:0]


def warn_of_target_outliers(targets: Array, row_numbers: Array) -> None:
    """Warn of the outliers among ``targets``, naming their ``row_numbers`` in the user's data."""
    indices = find_target_outliers(targets)
    if not len(indices):
        return
    indices = indices[np.argsort(row_numbers[indices])]
    values = [float(f"{value:.12g}") for value in targets[indices]]  # hides the error of decoding
    warn_user(
        f"The target has outliers: {format_values(values, 3)} in rows "
        f"{format_values(row_numbers[indices], 3)}, counted from 0. They count in full in training "
        "and in every reported error. If they are data-entry errors, correct or drop those rows "
        "and fit again."
    )
