"""Thresholds for abstention and for prediction sets, from one set of held-out labels."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from competent._data.tasks.labels import get_class_index
from competent._uncertainty.calibration_set import CalibrationSet
from competent._uncertainty.class_probabilities import ClassProbabilityModel
from competent._uncertainty.conformal import compute_set_thresholds
from competent._uncertainty.decision_rule import DecisionRule
from competent._uncertainty.held_out import HeldOutLabels
from competent._uncertainty.selective_risk import SelectiveRiskBound
from competent._utils.caching import cache_last_call
from competent._utils.types import Array
from competent._utils.validation import check_range

type MaxError = float | Mapping[Any, float] | None
"""One limit for all answered rows together, or one for each of some predicted labels."""


def get_error_limits(max_error: MaxError, classes: Array) -> Array:
    """Return the limit for each predicted label; 1 where there is none."""
    limits = np.ones(len(classes))
    if isinstance(max_error, Mapping):
        for label, limit in max_error.items():
            checked_limit = check_range(f"max_error[{label!r}]", limit, 0, 1)
            limits[get_class_index(label, classes, "max_error")] = checked_limit
    elif max_error is not None:
        limits[:] = check_range("max_error", max_error, 0, 1)
    return limits


class RuleOutcome(NamedTuple):
    """Each row's label after a decision rule, its score, and whether it goes to review."""

    label: Array
    selection_score: Array
    needs_review: Array


def apply_decision_rule(
    rule: DecisionRule,
    class_probabilities: Array,
    reliability: Array,
    is_positive: Array | None = None,
) -> RuleOutcome:
    """Relabel rows by ``rule``. The new score is the calibrated probability of the new label."""
    label, needs_review = rule.predict(class_probabilities, is_positive)
    has_answer = reliability > 0  # 0 means that no member has answered, whatever the label
    score = class_probabilities[np.arange(len(label)), label] * has_answer
    return RuleOutcome(label, score, needs_review)


@dataclass(frozen=True, eq=False, repr=False)
class RiskController:
    """Computes and caches thresholds. Each is a pure function of these fields and its level."""

    held_out: HeldOutLabels
    calibration_set: CalibrationSet
    probability_model: ClassProbabilityModel
    decision_rule: DecisionRule | None

    @classmethod
    def fit(
        cls,
        held_out: HeldOutLabels,
        calibration_set: CalibrationSet,
        decision_rule: DecisionRule | None = None,
    ) -> Self:
        probability_model = ClassProbabilityModel.fit(held_out, calibration_set)
        return cls(held_out, calibration_set, probability_model, decision_rule)

    @cached_property
    def class_probabilities(self) -> Array:
        """The calibrated probabilities of the calibration rows; (row_count, class_count)."""
        return self.probability_model.predict_held_out(self.held_out)

    @cached_property
    def outcome(self) -> RuleOutcome:
        """The calibration rows' final labels and scores."""
        held_out = self.held_out
        if self.decision_rule is None:
            needs_review = np.zeros(len(held_out), bool)
            return RuleOutcome(held_out.label, held_out.selection_score, needs_review)
        return apply_decision_rule(
            self.decision_rule, self.class_probabilities, held_out.reliability
        )

    @cached_property
    def error_bound(self) -> SelectiveRiskBound:
        """The error bound for all labels together. Rows sent to review count as not answered."""
        label, score, needs_review = self.outcome
        if needs_review.all() or not needs_review.any():
            return SelectiveRiskBound(score, label, self.calibration_set)
        rows = np.flatnonzero(~needs_review)
        bound = SelectiveRiskBound(score[rows], label[rows], self.calibration_set.get_subset(rows))
        bound.coverage *= self.calibration_set.weights[rows].sum()
        return bound

    def get_label_bound(self, class_index: int) -> SelectiveRiskBound | None:
        """Return the error bound for one predicted label; None if no held-out row gets it."""
        if class_index not in self._label_bounds:
            label, score, needs_review = self.outcome
            rows, bound = np.flatnonzero((label == class_index) & ~needs_review), None
            if len(rows):
                subset = self.calibration_set.get_subset(rows).without_class_costs()
                bound = SelectiveRiskBound(score[rows], label[rows], subset)
            self._label_bounds[class_index] = bound
        return self._label_bounds[class_index]

    @cached_property
    def _label_bounds(self) -> dict[int, SelectiveRiskBound | None]:
        return {}

    def get_thresholds(self, limits: Array, is_per_label: bool) -> Array:
        """Return, for each label, the lowest selection score that is answered within ``limits``."""
        if not is_per_label:
            return np.full(len(limits), self.error_bound.find_threshold(limits[0]))
        thresholds = np.full(len(limits), -np.inf)
        for index in np.flatnonzero(limits < 1).tolist():
            bound = self.get_label_bound(index)
            thresholds[index] = np.inf if bound is None else bound.find_threshold(limits[index])
        return thresholds

    @cache_last_call
    def get_set_thresholds(self, level: float, by_class: bool) -> Array:
        """Return, for each class, the lowest probability that keeps it in a prediction set."""
        probabilities = self.class_probabilities
        return compute_set_thresholds(probabilities, self.calibration_set, level, by_class)
