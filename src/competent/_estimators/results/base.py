"""What the results of both tasks share."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd

from competent._estimators.ensemble.dispatch import AggregatorAnswer, Answer
from competent._estimators.ensemble.prediction_batch import AbstentionRule, PredictionBatch
from competent._estimators.explanations.row_region import RowRegion, list_row_regions
from competent._numerics.scores import normalize_rows
from competent._utils.types import Array, require_not_none
from competent.evidence import Evidence


class BaseResult:
    """The base of ``Decision`` and ``Estimate``."""

    abstained: Array

    def __len__(self) -> int:
        return len(self.abstained)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} for {len(self)} rows, {self.coverage:.1%} answered>"

    @property
    def coverage(self) -> float:
        """The share of rows that are answered."""
        return 1 - float(self.abstained.mean())


class MemberDetails(NamedTuple):
    """Each member's weight and competence, of shape (row_count, member_count).

    On request, ``neighbors`` is an object array with the evidence rows of each row's region.
    """

    weights: Array
    competence: Array
    neighbors: Array | None = None


class Decider[Result](NamedTuple):
    """The two steps of ``decide`` that depend on the task and on the caller's limit."""

    abstention_rule: AbstentionRule
    build_result: Callable[[PredictionBatch, MemberDetails, pd.Index | None], Result]


def read_member_details(answer: Answer) -> MemberDetails:
    """A member that was not considered for a row has NaN as its competence."""
    if isinstance(answer, AggregatorAnswer):
        input_weights = answer.prediction.aggregated.weights
        weights = np.einsum("ni,ij->nj", input_weights, answer.policy.member_shares)
        competence = np.where(answer.outputs.succeeded, answer.evidence.accuracy, np.nan)
        return MemberDetails(normalize_rows(weights), competence)
    queries = answer.queries
    fusion, competence = require_not_none(queries.parts.fusion), queries.competence
    if queries.eligible is not None:
        competence = np.where(queries.eligible, competence, np.nan)
    return MemberDetails(fusion.member_shares(fusion.voters(queries), queries), competence)


def read_details_with_neighbors(answer: Answer) -> MemberDetails:
    regions = list_regions(answer)
    neighbors = np.fromiter((region.rows for region in regions), object, len(regions))
    return read_member_details(answer)._replace(neighbors=neighbors)


def list_regions(answer: Answer) -> list[RowRegion]:
    """Return each row's region, which is empty for an aggregator's answer."""
    if isinstance(answer, AggregatorAnswer):
        return [_make_empty_region(answer.evidence)] * len(answer.outputs)
    return list_row_regions(answer.queries)


def _make_empty_region(evidence: Evidence) -> RowRegion:
    return RowRegion(evidence, np.empty(0, np.int64), np.empty(0))
