"""Scalar diversity measures of a whole pool (Kuncheva and Whitaker 2003).

Most of them, including two means over pairs, depend only on the distribution of the number of
members that fail on a row, so they take time linear in the number of members.
"""

from typing import NamedTuple

import numpy as np

from competent._utils.types import Array
from competent._utils.validation import check_count
from competent.diversity._pairwise import pairwise
from competent.diversity._validation import CorrectnessLike, validate_correctness


class Band(NamedTuple):
    """A range of accuracies.

    Attributes
    ----------
    low, high : float
    """

    low: float
    high: float


def disagreement(right: CorrectnessLike) -> float:
    """Compute the fraction of rows on which exactly one of two members is correct.

    It is averaged over all pairs of members.

    Parameters
    ----------
    right : boolean array of shape (n_rows, n_members)
        Whether each member is correct on each row.

    Returns
    -------
    float

    References
    ----------
    Kuncheva and Whitaker (2003). Measures of diversity in classifier ensembles and their
    relationship with the ensemble accuracy.
    """
    is_correct = validate_correctness(right)
    member_count = is_correct.shape[1]
    return kohavi_wolpert(is_correct) * 2 * member_count / (member_count - 1)


def double_fault(right: CorrectnessLike) -> float:
    """Compute the fraction of rows on which both of two members fail, averaged over pairs.

    Parameters
    ----------
    right : boolean array of shape (n_rows, n_members)
        Whether each member is correct on each row.

    Returns
    -------
    float

    References
    ----------
    Kuncheva and Whitaker (2003). Measures of diversity in classifier ensembles and their
    relationship with the ensemble accuracy.
    """
    probabilities, failure_counts, member_count = _compute_failure_distribution(right)
    failing_pair_counts = failure_counts * (failure_counts - 1)
    return float(probabilities @ failing_pair_counts / (member_count * (member_count - 1)))


def q_statistic(right: CorrectnessLike) -> float:
    """Compute Yule's Q, averaged over pairs. 0/0 is 1 for identical members, and otherwise 0.

    Parameters
    ----------
    right : boolean array of shape (n_rows, n_members)
        Whether each member is correct on each row.

    Returns
    -------
    float

    References
    ----------
    Kuncheva and Whitaker (2003). Measures of diversity in classifier ensembles and their
    relationship with the ensemble accuracy.
    """
    return _average_over_pairs(pairwise(right, "q"))


def correlation(right: CorrectnessLike) -> float:
    """Compute the correlation of correctness, averaged over pairs. 0/0 is as for ``q_statistic``.

    Parameters
    ----------
    right : boolean array of shape (n_rows, n_members)
        Whether each member is correct on each row.

    Returns
    -------
    float

    References
    ----------
    Kuncheva and Whitaker (2003). Measures of diversity in classifier ensembles and their
    relationship with the ensemble accuracy.
    """
    return _average_over_pairs(pairwise(right, "correlation"))


def entropy(right: CorrectnessLike) -> float:
    """Compute the entropy measure: 0 if members always agree, 1 if they always split evenly.

    Parameters
    ----------
    right : boolean array of shape (n_rows, n_members)
        Whether each member is correct on each row.

    Returns
    -------
    float

    References
    ----------
    Kuncheva and Whitaker (2003). Measures of diversity in classifier ensembles and their
    relationship with the ensemble accuracy.
    """
    probabilities, failure_counts, member_count = _compute_failure_distribution(right)
    minority_counts = np.minimum(failure_counts, member_count - failure_counts)
    return float(probabilities @ minority_counts / (member_count // 2))


def kohavi_wolpert(right: CorrectnessLike) -> float:
    """Compute the Kohavi-Wolpert variance.

    Parameters
    ----------
    right : boolean array of shape (n_rows, n_members)
        Whether each member is correct on each row.

    Returns
    -------
    float

    References
    ----------
    Kuncheva and Whitaker (2003). Measures of diversity in classifier ensembles and their
    relationship with the ensemble accuracy.
    """
    probabilities, failure_counts, member_count = _compute_failure_distribution(right)
    correct_counts = member_count - failure_counts
    return float(probabilities @ (failure_counts * correct_counts) / member_count**2)


def difficulty(right: CorrectnessLike) -> float:
    """Compute the variance over rows of the fraction of correct members. Lower is more diverse.

    Parameters
    ----------
    right : boolean array of shape (n_rows, n_members)
        Whether each member is correct on each row.

    Returns
    -------
    float

    References
    ----------
    Kuncheva and Whitaker (2003). Measures of diversity in classifier ensembles and their
    relationship with the ensemble accuracy.
    """
    probabilities, failure_counts, member_count = _compute_failure_distribution(right)
    mean_failure_count = probabilities @ failure_counts
    return float(probabilities @ (failure_counts - mean_failure_count) ** 2 / member_count**2)


def generalized_diversity(right: CorrectnessLike) -> float:
    """Compute one minus the probability that a second member fails, given that one does.

    It is 0 if no member ever fails.

    Parameters
    ----------
    right : boolean array of shape (n_rows, n_members)
        Whether each member is correct on each row.

    Returns
    -------
    float

    References
    ----------
    Kuncheva and Whitaker (2003). Measures of diversity in classifier ensembles and their
    relationship with the ensemble accuracy.
    """
    error_rate = 1 - validate_correctness(right).mean()
    return float(1 - double_fault(right) / error_rate) if error_rate else 0.0


def coincident_failure(right: CorrectnessLike) -> float:
    """Compute the coincident failure diversity.

    It is 1 if at most one member fails on any row, and 0 if all fail together or none ever fails.

    Parameters
    ----------
    right : boolean array of shape (n_rows, n_members)
        Whether each member is correct on each row.

    Returns
    -------
    float

    References
    ----------
    Kuncheva and Whitaker (2003). Measures of diversity in classifier ensembles and their
    relationship with the ensemble accuracy.
    """
    probabilities, failure_counts, member_count = _compute_failure_distribution(right)
    any_failure_probability = probabilities[1:].sum()
    if not any_failure_probability:
        return 0.0
    correct_counts = member_count - failure_counts[1:]
    return float(probabilities[1:] @ correct_counts / (member_count - 1) / any_failure_probability)


def kappa(right: CorrectnessLike) -> float:
    """Compute the interrater agreement; 1 if all members are always correct or always wrong.

    Parameters
    ----------
    right : boolean array of shape (n_rows, n_members)
        Whether each member is correct on each row.

    Returns
    -------
    float

    References
    ----------
    Kuncheva and Whitaker (2003). Measures of diversity in classifier ensembles and their
    relationship with the ensemble accuracy.
    """
    accuracy = validate_correctness(right).mean()
    chance_disagreement = 2 * accuracy * (1 - accuracy)
    return float(1 - disagreement(right) / chance_disagreement) if chance_disagreement else 1.0


def oracle(right: CorrectnessLike) -> float:
    """Compute the oracle accuracy: the fraction of rows on which some member is correct.

    Parameters
    ----------
    right : boolean array of shape (n_rows, n_members)
        Whether each member is correct on each row.

    Returns
    -------
    float
    """
    return float(validate_correctness(right, min_member_count=1).any(axis=1).mean())


def edm_band(
    right: CorrectnessLike, n_classes: int, edm: float | None = None, best: float | None = None
) -> Band:
    """Estimate a range for an ensemble's accuracy. It is a reconstructed heuristic, not a bound.

    Parameters
    ----------
    right : boolean array of shape (n_rows, n_members)
        Whether each member is correct on each row.
    n_classes : int
        The number of classes.
    edm : float or None
        A diversity from 0 to 1; by default ``entropy``.
    best : float or None
        The highest attainable accuracy; by default ``oracle``.

    Returns
    -------
    Band

    References
    ----------
    Paper A: Sochacki, "How do you measure the accuracy of a classifier?".
    """
    mean_accuracy = float(validate_correctness(right).mean())
    chance_accuracy = 1 / check_count("n_classes", n_classes, 2)
    edm = entropy(right) if edm is None else edm
    best = oracle(right) if best is None else best
    return Band(
        low=mean_accuracy * edm + (1 - edm) * chance_accuracy,
        high=best * edm + mean_accuracy * (1 - edm),
    )


def summary(right: CorrectnessLike) -> dict[str, float]:
    """Compute every scalar measure of the pool, by name.

    Parameters
    ----------
    right : boolean array of shape (n_rows, n_members)
        Whether each member is correct on each row.

    Returns
    -------
    dict of float

    Examples
    --------
    >>> from competent import diversity
    >>> right = diversity.correctness([0, 1, 1, 0], [0, 1, 0, 0], [1, 1, 1, 0])
    >>> diversity.summary(right)["disagreement"]
    0.5
    """
    measures = [
        disagreement,
        double_fault,
        q_statistic,
        correlation,
        entropy,
        kohavi_wolpert,
        difficulty,
        generalized_diversity,
        coincident_failure,
        kappa,
        oracle,
    ]
    is_correct = validate_correctness(right)
    return {measure.__name__: measure(is_correct) for measure in measures}


class _FailureDistribution(NamedTuple):
    """Exactly ``failure_counts[i]`` members fail on a fraction ``probabilities[i]`` of rows."""

    probabilities: Array
    failure_counts: Array  # 0 to member_count
    member_count: int


def _compute_failure_distribution(right: CorrectnessLike) -> _FailureDistribution:
    is_correct = validate_correctness(right)
    row_count, member_count = is_correct.shape
    correct_counts = is_correct.view(np.uint8).sum(axis=1, dtype=np.int32)
    histogram = np.bincount(member_count - correct_counts, minlength=member_count + 1)
    return _FailureDistribution(histogram / row_count, np.arange(member_count + 1), member_count)


def _average_over_pairs(matrix: Array) -> float:
    return float(matrix[np.triu_indices(len(matrix), 1)].mean())
