"""Decision rules: from calibrated class probabilities to the label that serves a ``goal``.

- ``MistakeCosts`` gives the Bayes rule, with a reject option (Chow 1970) if it has a review cost.
- ``Precision`` and ``Recall`` give a threshold on one class, at which a confidence bound on the
  calibration set meets the constraint.
- A scorer gives a multiplier for each class's probability, tuned on the calibration set.
"""

import warnings
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Annotated, NamedTuple

import numpy as np
from scipy import sparse

from competent._data.tasks.labels import get_class_index
from competent._data.tasks.scoring import PrecomputedClassifier, Scorer, get_goal_scorer
from competent._numerics.scores import encode_one_hot
from competent._uncertainty.calibration_set import CalibrationSet
from competent._uncertainty.confidence_bounds import compute_error_bound
from competent._uncertainty.selective_risk import SelectiveRiskBound
from competent._utils.array_specs import Dimensions, float_array, require
from competent._utils.serializable import Serializable
from competent._utils.types import Array, require_not_none
from competent.goals import Goal, MistakeCosts, Precision, Recall

type _Constraint = Precision | Recall

# Search grids. With two classes, logarithms of the second's multiplier, densest near 0.
_LOG_MULTIPLIERS = np.sinh(np.linspace(0, 3.3, 34))[1:]
# With more, powers of the inverse class frequencies, and then one pass of coordinate search.
_FREQUENCY_POWERS = 0.25, 0.5, 0.75, 1.0, -0.25, -0.5, -1.0
_COORDINATE_STEPS = 1.4, 0.7, 2.0, 0.5
_MAX_COORDINATE_SEARCH_CLASSES = 12
_MIN_IMPROVEMENT = 0.25  # over the root of the row count: about half a standard error of a score
_MAX_COST_RATIO = 100
# A recall threshold lies on one of the rows, so it lacks the slack that other bounds have.
_RECALL_BOUND_LEVEL = 0.96


class InfeasibleConstraintWarning(UserWarning):
    """The calibration set cannot show that a ``Precision`` or ``Recall`` constraint is met."""


class ConstraintThreshold(NamedTuple):
    """The lowest probability at which the constrained class is predicted."""

    threshold: float
    best_level: float | None
    """None if the constraint is feasible, and otherwise the highest level that is."""


@dataclass(frozen=True, eq=False, repr=False)
class DecisionRule(Serializable, type_name="DecisionRule"):
    """Predicts the class with the highest expected gain.

    Attributes
    ----------
    gains : array of shape (class_count, class_count) or (1, class_count)
        The negated cost matrix, by true and predicted class; or a multiplier for each class.
    review_cost : float
        Rows whose lowest expected cost is higher abstain.
    positive_class : int or None
        A class that is predicted if and only if its probability reaches ``threshold``.
    threshold : float
    """

    gains: Annotated[Array, float_array(None, "classes")]
    review_cost: float = np.inf
    positive_class: int | None = None
    threshold: float = 0.0

    def predict(
        self, probabilities: Array, is_positive: Array | None = None
    ) -> tuple[Array, Array]:
        """Return each row's label, and whether a review is cheaper.

        ``is_positive``, if passed, replaces the comparison with ``threshold``.
        """
        if len(self.gains) == 1:
            expected_gains = probabilities * self.gains
        else:
            expected_gains = np.einsum("nt,tp->np", probabilities, self.gains)
        if self.positive_class is not None:
            if is_positive is None:
                is_positive = probabilities[:, self.positive_class] >= self.threshold
            # The other classes' gains lie from 0 to 1, so this one always wins or always loses.
            expected_gains[:, self.positive_class] = np.where(is_positive, 2, -1)
        return expected_gains.argmax(axis=1), -expected_gains.max(axis=1) > self.review_cost

    @property
    def class_costs(self) -> Array:
        """The cost of an error on each true class that best approximates this rule; at most 1."""
        if len(self.gains) == 1:
            costs = self.gains[0].copy()
        else:
            costs = (self.gains.diagonal()[:, None] - self.gains).mean(axis=1)
        if self.positive_class is not None:
            # The Bayes rule has this threshold at this cost ratio.
            threshold = np.clip(self.threshold, 1 / _MAX_COST_RATIO, 1 - 1 / _MAX_COST_RATIO)
            costs[self.positive_class] = 1 / threshold - 1
        if costs.max() > 0:
            costs = costs / costs.max()
        return np.maximum(costs, 1 / _MAX_COST_RATIO)

    def _validate_state(self, dimensions: Dimensions) -> None:
        row_count, class_count = self.gains.shape
        require(
            row_count in (1, class_count),
            f"`gains` must have 1 or {class_count} rows; got {row_count}",
        )
        require(
            self.positive_class is None or 0 <= self.positive_class < class_count,
            f"`positive_class` must be from 0 to {class_count - 1}; got {self.positive_class}",
        )


def needs_decision_rule(goal: Goal) -> bool:
    """Return whether ``goal`` can choose another class than the most probable."""
    return goal not in (None, "accuracy")


def check_goal(goal: Goal, classes: Array | None = None) -> None:
    """Raise if ``goal`` is invalid, or names a label that is not among ``classes``."""
    if isinstance(goal, MistakeCosts):
        if classes is not None:
            build_cost_matrix(goal, classes)
    elif isinstance(goal, Precision | Recall):
        if classes is not None:
            get_class_index(goal.label, classes, "goal")
    elif needs_decision_rule(goal):
        example_labels = np.arange(2) if classes is None else classes
        get_goal_scorer(require_not_none(goal), example_labels, classes)


def fit_decision_rule(
    goal: Goal,
    probabilities: Array,
    calibration_set: CalibrationSet,
    classes: Array,
    is_calibrated: bool = True,
) -> DecisionRule:
    """Fit the rule to held-out ``probabilities``, of shape (row_count, class_count)."""
    if isinstance(goal, MistakeCosts):
        review_cost = np.inf if goal.review is None else float(goal.review)
        return DecisionRule(-build_cost_matrix(goal, classes), review_cost)
    if isinstance(goal, Precision | Recall):
        positive_class = get_class_index(goal.label, classes, "goal")
        threshold, best_level = find_constraint_threshold(
            goal, probabilities, positive_class, calibration_set
        )
        if best_level is not None:
            _warn_of_infeasible_constraint(goal, best_level)
        return DecisionRule(np.ones((1, len(classes))), np.inf, positive_class, threshold)
    scorer = get_goal_scorer(require_not_none(goal), classes[calibration_set.y], classes)
    multipliers = _tune_multipliers(scorer, probabilities, calibration_set, classes, is_calibrated)
    return DecisionRule(multipliers[None])


def build_cost_matrix(goal: MistakeCosts, classes: Array) -> Array:
    """Return the costs by true and predicted class. An error that is not listed costs 1."""
    costs = 1 - np.eye(len(classes))
    for true_label, cost_by_prediction in goal.costs.items():
        true_index = get_class_index(true_label, classes, "goal")
        for predicted_label, cost in cost_by_prediction.items():
            costs[true_index, get_class_index(predicted_label, classes, "goal")] = cost
    return costs


def build_goal_scorer(goal: Goal, y: Array) -> tuple[str, Scorer] | None:
    """Return the name and the scorer of what a constraint or a cost matrix maximizes.

    Return None for any other ``goal``.
    """
    from sklearn import metrics

    classes = np.unique(y)
    if isinstance(goal, Precision | Recall):
        metric = "recall" if isinstance(goal, Precision) else "precision"
        label = classes[get_class_index(goal.label, classes, "goal")]
        scorer = metrics.make_scorer(
            getattr(metrics, f"{metric}_score"),
            labels=[label],
            average="macro",
            zero_division=0,
            pos_label=None,
        )
        return f"{metric} for {label}", scorer
    if not isinstance(goal, MistakeCosts):
        return None
    costs = build_cost_matrix(goal, classes)

    def score_negative_cost(
        y_true: Array, y_pred: Array, sample_weight: Array | None = None
    ) -> float:
        row_costs = costs[classes.searchsorted(y_true), classes.searchsorted(y_pred)]
        return -float(np.average(row_costs, weights=sample_weight))

    return "negative cost", metrics.make_scorer(score_negative_cost)


def find_constraint_threshold(
    goal: _Constraint, probabilities: Array, positive_class: int, calibration_set: CalibrationSet
) -> ConstraintThreshold:
    """Find the threshold on the probability of ``positive_class`` that meets ``goal``."""
    # Precision and recall count rows, whatever their class weights.
    sample_weights = calibration_set.sample_weights
    calibration_set = calibration_set._replace(weights=sample_weights / sample_weights.sum())
    find = _find_precision_threshold if isinstance(goal, Precision) else _find_recall_threshold
    return find(goal.at_least, probabilities[:, positive_class], positive_class, calibration_set)


def _find_precision_threshold(
    level: float, scores: Array, positive_class: int, calibration_set: CalibrationSet
) -> ConstraintThreshold:
    """Precision is the selective accuracy of predicting ``positive_class`` for every row."""
    bound = SelectiveRiskBound(scores, np.full(len(scores), positive_class), calibration_set)
    threshold = bound.find_threshold(1 - level)
    return ConstraintThreshold(
        threshold, 1 - bound.min_error_bound if threshold == np.inf else None
    )


def _find_recall_threshold(
    level: float, scores: Array, positive_class: int, calibration_set: CalibrationSet
) -> ConstraintThreshold:
    """Bisect for the highest score of a positive row at which the miss rate is bounded."""
    positive_rows = np.flatnonzero(calibration_set.y == positive_class)
    if not len(positive_rows):
        return ConstraintThreshold(-np.inf, 0)
    scores, positives = scores[positive_rows], calibration_set.take(positive_rows)

    def bound_miss_rate(threshold: float) -> float:
        return compute_error_bound(
            scores < threshold, positives.weights, positives.cluster_ids, _RECALL_BOUND_LEVEL
        )

    candidates = np.unique(scores)
    feasible_count = bisect_left(
        candidates, True, key=lambda threshold: bound_miss_rate(threshold) > 1 - level
    )
    if not feasible_count:
        return ConstraintThreshold(-np.inf, 1 - bound_miss_rate(0))
    # Just below that score, so that rounding cannot exclude a row that ties with it.
    return ConstraintThreshold(float(candidates[feasible_count - 1] * (1 - 1e-6)), None)


def _warn_of_infeasible_constraint(goal: _Constraint, best_level: float) -> None:
    outcome = "no row gets" if isinstance(goal, Precision) else "every row gets"
    warnings.warn(
        f"{goal} cannot be reached, so {outcome} that label. The evidence supports "
        f"{np.floor(best_level * 1000) / 1000:g} at best; lower at_least or add labelled rows.",
        InfeasibleConstraintWarning,
        stacklevel=2,
    )


def _tune_multipliers(
    scorer: Scorer,
    probabilities: Array,
    calibration_set: CalibrationSet,
    classes: Array,
    is_calibrated: bool,
) -> Array:
    """Return the multiplier of each class's probability that maximizes ``scorer``."""
    row_count, class_count = probabilities.shape
    weights = calibration_set.sample_weights / calibration_set.sample_weights.mean()
    one_hot = encode_one_hot(calibration_set.y, class_count)
    # Calibrated probabilities replace half of each label, which lowers the variance of the choice.
    soft_labels = (one_hot + probabilities) / 2 if is_calibrated else one_hot
    soft_labels = soft_labels * weights[:, None] * one_hot.any(axis=0)

    @cache  # many candidates give the same confusion matrix, and a scorer is slow
    def score_confusion(buffer: bytes) -> float:
        confusion = np.frombuffer(buffer).reshape(class_count, class_count)
        predicted, true = confusion.nonzero()
        classifier = PrecomputedClassifier(classes, predicted, None)
        with warnings.catch_warnings(action="ignore"):  # such as of a class that is never predicted
            score = scorer(
                classifier, None, classes[true], sample_weight=confusion[predicted, true]
            )
        return np.nan_to_num(score, nan=-np.inf)

    def score_multipliers(multipliers: Array) -> float:
        predicted = (probabilities * multipliers).argmax(axis=1)
        indicator = sparse.csr_array(
            (np.ones(row_count), (predicted, np.arange(row_count))), (class_count, row_count)
        )
        return score_confusion((indicator @ soft_labels).tobytes())

    min_improvement = _MIN_IMPROVEMENT / np.sqrt(row_count)
    best = np.ones(class_count)
    if class_count == 2:
        logs = np.column_stack([_LOG_MULTIPLIERS, -_LOG_MULTIPLIERS]).ravel()
        candidates = [np.exp([0, log]) for log in logs]
        return _improve_on(best, candidates, score_multipliers, min_improvement)
    inverse_frequencies = 1 / (soft_labels.sum(axis=0) + 1)
    candidates = [inverse_frequencies**power for power in _FREQUENCY_POWERS]
    best = _improve_on(best, candidates, score_multipliers, min_improvement)
    if class_count <= _MAX_COORDINATE_SEARCH_CLASSES:
        for direction in np.eye(class_count):
            candidates = [best * step**direction for step in _COORDINATE_STEPS]
            best = _improve_on(best, candidates, score_multipliers, min_improvement)
    return best


def _improve_on(
    incumbent: Array,
    candidates: list[Array],
    score: Callable[[Array], float],
    min_improvement: float,
) -> Array:
    """Return the first of the best candidates, unless it gains no more than sampling noise."""
    best = max(candidates, key=lambda candidate: round(score(candidate), 9))
    return best if score(best) > score(incumbent) + min_improvement else incumbent
