"""Finding and dropping members that no row needs."""

from dataclasses import replace

import numpy as np

from competent._data.containers import take_rows
from competent._estimators.ensemble.fitted_ensemble import FittedEnsemble
from competent._estimators.ensemble.fitting import apply_config, apply_policy, fit_ensemble
from competent._estimators.ensemble.prediction_batch import InputChunk
from competent._routing.config import DecisionConfig
from competent._utils.parallel import get_chunk_size, map_chunks
from competent._utils.types import Array, require_not_none
from competent.evidence import Evidence
from competent.parts import Parts, Queries
from competent.selection import Fixed

_WORKING_ARRAY_COUNT = 4  # of the size of the members' supports


def find_used_members(ensemble: FittedEnsemble) -> Array:
    """Return whether ``decide`` calls each member on any evidence row."""
    sample = ensemble.evidence.bounded()

    def find_calls(rows: slice) -> Array:
        outputs = sample.outputs.take(rows).with_call_tracking()
        chunk = InputChunk(take_rows(sample.table, rows), outputs, sample.outputs.has_failures)
        return ensemble.predict_batch(chunk, read_details=lambda answer: None).calls.called

    chunk_size = get_chunk_size(_WORKING_ARRAY_COUNT * sample.n_members * sample.task.output_count)
    return np.asarray(map_chunks(find_calls, len(sample), chunk_size).any(axis=0))


def drop_members(ensemble: FittedEnsemble, kept: Array, are_others_unused: bool) -> FittedEnsemble:
    """Refit the method on the ``kept`` members. If the others were unused, no answer changes."""
    method, policy, config = ensemble.method, ensemble.policy, ensemble.config
    evidence, costs = ensemble.evidence.only(kept), ensemble.costs[kept]
    recent: Evidence | None = None if ensemble.recent is None else ensemble.recent.only(kept)
    is_complete = not ensemble.evidence.outputs.has_failures

    def refit(method_spec: Parts, config: DecisionConfig) -> FittedEnsemble:
        return fit_ensemble(method_spec, evidence, costs, config, recent)

    if are_others_unused and policy is not None and is_complete:
        # The tolerance has been spent on the dropped members, so it is not applied again.
        unrouted = refit(method.method_spec, DecisionConfig())
        return apply_policy(unrouted, config._replace(tolerance=None), policy.select_members(kept))
    is_static = method.parts.region is None and method.parts.selection is not None
    if not (are_others_unused and is_static and policy is None):
        return refit(method.method_spec, config)

    # A rule such as "the better half" would now select fewer members, so the weights are fixed.
    weights = Queries.from_evidence(method.evidence, method.parts, np.arange(1)).weights[0]
    selection = Fixed({ensemble.evidence.names[index]: float(weights[index]) for index in kept})
    method_spec = replace(method.method_spec, selection=selection)
    calibrator = require_not_none(ensemble.ensure_calibrated().calibrator)
    if is_complete and calibrator.is_pool_independent:
        # The members were selected on the evidence, which only the old calibration accounts for.
        return apply_config(
            refit(method_spec, DecisionConfig()).with_calibrator(calibrator), config
        )
    return refit(method_spec, config)
