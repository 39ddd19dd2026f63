"""Who answers each row: the method, or the aggregator of a routing policy.

The result is a list of segments, each of which holds one source's prediction for some rows.
"""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from competent._data.containers import take_rows
from competent._data.hashing import deduplicate_rows
from competent._data.outputs import Outputs
from competent._estimators.ensemble.prediction_batch import InputChunk
from competent._method.fitted_method import FittedMethod
from competent._routing.aggregator_prediction import AggregatorPrediction
from competent._routing.budget import (
    FailoverBudget,
    create_retry_allowance,
    warn_of_exhausted_budget,
)
from competent._routing.calls import CallTrace
from competent._routing.routing_policy import RoutingPolicy
from competent._uncertainty.calibrator import CalibratedPrediction, Calibrator
from competent._utils.parallel import RowCollector, take_result_rows
from competent._utils.types import Array, Matrix, require_not_none
from competent.evidence import Evidence
from competent.parts import Queries


class RequiredOutput(Enum):
    """How much of the method's work a caller reads. No member is called for anything more."""

    LABELS = auto()
    PROBABILITIES = auto()
    COMPETENCE = auto()


class MethodAnswer(NamedTuple):
    """The method's answer for some rows. ``early_label`` is set if only labels were required."""

    queries: Queries
    calibrator: Calibrator | None
    early_label: Array | None = None

    @property
    def evidence(self) -> Evidence:
        return self.queries.evidence

    @property
    def outputs(self) -> Outputs:
        return self.queries.outputs

    @property
    def label(self) -> Array:
        if self.early_label is None:
            return self.evidence.task.to_predictions(self.probabilities)
        return self.early_label

    @property
    def probabilities(self) -> Array:
        return self.queries.probabilities

    def calibrate(self) -> CalibratedPrediction:
        calibrator = require_not_none(self.calibrator)
        return calibrator.calibrate(calibrator.extract_signals(self.queries))


class AggregatorAnswer(NamedTuple):
    """An aggregator's answer for some rows, from the ``outputs`` of the members that it called."""

    prediction: AggregatorPrediction
    policy: RoutingPolicy
    evidence: Evidence
    outputs: Outputs

    @property
    def label(self) -> Array:
        return self.prediction.label

    @property
    def probabilities(self) -> Array:
        return self.prediction.probabilities

    def calibrate(self) -> CalibratedPrediction:
        return self.prediction.calibrate(self.policy.calibrator)


type Answer = MethodAnswer | AggregatorAnswer


class Segment(NamedTuple):
    """An answer for ``rows`` of a chunk, or for all of them if that is None.

    If duplicates were answered once, ``inverse`` maps each row to its row of the answer.
    """

    answer: Answer
    rows: Array | None = None
    inverse: Array | None = None


class DispatchResult(NamedTuple):
    """A later segment overrides an earlier one. ``calls`` is None if no row was routed."""

    segments: list[Segment]
    row_count: int
    calls: CallTrace | None = None

    def collect[Result](self, read: Callable[[Answer], Result]) -> Result:
        """Apply ``read`` to each answer, and join its row-wise results in the chunk's order."""
        collector = None
        for answer, rows, inverse in self.segments:
            result = read(answer)
            if inverse is not None:
                result = take_result_rows(result, inverse)
            if len(self.segments) == 1:
                return result
            collector = collector or RowCollector[Result](self.row_count)
            collector.write(slice(None) if rows is None else rows, result)
        return require_not_none(collector).result


@dataclass(frozen=True, eq=False, repr=False)
class Dispatcher:
    """The components of an ensemble that answer rows.

    ``failover_budget`` limits retries and failover alone, since ``policy`` already meets the budget
    on average. Its balances are the only state that outlives a call.
    """

    method: FittedMethod
    calibrator: Calibrator | None
    policy: RoutingPolicy | None
    can_use_method: bool
    failover_budget: FailoverBudget | None

    def dispatch(
        self,
        chunk: InputChunk,
        required: RequiredOutput,
        uses_ood_fallback: Array | None,
        is_escalated: Array | None,
        get_fallback_policy: Callable[[], RoutingPolicy],
    ) -> DispatchResult:
        """Call the members that each row needs, and return who answers it.

        Both masks mark out-of-distribution rows. For the first, a global answer falls back on the
        members' mean. For the second, a policy calls every member. ``get_fallback_policy`` is
        called only if the method cannot answer some row.
        """
        table, outputs, limit = chunk.table, chunk.outputs, self.failover_budget
        if self.policy is not None:
            limit = limit if chunk.can_fail else None
            return self._route(
                self.policy, table, outputs, required, uses_ood_fallback, is_escalated, limit
            )
        if limit is None or outputs.ledger is None:
            return self._answer_unrouted(chunk, required, uses_ood_fallback, get_fallback_policy)
        # The budget affords every member, but not unlimited retries.
        allowance = create_retry_allowance(limit.budget, limit.costs, len(outputs))
        outputs.retry_allowance = allowance
        dispatch = self._answer_unrouted(chunk, required, uses_ood_fallback, get_fallback_policy)
        if allowance.denied_row_count:
            warn_of_exhausted_budget(limit.budget)
        return dispatch

    def _route(
        self,
        policy: RoutingPolicy,
        table: Matrix | None,
        outputs: Outputs,
        required: RequiredOutput,
        uses_ood_fallback: Array | None = None,
        is_escalated: Array | None = None,
        failover_budget: FailoverBudget | None = None,
    ) -> DispatchResult:
        evidence, segments = self.method.evidence, []
        calls, method_rows, rows, prediction = policy.route(
            table, outputs, evidence.task, is_escalated, failover_budget
        )
        if len(method_rows):
            answer = self._run_method(
                take_rows(table, method_rows),
                outputs.take_masked(method_rows, calls.called),
                take_rows(uses_ood_fallback, method_rows),
                required,
            )
            segments.append(Segment(answer, method_rows))
        if prediction is not None:
            called_outputs = outputs.take_masked(rows, calls.called)
            aggregated = AggregatorAnswer(prediction, policy, evidence, called_outputs)
            segments.append(Segment(aggregated, rows))
        return DispatchResult(segments, len(outputs), calls)

    def _answer_unrouted(
        self,
        chunk: InputChunk,
        required: RequiredOutput,
        uses_ood_fallback: Array | None,
        get_fallback_policy: Callable[[], RoutingPolicy],
    ) -> DispatchResult:
        """The method answers all rows, and the fallback policy those on which a member failed."""
        table, outputs = chunk.table, chunk.outputs
        if not self.can_use_method:
            return self._route(get_fallback_policy(), table, outputs, required, uses_ood_fallback)
        segment = self._answer_with_method(chunk, required, uses_ood_fallback)
        if not outputs.has_failures:
            return DispatchResult([segment], len(outputs))
        calls = RowCollector[CallTrace](len(outputs))
        calls.write(slice(None), CallTrace.from_outputs(outputs))
        failed_rows = np.flatnonzero(~outputs.is_row_complete)
        fallback = self._route(
            get_fallback_policy(),
            take_rows(table, failed_rows),
            outputs.take(failed_rows),
            required,
        )
        calls.write(failed_rows, require_not_none(fallback.calls))
        replacements = [Segment(answer, failed_rows[rows]) for answer, rows, _ in fallback.segments]
        return DispatchResult([segment, *replacements], len(outputs), calls.result)

    def _answer_with_method(
        self, chunk: InputChunk, required: RequiredOutput, uses_ood_fallback: Array | None
    ) -> Segment:
        table, outputs, method = chunk.table, chunk.outputs, self.method
        if method.parts.global_answer is not None:
            # A global answer calls every member and is expensive, so duplicate rows share one.
            if duplicates := deduplicate_rows(table, lambda: (outputs.supports, outputs.labels)):
                rows, inverse = duplicates
                table, uses_ood_fallback = (
                    take_rows(table, rows),
                    take_rows(uses_ood_fallback, rows),
                )
                answer = self._run_method(table, outputs.take(rows), uses_ood_fallback, required)
                return Segment(answer, None, inverse)
        elif chunk.shared_queries is not None and not outputs.has_failures:
            queries = chunk.shared_queries.under(method.parts, method.evidence)
            return Segment(MethodAnswer(queries, self.calibrator))
        return Segment(self._run_method(table, outputs, uses_ood_fallback, required))

    def _run_method(
        self,
        table: Matrix | None,
        outputs: Outputs,
        uses_ood_fallback: Array | None,
        required: RequiredOutput,
    ) -> MethodAnswer:
        method = self.method
        if required is RequiredOutput.LABELS:
            queries = method.make_queries(table, outputs, uses_ood_fallback)
            return MethodAnswer(queries, self.calibrator, method.predict_labels(queries))
        queries = method.predict(
            table, outputs, uses_ood_fallback, with_competence=required is RequiredOutput.COMPETENCE
        )
        return MethodAnswer(queries, self.calibrator)
