"""Accounting of remote calls: how often each row was billed, and what retries may spend."""

import threading
from copy import copy
from typing import Any

import numpy as np

from competent._utils.types import Array, RowIndexer

_NOT_REQUESTED = -1
type CircuitBreakers = dict[str, Any]
"""The ``CircuitBreaker`` of each remote member, by name. That class is in a higher layer."""


class RetryAllowance:
    """A limit on the total cost of billing rows more than once. Threads may share it.

    Parameters
    ----------
    remaining : float
        The amount that retries may spend, in the unit of ``costs``.
    costs : array of shape (n_members,)
        The cost of one row for each member of the pool.
    """

    def __init__(self, remaining: float, costs: Array) -> None:
        self.remaining, self.costs = remaining, costs
        self.denied_row_count = 0
        self._lock = threading.Lock()

    def try_reserve(self, member_index: int, row_count: int) -> bool:
        """Deduct the cost of ``row_count`` rows if all of it is available."""
        amount = float(self.costs[member_index]) * row_count
        with self._lock:
            if amount > max(self.remaining, 0.0):
                self.denied_row_count += row_count
                return False
            self.remaining -= amount
            return True

    def refund(self, member_index: int, row_count: int) -> None:
        """Undo a reservation for a request that the service rejected without billing it."""
        with self._lock:
            self.remaining += float(self.costs[member_index]) * row_count


class _Account:
    """The state that all views of one ``CallLedger`` share."""

    def __init__(self, row_count: int, member_count: int) -> None:
        self.call_counts = np.full((row_count, member_count), _NOT_REQUESTED, np.int32)
        self.retry_allowance: RetryAllowance | None = None
        # SharedCircuitBreakers replaces this dict with that of the whole prediction.
        self.circuit_breakers: CircuitBreakers = {}


class CallLedger:
    """Billed calls by row and remote member, for one chunk of input.

    ``take`` and ``select`` return views, so a call that is recorded through a subset of the rows
    or members is visible to the whole chunk.
    """

    def __init__(self, row_count: int, member_count: int) -> None:
        self.account = _Account(row_count, member_count)
        self._row_indices, self._member_indices = np.arange(row_count), np.arange(member_count)

    def take(self, rows: RowIndexer) -> CallLedger:
        view = copy(self)
        view._row_indices = self._row_indices[rows]
        return view

    def select(self, members: Array) -> CallLedger:
        view = copy(self)
        view._member_indices = self._member_indices[members]
        return view

    def add_calls(self, member_index: int, rows: Array, call_counts: Array) -> None:
        """Record that ``rows`` were requested, and billed ``call_counts`` times each."""
        column = self.account.call_counts[:, self._member_indices[member_index]]
        row_indices = self._row_indices[rows]
        column[row_indices] = np.maximum(column[row_indices], 0)
        np.add.at(column, row_indices, call_counts)

    def get_call_counts(self, called: Array) -> Array:
        """Return the recorded counts, and the boolean ``called`` wherever nothing was recorded."""
        counts = self.account.call_counts[np.ix_(self._row_indices, self._member_indices)]
        return np.where(counts == _NOT_REQUESTED, called, counts)
