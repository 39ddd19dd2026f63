"""The frozen state of a fitted model, and the path from parsed rows to predictions."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from operator import attrgetter, methodcaller
from typing import Annotated, Any, Self

import numpy as np

from competent._data.tasks.base import Task
from competent._data.tasks.classification import Classification
from competent._data.tasks.regression import Regression
from competent._estimators.ensemble.class_guarantees import ClassGuarantees
from competent._estimators.ensemble.dispatch import (
    Answer,
    Dispatcher,
    DispatchResult,
    RequiredOutput,
)
from competent._estimators.ensemble.guarantees import Guarantees
from competent._estimators.ensemble.interval_guarantees import IntervalGuarantees
from competent._estimators.ensemble.prediction_batch import (
    AbstentionRule,
    InputChunk,
    PredictionBatch,
)
from competent._method.fitted_method import FittedMethod
from competent._routing.budget import FailoverBudget
from competent._routing.calls import CallTrace, StopReason
from competent._routing.config import DecisionConfig
from competent._routing.evidence_split import EvidenceSplit
from competent._routing.missing_outputs import impute_evidence
from competent._routing.outages import OutageSimulator, get_availability
from competent._routing.policy_learner import PolicyLearner
from competent._routing.routing_policy import RoutingPolicy
from competent._uncertainty.calibrator import Calibrator
from competent._uncertainty.decision_rule import DecisionRule, needs_decision_rule
from competent._uncertainty.ood.detector import MAX_OUTLIER_SCORE, OODDetector
from competent._utils.array_specs import Dimensions, float_array, require
from competent._utils.serializable import Serializable
from competent._utils.types import Array, require_not_none
from competent.evidence import Evidence

_GUARANTEE_TYPES: dict[type[Task], type[ClassGuarantees | IntervalGuarantees]] = {
    Classification: ClassGuarantees,
    Regression: IntervalGuarantees,
}
_calibrate_answer = methodcaller("calibrate")


@dataclass(frozen=True, eq=False, repr=False)
class FittedEnsemble(Serializable, type_name="FittedEnsemble"):
    """All that a model has learned about its members. The functions in ``fitting`` make one.

    Attributes
    ----------
    evidence : Evidence
        The labelled rows, including those on which a member failed.
    recent : Evidence or None
        Rows from ``recalibrate``, which replace the evidence in calibration.
    costs : array of shape (member_count,)
    method : FittedMethod
    detector : OODDetector or None
        None if the input is not a table, or if calibration is deferred.
    calibrator : Calibrator or None
        For the method's signals. None if calibration is deferred: see ``ensure_calibrated``.
    policy : RoutingPolicy or None
        None if the method answers every row on which no member fails.
    decision_rule : DecisionRule or None
        None unless there is a goal.
    fallback_policy : RoutingPolicy or None
        Without a ``policy``, it answers the rows on which a member fails. It is None if no failure
        was expected at fit; ``policy_learner`` then derives it from the other fields.
    tolerance, budget, goal
        The ``DecisionConfig`` from which ``policy`` and ``decision_rule`` were fitted.
    """

    evidence: Evidence
    recent: Evidence | None
    costs: Annotated[Array, float_array("members", min_value=0)]
    method: FittedMethod
    detector: OODDetector | None = None
    calibrator: Calibrator | None = None
    policy: RoutingPolicy | None = None
    decision_rule: DecisionRule | None = None
    fallback_policy: RoutingPolicy | None = None
    tolerance: float | None = None
    budget: float | None = None
    goal: Any = None

    def predict_batch(
        self,
        chunk: InputChunk,
        abstention_rule: AbstentionRule | None = None,
        read_details: Callable[[Answer], Any] | None = None,
    ) -> PredictionBatch:
        """Detect, predict or route, calibrate, apply the decision rule, and abstain.

        ``read_details`` may return any row-wise result for an answer, such as the members' weights.
        """
        if self.calibrator is None:
            return self.ensure_calibrated().predict_batch(chunk, abstention_rule, read_details)
        outputs = chunk.outputs
        needs_competence = read_details is not None or self.method.reads_outputs
        required = RequiredOutput.COMPETENCE if needs_competence else RequiredOutput.PROBABILITIES

        ood_score = self.compute_ood_scores(chunk)  # 1. detect
        dispatch = self._dispatch(chunk, required, ood_score)  # 2. predict or route
        label, probabilities, confidence = dispatch.collect(_calibrate_answer)  # 3. calibrate

        details = None if read_details is None else dispatch.collect(read_details)
        calls = dispatch.calls or CallTrace.from_outputs(outputs)
        cost = outputs.get_call_counts(calls.called).dot(self.costs)
        availability = get_availability(calls, outputs, self.policy is not None)
        batch = PredictionBatch(
            label, probabilities, confidence, ood_score, calls, cost, availability, details
        )

        batch = self.guarantees.apply_decision_rule(batch)  # 4. apply the rule
        return batch if abstention_rule is None else abstention_rule.apply(batch)  # 5. abstain

    def predict_labels(self, chunk: InputChunk) -> Array:
        """Return the labels of ``predict_batch``, without the work that cannot change them."""
        table, outputs, can_fail, _ = chunk
        if self._is_published_method_alone and not (can_fail and outputs.ledger is not None):
            # A shortcut without remote members, which spares one row the overhead of dispatch.
            labels = self.method.predict_labels(self.method.make_queries(table, outputs))
            if not (can_fail and outputs.has_failures):
                return labels
        if self.decision_rule is None:
            return self._predict_uncalibrated(chunk, RequiredOutput.LABELS, attrgetter("label"))
        batch = self.predict_batch(chunk)
        _check_all_answered(batch.calls)
        return batch.label

    def predict_probabilities(self, chunk: InputChunk) -> Array:
        """Return the ``probabilities`` of ``predict_batch``, without calibrating anything."""
        return self._predict_uncalibrated(
            chunk, RequiredOutput.PROBABILITIES, attrgetter("probabilities")
        )

    def _predict_uncalibrated(
        self, chunk: InputChunk, required: RequiredOutput, read: Callable[[Answer], Array]
    ) -> Array:
        dispatch = self.dispatch_chunk(chunk, required)
        if dispatch.calls is not None:
            _check_all_answered(dispatch.calls)
        return dispatch.collect(read)

    def dispatch_chunk(self, chunk: InputChunk, required: RequiredOutput) -> DispatchResult:
        """Predict or route. The detector runs only if its score can change an answer."""
        ood_score = (
            self.ensure_calibrated().compute_ood_scores(chunk)
            if self._answers_depend_on_ood
            else None
        )
        return self._dispatch(chunk, required, ood_score)

    def compute_ood_scores(self, chunk: InputChunk) -> Array:
        """Return each row's out-of-distribution score."""
        if chunk.table is None:
            return np.zeros(len(chunk.outputs))
        return require_not_none(self.detector).score_rows(chunk.table)

    def _dispatch(
        self, chunk: InputChunk, required: RequiredOutput, ood_score: Array | None
    ) -> DispatchResult:
        uses_ood_fallback = is_escalated = None
        if ood_score is not None and np.count_nonzero(ood_score):
            is_shifted = ood_score >= self._guarantee_type.ood_fallback_threshold
            if self._has_global_answer and is_shifted.any():
                uses_ood_fallback = is_shifted
            if self._escalates_ood_rows:
                # The tolerance was calibrated with local outliers among the rows.
                is_escalated = ood_score > MAX_OUTLIER_SCORE
        return self._dispatcher.dispatch(
            chunk, required, uses_ood_fallback, is_escalated, self._get_fallback_policy
        )

    @property
    def _has_global_answer(self) -> bool:
        """Only such a method uses the OOD score; published ones follow their formulas."""
        return self.method.parts.global_answer is not None

    @property
    def _escalates_ood_rows(self) -> bool:
        """A tolerance is not known to hold out of distribution, but a budget must hold there."""
        return self.policy is not None and self.budget is None

    @cached_property
    def _is_published_method_alone(self) -> bool:
        is_unrouted = self.policy is None and self.split.can_use_method
        return is_unrouted and self.decision_rule is None and not self._has_global_answer

    @cached_property
    def _answers_depend_on_ood(self) -> bool:
        is_table = self.evidence.table is not None
        return is_table and (self._has_global_answer or self._escalates_ood_rows)

    @property
    def config(self) -> DecisionConfig:
        return DecisionConfig(self.tolerance, self.budget, self.goal)

    def ensure_calibrated(self) -> Self:
        """Return this ensemble if it has a calibrator, or else fit and cache a copy that does.

        A published method on prefit members is fitted in milliseconds, and ``predict`` needs
        neither calibrator nor detector. That is the only case in which ``fit`` leaves them out.
        """
        return self if self.calibrator is not None else self._calibrated_copy

    @cached_property
    def _calibrated_copy(self) -> Self:
        calibrator_type = self._guarantee_type.calibrator_type
        return self.with_calibrator(
            calibrator_type.fit_to_method(self.method, self.split.method_recent)
        )

    def with_calibrator(self, calibrator: Calibrator) -> Self:
        """Return a copy with this calibrator and a newly fitted detector."""
        detector = None
        if self.evidence.table is not None:
            rows = self.evidence if self.recent is None else self.evidence.joined(self.recent)
            uses_density = self._has_global_answer or self._guarantee_type.uses_density
            detector = OODDetector.fit(impute_evidence(rows), uses_density)
        return replace(self, calibrator=calibrator, detector=detector)

    def with_learner(self, learner: PolicyLearner, **changes: Any) -> Self:
        """Return a copy with some fields changed, which reuses what ``learner`` has cached."""
        ensemble = replace(self, **changes)
        vars(ensemble).update(policy_learner=learner, split=learner.split)  # the cached properties
        return ensemble

    # The rest are pure functions of the fields. They are cached, and never saved.

    @cached_property
    def split(self) -> EvidenceSplit:
        return EvidenceSplit(self.evidence, self.recent, self.method)

    @cached_property
    def policy_learner(self) -> PolicyLearner:
        if self.calibrator is None:
            return self.ensure_calibrated().policy_learner
        return PolicyLearner(self.split, self.calibrator, self.costs, self.fallback_policy)

    @cached_property
    def guarantees(self) -> Guarantees:
        """``ClassGuarantees`` or ``IntervalGuarantees``, as the task requires."""
        if self.calibrator is None:
            return self.ensure_calibrated().guarantees
        simulator = OutageSimulator(self.policy_learner, self.policy)
        return self._guarantee_type(simulator, self.goal, self.decision_rule)

    @property
    def class_guarantees(self) -> ClassGuarantees:
        """``guarantees``, for a caller that serves classification only."""
        return self.guarantees  # type: ignore[return-value]

    @property
    def interval_guarantees(self) -> IntervalGuarantees:
        """``guarantees``, for a caller that serves regression only."""
        return self.guarantees  # type: ignore[return-value]

    @cached_property
    def _guarantee_type(self) -> type[ClassGuarantees | IntervalGuarantees]:
        return _GUARANTEE_TYPES[type(self.evidence.task)]

    @cached_property
    def _dispatcher(self) -> Dispatcher:
        return Dispatcher(
            self.method,
            self.calibrator,
            self.policy,
            self.split.can_use_method,
            None if self.budget is None else FailoverBudget(self.budget, self.costs),
        )

    def _get_fallback_policy(self) -> RoutingPolicy:
        return self.policy_learner.get_fallback_policy()

    def _get_dimensions(self) -> Dimensions:
        return self.evidence._get_dimensions()

    def _validate_state(self, dimensions: Dimensions) -> None:
        evidence = self.evidence
        require(
            needs_decision_rule(self.goal) == (self.decision_rule is not None),
            f"decision_rule does not match goal={self.goal!r}",
        )
        same_members = [self.method.evidence, *filter(None, [self.recent])]
        for other in same_members:
            require(
                other.names == other.pool_names == evidence.names,
                f"all evidence must have the members {evidence.names}; got {other.names}",
            )
        policies = list(filter(None, [self.policy, self.fallback_policy]))
        subsets = [method.evidence for policy in policies for method in policy.subset_methods]
        for other in [*same_members, *subsets]:
            require(
                other.task is evidence.task and evidence.schema.is_extension_of(other.schema),
                "all evidence must have the same task and columns",
            )
        for policy in policies:
            policy.check_task(evidence.task)
        if self.calibrator is not None:
            expected_type = self._guarantee_type.calibrator_type
            require(
                isinstance(self.calibrator, expected_type),
                f"calibrator must be a {expected_type.__name__}",
            )
            self.calibrator.check_method(self.method, self.split.method_recent)


def _check_all_answered(calls: CallTrace) -> None:
    if count := np.count_nonzero(calls.stop_reason == StopReason.NO_ANSWER):
        raise ValueError(
            f"No member has answered {'a row' if count == 1 else 'some rows'}: all failed, gave a "
            "missing label or NaN, or were beyond the budget. Use decide, where such rows abstain."
        )
