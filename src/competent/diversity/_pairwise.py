"""Diversity matrices over pairs of members (Kuncheva and Whitaker 2003).

Each measure is a function of a pair's 2 x 2 contingency table. The tables are counted with
population counts on bit-packed columns.
"""

import numpy as np
from numpy.typing import ArrayLike

from competent._numerics.kernels.jit import kernel
from competent._numerics.label_predictions import check_model_count, encode_labels
from competent._utils.types import Array
from competent._utils.validation import check_choice
from competent.diversity._validation import CorrectnessLike, validate_correctness

_WORD_BITS = 64


def pairwise(right: CorrectnessLike, measure: str = "disagreement") -> Array:
    """Compute a diversity measure for every pair of members.

    Parameters
    ----------
    right : boolean array of shape (n_rows, n_members)
        Whether each member is correct on each row.
    measure : {"disagreement", "double_fault", "q", "correlation"}
        The measure to compute.

    Returns
    -------
    array of shape (n_members, n_members)

    References
    ----------
    Kuncheva and Whitaker (2003). Measures of diversity in classifier ensembles and their
    relationship with the ensemble accuracy.
    """
    check_choice("measure", measure, ["disagreement", "double_fault", "q", "correlation"])
    is_correct = validate_correctness(right)
    row_count = len(is_correct)
    both_correct = _count_cooccurrences(is_correct).astype(float)
    only_first_correct = both_correct.diagonal()[:, None] - both_correct
    only_second_correct = only_first_correct.T
    discordant = only_first_correct + only_second_correct
    both_wrong = row_count - both_correct - discordant
    if measure == "disagreement":
        return discordant / row_count
    if measure == "double_fault":
        return both_wrong / row_count

    concordant_product = both_correct * both_wrong
    discordant_product = only_first_correct * only_second_correct
    if measure == "q":
        denominator = concordant_product + discordant_product
    else:
        deviations = np.sqrt(concordant_product.diagonal())
        denominator = np.outer(deviations, deviations)
    values_if_undefined = (discordant == 0).astype(float)
    numerator = concordant_product - discordant_product
    return np.divide(numerator, denominator, out=values_if_undefined, where=denominator > 0)


def label_disagreement(*predictions: ArrayLike) -> Array:
    """Compute, for every pair of models, the fraction of rows on which their labels differ.

    It needs no true labels.

    Parameters
    ----------
    *predictions : arrays of shape (n_rows,)
        Each model's labels.

    Returns
    -------
    array of shape (n_members, n_members)
    """
    check_model_count(predictions, 2)
    codes = encode_labels(*predictions)
    agreement_counts = sum(_count_cooccurrences(codes == code) for code in range(codes.max() + 1))
    return 1 - np.asarray(agreement_counts) / len(codes)


def _count_cooccurrences(mask: Array) -> Array:
    """Return ``mask.T @ mask`` as integers, for a boolean mask of shape (n_rows, n_members)."""
    row_count, member_count = mask.shape
    word_count = (row_count + _WORD_BITS - 1) // _WORD_BITS
    words = np.zeros((word_count, member_count), np.uint64)
    _pack_rows(np.ascontiguousarray(mask).view(np.uint8), words)
    counts = np.empty((member_count, member_count), np.int64)
    _count_common_bits(words.T.copy(), counts)
    return counts


@kernel
def _pack_rows(mask: Array, words: Array) -> None:
    """Set one bit per true entry of ``mask`` in ``words``, of shape (n_words, n_members)."""
    for row in range(len(mask)):
        word, bit = row // _WORD_BITS, np.uint64(row % _WORD_BITS)
        for member in range(mask.shape[1]):
            words[word, member] |= np.uint64(mask[row, member]) << bit


@kernel
def _count_common_bits(words: Array, counts: Array) -> None:
    """Fill ``counts`` for every pair of rows of ``words``, of shape (n_members, n_words)."""
    for first in range(len(words)):
        for second in range(first + 1):
            total = np.uint64(0)
            for word in range(words.shape[1]):
                total += _count_set_bits(words[first, word] & words[second, word])
            counts[first, second] = counts[second, first] = total


@kernel
def _count_set_bits(word: np.uint64) -> np.uint64:
    """Return the population count. LLVM replaces this idiom by the processor's instruction."""
    word -= (word >> np.uint64(1)) & np.uint64(0x5555555555555555)
    pair_mask = np.uint64(0x3333333333333333)
    word = (word & pair_mask) + ((word >> np.uint64(2)) & pair_mask)
    word = (word + (word >> np.uint64(4))) & np.uint64(0x0F0F0F0F0F0F0F0F)
    return (word * np.uint64(0x0101010101010101)) >> np.uint64(56)
