"""Functions that make a ``FittedEnsemble``, or a new one from an earlier one.

Each fits only what its arguments require. ``complete_ensemble`` adds the rest.
"""

from competent._estimators.ensemble.fitted_ensemble import FittedEnsemble
from competent._method.fitted_method import FittedMethod
from competent._routing.config import DecisionConfig
from competent._routing.evidence_split import EvidenceSplit
from competent._routing.missing_outputs import select_complete_rows, subsample_incomplete
from competent._routing.routing_policy import RoutingPolicy
from competent._uncertainty.decision_rule import needs_decision_rule
from competent._utils.types import Array, require_not_none
from competent.evidence import Evidence
from competent.parts import Parts


def fit_ensemble(
    method_spec: Parts,
    evidence: Evidence,
    costs: Array,
    config: DecisionConfig,
    recent: Evidence | None = None,
) -> FittedEnsemble:
    """Fit the method on the complete rows, and then the policy and the rule for ``config``."""
    config.check(evidence.task.known_classes)
    method = FittedMethod.fit(method_spec, select_complete_rows(subsample_incomplete(evidence)))
    return apply_config(_create_ensemble(evidence, recent, costs, method), config)


def complete_ensemble(ensemble: FittedEnsemble, expects_failures: bool) -> FittedEnsemble:
    """Return the ensemble with its calibrator, its detector and any fallback policy it needs."""
    ensemble = ensemble.ensure_calibrated()
    needs_fallback = expects_failures or ensemble.split.needs_fallback
    if needs_fallback and ensemble.policy is None and ensemble.fallback_policy is None:
        learner = ensemble.policy_learner
        return ensemble.with_learner(learner, fallback_policy=learner.get_fallback_policy())
    return ensemble


def apply_config(ensemble: FittedEnsemble, config: DecisionConfig) -> FittedEnsemble:
    """Return the ensemble at another point of its cost curve, or with another goal."""
    config.check(ensemble.evidence.task.known_classes)
    if config == ensemble.config == DecisionConfig() and ensemble.policy is None:
        return ensemble
    return apply_policy(ensemble, config, ensemble.policy_learner.fit_policy(config))


def apply_policy(
    ensemble: FittedEnsemble, config: DecisionConfig, policy: RoutingPolicy | None
) -> FittedEnsemble:
    """Return the ensemble with ``policy``, and a decision rule that is fitted on its results."""
    learner = ensemble.policy_learner
    rule = (
        learner.fit_decision_rule(config.goal, policy) if needs_decision_rule(config.goal) else None
    )
    return ensemble.ensure_calibrated().with_learner(
        learner, policy=policy, decision_rule=rule, **config._asdict()
    )


def add_evidence(ensemble: FittedEnsemble, new_evidence: Evidence) -> FittedEnsemble:
    """Fit again on the old and the new rows together. Any recent rows are dropped."""
    evidence = ensemble.evidence.joined(new_evidence)
    return fit_ensemble(ensemble.method.method_spec, evidence, ensemble.costs, ensemble.config)


def recalibrate(ensemble: FittedEnsemble, recent: Evidence) -> FittedEnsemble:
    """Keep the fitted method, and take the label shift and all calibration from ``recent``."""
    updated = _create_ensemble(ensemble.evidence, recent, ensemble.costs, ensemble.method)
    if ensemble.policy is not None:
        updated = updated.ensure_calibrated()
        calibrator = require_not_none(updated.calibrator)
        updated = updated.with_learner(
            ensemble.policy_learner.with_recent(updated.split, calibrator)
        )
    return apply_config(updated, ensemble.config)


def _create_ensemble(
    evidence: Evidence, recent: Evidence | None, costs: Array, method: FittedMethod
) -> FittedEnsemble:
    method_recent = EvidenceSplit(evidence, recent, method).method_recent
    if method_recent is not None:
        method = method.adapt_to_recent(method_recent)
    return FittedEnsemble(evidence, recent, costs, method)
