"""Trainable rules on the members' labels: naive Bayes and behaviour-knowledge space."""

from functools import cached_property
from typing import Annotated

import numpy as np

from competent._numerics.kernels.softmax import softmax
from competent._numerics.scores import tally_votes
from competent._utils.array_specs import float_array, index_array
from competent._utils.types import TIE_TOLERANCE, Array
from competent.evidence import Evidence
from competent.fusion._fixed_rules import weights_to_exponents
from competent.fusion._trained import TrainedFusion
from competent.parts import Queries


class NaiveBayes(TrainedFusion, type_name="NaiveBayes"):
    """Bayes' rule on the labels, assuming that members are independent given the true class.

    References
    ----------
    Kuncheva (2004). Combining Pattern Classifiers: Methods and Algorithms.
    """

    counts_votes = True

    log_prior_: Annotated[Array, float_array("present")]
    # Axes (member, predicted class, true class).
    log_likelihood_: Annotated[Array, float_array("members", "classes", "present")]

    def _fit_rule(self, evidence: Evidence) -> None:
        confusion = evidence.confusion[:, self.present_classes_]
        class_totals = confusion[0].sum(axis=1)
        self.log_prior_ = np.log(class_totals)
        # Additive smoothing: one pseudo-row for each true class, spread over the labels.
        likelihood = (confusion + 1 / evidence.n_classes) / (class_totals[:, None] + 1)
        self.log_likelihood_ = np.log(likelihood).transpose(0, 2, 1).copy()

    def _score_present_classes(self, weights: Array, queries: Queries) -> Array:
        labels = queries.outputs.get_weighted_labels(weights)
        by_member = self.log_likelihood_[np.arange(labels.shape[1]), labels]
        log_likelihood = np.einsum("nj,njc->nc", weights_to_exponents(weights), by_member)
        return softmax(self.log_prior_ + log_likelihood)


class BehaviorKnowledge(TrainedFusion, type_name="BehaviorKnowledge"):
    """Behaviour-knowledge space (BKS): the class counts of evidence rows with the same votes.

    Only the selected members' votes are compared. An unseen combination, or a tie for the largest
    count, falls back on the weighted vote.

    References
    ----------
    Huang and Suen (1995). A method of combining multiple experts for the recognition of
    unconstrained handwritten numerals.
    """

    counts_votes = True

    # The distinct rows of labels, sorted by `_pack_rows`, and the class counts of each.
    combinations_: Annotated[
        Array, index_array("combinations", "members", upper_bound="classes", dtype=np.int16)
    ]
    counts_: Annotated[Array, float_array("combinations", "present", min_value=0)]

    def _fit_rule(self, evidence: Evidence) -> None:
        row_counts = (evidence.y[:, None] == self.present_classes_) * evidence.weights[:, None]
        keys, self.counts_ = _sum_by_combination(evidence.outputs.labels, row_counts)
        self.combinations_ = keys.view(np.int16).reshape(len(keys), -1)

    def _score_present_classes(self, weights: Array, queries: Queries) -> Array:
        labels, is_selected = queries.outputs.get_weighted_labels(weights), weights > 0
        scores = tally_votes(weights, labels, queries.outputs.n_classes)[:, self.present_classes_]
        # Queries that selected the same subset of members share one lookup table.
        _, first_rows, subset_ids = np.unique(
            _pack_rows(is_selected), return_index=True, return_inverse=True
        )
        for subset_id, member_mask in enumerate(is_selected[first_rows]):
            if not member_mask.any():
                continue
            rows = np.flatnonzero(subset_ids == subset_id)
            counts, is_seen = self._look_up_counts(labels[rows][:, member_mask], member_mask)
            is_largest = counts >= counts.max(axis=1, keepdims=True) * (1 - TIE_TOLERANCE)
            is_decided = is_seen & (is_largest.sum(axis=1) == 1)
            scores[rows[is_decided]] = counts[is_decided]
        return scores

    def _look_up_counts(self, labels: Array, member_mask: Array) -> tuple[Array, Array]:
        """Return the class counts for the masked members' ``labels``, and where they are valid."""
        if member_mask.all():
            keys, counts = self._combination_keys, self.counts_
        else:
            keys, counts = _sum_by_combination(self.combinations_[:, member_mask], self.counts_)
        query_keys = _pack_rows(labels)
        indices = np.minimum(keys.searchsorted(query_keys), len(keys) - 1)
        return counts[indices], keys[indices] == query_keys

    @cached_property
    def _combination_keys(self) -> Array:
        return _pack_rows(self.combinations_)


def _pack_rows(matrix: Array) -> Array:
    """View each row as one byte string, which can be sorted and compared."""
    return np.ascontiguousarray(matrix).view(f"V{matrix.shape[1] * matrix.itemsize}").ravel()


def _sum_by_combination(labels: Array, counts: Array) -> tuple[Array, Array]:
    """Return the sorted keys of the distinct rows of ``labels``, and the summed counts of each."""
    keys, key_indices = np.unique(_pack_rows(labels), return_inverse=True)
    return keys, np.column_stack([np.bincount(key_indices, column) for column in counts.T])
