"""The limit on what failures may cost under a budget.

The routing policy keeps the budget while members answer. A failure adds calls that the policy did
not plan: retries, and failover to other members. Failover waits until the other rows of the chunk
are finished, and then gets what they have left of the budget, as it was billed.
"""

import threading
from typing import NamedTuple

import numpy as np

from competent._data.billing import RetryAllowance
from competent._data.outputs import Outputs
from competent._utils.types import Array
from competent._utils.user_warnings import warn_user

# This share of the budget may go to failures even if the other rows leave nothing, so that a rare
# failure is always served. With the 5% by which the policy may overspend, it stays under 10%.
_RESERVE_SHARE = 0.04
# In units of a row's full cost. The sampling noise of a stream's spending stays within the debt.
_MAX_DEBT, _MIN_INDEPENDENT_BUDGET = 10, 100


class _Balances(NamedTuple):
    surplus: float
    """The budget less all spending; negative for a debt."""
    reserve: float
    """The reserve less the spending on failures."""


class FailoverBudget:
    """A budget, and the balances that one call leaves to the next. They are not saved.

    Each is a token bucket that holds one row's full cost. With them, a stream of single rows
    fails over as often as a batch does.
    """

    def __init__(self, budget: float, costs: Array) -> None:
        self.budget, self.costs, self.capacity = budget, costs, float(costs.sum())
        self._balances, self._lock = _Balances(0.0, self.capacity), threading.Lock()

    def withdraw(self) -> _Balances:
        with self._lock:
            balances, self._balances = self._balances, _Balances(0.0, 0.0)
        return balances

    def deposit(self, balances: _Balances) -> None:
        with self._lock:
            surplus = self._balances.surplus + balances.surplus
            reserve = self._balances.reserve + balances.reserve
            self._balances = _Balances(
                min(max(surplus, -_MAX_DEBT * self.capacity), self.capacity),
                min(max(reserve, 0.0), self.capacity),
            )


class FailoverAccount:
    """Admits the calls of one chunk of rows, in up to two passes of the policy over it."""

    def __init__(self, budget: FailoverBudget, outputs: Outputs) -> None:
        self._budget, self._outputs = budget, outputs
        self._chunk_budget = len(outputs) * budget.budget
        # A large chunk neither depends on earlier calls nor affects later ones. Precomputed outputs
        # are not billed, so repeatable results matter more, and any that affords a row is large.
        min_budget = 1 if outputs.ledger is None else _MIN_INDEPENDENT_BUDGET
        self._is_independent = self._chunk_budget >= min_budget * budget.capacity
        self._carried = _Balances(0.0, 0.0) if self._is_independent else budget.withdraw()
        self._planned = np.zeros(outputs.states.shape, bool)  # the calls of the first pass
        self._failover = self._planned.copy()
        self._has_denied = False
        self.has_deferred = False

    def admit_planned_calls(self, requested: Array, called: Array) -> Array:
        """The first pass: defer every call on a row that has had a failure.

        Both arrays are boolean, by row and member. ``called`` has this pass's earlier calls.
        """
        outputs = self._outputs
        if outputs.ledger is not None:
            self._limit_retries(self._compute_balances().reserve)
        if outputs.has_failures:
            is_deferred = requested & (called & outputs.failed).any(axis=1, keepdims=True)
            self.has_deferred |= bool(is_deferred.any())
            requested = requested & ~is_deferred
        self._planned |= requested
        return requested

    def admit_failover_calls(self, requested: Array, called: Array) -> Array:
        """The second pass: repeat the planned calls, which are cached, and add affordable ones."""
        costs, available = self._budget.costs, max(self._compute_balances())
        rows, members = (requested & ~self._planned).nonzero()
        # A row without an answer has first claim on its cheapest remaining member.
        is_unanswered = ~(called & self._outputs.succeeded).any(axis=1) & called.any(axis=1)
        cheapest = np.where(called, np.inf, costs).min(axis=1)
        claims = np.where(is_unanswered & np.isfinite(cheapest), cheapest, 0)
        is_claimed = costs[members] <= claims[rows]
        open_claims = claims.sum() - claims[np.unique(rows[is_claimed])].sum()
        limits = np.where(is_claimed, available, available - open_claims)
        # Cheapest first, and then at random: the rows that are paid for must be a fair sample, or
        # the calibration of their guarantees would not apply to them.
        random_keys = np.random.default_rng(0).random(len(rows))
        order = np.lexsort((random_keys, costs[members], ~is_claimed))
        is_affordable = costs[members[order]].cumsum() <= limits[order] * (1 + 1e-9)
        admitted = order[is_affordable | (costs[members[order]] == 0)]
        self._failover[rows[admitted], members[admitted]] = True
        self._has_denied |= len(admitted) < len(rows)
        self._limit_retries(available - open_claims - costs[members[admitted]].sum())
        return requested & (self._planned | self._failover)

    def close(self) -> None:
        self._limit_retries(0.0)
        if not self._is_independent:
            self._budget.deposit(self._compute_balances())
        if self._has_denied:
            warn_of_exhausted_budget(self._budget.budget)

    def _limit_retries(self, amount: float) -> None:
        if self._outputs.ledger is not None:
            previous = self._outputs.retry_allowance
            self._has_denied |= previous is not None and previous.denied_row_count > 0
            self._outputs.retry_allowance = RetryAllowance(amount, self._budget.costs)

    def _compute_balances(self) -> _Balances:
        costs = self._budget.costs
        call_counts = self._outputs.get_call_counts(self._planned | self._failover)
        spent = float(call_counts.sum(axis=0) @ costs)
        planned = float((self._planned & (call_counts > 0)).sum(axis=0) @ costs)
        return _Balances(
            self._carried.surplus + self._chunk_budget - spent,
            self._carried.reserve + _RESERVE_SHARE * self._chunk_budget - (spent - planned),
        )


def create_retry_allowance(budget: float, costs: Array, row_count: int) -> RetryAllowance:
    """Return the allowance under a budget that affords every member, so that no row is routed."""
    return RetryAllowance(row_count * max((1 + _RESERVE_SHARE) * budget - costs.sum(), 0), costs)


def warn_of_exhausted_budget(budget: float) -> None:
    warn_user(
        f"Members failed, and budget={budget:g} does not pay for every retry or replacement. The "
        "remaining rows get the best answer so far, or abstain; see decision.failed. Restore the "
        "members, or raise the budget with set_budget."
    )
