"""From a tolerance or a budget to a routing policy, with the expensive steps cached."""

import warnings
from functools import cached_property
from typing import Any, Self

from competent._routing.config import DecisionConfig
from competent._routing.evidence_split import EvidenceSplit
from competent._routing.frontier import CostErrorFrontier
from competent._routing.routing_policy import RoutingPolicy
from competent._routing.routing_problem import RoutingProblem
from competent._uncertainty.calibrator import Calibrator
from competent._uncertainty.decision_rule import (
    DecisionRule,
    fit_decision_rule,
    needs_decision_rule,
)
from competent._uncertainty.held_out import HeldOutPredictions
from competent._uncertainty.risk_control import RiskController
from competent._utils.caching import cache_last_call
from competent._utils.types import Array
from competent._utils.user_warnings import warn_user
from competent.goals import Goal

_SHARE_DECIMALS = 12  # cost shares are rounded, so that no result depends on the unit of cost


class PolicyLearner:
    """Learns policies and decision rules for one calibrated method. It is never saved.

    Ensembles that differ only in their ``DecisionConfig`` share one learner, which is why
    ``set_budget`` is quick. Everything that it caches is a pure function of its arguments.
    """

    def __init__(
        self,
        split: EvidenceSplit,
        calibrator: Calibrator,
        costs: Array,
        fallback_policy: RoutingPolicy | None = None,
        problem: RoutingProblem | None = None,
    ) -> None:
        self.split, self.calibrator, self._costs = split, calibrator, costs
        self._fallback_policy, self._problem = fallback_policy, problem

    def with_recent(self, split: EvidenceSplit, calibrator: Calibrator) -> Self:
        """Return a learner for other recent rows. The routing problem does not depend on them."""
        return type(self)(split, calibrator, self._costs, problem=self._problem)

    def fit_policy(self, config: DecisionConfig) -> RoutingPolicy | None:
        """Return the policy for ``config``, or None if the method is to answer every row."""
        affords_no_member = config.budget is not None and bool(config.budget < self._costs.min())
        if affords_no_member:
            self._warn_of_budget_below_cheapest(config)
        elif config.budget is not None and config.budget < self._costs.sum():
            self._warn_if_failover_is_unaffordable(config, config.budget)
        if penalty := self.find_cost_penalty(config):
            return self.get_frontier(config.goal).build_policy(penalty, affords_no_member)
        return None

    def find_cost_penalty(self, config: DecisionConfig) -> float:
        """Return the Lagrange multiplier on cost that meets the tolerance or the budget, or 0."""
        if config.tolerance:
            return self.get_frontier(config.goal).find_penalty_for_tolerance(config.tolerance)
        if config.budget is None or config.budget >= self._costs.sum():
            return 0.0
        budget_share = round(config.budget / self._costs.sum(), _SHARE_DECIMALS)
        return self.get_frontier(config.goal).find_penalty_for_budget(budget_share)

    @cache_last_call
    def get_frontier(self, goal: Goal) -> CostErrorFrontier:
        """Return the frontier whose errors are weighted as ``goal`` requires."""
        if self._problem is None:
            split = self.split
            self._problem = RoutingProblem(split.method, split.training_sample, self._cost_shares)
        class_costs = self._estimate_class_costs(goal) if needs_decision_rule(goal) else None
        return CostErrorFrontier(
            self._problem, self.split, self.calibrator, self._cost_shares, class_costs
        )

    def get_fallback_policy(self) -> RoutingPolicy:
        """Return the policy for unrouted rows on which a member has failed: it calls all others."""
        if self._fallback_policy is None:
            problem = RoutingProblem(self.split.method, self.split.training_sample, None)
            frontier = CostErrorFrontier(problem, self.split, self.calibrator, self._cost_shares)
            self._fallback_policy = frontier.build_policy(0)
        return self._fallback_policy

    def get_held_out(self, policy: RoutingPolicy | None) -> HeldOutPredictions:
        """Return the calibration rows' results under ``policy``, or without routing."""
        if policy is None and self.split.needs_fallback:
            policy = self.get_fallback_policy()
        return (self.calibrator if policy is None else policy.calibrator).held_out

    def fit_decision_rule(self, goal: Goal, policy: RoutingPolicy | None) -> DecisionRule:
        """Fit the rule for ``goal`` on the held-out results of ``policy``."""
        held_out: Any = self.get_held_out(policy)
        calibration_set, classes = self.split.calibration_set, self.split.evidence.classes
        probabilities = RiskController.fit(held_out, calibration_set).class_probabilities
        return fit_decision_rule(goal, probabilities, calibration_set, classes)

    @cached_property
    def _cost_shares(self) -> Array:
        return (self._costs / (self._costs.sum() or 1)).round(_SHARE_DECIMALS)

    def _estimate_class_costs(self, goal: Goal) -> Array:
        """Approximate the unrouted rule for ``goal`` by one cost for each class."""
        with warnings.catch_warnings(action="ignore"):  # the final rule gives the same warnings
            class_costs = self.fit_decision_rule(goal, None).class_costs
        class_weights = self.split.evidence.mistake_costs
        if class_weights is None:
            return class_costs
        return class_costs * class_weights.min() / class_weights  # row weights already have them

    def _warn_of_budget_below_cheapest(self, config: DecisionConfig) -> None:
        cheapest = self.split.evidence.names[self._costs.argmin()]
        warn_user(
            f"budget={config.budget} is below the cost of the cheapest member, {cheapest!r} at "
            f"{self._costs.min():.4g}, so that one answers alone and the budget is exceeded. Raise "
            "budget to at least that cost."
        )

    def _warn_if_failover_is_unaffordable(self, config: DecisionConfig, budget: float) -> None:
        min_cost = self.get_frontier(config.goal).curve["cost"].min() * self._costs.sum()
        if min_cost > budget * (1 + 1e-9):
            warn_user(
                f"budget={budget} cannot pay for another member on every row that the cheapest "
                f"fails on, so some rows will abstain. Answering all of them costs {min_cost:.4g} "
                "a row at least; raise the budget to that."
            )
