"""The outputs of a ``Selector`` whose members are functions, called only on rows that need them."""

from collections.abc import Callable, Hashable
from typing import Any, override

import numpy as np

from competent._data.containers import count_rows, take_rows
from competent._data.outputs import NOT_CALLED, Outputs, OutputSource
from competent._data.tasks.base import Task
from competent._pool.remote.function import Remote
from competent._pool.remote.member import RemoteCall, RemoteMember, call_remote_members
from competent._utils.types import Array, Predictions, RowContainer, RowIndexer, require_not_none

_UNLIMITED_BATCH_SIZE = 2**31


def is_function(member_predictions: object) -> bool:
    """Return whether a value of a ``Selector``'s ``outputs`` is a function or a ``Remote``."""
    return callable(member_predictions) or isinstance(member_predictions, Remote)


def find_remote_outputs(predictions: Predictions) -> dict[Hashable, Remote]:
    """Return the functions in a ``Selector``'s ``outputs``, each as a ``Remote``."""
    if not isinstance(predictions, dict):
        return {}
    return {key: _to_remote(value) for key, value in predictions.items() if is_function(value)}


def _to_remote(function: Remote | Callable[[Any], Any]) -> Remote:
    """A plain function is called once, with all rows that need it, and has no timeout."""
    if isinstance(function, Remote):
        return function
    return Remote(function, batch_size=_UNLIMITED_BATCH_SIZE, timeout=None, retries=0)


def require_input_rows(X: RowContainer) -> RowContainer:
    if X is None:
        raise ValueError("X is None, but outputs holds a function, which needs rows; pass X.")
    return X


class OnDemandSource(OutputSource):
    """Copies the outputs of precomputed members, and calls the remote ones.

    Parameters
    ----------
    precomputed : Outputs
        Materialized outputs for all members. The columns of the remote ones are ignored.
    remote_by_index : dict
        The remote members, by member index.
    X : container of n_rows rows
        The input of the remote members.
    costs : array of shape (n_members,)
    """

    def __init__(
        self,
        precomputed: Outputs,
        remote_by_index: dict[int, RemoteMember],
        X: RowContainer,
        task: Task,
        costs: Array,
    ) -> None:
        self.precomputed, self.remote_by_index = precomputed, remote_by_index
        self.X, self.task, self.costs = X, task, costs

    def create_outputs(self) -> Outputs:
        """Return lazy outputs that have this source."""
        row_count, member_count = self.precomputed.states.shape
        return Outputs(row_count, member_count, self.task.output_count, self)

    @property
    @override
    def expensive_members(self) -> list[int]:
        return list(np.argsort(self.costs, kind="stable").tolist())

    @property
    @override
    def remote_members(self) -> list[int]:
        return list(self.remote_by_index)

    @override
    def take(self, rows: RowIndexer) -> OnDemandSource:
        X = take_rows(self.X, np.arange(count_rows(self.X))[rows])
        precomputed = self.precomputed.take(rows)
        return OnDemandSource(precomputed, self.remote_by_index, X, self.task, self.costs)

    @override
    def fill(self, outputs: Outputs, mask: Array | None, with_supports: bool) -> None:
        is_pending = outputs.states == NOT_CALLED
        if mask is not None:
            is_pending &= mask

        # A missing precomputed prediction is known without a call, so it is always copied.
        is_copied = is_pending | self.precomputed.failed
        is_copied[:, self.remote_members] = False
        supports = require_not_none(self.precomputed.support_buffer)
        outputs.get_support_buffer()[is_copied] = supports[is_copied]
        np.copyto(outputs.label_buffer, self.precomputed.label_buffer, where=is_copied)
        np.copyto(outputs.states, self.precomputed.states, where=is_copied)

        calls = []
        for member_index, member in self.remote_by_index.items():
            if len(rows := np.flatnonzero(is_pending[:, member_index])):
                calls.append(RemoteCall(member_index, rows, member, take_rows(self.X, rows)))
        if calls:
            call_remote_members(calls, self.task, outputs, self.is_evidence)
