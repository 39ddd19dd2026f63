"""Statistical tests that tell copied rows from rows that are equal by chance.

Oversampling or a faulty join copies rows, which then leak across folds. In a table of a few
discrete columns, however, equal rows are natural: new rows will equal training rows just as often.

- Within one table, ``find_duplicates`` estimates how often chance would repeat each row, under
  independent columns, and compares the observed repeats with that by a Poisson test.
- Between two batches, ``has_overlap`` runs a permutation test. In independent samples, each set of
  equal rows is divided between the batches at random; rows passed twice divide it too evenly.

The thresholds are heuristics.
"""

from collections import Counter
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import pdtrc

from competent._data.hashing import RowContent, hash_rows, hash_sparse_entries
from competent._data.parsing.free_text import HIGH_CARDINALITY, MIN_STOCK_PHRASE_ROWS
from competent._data.vocabulary import is_short_text
from competent._utils.types import Array

MAX_RARE_ROW_REPEATS = 0.005
"""A row with fewer expected chance repeats is identified by its content."""

# The test runs on ever rarer rows, those below each of these expected counts, until it rejects.
_EXPECTED_REPEAT_LIMITS = 0.5, 0.05, MAX_RARE_ROW_REPEATS, 1e-4
_SIGNIFICANCE_LEVEL = 0.01
_MIN_EXCESS_RATIO = 4  # observed over expected repeats; correlated columns raise it above 1 too
# Copies share their label, so repeats are natural if this many of them have conflicting labels.
_MIN_CONFLICT_COUNT = 3
_MIN_CONFLICT_SHARE = 0.1
# A default row, such as all zeros, is natural. It occurs at least _MIN_DEFAULT_ROW_COUNT times,
# and over _DEFAULT_ROW_RATIO times as often as the distinct row with that rank by frequency.
_MIN_DEFAULT_ROW_COUNT = 20
_DEFAULT_ROW_RATIO = 3
_DEFAULT_ROW_REFERENCE_RANK = 4

# Pseudo-counts: in how many other rows a value is expected if it occurs in only one distinct row.
_FREE_TEXT_PSEUDO_COUNT = 1e-3
_SINGLETON_PSEUDO_COUNT = 0.5  # for a word or a sparse entry
_MAX_UNIQUE_PSEUDO_COUNT = 0.2  # below it, the column is continuous and the value unique
_MIN_PROBABILITY = 1e-300  # keeps the logarithm finite

_PERMUTATION_COUNT = 499  # so one independent batch in 500 is flagged
_MAX_TESTED_SETS = 10_000  # bounds the permutations at 40 MB
_STATISTIC_TOLERANCE = 1e-9  # rounding error must not break a tie with a permutation


class _RowProbabilities(NamedTuple):
    """Arrays of shape (distinct_row_count,).

    ``log_probabilities`` are those of drawing each row again. ``has_unique_value`` marks the rows
    with a value that practically cannot recur, such as a continuous measurement.
    """

    log_probabilities: Array
    has_unique_value: Array


def find_duplicates(
    content: RowContent, y: Array, text_columns: list[int], requires_unique_value: bool = False
) -> Array | None:
    """Return the hash of each row that has a copy, and 0 for other rows; None without copies.

    ``text_columns`` hold encoded texts. With ``requires_unique_value``, only rows with a value that
    practically cannot recur count as copies; this suits member outputs, which are correlated.
    """
    hashes = hash_rows(content)
    inverse, distinct_hashes = pd.factorize(hashes)
    if len(distinct_hashes) == len(hashes):
        return None
    _, first_rows, row_counts = np.unique(inverse, return_index=True, return_counts=True)
    log_probabilities, has_unique_value = _estimate_probabilities(content, first_rows, text_columns)
    expected_repeats = len(hashes) * np.exp(log_probabilities)
    has_label_conflict = np.bincount(inverse, y != y[first_rows][inverse]) > 0
    is_eligible = ~_find_default_rows(row_counts)
    if requires_unique_value:
        is_eligible &= has_unique_value

    for limit in _EXPECTED_REPEAT_LIMITS:
        is_tested = is_eligible & (expected_repeats < limit)
        conflicts = has_label_conflict[is_tested & (row_counts > 1) & ~has_unique_value]
        if conflicts.sum() >= max(_MIN_CONFLICT_COUNT, _MIN_CONFLICT_SHARE * len(conflicts)):
            is_tested &= has_unique_value
        is_repeated = is_tested & (row_counts > 1)
        observed_count = is_repeated.sum()
        expected_count = expected_repeats[is_tested].sum() / 2  # a pair counts once
        if observed_count <= _MIN_EXCESS_RATIO * expected_count:
            continue
        is_last_limit = limit == _EXPECTED_REPEAT_LIMITS[-1]
        if is_last_limit or pdtrc(observed_count - 1, expected_count) < _SIGNIFICANCE_LEVEL:
            return hashes * is_repeated[inverse]
    return None


def hash_rare_rows(content: RowContent, text_columns: list[int]) -> Array:
    """Return each row's hash, or 0 for a row that chance could plausibly repeat."""
    hashes = hash_rows(content)
    _, first_rows, inverse = np.unique(hashes, return_index=True, return_inverse=True)
    log_probabilities, _ = _estimate_probabilities(content, first_rows, text_columns)
    is_rare = len(hashes) * np.exp(log_probabilities) < MAX_RARE_ROW_REPEATS
    return hashes * is_rare[inverse]


def _find_default_rows(row_counts: Array) -> Array:
    """Return which distinct rows are far more frequent than the others."""
    reference_count = np.sort(row_counts)[-min(_DEFAULT_ROW_REFERENCE_RANK, len(row_counts))]
    return (row_counts >= _MIN_DEFAULT_ROW_COUNT) & (
        row_counts > _DEFAULT_ROW_RATIO * reference_count
    )


def _estimate_probabilities(
    content: RowContent, first_rows: Array, text_columns: list[int]
) -> _RowProbabilities:
    """Frequencies are counted among the distinct rows, so that copies do not inflate them."""
    if isinstance(content, list):
        return _estimate_document_probabilities([content[row] for row in first_rows])
    if isinstance(content, np.ndarray):
        return _estimate_dense_probabilities(content[first_rows], text_columns, len(content))
    return _estimate_sparse_probabilities(content[first_rows])


def _estimate_dense_probabilities(
    distinct_rows: Array, text_columns: list[int], row_count: int
) -> _RowProbabilities:
    """Multiply the leave-one-out frequencies of a row's values."""
    distinct_count = len(distinct_rows)
    log_probabilities, has_unique_value = np.zeros(distinct_count), np.zeros(distinct_count, bool)
    seen_partitions = set()
    for column, values in enumerate(distinct_rows.T):
        inverse, levels = pd.factorize(values, use_na_sentinel=False)
        partition = hash(inverse.tobytes())
        if partition in seen_partitions:  # a recoding of an earlier column adds no information
            continue
        seen_partitions.add(partition)
        level_counts = np.bincount(inverse)
        pseudo_counts: Array | float
        if column in text_columns:
            are_stock_phrases = len(levels) <= min(
                HIGH_CARDINALITY, row_count / MIN_STOCK_PHRASE_ROWS
            )
            may_recur = are_stock_phrases | is_short_text(values)
            pseudo_counts = np.where(may_recur, 1.0, _FREE_TEXT_PSEUDO_COUNT)
        else:
            pseudo_counts = _estimate_singleton_count(levels, level_counts)
        other_counts = level_counts[inverse] - 1
        frequencies = np.maximum(other_counts, pseudo_counts) / distinct_count
        log_probabilities += np.log(frequencies + _MIN_PROBABILITY)
        has_unique_value |= (other_counts == 0) & (pseudo_counts < _MAX_UNIQUE_PSEUDO_COUNT)
    return _RowProbabilities(log_probabilities, has_unique_value)


def _estimate_singleton_count(levels: Array, level_counts: Array) -> float:
    """Return the pseudo-count, from 0 to 1, of a value that occurs once in a column.

    It may recur if other values do (the Good-Turing estimate), or if the values fill a grid.
    """
    singleton_count = max(int(np.count_nonzero(level_counts == 1)), 1)
    good_turing_count = 2 * int(np.count_nonzero(level_counts == 2)) / singleton_count
    spacings = np.diff(np.sort(levels[~np.isnan(levels)]))
    grid_occupancy = float(spacings.min() / np.median(spacings)) if len(spacings) else 1.0
    return min(max(good_turing_count, grid_occupancy), 1.0)


def _estimate_sparse_probabilities(distinct_rows: sparse.csr_array) -> _RowProbabilities:
    """Only stored entries count. This overestimates the probability, and so misses some copies."""
    distinct_count = distinct_rows.shape[0]
    entry_rows = np.arange(distinct_count).repeat(np.diff(distinct_rows.indptr))
    inverse, _ = pd.factorize(hash_sparse_entries(distinct_rows))
    other_counts = np.bincount(inverse)[inverse] - 1
    log_frequencies = np.log(np.maximum(other_counts, _SINGLETON_PSEUDO_COUNT) / distinct_count)
    singleton_counts = np.bincount(entry_rows, other_counts == 0, distinct_count)
    return _RowProbabilities(
        np.bincount(entry_rows, log_frequencies, distinct_count), singleton_counts > 1
    )


def _estimate_document_probabilities(distinct_texts: list[str]) -> _RowProbabilities:
    """Use a leave-one-out unigram language model."""
    words_by_text = [text.split() for text in distinct_texts]
    word_counts = Counter(word for words in words_by_text for word in words)
    total_count = max(word_counts.total(), 1)
    log_frequencies = {
        word: np.log(max(count - 1, _SINGLETON_PSEUDO_COUNT) / total_count)
        for word, count in word_counts.items()
    }
    log_probabilities = np.array(
        [sum(log_frequencies[word] for word in words) for words in words_by_text], float
    )
    is_unique = log_probabilities < np.log(_FREE_TEXT_PSEUDO_COUNT / total_count)
    return _RowProbabilities(log_probabilities, is_unique)


def has_overlap(old_keys: Array, new_keys: Array) -> bool:
    """Return whether two batches of row hashes share more keys than under every permutation."""
    inverse, _ = pd.factorize(np.concatenate([old_keys, new_keys]), sort=True)
    set_sizes = np.bincount(inverse)
    new_counts = np.bincount(inverse[len(old_keys) :], minlength=len(set_sizes))
    tested_sets = np.flatnonzero(set_sizes > 1)[:_MAX_TESTED_SETS]
    set_sizes, new_counts = set_sizes[tested_sets], new_counts[tested_sets]

    def count_mixed_pairs(counts: Array) -> Array:
        """Count the pairs of an old and a new row, scaled so that each set counts by its size."""
        return (counts * (set_sizes - counts)) @ (1 / (set_sizes - 1))

    observed = count_mixed_pairs(new_counts)
    if not observed:
        return False
    permuted_counts = np.random.default_rng(0).multivariate_hypergeometric(
        set_sizes, int(new_counts.sum()), _PERMUTATION_COUNT
    )
    return bool(observed > count_mixed_pairs(permuted_counts).max() + _STATISTIC_TOLERANCE)


def pair_repeated_rows(old_keys: Array, new_keys: Array) -> Array:
    """Return keys, of shape (old_count + new_count,), that link each repeated row to its original.

    The n-th new row of a set of equal rows is paired with its n-th old row, cyclically, so that
    rows which are equal by chance stay separate. Unpaired rows, and all without an overlap, get 0.
    """
    pair_keys = np.zeros(len(old_keys) + len(new_keys), np.int64)
    if not has_overlap(old_keys, new_keys):
        return pair_keys
    order = np.argsort(old_keys, kind="stable")
    sorted_keys = old_keys[order]
    starts = sorted_keys.searchsorted(new_keys, "left")
    match_counts = sorted_keys.searchsorted(new_keys, "right") - starts
    occurrences = pd.Series(new_keys).groupby(new_keys).cumcount().to_numpy()
    new_rows = np.flatnonzero(match_counts)
    old_rows = order[starts[new_rows] + occurrences[new_rows] % match_counts[new_rows]]
    pair_keys[old_rows] = pair_keys[len(old_keys) + new_rows] = old_rows + 1
    return pair_keys
