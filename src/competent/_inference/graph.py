"""The inference graph: its operations, their schedule, and the merging of equal subgraphs.

A compiled member is a directed acyclic graph of operations. ``InferenceGraph`` flattens the graphs
of any number of members into one list of steps in topological order. A step is a function of the
input table or of earlier results, so the list is all that an executor or an exporter has to read.
"""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from functools import cached_property, lru_cache
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse

from competent._data.table import Table
from competent._utils.array_specs import Dimensions, require
from competent._utils.parallel import get_chunk_size
from competent._utils.serializable import Serializable
from competent._utils.types import Array

TABLE_SLOT = 0
"""The slot of the input table in a ``Schedule``. Step ``i`` writes to slot ``i + 1``."""


class UnsupportedInputError(Exception):
    """The graph cannot reproduce its estimator on these rows, so the estimator must be called."""


class Operation(Serializable, ABC):
    """A node of the inference graph, whose result is a matrix with one row for each input row.

    Converters compose the operations of ``competent.compiling``; they do not subclass them.
    """

    @property
    @abstractmethod
    def width(self) -> int:
        """The number of columns in the result."""

    @property
    def _inputs(self) -> Sequence[Operation]:
        """The operations whose results this one reads."""
        return ()

    @property
    def _is_sparse(self) -> bool:
        """Whether the result is ``SparseRows`` instead of a C-contiguous array."""
        return False

    @property
    def _memory_width(self) -> int:
        """The number of floats allocated for each row, which limits the chunk size."""
        return 0 if self._is_sparse else self.width

    @abstractmethod
    def _emit(self, schedule: Schedule) -> int:
        """Append this operation's steps to ``schedule``, and return the slot of its result."""

    def _emit_with_softmax(self, schedule: Schedule, softmax: Operation) -> int | None:
        """Emit one fused step for ``softmax`` of this operation; None if no kernel does both."""
        return None


class SourceOperation(Operation):
    """An operation that reads the input table."""

    @abstractmethod
    def _compute(self, table: Table) -> Any:
        """Return the result for all rows of ``table``."""

    def _emit(self, schedule: Schedule) -> int:
        return schedule.add_step(self, self._compute, [TABLE_SLOT])


class UnaryOperation(Operation):
    """A function of the result of ``source``. By default it keeps the width and is dense."""

    source: Operation

    @property
    def width(self) -> int:
        """The number of columns in the result."""
        return self.source.width

    @property
    def _inputs(self) -> Sequence[Operation]:
        return (self.source,)

    @property
    def _accepts_sparse(self) -> bool:
        return self._is_sparse

    @abstractmethod
    def _compute(self, values: Any) -> Any:
        """Return the result without modifying ``values``, which other operations may read."""

    def _emit(self, schedule: Schedule) -> int:
        return schedule.add_step(self, self._compute, [schedule.get_slot(self.source)])

    def _get_dimensions(self) -> Dimensions:
        return {"inputs": self.source.width, "outputs": self.width}

    def _validate_state(self, dimensions: Dimensions) -> None:
        require(
            self._accepts_sparse or not self.source._is_sparse,
            "source must be dense; got a sparse one",
        )


class Step(NamedTuple):
    """A call of ``function`` on the contents of ``argument_slots``, cached under ``operation``."""

    operation: Operation
    function: Callable[..., Any]
    argument_slots: Sequence[int]


class Schedule:
    """The steps that compute ``outputs``, each after those whose results it reads."""

    def __init__(self, outputs: Iterable[Operation]) -> None:
        self.steps: list[Step] = []
        self._slot_by_operation: dict[Operation, int] = {}
        self.output_slots = [self.get_slot(output) for output in outputs]

    def get_slot(self, operation: Operation) -> int:
        """Return the slot of the operation's result, scheduling it if it is new."""
        if operation not in self._slot_by_operation:
            self._slot_by_operation[operation] = operation._emit(self)
        return self._slot_by_operation[operation]

    def add_step(
        self, operation: Operation, function: Callable[..., Any], argument_slots: Sequence[int]
    ) -> int:
        """Append a step, and return the slot of its result."""
        self.steps.append(Step(operation, function, argument_slots))
        return len(self.steps)

    def run(self, table: Table | None, cache: dict[Hashable, Any]) -> list[Array]:
        """Return the outputs. Steps whose operation is in ``cache`` are skipped; others join it."""
        slots: list[Any] = [table]
        for operation, function, argument_slots in self.steps:
            result = cache.get(operation)
            if result is None:
                if len(argument_slots) == 1:  # most steps; unpacking would slow a single row
                    result = function(slots[argument_slots[0]])
                else:
                    result = function(*[slots[slot] for slot in argument_slots])
                cache[operation] = result
            slots.append(result)
        return [slots[slot] for slot in self.output_slots]


class InferenceGraph:
    """The operations of some members. ``outputs`` maps a member's index to its last operation."""

    def __init__(self, outputs: Mapping[int, Operation]) -> None:
        self.outputs = outputs

    @classmethod
    def from_operation(cls, operation: Operation) -> Self:
        """Return the graph whose only output is ``operation``."""
        return cls({0: operation})

    @cached_property
    def schedule(self) -> Schedule:
        return Schedule(self.outputs.values())

    @cached_property
    def chunk_size(self) -> int:
        """The number of rows whose intermediate results may be held at once."""
        operations = sort_topologically(self.outputs.values())
        return get_chunk_size(sum(operation._memory_width for operation in operations))

    def run(self, table: Table) -> list[Array]:
        """Return each output for all rows at once. The arrays must not be modified.

        Results are cached on ``table``, so graphs that run on it in turn share common operations.
        """
        return self.schedule.run(table, table.views)

    def predict(self, table: Table, chunk_size: int | None = None) -> Array:
        """Return the first output, of shape (n_rows, width), computed in chunks of rows."""
        chunk_size = chunk_size or self.chunk_size
        if table.row_count <= chunk_size:
            return self.run(table)[0]
        starts = range(0, table.row_count, chunk_size)
        chunks = (table.take(slice(start, start + chunk_size)) for start in starts)
        return np.concatenate([self.run(chunk)[0] for chunk in chunks])


@lru_cache(maxsize=8)
def get_row_indices(row_count: int) -> Array:
    """Return a shared ``arange``, which must not be modified. It spares a single row's overhead."""
    return np.arange(row_count)


def sort_topologically(outputs: Iterable[Operation]) -> list[Operation]:
    """Return ``outputs`` and all that they depend on, each once and after its inputs."""
    visited: dict[Operation, None] = {}

    def visit(operation: Operation) -> None:
        if operation not in visited:
            for input_operation in operation._inputs:
                visit(input_operation)
            visited[operation] = None

    for output in outputs:
        visit(output)
    return list(visited)


class SubgraphMerger:
    """Common subexpression elimination: operations with equal type and state become one object."""

    def __init__(self) -> None:
        self._operation_by_key: dict[Hashable, Operation] = {}

    def merge(self, output: Operation) -> Operation:
        """Rewire ``output`` in place to reuse the operations seen so far, and return it."""
        replacements: dict[Operation, Operation] = {}

        def substitute(value: Any) -> Any:
            if isinstance(value, list):
                return [substitute(item) for item in value]
            return replacements[value] if isinstance(value, Operation) else value

        for operation in sort_topologically([output]):
            state = {name: substitute(value) for name, value in operation.__getstate__().items()}
            for name, value in state.items():
                setattr(operation, name, value)
            key = type(operation), _make_key(list(state.values()))
            replacements[operation] = self._operation_by_key.setdefault(key, operation)
        return replacements[output]


def _make_key(value: Any) -> Any:
    """Return a key that compares arrays and scalars by content, and other objects by identity."""
    if isinstance(value, sparse.csr_array):
        return value.shape, _make_key([value.data, value.indices, value.indptr])
    if isinstance(value, np.ndarray):
        return value.shape, value.dtype.str, hashlib.blake2b(value.tobytes()).digest()
    if isinstance(value, list):
        return tuple(map(_make_key, value))
    if value is None or isinstance(value, str | int | float):
        return type(value), value
    return id(value)
