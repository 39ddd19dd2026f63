"""Validation and encoding of class labels, sample weights and class weights.

Some messages contain the phrases that scikit-learn's estimator checks search for.
"""

from collections.abc import Hashable, Mapping
from typing import Literal

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.utils import column_or_1d

from competent._utils.types import Array, ClassWeight, Matrix
from competent._utils.user_warnings import warn_user
from competent._utils.validation import format_suggestion, format_values

MAX_CLASSES = 1000
"""A target with more distinct values is almost surely an identifier or continuous."""
MAX_NUMERIC_CLASSES = 20
"""Ratings, grades, digits and months have at most this many values."""
MIN_CLASS_CODE_DENSITY = 0.8
"""Label-encoded classes fill this share of their range, even in a sample that lacks some."""
_MAX_BINARY_SEARCH_OBJECTS = 256  # for more Python objects, building a hash table pays off


def check_target_vector(
    y: ArrayLike | None, row_count: int | None, estimator_type: Literal["classifier", "regressor"]
) -> Array:
    """Return ``y`` as an array of shape (row_count,) without missing or complex values."""
    if y is None:
        raise ValueError(f"A {estimator_type} requires y to be passed, but the target y is None.")
    if isinstance(y, Mapping):
        raise ValueError("y is a mapping; pass the labels. A Selector takes X, y and then outputs.")
    values: Matrix = y if sparse.issparse(y) else np.asarray(y)
    if values.ndim != 1 and values.shape[1:] != (1,):
        raise ValueError(
            f"y has shape {values.shape}: multi-label and multi-output targets are not supported. "
            f"Pass one label per row, or wrap the model in MultiOutput{estimator_type.title()}."
        )
    if values.ndim > 1:
        values = column_or_1d(values, warn=True)
    if row_count is not None and len(values) != row_count:
        raise ValueError(f"X has {row_count} rows but y has {len(values)}; pass one label per row.")
    if not len(values):
        raise ValueError("Found 0 samples: there are no rows to learn from.")
    if (is_missing := pd.isna(values)).any():
        raise ValueError(
            f"Input y contains NaN: {is_missing.sum()} labels are missing, the first in row "
            f"{is_missing.argmax()}. Drop those rows or label them."
        )
    if values.dtype.kind == "c":
        raise ValueError("Complex data not supported: y holds complex numbers.")
    return values


def check_labels(y: ArrayLike | None, row_count: int | None = None) -> Array:
    """Return ``y`` as an array of class labels of one type, not yet encoded."""
    labels = check_target_vector(y, row_count, "classifier")
    if labels.dtype == object:
        inferred_dtype = pd.api.types.infer_dtype(labels)
        if inferred_dtype in ("mixed", "mixed-integer"):
            raise ValueError("y mixes types of label, such as strings and numbers; use one type.")
        if inferred_dtype != "string":
            labels = np.array(labels.tolist())
    if labels.dtype.kind == "f":
        is_continuous = np.isinf(labels) | (labels != labels.round())
        if is_continuous.any():
            raise ValueError(
                f"Unknown label type: continuous. y holds {labels[is_continuous][0]}, which is "
                "not a class label. Use DynamicRegressor or task='regression'."
            )
    return labels


def find_classes(labels: Array) -> Array:
    """Return the sorted distinct values of validated ``labels``."""
    classes = np.sort(pd.unique(labels)).astype(labels.dtype)
    if len(classes) < 2:
        raise ValueError(
            f"y has only one class, {format_values(classes)}; pass rows of at least two classes."
        )
    if len(classes) > MAX_CLASSES:
        raise ValueError(
            f"y has {len(classes)} classes and the limit is {MAX_CLASSES}. Check that the target "
            "is not an identifier or a measurement."
        )
    return classes


def warn_if_continuous(classes: Array) -> None:
    """Warn if the classes are many numbers that are not consecutive codes from 0 or 1."""
    if classes.dtype.kind not in "iuf" or len(classes) <= MAX_NUMERIC_CLASSES:
        return
    are_codes = 0 <= classes[0] <= 1 and len(classes) >= MIN_CLASS_CODE_DENSITY * classes[-1]
    if not are_codes:
        warn_user(
            f"The target has {len(classes)} different numbers, from {classes[0]} to {classes[-1]}, "
            "and each is taken as a separate class. If it is a measurement, use DynamicRegressor "
            "(--task regression); if these are class labels, pass them as strings."
        )


def match_class_names(column_names: list[Hashable], classes: Array) -> Array:
    """Return the class that each column name equals as a string, or else the name itself."""
    class_by_string = {str(label): label for label in classes.tolist()}
    return np.array([class_by_string.get(str(name), name) for name in column_names])


def join_classes(classes: Array, member_classes: Array, member_name: str) -> Array:
    """Return the sorted union, or ``classes`` itself if it has all of ``member_classes``."""
    new_classes = member_classes[encode_labels(member_classes, classes) < 0]
    if not len(new_classes):
        return classes
    # Disjoint classes, or as many but different ones (0/1 against -1/1), are another encoding.
    if len(member_classes) in (len(new_classes), len(classes)):
        raise ValueError(
            f"Member {member_name!r} predicts {format_values(member_classes)} but y holds "
            f"{format_values(classes)}. Give y the labels that the member was trained on."
        )
    is_float_among_integers = classes.dtype.kind in "iu" and new_classes.dtype.kind == "f"
    if is_float_among_integers and (new_classes == new_classes.round()).all():
        new_classes = new_classes.astype(np.int64)
    return find_classes(check_labels(np.concatenate([classes, new_classes])))


def encode_labels(labels: Array, classes: Array) -> Array:
    """Return each label's index in the sorted ``classes``, or -1 if it is not among them."""
    if labels.dtype == object and len(labels) > _MAX_BINARY_SEARCH_OBJECTS:
        return pd.Index(classes, dtype=object).get_indexer(pd.Index(labels, dtype=object))
    try:
        indices = np.minimum(classes.searchsorted(labels), len(classes) - 1)
    except TypeError:  # the labels cannot be compared with the classes
        return np.full(len(labels), -1)
    return np.where(classes[indices] == labels, indices, -1)


def get_class_index(label: object, classes: Array, parameter_name: str) -> int:
    """Return the index of the class that a parameter names, by its value or as a string."""
    class_list = classes.tolist()
    if label in class_list:
        return class_list.index(label)
    class_strings = [str(class_label) for class_label in class_list]
    if isinstance(label, str) and label in class_strings:
        return class_strings.index(label)
    raise ValueError(
        f"{parameter_name} names {label!r}, but the classes are {format_values(classes)}."
        + format_suggestion(label, class_list)
    )


def check_sample_weight(sample_weight: ArrayLike | None, row_count: int) -> Array | None:
    """Return a copy of ``sample_weight`` as floats of shape (row_count,), or None for None."""
    if sample_weight is None:
        return None
    weights = np.array(sample_weight, float)
    if weights.ndim == 0:
        weights = np.full(row_count, weights)
    if weights.shape != (row_count,):
        raise ValueError(f"sample_weight has shape {weights.shape}; expected ({row_count},).")
    is_valid = np.isfinite(weights) & (weights >= 0)
    if not is_valid.all():
        row = is_valid.argmin()
        raise ValueError(
            f"sample_weight must be finite and not negative; got {weights[row]} in row {row}."
        )
    if not weights.any():
        raise ValueError("Every sample weight is zero; at least one must be positive.")
    return weights


def compute_class_weights(
    class_weight: ClassWeight, classes: Array, y: Array, sample_weights: Array
) -> Array | None:
    """Return the weight of each class, or None if ``class_weight`` is None.

    ``y`` holds indices into ``classes``. Unlike scikit-learn's ``compute_class_weight``, this
    accepts a class without rows, whose balanced weight is 1.
    """
    if class_weight is None:
        return None
    if isinstance(class_weight, str) and class_weight == "balanced":
        totals = np.bincount(y, sample_weights, len(classes))
        mean_total = totals.sum() / np.count_nonzero(totals)
        return mean_total / np.where(totals > 0, totals, mean_total)
    if not isinstance(class_weight, Mapping):
        raise ValueError(f"class_weight={class_weight!r}; use 'balanced' or a dict by class.")
    class_list = classes.tolist()
    if unknown_labels := [label for label in class_weight if label not in class_list]:
        raise ValueError(
            f"class_weight names {unknown_labels}, but the classes are {format_values(classes)}."
        )
    weights = np.array([class_weight.get(label, 1.0) for label in class_list], float)
    if not (np.isfinite(weights) & (weights > 0)).all():
        raise ValueError(f"class_weight={class_weight!r}; every weight must be above zero.")
    return weights
