"""Calling an estimator's ``fit`` with the weights, groups and validation rows that it accepts.

- Weights go by keyword where there is one, also into pipelines and searches, and otherwise by
  scikit-learn's metadata routing. An estimator that accepts neither is fitted without them.
- Groups go to the splitters inside the estimator, by replacing each with its splits.
- Validation rows go to LightGBM, XGBoost and CatBoost if they are configured to stop early.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from sklearn import config_context
from sklearn.base import BaseEstimator, is_classifier, is_regressor
from sklearn.utils.metadata_routing import get_routing_for_object
from sklearn.utils.validation import has_fit_parameter

from competent._compat import drop_metadata_request
from competent._data.containers import take_rows
from competent._inference.converters.registry import get_sklearn_class_name
from competent._inference.inputs import apply_transformers
from competent._pool.cloning import get_library_name
from competent._utils.types import Array, Estimator, RowContainer

# A booster that has any of these parameters set needs a validation set.
_EARLY_STOPPING_PARAMETERS = (
    "early_stopping_rounds",  # all three libraries
    *("early_stopping_round", "early_stopping", "n_iter_no_change"),  # LightGBM
    *("od_wait", "od_pval", "od_type", "use_best_model"),  # CatBoost
)
_VALIDATION_WEIGHT_PARAMETERS = "eval_sample_weight", "sample_weight_eval_set"  # LightGBM, XGBoost


def fit_estimator(
    estimator: Estimator,
    X: RowContainer,
    y: Array,
    sample_weight: Array | None,
    groups: Array | None,
    get_validation_mask: Callable[[], Array],
) -> None:
    """Fit ``estimator`` in place. ``get_validation_mask`` is called only for early stopping."""
    if _uses_early_stopping(get_final_step(estimator)):
        with config_context(enable_metadata_routing=False):
            _fit_with_early_stopping(estimator, X, y, sample_weight, get_validation_mask())
        return

    fit_params, uses_routing = {}, False
    if sample_weight is not None:
        if keyword := _find_weight_keyword(estimator):
            fit_params = {keyword: sample_weight}
        elif uses_routing := _request_routed_weights(estimator):
            fit_params = {"sample_weight": sample_weight}
    with config_context(enable_metadata_routing=uses_routing), _bind_groups(estimator, y, groups):
        estimator.fit(X, y, **fit_params)
    if uses_routing:
        _remove_metadata_requests(estimator)


def get_final_step(estimator: Estimator) -> Estimator:
    """Return the last step of nested pipelines, or ``estimator`` if it is no pipeline."""
    return get_final_step(estimator.steps[-1][1]) if hasattr(estimator, "steps") else estimator


def _find_weight_keyword(estimator: Estimator) -> str | None:
    """Return the keyword of ``fit`` that passes weights to every predictor without routing."""
    if hasattr(estimator, "steps"):
        step_name, step = estimator.steps[-1]
        keyword = _find_weight_keyword(step)
        return None if keyword is None else f"{step_name}__{keyword}"

    class_name = get_sklearn_class_name(estimator)
    if class_name == "TransformedTargetRegressor":
        # The default regressor is LinearRegression.
        regressor = estimator.regressor
        return "sample_weight" if regressor is None else _find_weight_keyword(regressor)
    if "Search" in class_name:
        return _find_weight_keyword(estimator.estimator)
    if class_name.startswith(("Voting", "Stacking")):
        children = [child for _, child in estimator.estimators]
        children.append(getattr(estimator, "final_estimator", None))
        keywords = {_find_weight_keyword(c) for c in children if c not in (None, "drop")}
        return "sample_weight" if keywords == {"sample_weight"} else None
    return "sample_weight" if has_fit_parameter(estimator, "sample_weight") else None


def _request_routed_weights(estimator: Estimator) -> bool:
    """Request weights for the nested predictors. Returns whether any would receive them."""
    if not get_sklearn_class_name(estimator):
        return False
    consumers = [
        child
        for child in estimator.get_params().values()
        if hasattr(child, "set_fit_request")
        and _find_weight_keyword(child) == "sample_weight"
        and has_fit_parameter(child, "sample_weight")
    ]
    if not any(map(_is_predictor, consumers)):
        return False
    with config_context(enable_metadata_routing=True):
        # Routing raises for a consumer that states no preference, so transformers decline.
        for consumer in consumers:
            consumer.set_fit_request(sample_weight=_is_predictor(consumer))
            if hasattr(consumer, "set_score_request"):
                consumer.set_score_request(sample_weight=True)
        return bool(get_routing_for_object(estimator).consumes("fit", ["sample_weight"]))


def _is_predictor(estimator: Estimator) -> bool:
    return bool(is_classifier(estimator) or is_regressor(estimator))


def _remove_metadata_requests(value: object) -> None:
    """A request refers to its estimator, and a model file cannot hold that reference cycle."""
    if isinstance(value, BaseEstimator):
        drop_metadata_request(value)
        _remove_metadata_requests(list(vars(value).values()))
    elif isinstance(value, list | tuple):
        for item in value:
            _remove_metadata_requests(item)


@contextmanager
def _bind_groups(estimator: Estimator, y: Array, groups: Array | None) -> Iterator[None]:
    """Temporarily replace each ``cv`` that needs ``groups`` by the list of its splits."""
    splitters = [] if groups is None else list(_find_group_splitters(estimator))
    for owner, splitter in splitters:
        owner.cv = list(splitter.split(y, y, groups))  # only the length of X matters
    yield
    for owner, splitter in splitters:
        owner.cv = splitter


def _find_group_splitters(estimator: Estimator) -> Iterator[tuple[Estimator, Any]]:
    """Yield (owner, splitter) for the nested estimators that are fitted on all of the rows."""
    cv = getattr(estimator, "cv", None)
    if hasattr(cv, "split") and get_routing_for_object(cv).consumes("split", ["groups"]):
        yield estimator, cv
    is_voting = get_sklearn_class_name(estimator).startswith("Voting")
    for _, child in estimator.estimators if is_voting else getattr(estimator, "steps", ()):
        yield from _find_group_splitters(child)


def _uses_early_stopping(estimator: Estimator) -> bool:
    if not has_fit_parameter(estimator, "eval_set") or not hasattr(estimator, "get_params"):
        return False
    params = estimator.get_params()
    callback_names = [type(callback).__name__ for callback in params.get("callbacks") or ()]
    return "EarlyStopping" in callback_names or any(map(params.get, _EARLY_STOPPING_PARAMETERS))


def _fit_with_early_stopping(
    estimator: Estimator,
    X: RowContainer,
    y: Array,
    sample_weight: Array | None,
    is_validation: Array,
) -> None:
    """Fit a booster, or a pipeline that ends in one, with the marked rows as validation set."""
    train_rows = np.flatnonzero(~is_validation)
    validation_rows = np.flatnonzero(is_validation) if is_validation.any() else train_rows
    X_train, X_validation = take_rows(X, train_rows), take_rows(X, validation_rows)
    y_train, y_validation = y[train_rows], y[validation_rows]

    # A pipeline would pass eval_set on untransformed, so its transformers are applied here.
    while hasattr(estimator, "steps"):
        if len(estimator) > 1:
            preprocessor = estimator[:-1]
            X_train = preprocessor.fit_transform(X_train, y_train)
            transformers = [transformer for _, transformer in preprocessor.steps]
            X_validation = apply_transformers(transformers, X_validation)
            estimator.steps[:-1] = preprocessor.steps
        estimator = estimator[-1]

    fit_params: dict[str, Any]
    if has_fit_parameter(estimator, "eval_X"):  # recent LightGBM
        fit_params = {"eval_X": X_validation, "eval_y": y_validation}
    else:
        fit_params = {"eval_set": [(X_validation, y_validation)]}
    if get_library_name(estimator) == "xgboost":
        fit_params["verbose"] = False  # it would print the score of every round
    if sample_weight is not None:
        fit_params["sample_weight"] = sample_weight[train_rows]
        for name in _VALIDATION_WEIGHT_PARAMETERS:
            if has_fit_parameter(estimator, name):
                fit_params[name] = [sample_weight[validation_rows]]
    estimator.fit(X_train, y_train, **fit_params)
