"""Weighted plurality voting on the members' labels (Kuncheva 2004)."""

from typing import Annotated, Self

import numpy as np

from competent._data.outputs import Outputs
from competent._numerics.kernels.jit import kernel
from competent._numerics.scores import (
    blend_supports,
    compute_margins,
    normalize_rows,
    normalize_with_ties,
    tally_votes,
)
from competent._utils.array_specs import index_array
from competent._utils.types import TIE_TOLERANCE, Array
from competent.evidence import Evidence
from competent.parts import Fusion, Queries, Region

# Relative margins, both well above TIE_TOLERANCE.
_WINNER_MARGIN = 1e-6  # by which the winning label is lifted above the other classes
_EARLY_STOP_MARGIN = 1e-9  # by which a lead must exceed the outstanding votes


class Vote(Fusion, type_name="Vote"):
    """Each class's share of the weighted vote (hard voting).

    References
    ----------
    Kuncheva (2004). Combining Pattern Classifiers: Methods and Algorithms.
    """

    learns = False
    needs_classes = True
    keeps_consensus = True
    counts_votes = True

    def fuse(self, weights: Array, queries: Queries) -> Array:
        outputs = queries.outputs
        return tally_votes(weights, outputs.get_weighted_labels(weights), outputs.n_classes)

    def label(self, queries: Queries) -> Array:
        weights, outputs = queries.weights, queries.outputs
        labels = _collect_deciding_labels(weights, outputs)
        return normalize_with_ties(tally_votes(weights, labels, outputs.n_classes)).argmax(axis=1)


class Winner(Fusion, type_name="Winner"):
    """The selected members vote, and the answer is the mean support of those that won.

    A tied vote goes to the label of the first of its voters in ``Evidence.member_order``.
    """

    learns = False
    needs_classes = True
    keeps_consensus = True

    member_order_: Annotated[Array, index_array("members", upper_bound="members")]

    def fit(self, evidence: Evidence, region: Region | None = None) -> Self:
        self.member_order_ = evidence.member_order
        return self

    def fuse(self, weights: Array, queries: Queries) -> Array:
        winning_labels, winner_weights = self._run_vote(weights, queries.outputs)
        scores = blend_supports(winner_weights, queries.outputs.get_supports(winner_weights > 0))
        # A member with a custom threshold may vote for a class that is not its largest support.
        rows = np.flatnonzero(scores.argmax(axis=1) != winning_labels)
        scores[rows, winning_labels[rows]] = scores[rows].max(axis=1) * (1 + _WINNER_MARGIN)
        return scores

    def label(self, queries: Queries) -> Array:
        weights, outputs = queries.weights, queries.outputs
        labels = _collect_deciding_labels(weights, outputs)
        return self._find_winning_labels(weights, labels, outputs.n_classes)

    def member_shares(self, voters: Array, queries: Queries) -> Array:
        _, winner_weights = self._run_vote(voters, queries.outputs)
        return normalize_rows(winner_weights)

    def _run_vote(self, weights: Array, outputs: Outputs) -> tuple[Array, Array]:
        """Return the winning labels, and ``weights`` with 0 for members that voted otherwise."""
        labels = outputs.get_weighted_labels(weights)
        winning_labels = self._find_winning_labels(weights, labels, outputs.n_classes)
        return winning_labels, weights * (labels == winning_labels[:, None].astype(labels.dtype))

    def _find_winning_labels(self, weights: Array, labels: Array, class_count: int) -> Array:
        votes = tally_votes(weights, labels, class_count)
        winning_labels = np.zeros(len(weights), np.int64)
        _argmax_votes(votes, weights, labels, self.member_order_, winning_labels)
        return winning_labels


def _collect_deciding_labels(weights: Array, outputs: Outputs) -> Array:
    """Return the labels that decide a vote, calling expensive members only on undecided rows."""
    expensive_members = outputs.expensive_members
    if not expensive_members:
        return outputs.get_weighted_labels(weights)
    is_needed = weights > 0
    is_needed[:, expensive_members] = False
    labels = outputs.get_labels(is_needed)
    total_weights = weights.sum(axis=1) * (1 + _EARLY_STOP_MARGIN)
    for member in expensive_members:
        votes = tally_votes(weights, labels, outputs.n_classes)
        is_undecided = compute_margins(votes) <= total_weights - votes.sum(axis=1)
        if not is_undecided.any():
            break
        is_needed.fill(False)
        is_needed[:, member] = is_undecided & (weights[:, member] > 0)
        labels = outputs.get_labels(is_needed)
    return labels


@kernel
def _argmax_votes(
    votes: Array, weights: Array, labels: Array, member_order: Array, out: Array
) -> None:
    """Fill ``out`` with the label of the first member that voted for a class with most votes."""
    for row in range(len(votes)):
        max_votes = 0.0
        for label in range(votes.shape[1]):
            max_votes = max(max_votes, votes[row, label])
        for member in member_order:
            label = labels[row, member]
            has_voted = weights[row, member] > 0 and label >= 0
            if has_voted and votes[row, label] >= max_votes * (1 - TIE_TOLERANCE):
                out[row] = label
                break
