"""Choosing between classification and regression, and creating the ``Task`` for a target."""

from typing import get_args

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from competent._data.tasks.base import Task, TaskName
from competent._data.tasks.classification import Classification
from competent._data.tasks.labels import (
    MAX_NUMERIC_CLASSES,
    MIN_CLASS_CODE_DENSITY,
    check_labels,
    find_classes,
    warn_if_continuous,
)
from competent._data.tasks.regression import Regression
from competent._data.tasks.regression_targets import check_regression_targets
from competent._utils.types import Array, ClassWeight
from competent._utils.user_warnings import warn_user
from competent._utils.validation import check_choice

# Label-encoded problems such as CIFAR-100 or 150 intents stay below this. Beyond it, a dense range
# of integers is far more often a count.
_MAX_CLASS_CODE = 200
_MIN_ROWS_PER_CLASS = 2  # on average: class labels repeat
_MAX_SMALL_TABLE_CLASSES = 10  # as for digits; so many are plausible however few the rows
# The highest tenth of class codes has at least this share of the mean frequency. The tail of a
# count has less; the margin allows for classes of unequal size.
_MIN_TAIL_FREQUENCY_RATIO = 0.25


def create_task(
    task_name: TaskName, y: ArrayLike, row_count: int | None, class_weight: ClassWeight
) -> tuple[Task, Array]:
    """Return the task fitted to ``y``, and ``y`` validated but not encoded."""
    if check_is_regression(task_name, class_weight=class_weight):
        targets = check_regression_targets(y, row_count)
        return Regression.from_targets(targets), targets
    labels = check_labels(y, row_count)
    classes = find_classes(labels)
    warn_if_continuous(classes)
    return Classification(classes, class_weight), labels


def check_is_regression(task_name: TaskName, **classification_parameters: object) -> bool:
    """Validate ``task_name``, and return whether it is "regression".

    For regression, raise ValueError if one of ``classification_parameters`` is not None.
    """
    check_choice("task", task_name, get_args(TaskName.__value__))
    if task_name == "classification":
        return False
    for name, value in classification_parameters.items():
        if value is not None:
            raise ValueError(
                f"{name} is for classes, but the task is regression. Omit it, or set the "
                "task to 'classification'."
            )
    return True


def resolve_task(task_name: TaskName | None, y: ArrayLike, has_class_settings: bool) -> TaskName:
    """Return ``task_name`` if it is set, or else the task inferred from ``y``.

    Many distinct integers could be either task. They are labels if the caller
    ``has_class_settings``, such as ``class_weight``; otherwise a regression target, with a warning.
    """
    if task_name is not None:
        return task_name
    if infer_task(y) == "classification":
        return "classification"
    values = pd.Series(np.ravel(y)).dropna().astype(float)
    if (values % 1).any():
        return "regression"
    if has_class_settings:
        return "classification"
    warn_user(
        f"y has {values.nunique()} different integers, so it is taken as a regression target. Pass "
        "task='classification' if they are class labels, or task='regression' to confirm."
    )
    return "regression"


def infer_task(y: ArrayLike) -> TaskName:
    """Return "regression" for many distinct numbers that are not class codes.

    Strings, booleans and categoricals are labels. An invalid ``y`` is left to the task's checks.
    """
    if isinstance(getattr(y, "dtype", None), pd.CategoricalDtype):
        return "classification"
    values = pd.Series(np.ravel(y)).dropna().infer_objects()
    is_regression = (
        values.dtype.kind in "iuf"
        and has_many_values(values.nunique(), len(values))
        and not are_class_codes(values.to_numpy())
    )
    return "regression" if is_regression else "classification"


def has_many_values(distinct_count: int, row_count: int) -> bool:
    """Return whether numbers are too varied to be classes. A small table has a lower limit."""
    small_table_limit = max(row_count / _MIN_ROWS_PER_CLASS, _MAX_SMALL_TABLE_CLASSES)
    return distinct_count > min(MAX_NUMERIC_CLASSES, small_table_limit)


def are_class_codes(values: Array) -> bool:
    """Return whether ``values`` enumerate classes from 0 or 1, as a label encoder writes them.

    A count may start there too, but its largest values are sparse and rare.
    """
    codes, row_counts = np.unique(values, return_counts=True)
    if not len(codes) or codes[0] not in (0, 1) or codes[-1] > _MAX_CLASS_CODE:
        return False
    if (codes % 1).any() or len(codes) < MIN_CLASS_CODE_DENSITY * codes[-1]:
        return False
    mean_count = row_counts.mean()
    tail_counts = row_counts[-1 - len(row_counts) // 10 :]
    has_frequent_tail = tail_counts.mean() >= _MIN_TAIL_FREQUENCY_RATIO * mean_count
    return bool(mean_count >= _MIN_ROWS_PER_CLASS and has_frequent_tail)
