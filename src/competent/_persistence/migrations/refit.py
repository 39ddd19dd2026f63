"""Fitting the components that files of formats 1 and 2 lack, from the evidence that they hold.

This runs once, after the migrated objects have been validated. It calls no member.
"""

from dataclasses import replace

from competent._estimators.base import BaseModel
from competent._estimators.ensemble.fitted_ensemble import FittedEnsemble
from competent._estimators.ensemble.fitting import apply_config
from competent._persistence.contents import Contents
from competent._routing.routing_policy import RoutingPolicy


def refit_missing_components(model: BaseModel, contents: Contents) -> None:
    """Give ``model`` its detector, its validation folds, and a policy in place of a cascade."""
    ensemble = model.ensemble_
    if ensemble.calibrator is not None:
        ensemble = ensemble.with_calibrator(ensemble.calibrator)
    policy = ensemble.policy
    if contents.get_states("Ladder") or (policy is not None and _has_dropped_inputs(policy)):
        ensemble = apply_config(ensemble, ensemble.config)
    elif policy is not None:
        ensemble = _add_validation_folds(ensemble, policy)
    model._calibrate_and_store(ensemble)


def _has_dropped_inputs(policy: RoutingPolicy) -> bool:
    """After ``drop_members`` the evidence lacks some inputs, so no fold can be built for them."""
    return policy.aggregator.input_count > len(policy.input_indices) + len(policy.member_subsets)


def _add_validation_folds(ensemble: FittedEnsemble, policy: RoutingPolicy) -> FittedEnsemble:
    """The stored policy stays, so that its decisions do. The folds come from the same penalty."""
    learner = ensemble.policy_learner
    penalty = learner.find_cost_penalty(ensemble.config)
    folds = learner.get_frontier(ensemble.goal).build_validation_folds(penalty)
    return ensemble.with_learner(learner, policy=replace(policy, folds=folds))
