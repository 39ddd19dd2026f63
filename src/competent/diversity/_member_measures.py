"""Measures of each member's relation to the pool, after paper A (Sochacki)."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from competent._numerics.label_predictions import check_model_count, correctness, encode_labels
from competent._utils.types import Array


def deviation(*predictions: ArrayLike, fused: ArrayLike | None = None) -> Array:
    """Compute the fraction of rows on which each member differs from the ensemble.

    Parameters
    ----------
    *predictions : arrays of shape (n_rows,)
        Each model's labels.
    fused : array of shape (n_rows,), or None
        The ensemble's labels; by default the plurality vote.

    Returns
    -------
    array of shape (n_members,)

    References
    ----------
    Paper A: Sochacki, "How do you measure the accuracy of a classifier?".
    """
    check_model_count(predictions, 2 if fused is None else 1)
    if fused is None:
        member_codes = encode_labels(*predictions)
        fused_codes = _count_votes(member_codes, member_codes.max() + 1).argmax(axis=1)
    else:
        codes = encode_labels(*predictions, fused)
        member_codes, fused_codes = codes[:, :-1], codes[:, -1]
    return (member_codes != fused_codes[:, None]).mean(axis=0)


def contribution(
    y: ArrayLike, *predictions: ArrayLike, measure: Callable[[Array], float] | None = None
) -> Array:
    """Compute how much a measure of the pool falls when each member is left out.

    Parameters
    ----------
    y : array of shape (n_rows,)
        The true labels.
    *predictions : arrays of shape (n_rows,)
        Each model's labels.
    measure : function or None
        A function of a matrix from ``correctness``; by default the plurality vote's accuracy.

    Returns
    -------
    array of shape (n_members,)

    References
    ----------
    Paper A: Sochacki, "How do you measure the accuracy of a classifier?".
    """
    is_correct = correctness(y, *predictions)
    if measure is not None:
        leave_one_out_values = [
            measure(np.delete(is_correct, member, axis=1)) for member in range(len(predictions))
        ]
        return measure(is_correct) - np.array(leave_one_out_values)

    codes = encode_labels(y, *predictions)
    true_codes, member_codes = codes[:, 0], codes[:, 1:]
    class_count = codes.max() + 1

    def compute_accuracy(vote_counts: Array) -> float:
        return (vote_counts.argmax(axis=1) == true_codes).mean()

    pool_votes = _count_votes(member_codes, class_count)
    member_votes = (column[:, None] == np.arange(class_count) for column in member_codes.T)
    leave_one_out_values = [compute_accuracy(pool_votes - votes) for votes in member_votes]
    return compute_accuracy(pool_votes) - np.array(leave_one_out_values)


def _count_votes(member_codes: Array, class_count: int) -> Array:
    """Return vote counts of shape (n_rows, n_classes) from codes of shape (n_rows, n_members)."""
    return np.column_stack([(member_codes == code).sum(axis=1) for code in range(class_count)])
