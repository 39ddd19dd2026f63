"""Row-wise top-k selection, in which scores within ``TIE_TOLERANCE`` tie and member order decides.

``scores`` always has shape (n_queries, n_members).
"""

import numpy as np

from competent._numerics.kernels.jit import kernel
from competent._utils.types import TIE_TOLERANCE, Array
from competent.parts import Queries


def share_to_count(queries: Queries, share: float, rounding: np.ufunc = np.floor) -> Array:
    """Convert a share of each query's eligible members to a count of at least 1."""
    eligible = queries.eligible
    member_count = queries.evidence.n_members if eligible is None else eligible.sum(axis=1)
    exact_count = np.round(share * member_count, 9)  # 0.29 * 100 must not be floored to 28
    return np.maximum(rounding(exact_count), 1).astype(np.int64)


def select_top_k(scores: Array, counts: Array | float, member_order: Array) -> Array:
    """Return weight 1 for the ``counts`` highest scores of each row, and 0 for the others."""
    weights = np.zeros(scores.shape)
    if np.ndim(counts) == 0 and counts == 1:
        weights[np.arange(len(scores)), find_best_members(scores, member_order)] = 1
    else:
        counts = np.minimum(counts, np.full(len(scores), scores.shape[1]))
        _mark_top_k(scores, find_kth_largest(scores, counts), counts, member_order, weights)
    return weights


def find_kth_largest(scores: Array, counts: Array) -> Array:
    """Return the lowest of each row's ``counts`` highest scores."""
    return np.sort(scores, axis=1)[np.arange(len(scores)), -counts]


def find_best_members(scores: Array, member_order: Array) -> Array:
    """Return the index of each row's highest score."""
    best_members = np.empty(len(scores), np.int64)
    _argmax_rows(scores, member_order, best_members)
    return best_members


def select_near_best(scores: Array, tolerance: float) -> Array:
    """Return weight 1 for the scores within ``tolerance`` of their row's highest, else 0."""
    weights = np.empty(scores.shape)
    _mark_near_best(scores, tolerance, weights)
    return weights


def compute_softmax_weights(scores: Array, min_score: float, temperature: float) -> Array:
    """Return unnormalized softmax weights, with 0 for scores under ``min_score``."""
    weights = np.zeros(scores.shape)
    _exponentiate_scores(scores, min_score, temperature, weights)
    return weights


@kernel
def _find_row_max(scores: Array, row: int) -> float:
    # Two running maxima halve the chain of dependent instructions.
    even_max = odd_max = scores[row, -1]
    for member in range(0, scores.shape[1] - 1, 2):
        even_max = scores[row, member] if scores[row, member] > even_max else even_max
        odd_max = scores[row, member + 1] if scores[row, member + 1] > odd_max else odd_max
    return max(even_max, odd_max)


@kernel
def _argmax_rows(scores: Array, member_order: Array, out: Array) -> None:
    for row in range(len(scores)):
        min_score = _find_row_max(scores, row) - TIE_TOLERANCE
        for member in member_order:
            out[row] = member
            if scores[row, member] >= min_score:
                break


@kernel
def _mark_top_k(
    scores: Array, cutoffs: Array, counts: Array, member_order: Array, out: Array
) -> None:
    """Mark the scores above each row's cutoff, and fill up to ``counts`` from the tied ones."""
    for row in range(len(scores)):
        tie_low, tie_high = cutoffs[row] - TIE_TOLERANCE, cutoffs[row] + TIE_TOLERANCE
        remaining_count = counts[row]
        for member in range(scores.shape[1]):
            remaining_count -= scores[row, member] > tie_high
        for member in member_order:
            score = scores[row, member]
            wins_tie = (score >= tie_low) & (score <= tie_high) & (remaining_count > 0)
            out[row, member] = wins_tie | (score > tie_high)
            remaining_count -= wins_tie


@kernel
def _mark_near_best(scores: Array, tolerance: float, out: Array) -> None:
    for row in range(len(scores)):
        min_score = _find_row_max(scores, row) - tolerance
        for member in range(scores.shape[1]):
            out[row, member] = scores[row, member] >= min_score


@kernel
def _exponentiate_scores(scores: Array, min_score: float, temperature: float, out: Array) -> None:
    for row in range(len(scores)):
        max_score = _find_row_max(scores, row)
        for member in range(scores.shape[1]):
            if scores[row, member] >= min_score:
                out[row, member] = np.exp((scores[row, member] - max_score) / temperature)
