"""The steps of cross-validation that differ between classification and regression."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from competent._data.outputs import Outputs
from competent._data.tasks.inference import check_is_regression
from competent._data.tasks.labels import get_class_index
from competent._data.tasks.scoring import (
    Scorer,
    get_classification_scorer,
    get_regression_scorer,
    is_label_scorer,
)
from competent._estimators.classifier import DynamicClassifier
from competent._estimators.ensemble.class_guarantees import ErrorLimit
from competent._estimators.ensemble.fitted_ensemble import FittedEnsemble
from competent._estimators.ensemble.prediction_batch import PredictionBatch
from competent._estimators.pool_model import PoolModel
from competent._estimators.regressor import DynamicRegressor
from competent._pool.training_data import TrainingData
from competent._uncertainty.decision_rule import build_goal_scorer, check_goal
from competent._utils.types import Array, ClassWeight, PoolSpec, require_not_none
from competent.evidence import Evidence
from competent.goals import Goal, Precision

type Scoring = str | Scorer | None
type UncertaintyEstimator = Callable[[PredictionBatch], Any]

_MAX_CONSTANT_CLASSES = 3  # bounds the scorer calls when there are many classes
# The limits at which `Evaluation.answerable` is reported, chosen to span the useful range.
_MAX_ERRORS = 0.001, 0.01, 0.02, 0.05, 0.1, 0.2
_MAX_WIDTH_QUANTILES = 0.25, 0.5, 0.75, 0.95
_INTERVAL_LEVEL = 0.9  # the default of `decide`; the summary and the report quote it


class Metric(NamedTuple):
    """A scorer, and the name of its score."""

    name: str
    scorer: Scorer


class ClassificationUncertainty(NamedTuple):
    """A classifier's reliability, and the rows that it answers under each ``max_error``."""

    reliability: Array  # (n_rows,)
    is_answered: Array  # (n_rows, n_limits)


class RegressionUncertainty(NamedTuple):
    """A regressor's intervals without a limit, and its results under each ``max_width``."""

    interval: Array  # (n_rows, 2)
    limited_intervals: Array  # (n_rows, n_limits, 2)
    is_answered: Array  # (n_rows, n_limits)


class TaskStrategy(ABC):
    """The task-specific steps. ``evaluate`` selects one implementation."""

    @abstractmethod
    def build_template(
        self,
        estimators: PoolSpec,
        scoring: Scoring,
        class_weight: ClassWeight,
        goal: Goal,
        **params: Any,
    ) -> PoolModel:
        """Build the unfitted estimator whose parameters all methods and baselines share."""

    @abstractmethod
    def resolve_primary_metric(self, scoring: Scoring, template: Any, data: TrainingData) -> Metric:
        """Return the metric that is tested, and by which baselines are chosen."""

    @abstractmethod
    def resolve_extra_metric(self, scoring: Scoring, data: TrainingData) -> Metric:
        """Return a metric that is only reported."""

    @abstractmethod
    def get_bootstrap_strata(self, data: TrainingData) -> Array:
        """Return the labels by which ``Bootstrap`` stratifies its samples."""

    @abstractmethod
    def compute_errors(self, predicted: Array, y_true: Array) -> Array:
        """Return the elementwise loss of decoded predictions."""

    @abstractmethod
    def list_constant_candidates(self, evidence: Evidence, goal: Goal) -> Array:
        """Return the encoded predictions among which the constant baseline is chosen."""

    @abstractmethod
    def get_member_predictions(self, outputs: Outputs) -> Array:
        """Return the members' encoded predictions, of shape (n_rows, n_members)."""

    @abstractmethod
    def choose_abstention_limits(self, ensemble: FittedEnsemble) -> list[float]:
        """Return the increasing values of ``max_error`` or ``max_width`` to evaluate."""

    @abstractmethod
    def build_uncertainty_estimator(
        self, ensemble: FittedEnsemble, abstention_limits: list[float]
    ) -> UncertaintyEstimator:
        """Return a function from a batch of ``ensemble`` to its row-wise uncertainty."""


class ClassificationStrategy(TaskStrategy):
    """The steps for ``DynamicClassifier``."""

    def build_template(
        self,
        estimators: PoolSpec,
        scoring: Scoring,
        class_weight: ClassWeight,
        goal: Goal,
        **params: Any,
    ) -> DynamicClassifier:
        # Contenders optimize the metric on which they are scored, unless the caller says otherwise.
        if class_weight is None and scoring == "balanced_accuracy":
            class_weight = "balanced"
        if goal is None and scoring != "accuracy" and is_label_scorer(scoring):
            goal = scoring
        return DynamicClassifier(estimators, class_weight=class_weight, goal=goal, **params)

    def resolve_primary_metric(
        self, scoring: Scoring, template: DynamicClassifier, data: TrainingData
    ) -> Metric:
        # Validate `class_weight` and `goal` against the classes before any member is fitted.
        class_count = data.task.output_count
        data.task.compute_class_costs(np.arange(class_count), np.ones(class_count))
        goal: Any = template.goal
        check_goal(goal, data.task.known_classes)
        if scoring is None and (goal_metric := build_goal_scorer(goal, data.labels)):
            return Metric(*goal_metric)
        return Metric(
            *get_classification_scorer(scoring or goal, template.class_weight, data.labels)
        )

    def resolve_extra_metric(self, scoring: Scoring, data: TrainingData) -> Metric:
        return Metric(*get_classification_scorer(scoring, None, data.labels))

    def get_bootstrap_strata(self, data: TrainingData) -> Array:
        return data.labels

    def compute_errors(self, predicted: Array, y_true: Array) -> Array:
        return predicted != y_true

    def list_constant_candidates(self, evidence: Evidence, goal: Goal) -> Array:
        class_priors = evidence.mean_target
        class_costs = 1 if evidence.mistake_costs is None else evidence.mistake_costs
        candidates = np.argsort(-class_priors * class_costs, kind="stable")[:_MAX_CONSTANT_CLASSES]
        if isinstance(goal, Precision):
            # The precision of always predicting a class is its prior.
            positive_class = get_class_index(goal.label, evidence.classes, "goal")
            if class_priors[positive_class] < goal.at_least:
                return candidates[candidates != positive_class]
        return candidates

    def get_member_predictions(self, outputs: Outputs) -> Array:
        return outputs.labels

    def choose_abstention_limits(self, ensemble: FittedEnsemble) -> list[float]:
        return list(_MAX_ERRORS)

    def build_uncertainty_estimator(
        self, ensemble: FittedEnsemble, abstention_limits: list[float]
    ) -> UncertaintyEstimator:
        with warnings.catch_warnings(action="ignore"):  # some of the limits are usually infeasible
            rules = [ErrorLimit(ensemble.class_guarantees, limit) for limit in abstention_limits]

        def estimate_uncertainty(batch: PredictionBatch) -> ClassificationUncertainty:
            abstained = [require_not_none(rule.apply(batch).abstained) for rule in rules]
            is_answered = ~np.column_stack(abstained)
            return ClassificationUncertainty(batch.confidence.reliability, is_answered)

        return estimate_uncertainty


class RegressionStrategy(TaskStrategy):
    """The steps for ``DynamicRegressor``."""

    def build_template(
        self,
        estimators: PoolSpec,
        scoring: Scoring,
        class_weight: ClassWeight,
        goal: Goal,
        **params: Any,
    ) -> DynamicRegressor:
        check_is_regression("regression", class_weight=class_weight, goal=goal)  # rejects both
        return DynamicRegressor(estimators, **params)

    def resolve_primary_metric(
        self, scoring: Scoring, template: DynamicRegressor, data: TrainingData
    ) -> Metric:
        return self.resolve_extra_metric(scoring, data)

    def resolve_extra_metric(self, scoring: Scoring, data: TrainingData) -> Metric:
        return Metric(*get_regression_scorer(scoring))

    def get_bootstrap_strata(self, data: TrainingData) -> Array:
        return data.strata

    def compute_errors(self, predicted: Array, y_true: Array) -> Array:
        return abs(predicted - y_true)

    def list_constant_candidates(self, evidence: Evidence, goal: Goal) -> Array:
        # The mean minimizes the squared error, and the median the absolute error.
        return np.append(evidence.mean_target, np.median(evidence.y))

    def get_member_predictions(self, outputs: Outputs) -> Array:
        return outputs.supports[:, :, 0]

    def choose_abstention_limits(self, ensemble: FittedEnsemble) -> list[float]:
        widths = ensemble.interval_guarantees.intervals.compute_held_out_widths(_INTERVAL_LEVEL)
        quantiles = np.quantile(widths, _MAX_WIDTH_QUANTILES, method="higher")
        return sorted({float(f"{width:.2g}") for width in quantiles if np.isfinite(width)})

    def build_uncertainty_estimator(
        self, ensemble: FittedEnsemble, abstention_limits: list[float]
    ) -> UncertaintyEstimator:
        guarantees = ensemble.interval_guarantees

        def estimate_uncertainty(batch: PredictionBatch) -> RegressionUncertainty:
            interval, _ = guarantees.predict_intervals(batch, _INTERVAL_LEVEL)
            shape = len(interval), len(abstention_limits)
            limited_intervals, is_rejected = np.empty((*shape, 2)), np.empty(shape, bool)
            for index, max_width in enumerate(abstention_limits):
                limited_intervals[:, index], is_rejected[:, index] = guarantees.predict_intervals(
                    batch, _INTERVAL_LEVEL, max_width
                )
            return RegressionUncertainty(interval, limited_intervals, ~is_rejected)

        return estimate_uncertainty
