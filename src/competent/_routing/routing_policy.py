"""The deployed routing policy: it calls members in sequence, and aggregates their outputs.

The aggregator's *inputs* are the members' outputs, followed by the method's predictions from a few
subsets of cheap members.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, NamedTuple, Self

import numpy as np

from competent._data.containers import take_rows
from competent._data.outputs import Outputs
from competent._data.tasks.base import Task
from competent._method.fitted_method import FittedMethod
from competent._numerics.scores import normalize_rows
from competent._routing.acquisition_policy import AcquisitionPolicy, Rollout
from competent._routing.aggregator_prediction import PREDICTION_TYPES, AggregatorPrediction
from competent._routing.aggregators.base import (
    AggregatorInputs,
    SubsetAggregator,
)
from competent._routing.aggregators.regression import RegressionAggregator
from competent._routing.budget import FailoverAccount, FailoverBudget
from competent._routing.calls import CallTrace, StopReason
from competent._routing.competence_prior import CompetencePrior
from competent._routing.validation_fold import ValidationFold, check_label_shift
from competent._uncertainty.calibrator import Calibrator
from competent._uncertainty.held_out import HeldOutPredictions
from competent._utils.array_specs import (
    Dimensions,
    bool_array,
    float_array,
    index_array,
    is_strictly_increasing,
    require,
)
from competent._utils.parallel import take_result_rows
from competent._utils.serializable import Serializable
from competent._utils.types import Array, Matrix

type _AdmitCalls = Callable[[Array, Array], Array]
"""Takes the requested and the earlier calls, by row and member, and returns those to make."""


class RoutingResult(NamedTuple):
    """The calls that were made, and who answers each row.

    The method answers ``method_rows``. ``prediction`` is for ``aggregator_rows``, and None if
    there are none.
    """

    calls: CallTrace
    method_rows: Array
    aggregator_rows: Array
    prediction: AggregatorPrediction | None


class _Execution(NamedTuple):
    inputs: AggregatorInputs
    rollout: Rollout
    called: Array


@dataclass(frozen=True, eq=False, repr=False)
class RoutingPolicy(Serializable, type_name="RoutingPolicy"):
    """One point of the cost-error frontier, with all that is needed to run it.

    Attributes
    ----------
    aggregator : SubsetAggregator
        Predicts from whichever inputs are known.
    acquisition_policy : AcquisitionPolicy
        Chooses each row's next inputs, or stops.
    competence_prior : CompetencePrior or None
        Predicts the members' accuracy from the row's columns.
    input_indices : array of shape (member_count,)
        Each member's index among the inputs.
    member_subsets : boolean array of shape (subset_count, member_count)
        The members of each of ``subset_methods``, which are the last inputs.
    ends_with_method : bool
        Whether the method answers the rows for which every member was called and has answered.
    keeps_member_label : bool
        Whether a row keeps the label of its member, when the budget allows only one.
    label_shift : array or None
        The adjustment of the aggregator's output to the recent rows.
    calibrator : Calibrator
        For the aggregator's signals. Its held-out results also cover the method's rows.
    folds : list of ValidationFold
        The held-out rows on which outages are replayed.
    """

    aggregator: SubsetAggregator
    acquisition_policy: AcquisitionPolicy
    competence_prior: CompetencePrior | None
    input_indices: Annotated[Array, index_array("members", upper_bound="inputs")]
    member_subsets: Annotated[Array, bool_array(None, "members")]
    subset_methods: list[FittedMethod]
    ends_with_method: bool
    keeps_member_label: bool
    label_shift: Annotated[Array, float_array(None)] | None
    calibrator: Calibrator
    folds: list[ValidationFold]

    def route(
        self,
        table: Matrix | None,
        outputs: Outputs,
        task: Task,
        is_escalated: Array | None = None,
        failover_budget: FailoverBudget | None = None,
    ) -> RoutingResult:
        """Call members for each row until the policy stops. Escalated rows call all of them."""
        row_count = len(outputs)
        if is_escalated is None:
            is_escalated = np.zeros(row_count, np.bool_)
        if failover_budget is None:
            inputs, rollout, called = self._execute(table, outputs, is_escalated)
        else:
            inputs, rollout, called = self._execute_within(
                failover_budget, table, outputs, is_escalated
            )
        failed, steps = called & outputs.failed, rollout.steps[:, self.input_indices]
        stop_reason = _find_stop_reasons(called, failed, steps, is_escalated)

        is_method_row = rollout.is_complete & self.ends_with_method
        rows, prediction = (~is_method_row).nonzero()[0], None
        if len(rows):
            aggregated = rollout.prediction
            if len(rows) < row_count:
                aggregated = take_result_rows(aggregated, rows)
            member_labels = inputs.labels[rows] if self.keeps_member_label else None
            prediction = PREDICTION_TYPES[type(task)](
                aggregated, task, self.label_shift, member_labels, failed[rows].any(axis=1)
            )
        calls = CallTrace(called, failed, steps, stop_reason)
        return RoutingResult(calls, is_method_row.nonzero()[0], rows, prediction)

    def _execute_within(
        self, budget: FailoverBudget, table: Matrix | None, outputs: Outputs, is_escalated: Array
    ) -> _Execution:
        """Make the planned calls of all rows first, and then the failover calls that fit."""
        account = FailoverAccount(budget, outputs)
        execution = self._execute(table, outputs, is_escalated, account.admit_planned_calls)
        if account.has_deferred:
            execution = self._execute(table, outputs, is_escalated, account.admit_failover_calls)
        account.close()
        return execution

    def _execute(
        self,
        table: Matrix | None,
        outputs: Outputs,
        is_escalated: Array,
        admit_calls: _AdmitCalls | None = None,
    ) -> _Execution:
        """Roll out the policy on live members. A call that is not admitted counts as failed."""
        prior = self.competence_prior
        prior_competence = np.zeros((len(outputs), 0)) if prior is None else prior.predict(table)
        inputs = AggregatorInputs.allocate(
            prior_competence, self.aggregator.input_count, outputs.output_count
        )
        called = np.zeros(outputs.states.shape, bool)

        def fetch_inputs(is_requested: Array) -> None:
            calls = is_requested[:, self.input_indices]
            if admit_calls is not None:
                calls = admit_calls(calls, called)
            rows, members = calls.nonzero()
            if len(rows):
                called[rows, members] = True
                supports = outputs.get_supports(calls)[rows, members]
                labels = outputs.label_buffer[rows, members]
                input_indices = self.input_indices[members]
                self.aggregator.write_inputs(inputs, rows, input_indices, supports, labels)
            self._predict_subsets(table, outputs, is_requested, inputs)

        rollout = self.acquisition_policy.roll_out(
            self.aggregator, inputs, is_escalated, fetch_inputs
        )
        return _Execution(inputs, rollout, called)

    def _predict_subsets(
        self, table: Matrix | None, outputs: Outputs, is_requested: Array, inputs: AggregatorInputs
    ) -> None:
        """Write to ``inputs`` each requested subset prediction whose members all have answered."""
        for input_index, (members, method) in self._subsets_by_input.items():
            rows = is_requested[:, input_index].nonzero()[0]
            if len(rows):
                rows = rows[(inputs.labels[rows][:, self.input_indices[members]] >= 0).all(axis=1)]
            if len(rows):
                subset_outputs = outputs.take_block(rows, members)
                fused = method.make_queries(take_rows(table, rows), subset_outputs).fused
                indices = np.full(len(rows), input_index)
                self.aggregator.write_inputs(inputs, rows, indices, fused, fused.argmax(axis=1))

    @cached_property
    def _subsets_by_input(self) -> dict[int, tuple[Array, FittedMethod]]:
        first_index = self.aggregator.input_count - len(self.member_subsets)
        subsets = zip(map(np.flatnonzero, self.member_subsets), self.subset_methods)
        return dict(enumerate(subsets, first_index))

    @cached_property
    def member_shares(self) -> Array:
        """Each member's share in each input, of shape (input_count, member_count)."""
        shares = np.eye(self.aggregator.input_count)[:, self.input_indices]
        shares[len(shares) - len(self.member_subsets) :] = normalize_rows(self.member_subsets * 1.0)
        return shares

    @property
    def validation_rows(self) -> Array:
        """The calibration rows that ``replay_calls`` and ``simulate_outage`` report on."""
        return np.concatenate([fold.rows for fold in self.folds])

    def replay_calls(self) -> Array:
        """Return which members each validation row calls."""
        steps = np.concatenate([fold.replay()[1].steps for fold in self.folds])
        return steps[:, self.input_indices] > 0

    def simulate_outage(self, is_down: Array, task: Task) -> tuple[HeldOutPredictions, Array]:
        """Return the validation rows' results without some members, and which have an answer."""
        is_unavailable = np.asarray((self.member_shares[:, is_down] > 0).any(axis=1))
        results, has_answer = [], []
        for fold in self.folds:
            inputs, rollout = fold.replay(is_unavailable)
            member_labels = inputs.labels if self.keeps_member_label else None
            prediction = PREDICTION_TYPES[type(task)](
                rollout.prediction, task, fold.label_shift, member_labels
            )
            results.append(prediction.to_held_out(self.calibrator))
            has_answer.append(prediction.has_answer)
        return results[0].concatenate(results), np.concatenate(has_answer)

    def select_members(self, kept: Array) -> Self:
        """Drop members that no calibration row calls, so that no other decision changes."""
        dropped_inputs = np.delete(self.input_indices, kept)
        is_dropped = np.isin(np.arange(self.aggregator.input_count), dropped_inputs)
        return replace(
            self,
            acquisition_policy=self.acquisition_policy.exclude_inputs(is_dropped),
            input_indices=self.input_indices[kept],
            member_subsets=self.member_subsets[:, kept],
            folds=[
                replace(fold, acquisition_policy=fold.acquisition_policy.exclude_inputs(is_dropped))
                for fold in self.folds
            ],
        )

    def check_task(self, task: Task) -> None:
        """Raise ``StateError`` if a loaded policy was not fitted for ``task``."""
        prediction_type = PREDICTION_TYPES[type(task)]
        is_regression_aggregator = isinstance(self.aggregator, RegressionAggregator)
        require(
            isinstance(self.calibrator, prediction_type.calibrator_type)
            and is_regression_aggregator == (task.known_classes is None),
            f"aggregator and calibrator must be those of {type(task).__name__}",
        )
        self.calibrator.check_signal_count(prediction_type.signal_count)

    def _get_dimensions(self) -> Dimensions:
        return {"inputs": self.aggregator.input_count}

    def _validate_state(self, dimensions: Dimensions) -> None:
        member_count = self.aggregator.input_count - len(self.member_subsets)
        require(
            is_strictly_increasing(self.input_indices) and self.input_indices.max() < member_count,
            f"input_indices must be increasing and below {member_count}; got {self.input_indices}",
        )
        require(
            len(self.member_subsets) == len(self.subset_methods),
            "member_subsets and subset_methods must have equal lengths",
        )
        prior = self.competence_prior
        require(
            prior is None or prior.leaf_values.shape[1] == member_count,
            f"competence_prior must predict {member_count} members",
        )
        check_label_shift(self.label_shift, dimensions["classes"])
        for fold in self.folds:
            require(
                type(fold.aggregator) is type(self.aggregator),
                f"each fold must have a {type(self.aggregator).__name__}",
            )
            row_count = len(self.calibrator.held_out)
            require((fold.rows < row_count).all(), f"each fold's rows must be below {row_count}")
        node_inputs = self.acquisition_policy.node_inputs
        for input_index, (members, method) in self._subsets_by_input.items():
            is_reachable = node_inputs[self.acquisition_policy.successors, input_index].any()
            require(
                not is_reachable or len(members) == method.evidence.n_members,
                f"the method of input {input_index} must have {len(members)} members",
            )


def _find_stop_reasons(called: Array, failed: Array, steps: Array, is_escalated: Array) -> Array:
    reasons = np.where(called.all(axis=1), StopReason.ALL_CALLED.value, StopReason.CONFIDENT.value)
    reasons[is_escalated] = StopReason.OUT_OF_DISTRIBUTION
    if failed.any():
        reasons[((steps > 0) & ~called).any(axis=1)] = StopReason.OVER_BUDGET
        reasons[(failed == called).all(axis=1)] = StopReason.NO_ANSWER
    return reasons
