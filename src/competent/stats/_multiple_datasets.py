"""Rank tests of methods over many data sets (Demšar 2006).

``scores`` has one row per data set and one column per method; a frame's labels are kept. Higher
scores are better, so negate errors.
"""

from itertools import combinations
from math import sqrt
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy.stats
from numpy.typing import ArrayLike

from competent._utils.types import Array, Frame
from competent._utils.validation import check_range
from competent.stats._distributions import (
    compute_chi2_pvalue,
    compute_f_pvalue,
    compute_normal_pvalue,
    divide_with_tolerance,
)
from competent.stats._result import Result

# The conventional limit of the exact test; above it the normal approximation is used.
_MAX_EXACT_DIFFERENCES = 25
# Scores are rounded before ranking, so that rounding error does not break ties.
_TIE_DECIMALS = 12


class Ranking(NamedTuple):
    """The result of Nemenyi's test.

    Attributes
    ----------
    ranks : series
        Each method's mean rank; 1 is best.
    critical_difference : float
        The smallest significant difference between two mean ranks.
    pvalues : frame of shape (n_methods, n_methods)
    """

    ranks: pd.Series
    critical_difference: float
    pvalues: pd.DataFrame


def friedman(scores: ArrayLike | Frame) -> Result:
    """Run Friedman's test that all methods have the same mean rank, corrected for ties.

    Parameters
    ----------
    scores : frame or array of shape (n_sets, n_methods)
        Higher is better.

    Returns
    -------
    Result

    References
    ----------
    Demšar (2006). Statistical comparisons of classifiers over multiple data sets.
    """
    # scipy.stats.friedmanchisquare rejects two methods, and gives NaN if all scores tie.
    ranks = _rank_methods(scores).to_numpy()
    dataset_count, method_count = ranks.shape
    df = method_count - 1
    centred_ranks = ranks - (method_count + 1) / 2
    between_methods = (centred_ranks.sum(axis=0) ** 2).sum()
    statistic = divide_with_tolerance(df * between_methods, (centred_ranks**2).sum())
    kendall_w = statistic / (dataset_count * df)
    return Result("Friedman", statistic, compute_chi2_pvalue(statistic, df), (df,), kendall_w)


def iman_davenport(scores: ArrayLike | Frame) -> Result:
    """Run the F form of Friedman's test. Identical rankings give an infinite statistic.

    Parameters
    ----------
    scores : frame or array of shape (n_sets, n_methods)
        Higher is better.

    Returns
    -------
    Result

    References
    ----------
    Demšar (2006). Statistical comparisons of classifiers over multiple data sets.
    """
    dataset_count, method_count = _validate_scores(scores).shape
    kendall_w = friedman(scores).effect or 0.0
    statistic = divide_with_tolerance((dataset_count - 1) * kendall_w, 1 - kendall_w)
    df = method_count - 1, (method_count - 1) * (dataset_count - 1)
    return Result("Iman-Davenport", statistic, compute_f_pvalue(statistic, df), df, kendall_w)


def nemenyi(scores: ArrayLike | Frame, alpha: float = 0.05) -> Ranking:
    """Run Nemenyi's post-hoc test on all pairs of mean ranks.

    Parameters
    ----------
    scores : frame or array of shape (n_sets, n_methods)
        Higher is better.
    alpha : float
        The significance level.

    Returns
    -------
    Ranking

    References
    ----------
    Demšar (2006). Statistical comparisons of classifiers over multiple data sets.
    """
    alpha = check_range("alpha", alpha, 1e-9, 0.5)
    ranks = _rank_methods(scores)
    dataset_count, method_count = ranks.shape
    mean_ranks = ranks.mean()
    distribution = scipy.stats.studentized_range(method_count, np.inf)
    standard_error = sqrt(method_count * (method_count + 1) / (12 * dataset_count))
    critical_difference = float(distribution.ppf(1 - alpha) * standard_error)

    rank_values = mean_ranks.to_numpy()
    statistics = abs(rank_values[:, None] - rank_values) / standard_error
    # Each evaluation of `sf` is a numerical integration, so equal statistics share one.
    unique_statistics, inverse = np.unique(statistics, return_inverse=True)
    pvalues = distribution.sf(unique_statistics)[inverse].reshape(statistics.shape)
    methods = mean_ranks.index
    return Ranking(mean_ranks, critical_difference, pd.DataFrame(pvalues, methods, methods))


def wilcoxon(a: ArrayLike, b: ArrayLike) -> Result:
    """Run Wilcoxon's signed-rank test, which is exact up to 25 differences even with ties.

    The statistic is the sum of the ranks where ``a`` exceeds ``b``, and the effect is the median
    difference. Zero differences are dropped.

    Parameters
    ----------
    a : array of shape (n_sets,)
        The first method's scores.
    b : array of shape (n_sets,)
        The second method's scores.

    Returns
    -------
    Result

    References
    ----------
    Demšar (2006). Statistical comparisons of classifiers over multiple data sets.
    """
    if np.shape(a) != np.shape(b):
        raise ValueError(f"Unequal lengths: a has shape {np.shape(a)} and b {np.shape(b)}.")
    a_scores, b_scores = _validate_scores(np.column_stack([a, b])).to_numpy().T
    differences = (a_scores - b_scores).round(_TIE_DECIMALS)
    nonzero_differences = differences[differences != 0]
    ranks = scipy.stats.rankdata(abs(nonzero_differences))
    statistic = float(ranks[nonzero_differences > 0].sum())
    if len(ranks) > _MAX_EXACT_DIFFERENCES:
        # Equal to scipy.stats.wilcoxon(method="asymptotic"), which would rank the values again.
        null_mean, null_deviation = ranks.sum() / 2, sqrt(ranks @ ranks / 4)
        pvalue = compute_normal_pvalue((statistic - null_mean) / null_deviation)
    else:
        pvalue = _compute_exact_signed_rank_pvalue(statistic, ranks)
    return Result("Wilcoxon", statistic, pvalue, (), float(np.median(differences)))


def _compute_exact_signed_rank_pvalue(statistic: float, ranks: Array) -> float:
    """Compute the null distribution by convolution. SciPy's exact method assumes no ties."""
    doubled_ranks = (2 * ranks).astype(int)  # the average rank of a tie may end in .5
    probabilities = np.ones(1)  # indexed by the sum of the doubled ranks with a positive sign
    for rank in doubled_ranks:
        if_negative = np.concatenate([probabilities, np.zeros(rank)])
        if_positive = np.concatenate([np.zeros(rank), probabilities])
        probabilities = (if_negative + if_positive) / 2
    smaller_rank_sum = min(statistic, ranks.sum() - statistic)
    lower_tail = probabilities[: int(2 * smaller_rank_sum) + 1].sum()
    return min(1.0, float(2 * lower_tail))


def holm(pvalues: ArrayLike) -> Array:
    """Adjust p-values by Holm's step-down method, which controls the family-wise error rate.

    Parameters
    ----------
    pvalues : array of shape (n_tests,)
        The unadjusted p-values.

    Returns
    -------
    array of shape (n_tests,)

    References
    ----------
    Holm (1979). A simple sequentially rejective multiple test procedure.
    """
    unadjusted = np.asarray(pvalues, float)
    order = np.argsort(unadjusted)
    remaining_counts = np.arange(len(unadjusted), 0, -1)
    adjusted = np.empty(len(unadjusted))
    adjusted[order] = np.maximum.accumulate(unadjusted[order] * remaining_counts)
    return np.minimum(adjusted, 1)


def holm_wilcoxon(scores: ArrayLike | Frame) -> pd.DataFrame:
    """Run Wilcoxon's test on every pair of methods, with Holm's correction.

    Parameters
    ----------
    scores : frame or array of shape (n_sets, n_methods)
        Higher is better.

    Returns
    -------
    frame
        ``a``, ``b``, ``effect``, ``statistic``, the ``unadjusted`` p-value, and the ``pvalue``
        after Holm's correction.

    References
    ----------
    Demšar (2006). Statistical comparisons of classifiers over multiple data sets.
    """
    table = _validate_scores(scores)
    pairs = list(combinations(table.columns, 2))
    results = [wilcoxon(table[first], table[second]) for first, second in pairs]
    unadjusted = [result.pvalue for result in results]
    return pd.DataFrame(pairs, columns=["a", "b"]).assign(
        effect=[result.effect for result in results],
        statistic=[result.statistic for result in results],
        unadjusted=unadjusted,
        pvalue=holm(unadjusted),
    )


def _rank_methods(scores: ArrayLike | Frame) -> pd.DataFrame:
    """Rank the methods within each data set: 1 is best, and ties get their average rank."""
    return _validate_scores(scores).round(_TIE_DECIMALS).rank(axis=1, ascending=False)


def _validate_scores(scores: ArrayLike | Frame) -> pd.DataFrame:
    table = pd.DataFrame(scores).astype(float)
    if min(table.shape) < 2:
        raise ValueError(
            f"scores has shape {table.shape}; pass at least two data sets and two methods."
        )
    invalid_positions = np.argwhere(~np.isfinite(table.to_numpy()))
    if len(invalid_positions):
        row, column = invalid_positions[0]
        raise ValueError(
            f"The score of method {table.columns[column]!r} on data set {table.index[row]!r} is "
            f"{table.iloc[row, column]}; pass a finite score, or drop that data set or method."
        )
    return table
