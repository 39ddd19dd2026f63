"""A pool of fitted members, and the evaluation of their outputs on demand.

The compiled members form one ``InferenceGraph``. Trees and linear models on a numeric table are
batched into one kernel for each kind. The others run their subgraph, in one pass if all outputs
are needed, and fall back on their estimator where the graph rejects the input.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Annotated, NamedTuple, Self

import numpy as np

from competent._data.outputs import NOT_CALLED, Outputs, OutputSource
from competent._data.schema import Schema
from competent._data.table import Table
from competent._data.tasks.base import Task
from competent._data.tasks.output_recording import raise_member_error
from competent._inference.batching import LinearBatch, MemberBatch, batch_like_members
from competent._inference.graph import InferenceGraph, UnsupportedInputError, get_row_indices
from competent._numerics.kernels.nonfinite import has_nan
from competent._pool.member import Member
from competent._pool.remote.member import RemoteCall, RemoteMember, call_remote_members
from competent._utils.array_specs import Dimensions, bool_array, float_array, index_array, require
from competent._utils.serializable import Serializable, validate_field
from competent._utils.types import Array, RowIndexer, require_not_none

type CostResolver = Callable[[list[str], Array], Array]
"""Maps members' names and their measured microseconds for a row to their costs."""

# These heuristics decide only in which order outputs are computed, and never change one.
_CHEAP_TIME_RATIO = 10  # a batched member is cheap within this factor of the fastest member
_MIN_MICROSECONDS = 0.1  # the fastest member counts as taking at least this long
_MAX_GATHERED_SHARE = 1 / 3  # if no more of the rows are needed, a batch gets a copy of them


class _AlignedMembers(NamedTuple):
    """The unbatched compiled members whose outputs are the task's columns, in order."""

    graph: InferenceGraph
    member_indices: Array
    other_members: list[int]  # the remaining unbatched members


@dataclass(eq=False, repr=False)
class Pool(Serializable, type_name="Pool"):
    """Fitted members, with the task that their outputs are aligned to and the input's schema.

    Attributes
    ----------
    is_batched : boolean array of shape (n_members,)
        The members that ``batches`` evaluates, directly on the table's values.
    microseconds_per_row : array of shape (n_members,)
        The prediction times measured at fit.
    costs : array of shape (n_members,)
        The costs that the user has set, and otherwise those times.
    excluded_members : dict
        For each candidate that is not in the pool, the reason.
    """

    members: list[Member]
    task: Task
    schema: Schema
    is_batched: Annotated[Array, bool_array("members")]
    microseconds_per_row: Annotated[Array, float_array("members", min_value=0)]
    costs: Annotated[Array, float_array("members", min_value=0)]
    excluded_members: dict[str, str] = field(default_factory=dict)

    @property
    def names(self) -> list[str]:
        return [member.name for member in self.members]

    @cached_property
    def remote_members(self) -> dict[int, RemoteMember]:
        """The remote members, by their index."""
        members = enumerate(self.members)
        return {index: member for index, member in members if isinstance(member, RemoteMember)}

    @cached_property
    def unbatched_members(self) -> list[int]:
        return np.flatnonzero(~self.is_batched).tolist()

    @cached_property
    def calls_python(self) -> bool:
        """Whether some member is not fully compiled."""
        return any(member.fallback_reason for member in self.members)

    # Costs

    @cached_property
    def _has_custom_costs(self) -> bool:
        return not np.array_equal(self.costs, self.microseconds_per_row)

    @cached_property
    def expensive_members(self) -> list[int]:
        """The members that are worth skipping where they are not needed, cheapest first."""
        times = self.microseconds_per_row
        is_slow = times > _CHEAP_TIME_RATIO * max(times.min(), _MIN_MICROSECONDS)
        is_expensive = ~self.is_batched | is_slow | self._has_custom_costs
        order = np.argsort(self.costs, kind="stable")
        return order[is_expensive[order]].tolist()

    @cached_property
    def total_microseconds(self) -> float:
        """The time of all members for a row; infinite unless all are compiled and cost no more."""
        if self._has_custom_costs or self.calls_python:
            return np.inf
        return float(self.microseconds_per_row.sum())

    @property
    def is_paid(self) -> bool:
        """Whether some member is remote, or has a custom cost and is not fully compiled."""
        with_custom_cost = np.flatnonzero(self.costs != self.microseconds_per_row)
        has_paid_call = any(self.members[index].fallback_reason for index in with_custom_cost)
        return bool(self.remote_members) or has_paid_call

    # Derived pools

    def with_costs(self, resolve_costs: CostResolver) -> Self:
        """Return a copy with resolved ``costs``. The user may also name excluded members."""
        names = [*self.names, *self.excluded_members]
        times = np.r_[self.microseconds_per_row, np.zeros(len(self.excluded_members))]
        custom_costs = resolve_costs(names, np.full(len(names), np.nan))
        if not np.isnan(custom_costs[list(self.remote_members)]).all():
            times = np.zeros(len(names))  # a remote member's price is not comparable with times
        costs = resolve_costs(names, times)[: len(self.members)]
        return replace(self, costs=costs)._with_batches_of(self)

    def with_excluded(self, excluded_members: dict[str, str]) -> Self:
        """Return a copy that records further excluded candidates."""
        pool = replace(self, excluded_members=self.excluded_members | excluded_members)
        return pool._with_batches_of(self)

    def _with_batches_of(self, pool: Pool) -> Self:
        """Reuse the packed batches of ``pool``, which has the same batched members."""
        self.batches = pool.batches
        return self

    def select_members(self, member_indices: Array) -> Pool:
        """Return the pool of these members."""
        return replace(
            self,
            members=[self.members[index] for index in member_indices],
            is_batched=self.is_batched[member_indices],
            microseconds_per_row=self.microseconds_per_row[member_indices],
            costs=self.costs[member_indices],
        )

    # The inference graph

    def build_graph(self, member_indices: list[int]) -> InferenceGraph:
        """Return the graph of these compiled members, before batching."""
        outputs = {}
        for index in member_indices:
            member = self.members[index]
            operation = member.operation
            if self.is_batched[index]:
                operation = member.convert_for_batching(self.schema.column_count)
                require(operation, f"batched member {member.name!r} must be a tree or linear model")
            outputs[index] = require_not_none(operation)
        return InferenceGraph(outputs)

    @cached_property
    def batches(self) -> list[MemberBatch]:
        """The kernels that replace the subgraphs of the batched members."""
        indices = np.flatnonzero(self.is_batched).tolist()
        output_columns = {index: self._get_output_columns(index) for index in indices}
        return batch_like_members(self.build_graph(indices), output_columns, self.task)

    @cached_property
    def _compiled_unbatched_members(self) -> list[int]:
        return [index for index in self.unbatched_members if self.members[index].operation]

    @cached_property
    def chunk_size(self) -> int:
        """The number of rows on which the unbatched operations may run at once."""
        return self.build_graph(self._compiled_unbatched_members).chunk_size

    @cached_property
    def _aligned_members(self) -> _AlignedMembers:
        all_columns = np.arange(self.task.output_count)
        indices = [
            index
            for index in self._compiled_unbatched_members
            if np.array_equal(self._get_output_columns(index), all_columns)
        ]
        other_members = [index for index in self.unbatched_members if index not in indices]
        return _AlignedMembers(self.build_graph(indices), np.array(indices), other_members)

    def _get_output_columns(self, member_index: int) -> Array:
        """Return the task's column for each output of a compiled member."""
        classes = self.members[member_index].classes
        return np.arange(1) if classes is None else self.task.encode(classes)

    # Evaluation

    def predict_lazily(self, table: Table) -> Outputs:
        """Return outputs for ``table`` that are computed when they are first read."""
        self.check_missing_values(table)
        source: OutputSource
        if self.unbatched_members:
            source = _TableSource(self, table)
        else:
            source = _BatchedSource(self, require_not_none(table.values))
        return Outputs(table.row_count, len(self.members), self.task.output_count, source)

    @cached_property
    def _batched_linear_members(self) -> list[Member]:
        batches = [batch for batch in self.batches if isinstance(batch, LinearBatch)]
        return [self.members[index] for batch in batches for index in batch.member_indices]

    def check_missing_values(self, table: Table) -> None:
        """Raise a batched linear member's own error if it would read NaN; its kernel would not."""
        if self._batched_linear_members and has_nan(values := require_not_none(table.values)):
            has_missing = np.isnan(values).any(axis=0)
            for member in self._batched_linear_members:
                if member.feature_indices is None or has_missing[member.feature_indices].any():
                    member.call_estimator(table, self.task)

    def run_batches(
        self, values: Array, outputs: Outputs, is_needed: Array | None, with_supports: bool
    ) -> None:
        """Write the batched members' outputs, as ``MemberBatch.fill`` does."""
        if is_needed is None or not self.expensive_members:
            for batch in self.batches:
                batch.fill(values, outputs, is_needed, with_supports)
            return
        if not with_supports:
            is_needed = is_needed & (outputs.states == NOT_CALLED)
        for batch in self.batches:
            rows = np.flatnonzero(is_needed[:, batch.member_indices].any(axis=1))
            if len(rows) > _MAX_GATHERED_SHARE * len(values):
                batch.fill(values, outputs, is_needed, with_supports)
            elif len(rows):
                with outputs.edit_rows(rows, with_supports) as subset:
                    batch.fill(values[rows], subset, is_needed[rows], with_supports)

    def run_aligned_members(self, table: Table, outputs: Outputs) -> list[int]:
        """Write all aligned members' outputs in one pass. Return the unbatched members left.

        If any of them rejects the input or gives an invalid output, all are left to be called
        one by one, which finds the member that must fall back on its estimator.
        """
        graph, member_indices, other_members = self._aligned_members
        if not len(member_indices) or table.row_count > self.chunk_size:
            return self.unbatched_members
        try:
            results = np.array(graph.run(table))  # shape (n_aligned, n_rows, n_outputs)
        except UnsupportedInputError:
            return self.unbatched_members
        rows = get_row_indices(table.row_count)
        failure_count = self.task.store_outputs(outputs, results, member_indices, rows)
        if failure_count:
            outputs.states[:, member_indices] = NOT_CALLED
            return self.unbatched_members
        return other_members

    def call_member(self, member_index: int, table: Table, rows: Array, outputs: Outputs) -> None:
        """Write one local member's output for ``table``, which holds ``rows`` of ``outputs``."""
        member = self.members[member_index]
        output = None if member.operation is None else member.run_compiled(table, self.chunk_size)
        if output is None:
            output = member.call_estimator(table, self.task)
        error = self.task.record_output(outputs, member_index, rows, output)
        raise_member_error(member.name, error)

    def _get_dimensions(self) -> Dimensions:
        return {"members": len(self.members), "columns": self.schema.column_count}

    def _validate_state(self, dimensions: Dimensions) -> None:
        column_indices = index_array(None, upper_bound=self.schema.column_count)
        for member in self.members:
            if member.classes is not None:
                self.task.encode(member.classes)  # raises on a class that the task lacks
            if member.feature_indices is not None:
                validate_field(member, "feature_indices", column_indices)
        is_dense_numeric = self.schema.is_all_numeric and not self.schema.is_sparse
        require(
            is_dense_numeric or not self.is_batched.any(),
            "is_batched must be all False, because the table is not dense and numeric",
        )
        for batch in self.batches:
            batch.validate()


class _PoolSource(OutputSource):
    """A source of outputs that evaluates the members of ``pool``."""

    pool: Pool

    @property
    def expensive_members(self) -> list[int]:
        return self.pool.expensive_members

    @property
    def remote_members(self) -> list[int]:
        return list(self.pool.remote_members)

    @property
    def microseconds_per_row(self) -> float:
        return self.pool.total_microseconds


class _BatchedSource(_PoolSource, type_name="BatchedSource"):
    """A fully batched pool and its input. Evidence stores it in place of the larger supports."""

    values: Annotated[Array, float_array("rows", "columns", finite=False)]

    def __init__(self, pool: Pool, values: Array) -> None:
        self.pool, self.values = pool, values

    def take(self, rows: RowIndexer) -> _BatchedSource:
        return _BatchedSource(self.pool, self.values[rows])

    def fill(self, outputs: Outputs, is_needed: Array | None, with_supports: bool) -> None:
        self.pool.run_batches(self.values, outputs, is_needed, with_supports)

    def _get_dimensions(self) -> Dimensions:
        return {"columns": self.pool.schema.column_count}

    def _validate_state(self, dimensions: Dimensions) -> None:
        require(not self.pool.unbatched_members, "pool must have only batched members")
        pool_sizes = {"members": len(self.pool.members), "classes": self.pool.task.output_count}
        for name, size in pool_sizes.items():
            expected = dimensions.get(name, size)
            require(size == expected, f"pool must have {expected} {name}; got {size}")


class _TableSource(_PoolSource):
    """A pool and one chunk of input, whose rows are copied only when a member needs them."""

    def __init__(self, pool: Pool, table: Table) -> None:
        self.pool, self.table = pool, table

    def take(self, rows: RowIndexer) -> _TableSource:
        return _TableSource(self.pool, self.table.take(rows))

    def fill(self, outputs: Outputs, is_needed: Array | None, with_supports: bool) -> None:
        pool, states = self.pool, outputs.states
        # count_nonzero is faster than any and all on the small arrays of a single row.
        needs_all = is_needed is None or np.count_nonzero(is_needed) == is_needed.size
        is_uncalled = not np.count_nonzero(states)
        if pool.batches:
            is_uncalled = is_uncalled or not np.count_nonzero(states[:, pool.unbatched_members])
            pool.run_batches(require_not_none(self.table.values), outputs, is_needed, with_supports)
        if needs_all and is_uncalled:
            member_indices = pool.run_aligned_members(self.table, outputs)
        else:
            member_indices = pool.unbatched_members
        if member_indices:
            self._call_members(member_indices, outputs, is_needed)

    def _call_members(
        self, member_indices: list[int], outputs: Outputs, is_needed: Array | None
    ) -> None:
        """Call local members in turn, and then remote ones concurrently, on their pending rows."""
        pool, table = self.pool, self.table
        remote_calls = []
        for index in member_indices:
            is_pending = outputs.states[:, index] == NOT_CALLED
            if is_needed is not None:
                is_pending &= is_needed[:, index]
            rows = is_pending.nonzero()[0]
            if not len(rows):
                continue
            if index in pool.remote_members:
                X = table.take(rows).source
                remote_calls.append(RemoteCall(index, rows, pool.remote_members[index], X))
            else:
                pending_table = table if len(rows) == table.row_count else table.take(rows)
                pool.call_member(index, pending_table, rows, outputs)
        if remote_calls:
            call_remote_members(remote_calls, pool.task, outputs, self.is_evidence)
