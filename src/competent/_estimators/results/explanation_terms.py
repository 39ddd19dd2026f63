"""The members' votes, and the additive terms of each prediction, for ``explain``."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from competent._data.tasks.base import Task
from competent._estimators.ensemble.dispatch import AggregatorAnswer, Answer
from competent._estimators.ensemble.prediction_batch import PredictionBatch
from competent._estimators.explanations.explanation import (
    AttributionSource,
    Explanation,
    RegressionExplanation,
)
from competent._estimators.results.base import MemberDetails, list_regions, read_member_details
from competent._estimators.results.decision import Decision
from competent._estimators.results.estimate import Estimate
from competent._numerics.scores import blend_supports, tally_votes
from competent._routing.calls import StopReason
from competent._utils.types import Array, require_not_none

_STOP_MESSAGES = {
    StopReason.NOT_ROUTED: "",
    StopReason.CONFIDENT: "no further answer is worth its cost",
    StopReason.ALL_CALLED: "every member has been asked",
    StopReason.OUT_OF_DISTRIBUTION: "the row is out of distribution, so every member was asked",
    StopReason.OVER_BUDGET: "a member failed, and the budget does not pay for another",
    StopReason.NO_ANSWER: "no member has answered",
}


class ExplanationDetails(NamedTuple):
    """What ``explain`` reads beyond ``decide``. The first axis of each array is the rows.

    Attributes
    ----------
    members : MemberDetails
    votes, local_scores : arrays of shape (row_count, member_count)
        Each member's label; and its accuracy, or negative squared error, in the row's region.
    supports : array of shape (row_count, member_count, output_count)
        NaN for a member without an output.
    terms : array of shape (row_count, output_count, 4)
        What the members, the fusion, the local correction and the final adjustment each add.
    is_fallback : boolean array of shape (row_count,)
        The rows for which the selection found no competent member.
    regions : object array of shape (row_count,)
    """

    members: MemberDetails
    votes: Array
    local_scores: Array
    supports: Array
    terms: Array
    is_fallback: Array
    regions: Array


def read_explanation_details(answer: Answer) -> ExplanationDetails:
    members, outputs, evidence = read_member_details(answer), answer.outputs, answer.evidence
    supports, votes = outputs.get_supports(outputs.called), outputs.label_buffer
    regions = np.fromiter(list_regions(answer), object, len(outputs))
    local_scores = np.tile(evidence.accuracy, (len(outputs), 1))
    for row, region in enumerate(regions):
        if len(region.evidence_indices):
            local_scores[row] = region.weights @ evidence.right[region.evidence_indices]

    is_fallback = np.zeros(len(outputs), bool)
    if isinstance(answer, AggregatorAnswer):
        stages = [blend_supports(members.weights, supports), *[answer.probabilities] * 3]
    else:
        queries, fusion = answer.queries, require_not_none(answer.queries.parts.fusion)
        if fusion.counts_votes:
            weighted_members = tally_votes(members.weights, votes, outputs.output_count)
        else:
            weighted_members = blend_supports(members.weights, supports)
        stages = [
            weighted_members,
            fusion.uncorrected(queries),
            queries.fused,
            queries.probabilities,
        ]
        if queries.parts.selection is not None:
            is_fallback |= ~queries.chosen.any(axis=1)
            if evidence.task.known_classes is not None:  # no member is ever right in the region
                is_fallback |= ~local_scores.any(axis=1)

    terms = np.diff(np.stack(stages, axis=2), prepend=0)
    supports = np.where(outputs.succeeded[:, :, None], supports, np.nan)
    return ExplanationDetails(members, votes, local_scores, supports, terms, is_fallback, regions)


def build_explanation(
    result: Decision | Estimate, batch: PredictionBatch, attributions: AttributionSource, task: Task
) -> Explanation:
    """Return the explanation of ``result``, from a batch that has ``ExplanationDetails``."""
    details: ExplanationDetails = batch.details
    rows = np.arange(len(result))
    keys = {"row": rows.repeat(len(result.members)), "member": np.tile(result.members, len(rows))}
    usage = {
        "competence": result.competence.ravel(),
        "weight": result.weights.ravel(),
        "turn": _renumber_steps(batch.calls.steps).ravel(),
        "failed": result.failed.ravel(),
    }
    explanation_type: type[Explanation]
    if isinstance(result, Estimate):
        explanation_type = RegressionExplanation
        members = pd.DataFrame(keys | _tabulate_member_values(details, task) | usage)
        terms = _tabulate_value_terms(details, result, task)
    else:
        explanation_type = Explanation
        votes, supports = _tabulate_member_votes(details, result.classes)
        members = pd.DataFrame(keys | votes | usage | supports)
        terms = _tabulate_class_terms(details, result)
    stop_messages = [_STOP_MESSAGES[reason] for reason in batch.calls.stop_reason]
    return explanation_type(
        result,
        members,
        terms,
        details.is_fallback,
        stop_messages,
        list(details.regions),
        attributions,
    )


def _tabulate_member_values(details: ExplanationDetails, task: Task) -> dict[str, Any]:
    local_rmse = np.sqrt(-details.local_scores.ravel()) * task.target_scale
    return {"value": task.decode(details.supports.ravel()), "local_error": local_rmse}


def _tabulate_member_votes(
    details: ExplanationDetails, classes: Array
) -> tuple[dict[str, Any], dict[str, Any]]:
    votes = pd.Categorical.from_codes(details.votes.ravel(), pd.Index(classes))
    supports = {
        f"support_{label}": details.supports[:, :, index].ravel()
        for index, label in enumerate(classes)
    }
    return {"vote": votes, "local_accuracy": details.local_scores.ravel()}, supports


def _tabulate_value_terms(
    details: ExplanationDetails, estimate: Estimate, task: Task
) -> pd.DataFrame:
    members, fusion, correction, recalibration = details.terms[:, 0].T
    columns = {
        "row": np.arange(len(estimate)),
        "members": task.decode(members),
        "fusion": fusion * task.target_scale,
        "correction": correction * task.target_scale,
        "recalibration": recalibration * task.target_scale,
        "prediction": estimate.value,
    }
    return pd.DataFrame(columns)


def _tabulate_class_terms(details: ExplanationDetails, decision: Decision) -> pd.DataFrame:
    members, fusion, correction, class_weight = details.terms.reshape(-1, 4).T
    columns = {
        "row": np.arange(len(decision)).repeat(len(decision.classes)),
        "class": np.tile(decision.classes, len(decision)),
        "members": members,
        "fusion": fusion,
        "correction": correction,
        "class_weight": class_weight,
        "probability": decision.probabilities.ravel(),
    }
    return pd.DataFrame(columns)


def _renumber_steps(steps: Array) -> Array:
    """Number each row's steps from 1 without skipping those in which no member was called."""
    is_used = np.zeros((len(steps), steps.max() + 1), bool)
    np.put_along_axis(is_used, steps, steps > 0, axis=1)
    return np.take_along_axis(is_used.cumsum(axis=1), steps, axis=1)
