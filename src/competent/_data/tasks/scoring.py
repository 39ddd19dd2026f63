"""Resolving metric names to scorers, and applying scorers to predictions that are already computed.

A scikit-learn scorer calls an estimator, so the predictions are wrapped in a stub estimator.
``sklearn.metrics`` is imported inside the functions, because prediction does not need it.
"""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin

from competent._compat import get_response_method, get_score_function
from competent._data.tasks.base import Task
from competent._data.tasks.labels import compute_class_weights
from competent._utils.types import Array, ClassWeight, RowContainer
from competent._utils.validation import check_choice, format_suggestion, format_values

type Scorer = Callable[..., float]
"""A function ``(estimator, X, y)`` whose result is higher for better predictions."""

_REGRESSION_METRIC_ALIASES = {
    "rmse": "neg_root_mean_squared_error",
    "mae": "neg_mean_absolute_error",
    "mse": "neg_mean_squared_error",
    "mape": "neg_mean_absolute_percentage_error",
}
_POSITIVE_CLASS_METRICS = ("f1", "precision", "recall", "jaccard", "average_precision")


class PrecomputedClassifier(ClassifierMixin, BaseEstimator):
    """Returns the same predictions for any ``X``. ``labels`` are indices into ``classes``."""

    def __init__(self, classes: Array, labels: Array, probabilities: Array | None) -> None:
        self.classes = classes
        self.labels = labels
        self.probabilities = probabilities

    @property
    def classes_(self) -> Array:
        return self.classes

    def predict(self, X: RowContainer) -> Array:
        return self.classes[self.labels]

    def predict_proba(self, X: RowContainer) -> Array | None:
        return self.probabilities


class PrecomputedRegressor(RegressorMixin, BaseEstimator):
    """Returns the same ``values`` for any ``X``."""

    def __init__(self, values: Array) -> None:
        self.values = values

    def predict(self, X: RowContainer) -> Array:
        return self.values


def wrap_predictions(task: Task, predictions: Array, probabilities: Array | None) -> Any:
    """Return a stub estimator that predicts the decoded ``predictions``."""
    if task.known_classes is None:
        return PrecomputedRegressor(task.decode(predictions))
    return PrecomputedClassifier(task.known_classes, predictions.astype(np.int64), probabilities)


@dataclass(frozen=True)
class WeightedAccuracyScorer:
    """Accuracy with rows weighted by class, without the overhead of scikit-learn's validation."""

    class_weight: ClassWeight = None

    def __call__(
        self,
        estimator: PrecomputedClassifier,
        X: RowContainer,
        y: Array,
        sample_weight: Array | None = None,
    ) -> float:
        weights = np.ones(len(y)) if sample_weight is None else sample_weight
        if self.class_weight is not None:
            codes, classes = pd.factorize(y)
            class_weight = self.class_weight
            if isinstance(class_weight, Mapping):  # it may name classes that these rows lack
                class_weight = {label: class_weight.get(label, 1) for label in classes.tolist()}
            class_weights = compute_class_weights(class_weight, classes, codes, weights)
            weights = weights * np.asarray(class_weights)[codes]
        return float(weights @ (estimator.predict(X) == y) / weights.sum())


def get_classification_scorer(
    scoring: str | Scorer | None, class_weight: ClassWeight, labels: Array
) -> tuple[str, Scorer]:
    """Return the metric's display name and its scorer. The default is weighted accuracy.

    For two classes other than 0/1 or -1/1, the rarer one in ``labels`` is the positive class.
    """
    if scoring == "balanced_accuracy" or (scoring is None and class_weight == "balanced"):
        return "balanced_accuracy", WeightedAccuracyScorer("balanced")
    if scoring is None and class_weight is not None:
        return "weighted_accuracy", WeightedAccuracyScorer(class_weight)
    if scoring in (None, "accuracy"):
        return "accuracy", WeightedAccuracyScorer()
    if callable(scoring):
        return "score", scoring
    from sklearn import metrics

    check_choice("metric", scoring, metrics.get_scorer_names())
    classes, row_counts = np.unique(labels, return_counts=True)
    lacks_positive_class = len(classes) == 2 and classes.tolist() not in ([0, 1], [-1, 1])
    if scoring not in _POSITIVE_CLASS_METRICS or not lacks_positive_class:
        return scoring, metrics.get_scorer(scoring)
    positive_class = classes[row_counts.argmin()]
    scorer = metrics.make_scorer(
        getattr(metrics, f"{scoring}_score"),
        response_method="predict_proba" if scoring == "average_precision" else "predict",
        pos_label=positive_class,
    )
    return f"{scoring} for {positive_class}", scorer


def get_regression_scorer(scoring: str | Scorer | None) -> tuple[str, Scorer]:
    """Return the metric's name and its scorer. The default is R², and errors are negated."""
    if callable(scoring):
        return "score", scoring
    from sklearn import metrics

    name = scoring or "r2"
    name = _REGRESSION_METRIC_ALIASES.get(name, name)
    regression_names = [
        candidate
        for candidate in metrics.get_scorer_names()
        if get_score_function(metrics.get_scorer(candidate)).__module__.endswith("_regression")
    ]
    check_choice("metric", name, [*regression_names, *_REGRESSION_METRIC_ALIASES])
    return name, metrics.get_scorer(name)


def get_score_range(metric: str) -> tuple[float, float]:
    """Return the lowest and the highest possible score under the name ``metric``."""
    if metric.startswith("neg_"):
        return -np.inf, 0
    if metric.endswith("accuracy") or metric.startswith((*_POSITIVE_CLASS_METRICS, "roc_auc")):
        return 0, 1
    return -np.inf, (1 if metric == "r2" else np.inf)


def is_label_scorer(scoring: object) -> bool:
    """Return whether it is, or names, a scikit-learn scorer of labels that accepts weights."""
    from sklearn import metrics

    if isinstance(scoring, str) and scoring in metrics.get_scorer_names():
        scoring = metrics.get_scorer(scoring)
    is_sklearn_scorer = type(scoring).__module__.startswith("sklearn.metrics")
    if not is_sklearn_scorer or get_response_method(scoring) != "predict":
        return False
    return "sample_weight" in inspect.signature(get_score_function(scoring)).parameters


def get_goal_scorer(goal: str | Scorer, labels: Array, classes: Array | None = None) -> Scorer:
    """Return the scorer for ``goal``. Raise ValueError if it cannot score labels of ``classes``."""
    if not is_label_scorer(goal):
        from sklearn.metrics import get_scorer_names

        suggestion = format_suggestion(goal, filter(is_label_scorer, get_scorer_names()))
        raise ValueError(
            f"goal={goal!r} names no score of labels.{suggestion} Use one such as 'f1', "
            "'f1_macro' or 'balanced_accuracy', a scorer from make_scorer, or a goal from "
            "competent.goals."
        )
    _, scorer = get_classification_scorer(goal, None, labels)
    if classes is not None:
        perfect_classifier = PrecomputedClassifier(classes, np.arange(len(classes)), None)
        try:
            scorer(perfect_classifier, None, classes)
        except ValueError as error:
            raise ValueError(
                f"goal={goal!r} cannot score the classes {format_values(classes)}: {error} With "
                "more than two classes, use an average such as 'f1_macro'."
            ) from None
    return scorer
