"""Copies of the user's estimators: unfitted ones to train, and fitted ones that stay unchanged."""

from copy import deepcopy
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, clone

from competent._utils.types import Estimator

_KNOWN_LIBRARIES = {"sklearn", "lightgbm", "xgboost", "catboost"}


def get_library_name(instance: object) -> str:
    """Return the top-level package that defines the class of ``instance``."""
    return type(instance).__module__.partition(".")[0]


def is_from_known_library(estimator: Estimator) -> bool:
    """Return whether it is safe to copy and refit. Other classes may hold a connection or a GPU."""
    return get_library_name(estimator) in _KNOWN_LIBRARIES


def clone_unfitted(estimator: Estimator) -> Estimator:
    """Return scikit-learn's ``clone``, or a deep copy of an estimator that does not support it."""
    try:
        return clone(estimator, safe=False)
    except RuntimeError:  # its constructor copies a parameter, as CatBoost's does
        return deepcopy(estimator)


def copy_fitted(estimator: Estimator) -> Estimator:
    """Return a copy that a later ``fit`` or ``partial_fit`` of the original does not affect.

    Unlike a deep copy, it shares the objects that a fit replaces and never modifies, such as trees
    and native boosters. Estimators from unknown libraries are shared too.
    """
    return _copy_value(estimator, {})


def _copy_value(value: Any, copy_by_id: dict[int, Any]) -> Any:
    """``copy_by_id`` preserves shared references and cycles, like the memo of ``deepcopy``."""
    if id(value) in copy_by_id:
        return copy_by_id[id(value)]
    if type(value) is list:
        items = copy_by_id[id(value)] = list[Any]()
        items.extend(_copy_value(item, copy_by_id) for item in value)
        return items
    if type(value) is tuple:
        return tuple(_copy_value(item, copy_by_id) for item in value)
    if type(value) is np.ndarray:
        return value.copy(order="K")
    if isinstance(value, BaseEstimator) and is_from_known_library(value):
        estimator = copy_by_id[id(value)] = object.__new__(type(value))
        for name, attribute in vars(value).items():
            vars(estimator)[name] = _copy_value(attribute, copy_by_id)
        return estimator
    # CatBoost's estimators are no BaseEstimator, so their attributes are not copied above.
    return deepcopy(value) if get_library_name(value) == "catboost" else value
