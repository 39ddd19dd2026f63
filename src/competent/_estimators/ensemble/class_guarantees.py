"""Decision rules, abstention and prediction sets for classification.

A threshold holds for the mixture of the calibration rows. So a row that met an outage gets the
strictest of the calibrations that apply to it, and a shifted row must meet the limit on its own.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from competent._estimators.ensemble.guarantees import Guarantees
from competent._estimators.ensemble.prediction_batch import PredictionBatch
from competent._routing.calls import StopReason
from competent._routing.outages import OutageCalibrations, OutageSimulator
from competent._uncertainty.calibration_set import CalibrationSet
from competent._uncertainty.classification_calibrator import (
    ClassConfidence,
    ClassificationCalibrator,
)
from competent._uncertainty.decision_rule import DecisionRule, find_constraint_threshold
from competent._uncertainty.held_out import HeldOutLabels
from competent._uncertainty.ood.detector import (
    SHIFTED_SCORE,
    discount_reliability,
    get_contamination,
    mark_far_rows,
)
from competent._uncertainty.risk_control import (
    MaxError,
    RiskController,
    RuleOutcome,
    apply_decision_rule,
    get_error_limits,
)
from competent._uncertainty.selective_risk import summarize_coverage_by_class
from competent._utils.types import Array, require_not_none
from competent._utils.user_warnings import warn_user
from competent._utils.validation import format_values
from competent.goals import Goal, Precision, Recall


class ClassGuarantees(Guarantees):
    """Applies the thresholds of ``controller``, or stricter ones where a member is unavailable."""

    calibrator_type = ClassificationCalibrator
    ood_fallback_threshold = SHIFTED_SCORE
    uses_density = False

    def __init__(self, simulator: OutageSimulator, goal: Goal, rule: DecisionRule | None) -> None:
        held_out: Any = simulator.held_out
        self.controller = RiskController.fit(held_out, simulator.split.calibration_set, rule)
        self.classes, self.rule = simulator.split.evidence.classes, rule
        self._simulator, self._goal = simulator, goal
        self._class_shares = simulator.split.evidence.mean_target
        self._outages = OutageCalibrations(simulator, self._calibrate_outage)

    def _calibrate_outage(self, held_out: HeldOutLabels, rows: CalibrationSet) -> RiskController:
        """The deployed probability model stays; a constraint's threshold is found again."""
        model, rule, goal = self.controller.probability_model, self.rule, self._goal
        if rule is not None and isinstance(goal, Precision | Recall):
            probabilities = model.predict_held_out(held_out)
            positive_class = require_not_none(rule.positive_class)
            threshold, _ = find_constraint_threshold(goal, probabilities, positive_class, rows)
            rule = replace(rule, threshold=threshold)
        return RiskController(held_out, rows, model, rule)

    @property
    def held_out_outputs(self) -> Array:
        return self.controller.class_probabilities

    def get_calibrated_outputs(self, batch: PredictionBatch) -> Array:
        return self._get_class_probabilities(batch, batch.confidence.reliability)

    def _get_class_probabilities(self, batch: PredictionBatch, reliability: Array) -> Array:
        if batch.confidence.class_probabilities is not None:  # the label may have changed since
            return batch.confidence.class_probabilities
        model = self.controller.probability_model
        return model.predict(batch.probabilities, batch.label, reliability)

    def apply_decision_rule(self, batch: PredictionBatch) -> PredictionBatch:
        """Choose the labels that serve the goal; then discount out-of-distribution rows."""
        confidence, ood_score = batch.confidence, batch.ood_score
        if self.rule is not None:
            probabilities = self._get_class_probabilities(batch, confidence.reliability)
            label, score, needs_review = self._choose_labels(
                self.rule, probabilities, confidence.reliability, ood_score, batch.availability
            )
            confidence = ClassConfidence(score, score, score, probabilities, needs_review)
            batch = batch._replace(label=label, confidence=confidence)
        if not np.count_nonzero(ood_score):
            return batch
        base_rate = self._class_shares[batch.label]
        discounted = confidence._replace(
            reliability=discount_reliability(confidence.reliability, base_rate, ood_score),
            selection_score=discount_reliability(confidence.selection_score, base_rate, ood_score),
        )
        return batch._replace(confidence=discounted)

    def _choose_labels(
        self,
        rule: DecisionRule,
        probabilities: Array,
        reliability: Array,
        ood_score: Array,
        availability: Array,
    ) -> RuleOutcome:
        is_positive = None
        if rule.positive_class is not None:
            probability = probabilities[:, rule.positive_class]
            is_positive = self._apply_constraint(probability, ood_score, availability)
        outcome = apply_decision_rule(rule, probabilities, reliability, is_positive)
        if rule.review_cost == np.inf or not np.count_nonzero(ood_score):
            return outcome
        # A row also goes to review if that is cheaper under its discounted probabilities.
        prior_weight = np.maximum(ood_score, get_contamination(ood_score))[:, None]
        discounted = (1 - prior_weight) * probabilities + prior_weight * self._class_shares
        return outcome._replace(needs_review=outcome.needs_review | rule.predict(discounted)[1])

    def _apply_constraint(self, probability: Array, ood_score: Array, availability: Array) -> Array:
        """Mark the rows that get the constrained class, from a bound on its ``probability``."""
        contamination = get_contamination(ood_score)
        lower_bound = (1 - contamination) * probability

        def get_threshold(controller: RiskController) -> float:
            return require_not_none(controller.decision_rule).threshold

        if isinstance(self._goal, Precision):
            is_safe = (ood_score < SHIFTED_SCORE) | (lower_bound >= self._goal.at_least)
            thresholds = self._find_strictest(availability, get_threshold, np.maximum)
            return is_safe & (lower_bound >= thresholds)
        upper_bound = lower_bound + contamination
        return upper_bound >= self._find_strictest(availability, get_threshold, np.minimum)

    def get_thresholds(
        self, label: Array, availability: Array, limits: Array, is_per_label: bool
    ) -> Array:
        """Return the lowest selection score at which each row is answered within ``limits``."""

        def get_label_thresholds(controller: RiskController) -> Array:
            return controller.get_thresholds(limits, is_per_label)

        thresholds = self._find_strictest(availability, get_label_thresholds, np.maximum)
        if thresholds.ndim == 1:
            return thresholds[label]
        return thresholds[np.arange(len(label)), label]

    def predict_sets(self, batch: PredictionBatch, level: float, by_class: bool) -> Array:
        """Return conformal sets, as a mask of shape (row_count, class_count).

        A row that is far, or that no member has answered, keeps every class.
        """
        # The thresholds were calibrated without the discount, which could also remove the label.
        reliability = batch.confidence.undiscounted_reliability
        probabilities = self._get_class_probabilities(batch, reliability)
        if np.count_nonzero(batch.ood_score):
            contamination = get_contamination(batch.ood_score)[:, None]
            probabilities = (1 - contamination) * probabilities + contamination

        def get_set_thresholds(controller: RiskController) -> Array:
            return controller.get_set_thresholds(level, by_class)

        thresholds = self._find_strictest(batch.availability, get_set_thresholds, np.minimum)
        return (probabilities >= thresholds) | (reliability == 0)[:, None]

    def estimate_coverage(self, max_error: MaxError, remote_members: list[int]) -> pd.DataFrame:
        """Return the rows, coverage and error by class that ``max_error`` gives when held out."""
        controller, limits = self.controller, get_error_limits(max_error, self.classes)
        rows, outcome = controller.calibration_set, controller.outcome
        availability = self._simulator.get_normal_availability(remote_members)
        if self.rule is not None:
            probabilities, reliability = self.held_out_outputs, controller.held_out.reliability
            ood_score = np.zeros(len(reliability))
            outcome = self._choose_labels(
                self.rule, probabilities, reliability, ood_score, availability
            )
        is_per_label = isinstance(max_error, Mapping)
        thresholds = self.get_thresholds(outcome.label, availability, limits, is_per_label)
        is_answered = (outcome.selection_score >= thresholds) & ~outcome.needs_review
        is_wrong = outcome.label != rows.y
        return summarize_coverage_by_class(
            is_answered, is_wrong, rows.y, rows.weights, self.classes
        )

    def _find_strictest(
        self,
        availability: Array,
        get_threshold: Callable[[RiskController], Array | float],
        stricter: np.ufunc,
    ) -> Array:
        """Return the normal threshold or, if any row needs another, one for each row."""
        normal = np.asarray(get_threshold(self.controller))
        if not np.count_nonzero(availability):  # all are AVAILABLE, which is 0
            return normal
        thresholds = np.repeat(normal[None], len(availability), axis=0)
        for rows, controller in self._outages.iterate_groups(availability):
            threshold = (
                stricter(-np.inf, np.inf) if controller is None else get_threshold(controller)
            )
            thresholds[rows] = stricter(thresholds[rows], threshold)
        return thresholds


class ErrorLimit:
    """The ``AbstentionRule`` of classification. It warns if ``max_error`` is out of reach."""

    def __init__(self, guarantees: ClassGuarantees, max_error: MaxError) -> None:
        self._guarantees, self._max_error = guarantees, max_error
        if max_error is None:
            return
        self._limits = get_error_limits(max_error, guarantees.classes)
        self._is_per_label = isinstance(max_error, Mapping)
        self._thresholds = guarantees.controller.get_thresholds(self._limits, self._is_per_label)
        for message in self._check_label_limits() if self._is_per_label else self._check_limit():
            warn_user(message)

    def apply(self, batch: PredictionBatch) -> PredictionBatch:
        rule, abstained = self._guarantees.rule, np.zeros(len(batch.label), np.bool_)
        if rule is not None and rule.review_cost < np.inf:
            abstained = batch.confidence.needs_review | mark_far_rows(batch.ood_score)
        if has_failures := bool(np.count_nonzero(batch.calls.failed)):
            abstained |= batch.calls.stop_reason == StopReason.NO_ANSWER
        if self._max_error is not None:
            abstained |= self._mark_unsafe_rows(batch, has_failures)
        return batch._replace(abstained=abstained)

    def _mark_unsafe_rows(self, batch: PredictionBatch, has_failures: bool) -> Array:
        label, score = batch.label, batch.confidence.selection_score
        if np.count_nonzero(batch.availability):  # some member is not AVAILABLE
            is_unsafe = score < self._guarantees.get_thresholds(
                label, batch.availability, self._limits, self._is_per_label
            )
        else:
            is_unsafe = score < self._thresholds[label]
        is_shifted = batch.ood_score >= SHIFTED_SCORE
        if has_failures:
            is_shifted |= batch.calls.failed.any(axis=1)
        if np.count_nonzero(is_shifted):
            limits = self._limits[label]
            is_unsafe |= is_shifted & (score < 1 - limits)
            is_unsafe |= mark_far_rows(batch.ood_score) & (limits < 1)
        return is_unsafe

    def _check_limit(self) -> list[str]:
        """Return the warnings about one limit for all labels."""
        bound, threshold = self._guarantees.controller.error_bound, self._thresholds[0]
        if threshold == np.inf:
            return [
                f"max_error={self._max_error} cannot be reached, so every row abstains. The "
                f"evidence supports {bound.min_error_bound:.3g} at best; raise max_error to that, "
                "or add labelled rows."
            ]
        if (label := bound.find_dominant_label(threshold)) is None:
            return []
        return [
            f"max_error={self._max_error} is kept by answering only {self._format_class(label)}: "
            "rows that would get another label all abstain. Give each answer a limit of its own, "
            "as in {label: 0.2}, or fit with class_weight='balanced' (--balanced)."
        ]

    def _check_label_limits(self) -> list[str]:
        """Return a warning for each label whose own limit is out of reach."""
        messages = []
        for index in np.flatnonzero(self._thresholds == np.inf).tolist():
            bound = self._guarantees.controller.get_label_bound(index)
            messages.append(
                f"max_error={self._limits[index]:g} cannot be reached for "
                f"{self._format_class(index)}, so all rows with that answer abstain. The evidence "
                f"supports {bound.min_error_bound if bound else 1:.3g} at best; raise its limit "
                "to that, or add labelled rows."
            )
        return messages

    def _format_class(self, index: Array | int) -> str:
        return format_values(self._guarantees.classes[np.ravel(index)]).strip("[]")
