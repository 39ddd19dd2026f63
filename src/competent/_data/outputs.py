"""The members' labels and supports for a set of rows, computed lazily and at most once."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Annotated, Self

import numpy as np

from competent._data.billing import CallLedger, RetryAllowance
from competent._numerics.kernels.jit import noalloc_kernel
from competent._utils.array_specs import Dimensions, float_array, index_array, require
from competent._utils.serializable import Serializable
from competent._utils.types import Array, RowIndexer

NOT_CALLED, SUCCEEDED, FAILED = range(3)
"""The states of one member's output for one row."""
NO_VOTE = -1
"""The label of an output whose state is not ``SUCCEEDED``."""


class OutputSource(Serializable, ABC):
    """Computes outputs on demand: from a pool and its input, or from precomputed predictions."""

    is_evidence = False
    """Whether the rows are labelled, in which case the responses of remote members are cached."""

    @property
    def expensive_members(self) -> list[int]:
        """The indices of the members for which skipping a call pays off, cheapest first."""
        return []

    @property
    def microseconds_per_row(self) -> float:
        """The time to call every member on one row; infinite if calls cost more than time."""
        return np.inf

    @property
    def remote_members(self) -> list[int]:
        """The indices of the members that are functions or services."""
        return []

    @property
    def is_remote(self) -> bool:
        """Whether a call may be billed, in which case none is made only to display its output."""
        return bool(self.remote_members)

    @abstractmethod
    def take(self, rows: RowIndexer) -> OutputSource:
        """Return the source for a subset of the rows."""

    @abstractmethod
    def fill(self, outputs: Outputs, mask: Array | None, with_supports: bool) -> None:
        """Call members until no entry of ``outputs`` that ``mask`` selects is ``NOT_CALLED``.

        ``mask`` has shape (row_count, member_count), and None selects every entry. Unless
        ``with_supports``, only the labels need to be written.
        """


class Outputs(Serializable, type_name="Outputs"):
    """Each member's label and supports for each row.

    Reading ``labels`` or ``supports`` calls every member on every row. ``get_labels`` and
    ``get_supports`` make only the calls that a mask selects. An output that is missing has the
    label ``NO_VOTE`` and supports of 0, and one that has failed is not requested again.

    Attributes
    ----------
    output_count : int
        The number of classes, or 1 for regression.
    source : OutputSource or None
        What computes missing outputs. If None, no more calls are made.
    states : array of shape (row_count, member_count)
        ``NOT_CALLED``, ``SUCCEEDED`` or ``FAILED``.
    label_buffer : array of shape (row_count, member_count)
        The class indices computed so far.
    support_buffer : array of shape (row_count, member_count, output_count), or None
        The supports computed so far. It is allocated on first use, since voting needs none.
    has_all_labels, has_all_supports : bool
        Whether that buffer is final.
    """

    output_count: int
    source: OutputSource | None
    states: Annotated[Array, index_array("rows", "members", upper_bound=FAILED + 1, dtype=np.uint8)]
    label_buffer: Annotated[
        Array,
        index_array("rows", "members", upper_bound="classes", min_value=NO_VOTE, dtype=np.int16),
    ]
    support_buffer: Annotated[Array, float_array("rows", "members", "classes")] | None
    has_all_labels: bool
    has_all_supports: bool

    def __init__(
        self, row_count: int, member_count: int, output_count: int, source: OutputSource | None
    ) -> None:
        self.output_count = output_count
        self.source = source
        self.states = np.zeros((row_count, member_count), np.uint8)
        self.label_buffer = np.empty((row_count, member_count), np.int16)
        self.label_buffer.fill(NO_VOTE)  # for one row, np.full takes longer than both steps
        self.support_buffer = None
        self.has_all_labels = self.has_all_supports = source is None

    @classmethod
    def _from_buffers(
        cls,
        output_count: int,
        source: OutputSource | None,
        states: Array,
        labels: Array,
        supports: Array | None,
    ) -> Self:
        """Wrap existing buffers without copying them."""
        outputs = cls.__new__(cls)
        outputs.output_count, outputs.source = output_count, source
        outputs.states, outputs.label_buffer, outputs.support_buffer = states, labels, supports
        outputs.has_all_labels = outputs.has_all_supports = source is None
        return outputs

    @classmethod
    def concatenate(cls, batches: list[Outputs]) -> Self:
        """Call every member on every batch, and join the batches' rows."""
        batches = [batch.materialize() for batch in batches]
        return cls._from_buffers(
            batches[0].output_count,
            None,
            np.concatenate([batch.states for batch in batches]),
            np.concatenate([batch.labels for batch in batches]),
            np.concatenate([batch.supports for batch in batches]),
        )

    def __len__(self) -> int:
        return len(self.states)

    @property
    def n_members(self) -> int:
        return self.states.shape[1]

    @property
    def n_classes(self) -> int:
        """``output_count``, under the name that ``Evidence`` gives it."""
        return self.output_count

    # Reading outputs, which may call members

    @property
    def labels(self) -> Array:
        """Indices into ``classes_``, of shape (n_rows, n_members)."""
        return self.get_labels(None)

    @property
    def supports(self) -> Array:
        """Probabilities or standardized predictions, of shape (n_rows, n_members, n_classes)."""
        return self.get_supports(None)

    def get_labels(self, mask: Array | None) -> Array:
        """Return ``labels``, in which entries outside the boolean ``mask`` may be ``NO_VOTE``."""
        if not self.has_all_labels and self.source is not None:
            self.source.fill(self, mask, False)
            self.has_all_labels |= mask is None
        return self.label_buffer

    def get_weighted_labels(self, weights: Array) -> Array:
        """Return ``get_labels(weights > 0)``, skipping the comparison if all labels are known."""
        return self.label_buffer if self.has_all_labels else self.get_labels(weights > 0)

    def get_supports(self, mask: Array | None) -> Array:
        """Return ``supports``, in which entries outside the boolean ``mask`` may be 0."""
        if not self.has_all_supports and self.source is not None:
            self.source.fill(self, mask, True)
            if mask is None:
                self.has_all_labels = self.has_all_supports = True
        return self.get_support_buffer()

    def get_support_buffer(self) -> Array:
        """Return ``support_buffer``, allocating it if necessary. No member is called."""
        if self.support_buffer is None:
            self.support_buffer = self._initial_supports
        return self.support_buffer

    @cached_property
    def _initial_supports(self) -> Array:
        # Members run in threads, and must all write to one buffer. cached_property has no lock,
        # but dict.setdefault is atomic.
        zeros = np.zeros((*self.states.shape, self.output_count))
        return self.__dict__.setdefault("_initial_supports", zeros)

    def find_disagreements(self) -> Array:
        """Return the mask of the rows whose labels differ, or are all ``NO_VOTE``."""
        has_disagreement = np.empty(len(self.states), np.bool_)
        _mark_disagreements(self.get_labels(None), has_disagreement)
        return has_disagreement

    # The state of the calls so far

    @property
    def called(self) -> Array:
        """The mask of the outputs that were requested, of shape (n_rows, n_members)."""
        return self.states != NOT_CALLED

    @property
    def succeeded(self) -> Array:
        return self.states == SUCCEEDED

    @property
    def failed(self) -> Array:
        return self.states == FAILED

    @property
    def is_row_complete(self) -> Array:
        """The mask of the rows for which no member has failed."""
        return ~np.asarray(self.failed.any(axis=1))

    @property
    def has_failures(self) -> bool:
        return FAILED in self.states.tobytes()  # avoids the overhead of two NumPy calls

    @property
    def expensive_members(self) -> list[int]:
        """The source's ``expensive_members``, or none if all labels are known."""
        return [] if self.has_all_labels or self.source is None else self.source.expensive_members

    @property
    def microseconds_per_row(self) -> float:
        return np.inf if self.source is None else self.source.microseconds_per_row

    @cached_property
    def ledger(self) -> CallLedger | None:
        """The record of billed calls; None unless the source has remote members."""
        if self.source is None or not self.source.is_remote:
            return None
        # As in _initial_supports, concurrent first readers must get the same object.
        return self.__dict__.setdefault("ledger", CallLedger(*self.states.shape))

    @property
    def retry_allowance(self) -> RetryAllowance | None:
        """The limit on the cost of retries, if any, which all subsets of the chunk share."""
        return None if self.ledger is None else self.ledger.account.retry_allowance

    @retry_allowance.setter
    def retry_allowance(self, allowance: RetryAllowance | None) -> None:
        if self.ledger is not None:
            self.ledger.account.retry_allowance = allowance

    def get_call_counts(self, called: Array | None = None) -> Array:
        """Return how often each member has billed each row, of shape (n_rows, n_members).

        A remote member counts every billed attempt, including those made through ``take`` or
        ``select``. Any other member counts once where the boolean ``called`` is true, which
        defaults to ``self.called``.
        """
        called = self.called if called is None else called
        return called.view(np.uint8) if self.ledger is None else self.ledger.get_call_counts(called)

    # Derived outputs

    def materialize(self) -> Outputs:
        """Call every member, and return outputs that share the buffers but have no source."""
        supports = self.supports
        return self._from_buffers(self.output_count, None, self.states, self.label_buffer, supports)

    def take(self, rows: RowIndexer) -> Outputs:
        """Return the outputs of ``rows``: those computed so far, and a source for the others."""
        source = None if self.has_all_supports or self.source is None else self.source.take(rows)
        states, labels = self.states[rows], self.label_buffer[rows]
        supports = None if self.support_buffer is None else self.support_buffer[rows]
        if supports is None and isinstance(rows, slice):
            # Through views, a call on the subset would count here too, but without its supports.
            states, labels = states.copy(), labels.copy()
        subset = self._from_buffers(self.output_count, source, states, labels, supports)
        subset.has_all_labels = self.has_all_labels
        subset.ledger = self.ledger and self.ledger.take(rows)
        return subset

    def take_masked(self, rows: Array, mask: Array) -> Outputs:
        """Return the outputs of ``rows`` without a source, and ``NOT_CALLED`` outside ``mask``.

        ``mask`` has this object's shape, and selects only outputs that are computed already.
        """
        row_mask = mask[rows]
        states = np.multiply(self.states[rows], row_mask)  # NOT_CALLED is 0
        labels = np.where(row_mask, self.label_buffer[rows], np.int16(NO_VOTE))
        supports = self.get_support_buffer()[rows]
        subset = self._from_buffers(self.output_count, None, states, labels, supports)
        subset.ledger = self.ledger and self.ledger.take(rows)
        return subset

    def take_block(self, rows: Array, members: Array) -> Outputs:
        """Return a copy of the outputs of ``members`` for ``rows``, which are computed already."""
        return self._from_buffers(
            self.output_count,
            None,
            self.states[rows].take(members, axis=1),
            self.label_buffer[rows].take(members, axis=1),
            self.get_support_buffer()[rows].take(members, axis=1),
        )

    @contextmanager
    def edit_rows(self, rows: Array, with_supports: bool) -> Iterator[Outputs]:
        """Yield a copy of the outputs of ``rows``, and write it back on exit."""
        supports = self.get_support_buffer()[rows] if with_supports else None
        subset = self._from_buffers(
            self.output_count, None, self.states[rows], self.label_buffer[rows], supports
        )
        yield subset
        self.states[rows] = subset.states
        self.label_buffer[rows] = subset.label_buffer
        if with_supports:
            self.get_support_buffer()[rows] = supports

    def impute_failures(self, default_supports: Array) -> Outputs:
        """Return a copy in which every failed output has succeeded with ``default_supports``."""
        supports = self.supports.copy()
        has_failed = self.failed
        supports[has_failed] = default_supports
        labels = np.where(has_failed, np.int16(default_supports.argmax()), self.label_buffer)
        states = np.full_like(self.states, SUCCEEDED)
        return self._from_buffers(self.output_count, None, states, labels, supports)

    def select(self, members: Array) -> Outputs:
        """Return the outputs of ``members``. Calls made through them are recorded here too."""
        subset = Outputs(len(self), len(members), self.output_count, _MemberSubset(self, members))
        subset.ledger = self.ledger and self.ledger.select(members)
        return subset

    def with_call_tracking(self) -> Outputs:
        """Return the same outputs, whose ``called`` marks only what is requested from now on."""
        return Outputs(len(self), self.n_members, self.output_count, _CallTracker(self))

    def _validate_state(self, dimensions: Dimensions) -> None:
        class_count = dimensions.get("classes", self.output_count)
        require(
            self.output_count == class_count,
            f"output_count must be {class_count}; got {self.output_count}",
        )
        require(
            ((self.label_buffer != NO_VOTE) == self.succeeded).all(),
            "label_buffer must have a label exactly where states is SUCCEEDED",
        )
        require(
            self.called.all() or not self.has_all_labels,
            "states must not be NOT_CALLED if has_all_labels is true",
        )
        if self.has_all_supports:
            require(
                self.has_all_labels and self.support_buffer is not None,
                "has_all_labels and support_buffer must be set if has_all_supports is true",
            )
        else:
            require(self.source is not None, "source must be set if has_all_supports is false")


class _MemberSubset(OutputSource):
    """Forwards requests for the ``members`` of a larger pool to that pool's outputs."""

    def __init__(self, parent: Outputs, members: Array) -> None:
        self.parent = parent
        self.members = members

    @property
    def expensive_members(self) -> list[int]:
        positions = {member: position for position, member in enumerate(self.members.tolist())}
        return [
            positions[member] for member in self.parent.expensive_members if member in positions
        ]

    def take(self, rows: RowIndexer) -> _MemberSubset:
        return _MemberSubset(self.parent.take(rows), self.members)

    def fill(self, outputs: Outputs, mask: Array | None, with_supports: bool) -> None:
        parent, members = self.parent, self.members
        parent_mask = np.zeros(parent.states.shape, bool)
        parent_mask[:, members] = True if mask is None else mask
        if with_supports:
            outputs.get_support_buffer()[:] = parent.get_supports(parent_mask)[:, members]
        else:
            parent.get_labels(parent_mask)
        outputs.label_buffer[:] = parent.label_buffer[:, members]
        outputs.states[:] = parent.states[:, members]


class _CallTracker(OutputSource):
    """Copies from ``parent`` only the requested outputs, to count the calls that a method needs."""

    def __init__(self, parent: Outputs) -> None:
        self.parent = parent

    def take(self, rows: RowIndexer) -> _CallTracker:
        return _CallTracker(self.parent.take(rows))

    def fill(self, outputs: Outputs, mask: Array | None, with_supports: bool) -> None:
        if with_supports:
            outputs.support_buffer = self.parent.supports
        labels = self.parent.labels
        # Failures are visible without a request, as missing precomputed outputs are.
        is_copied = True if mask is None else mask | self.parent.failed
        np.copyto(outputs.label_buffer, labels, where=is_copied)
        np.copyto(outputs.states, self.parent.states, where=is_copied)


@noalloc_kernel
def _mark_disagreements(labels: Array, has_disagreement: Array) -> None:
    for row in range(len(labels)):
        differing_bits = 0  # an OR of XORs has no branch, so the loop can be vectorized
        for member in range(labels.shape[1]):
            differing_bits |= labels[row, member] ^ labels[row, 0]
        has_disagreement[row] = differing_bits != 0 or labels[row, 0] == NO_VOTE
