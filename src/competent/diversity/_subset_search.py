"""The search for the subset of members with the highest entropy measure (paper A, Sochacki).

Small pools are searched exhaustively, and larger ones by greedy forward selection. A subset is a
boolean mask of shape (n_members,).
"""

import numpy as np
from numpy.typing import ArrayLike

from competent._utils.types import TIE_TOLERANCE, Array
from competent.diversity._validation import CorrectnessLike, validate_correctness

_MAX_EXHAUSTIVE_MEMBERS = 15  # 32,768 subsets
_MAX_BLOCK_ENTRIES = 2**22  # limits a block of float32 counts to 16 MiB
_TIE_DECIMALS = 12  # criteria are rounded, so that rounding error does not break ties


def most_diverse(right: CorrectnessLike, sample_weight: ArrayLike | None = None) -> Array:
    """Find the column indices of the subset of members with the highest ``entropy``.

    Ties go to higher mean accuracy, then fewer members, then lower indices. Above 15 members the
    subset is grown greedily from the best pair.

    Parameters
    ----------
    right : boolean array of shape (n_rows, n_members)
        Whether each member is correct on each row.
    sample_weight : array of shape (n_rows,), or None
        The weight of each row.

    Returns
    -------
    array of int

    References
    ----------
    Paper A: Sochacki, "How do you measure the accuracy of a classifier?".
    """
    is_correct = validate_correctness(right)
    search = _SubsetSearch(is_correct, sample_weight)
    if search.member_count <= _MAX_EXHAUSTIVE_MEMBERS:
        return np.flatnonzero(search.search_exhaustively())
    return np.flatnonzero(search.search_greedily())


class _SubsetSearch:
    """Scores subsets on the unique rows of a correctness matrix, weighted by their frequency."""

    def __init__(self, is_correct: Array, sample_weight: ArrayLike | None) -> None:
        row_count, self.member_count = is_correct.shape
        packed_rows = np.ascontiguousarray(np.packbits(is_correct, axis=1))
        row_keys = packed_rows.view(f"V{packed_rows.shape[1]}")
        _, first_rows, inverse = np.unique(row_keys, return_index=True, return_inverse=True)
        weights = np.ones(row_count) if sample_weight is None else np.asarray(sample_weight, float)
        pattern_weights = np.bincount(inverse.ravel(), weights)
        self.patterns = is_correct[first_rows].astype(np.float32)  # (n_patterns, n_members)
        self.weights = pattern_weights / pattern_weights.sum()
        self.accuracies = self.weights @ self.patterns

    def search_exhaustively(self) -> Array:
        """Return the best of all subsets with at least two members."""
        bitmasks = np.arange(2**self.member_count)[:, None]
        subsets = ((bitmasks >> np.arange(self.member_count)) & 1).astype(bool)
        return self._select_best(subsets[subsets.sum(axis=1) > 1])

    def search_greedily(self) -> Array:
        """Add one member at a time to the best pair, and return the best subset on that path."""
        singletons = np.eye(self.member_count, dtype=bool)
        # The entropy measure of a pair equals its disagreement.
        both_correct = (self.patterns.T * self.weights) @ self.patterns
        disagreements = self.accuracies[:, None] + self.accuracies - 2 * both_correct
        is_best_pair = disagreements >= disagreements.max() - TIE_TOLERANCE
        first_members, second_members = np.nonzero(np.triu(is_best_pair, 1))
        subset = self._select_best(singletons[first_members] | singletons[second_members])
        path = [subset]
        while not subset.all():
            subset = self._select_best(subset | singletons[~subset])
            path.append(subset)
        return self._select_best(np.array(path))

    def _select_best(self, subsets: Array) -> Array:
        """Return the best row of ``subsets``, which has shape (n_subsets, n_members)."""
        sizes = subsets.sum(axis=1)
        entropies = self._compute_entropies(subsets).round(_TIE_DECIMALS)
        mean_accuracies = (subsets @ self.accuracies / sizes).round(_TIE_DECIMALS)
        lower_index_keys = ~subsets.T[::-1]
        # The last key of `lexsort` is the primary one.
        order = np.lexsort((*lower_index_keys, sizes, -mean_accuracies, -entropies))
        return subsets[order[0]]

    def _compute_entropies(self, subsets: Array) -> Array:
        mean_minority_counts = np.empty(len(subsets))
        block_size = max(1, _MAX_BLOCK_ENTRIES // len(self.patterns))
        for start in range(0, len(subsets), block_size):
            block = subsets[start : start + block_size].astype(np.float32)
            correct_counts = self.patterns @ block.T
            minority_counts = np.minimum(correct_counts, block.sum(axis=1) - correct_counts)
            mean_minority_counts[start : start + block_size] = self.weights @ minority_counts
        return mean_minority_counts / (subsets.sum(axis=1) // 2)
