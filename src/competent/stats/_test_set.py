"""Tests and intervals for models that predicted the same test set.

Each test takes the true labels and then each model's labels. Dietterich (1998) compares the tests
for two models; Cochran's Q and Looney's F extend the comparison to several.
"""

from collections.abc import Sequence
from math import hypot, sqrt
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import betaincinv

from competent._numerics.label_predictions import check_model_count, correctness
from competent._utils.validation import check_choice
from competent.stats._distributions import (
    compute_chi2_pvalue,
    compute_critical_z,
    compute_f_pvalue,
    compute_normal_pvalue,
    compute_sign_test_pvalue,
    compute_upper_level,
    divide_with_tolerance,
)
from competent.stats._result import Result


class ErrorRate(NamedTuple):
    """An error rate with its confidence interval.

    Attributes
    ----------
    error, low, high : float
    """

    error: float
    low: float
    high: float


def error(
    y: ArrayLike, predicted: ArrayLike, interval: str = "wilson", confidence: float = 0.95
) -> ErrorRate:
    """Compute the error rate and its confidence interval.

    Parameters
    ----------
    y : array of shape (n_rows,)
        The true labels.
    predicted : array of shape (n_rows,)
        The model's labels.
    interval : {"wilson", "normal", "clopper-pearson"}
        The method of the interval.
    confidence : float
        The confidence level of the interval.

    Returns
    -------
    ErrorRate
    """
    is_correct = correctness(y, predicted)
    row_count = len(is_correct)
    error_rate = float(np.count_nonzero(~is_correct) / row_count)
    return ErrorRate(error_rate, *proportion_interval(error_rate, row_count, interval, confidence))


def proportion_interval(
    rate: float, n: float, interval: str = "wilson", confidence: float = 0.95
) -> tuple[float, float]:
    """Compute the confidence interval of a binomial proportion.

    Parameters
    ----------
    rate : float
        The observed proportion.
    n : float
        The number of trials. Neither it nor ``rate * n`` has to be an integer.
    interval : {"wilson", "normal", "clopper-pearson"}
        The method of the interval.
    confidence : float
        The confidence level of the interval.

    Returns
    -------
    low, high : float

    References
    ----------
    Wilson (1927). Probable inference, the law of succession, and statistical inference.
    """
    check_choice("interval", interval, ["wilson", "normal", "clopper-pearson"])
    if interval == "clopper-pearson":
        return _compute_clopper_pearson_interval(rate, n, confidence)
    critical_z = compute_critical_z(confidence)
    # Wilson's interval shrinks the centre towards 1/2. With no shrinkage it is the normal one.
    shrinkage = critical_z * critical_z / n if interval == "wilson" else 0
    centre = rate + shrinkage / 2
    half_width = critical_z * sqrt(rate * (1 - rate) / n + shrinkage / (4 * n))
    low = (centre - half_width) / (1 + shrinkage)
    high = (centre + half_width) / (1 + shrinkage)
    return float(max(low, 0)), float(min(high, 1))


def _compute_clopper_pearson_interval(
    rate: float, trial_count: float, confidence: float
) -> tuple[float, float]:
    upper_level = compute_upper_level(confidence)
    success_count = rate * trial_count
    failure_count = trial_count - success_count
    low = betaincinv(success_count, failure_count + 1, 1 - upper_level) if rate > 0 else 0
    high = betaincinv(success_count + 1, failure_count, upper_level) if rate < 1 else 1
    return float(low), float(high)


def mcnemar(
    y: ArrayLike, a: ArrayLike, b: ArrayLike, exact: bool = True, confidence: float = 0.95
) -> Result:
    """Run McNemar's test that two models are equally accurate.

    Parameters
    ----------
    y : array of shape (n_rows,)
        The true labels.
    a : array of shape (n_rows,)
        The first model's labels.
    b : array of shape (n_rows,)
        The second model's labels.
    exact : bool
        If True, use the binomial test, whose statistic is the smaller of the two discordant
        counts. If False, use the chi-square form with continuity correction.
    confidence : float
        The confidence level of the interval.

    Returns
    -------
    Result
        Its interval is Bonett and Price's for paired proportions.

    References
    ----------
    Dietterich (1998). Approximate statistical tests for comparing supervised classification
    learning algorithms.

    Examples
    --------
    >>> from competent import stats
    >>> result = stats.mcnemar([1] * 12, [1] * 10 + [0] * 2, [0] * 10 + [1] * 2)
    >>> round(result.pvalue, 4)
    0.0386
    """
    is_a_correct, is_b_correct = correctness(y, a, b).T
    row_count = len(is_a_correct)
    win_count = int(np.count_nonzero(is_a_correct & ~is_b_correct))
    loss_count = int(np.count_nonzero(is_b_correct & ~is_a_correct))
    effect = (win_count - loss_count) / row_count
    interval = _compute_bonett_price_interval(win_count, loss_count, row_count, confidence)
    if exact:
        pvalue = compute_sign_test_pvalue(win_count, loss_count)
        statistic = float(min(win_count, loss_count))
        return Result("exact McNemar", statistic, pvalue, (), effect, interval)
    corrected_difference = max(abs(win_count - loss_count) - 1, 0)
    statistic = divide_with_tolerance(corrected_difference**2, win_count + loss_count)
    return Result("McNemar", statistic, compute_chi2_pvalue(statistic, 1), (1,), effect, interval)


def _compute_bonett_price_interval(
    win_count: int, loss_count: int, row_count: int, confidence: float
) -> tuple[float, float]:
    """Return the Wald interval of the paired difference after adding one win and one loss."""
    adjusted_count = row_count + 2
    centre = (win_count - loss_count) / adjusted_count
    discordant_rate = (win_count + loss_count + 2) / adjusted_count
    standard_error = sqrt((discordant_rate - centre**2) / adjusted_count)
    half_width = compute_critical_z(confidence) * standard_error
    return max(centre - half_width, -1), min(centre + half_width, 1)


def two_proportions(y: ArrayLike, a: ArrayLike, b: ArrayLike, confidence: float = 0.95) -> Result:
    """Run the z test of two accuracies, with Newcombe's interval. It ignores the pairing.

    Parameters
    ----------
    y : array of shape (n_rows,)
        The true labels.
    a : array of shape (n_rows,)
        The first model's labels.
    b : array of shape (n_rows,)
        The second model's labels.
    confidence : float
        The confidence level of the interval.

    Returns
    -------
    Result

    References
    ----------
    Dietterich (1998). Approximate statistical tests for comparing supervised classification
    learning algorithms.
    """
    is_correct = correctness(y, a, b)
    row_count = len(is_correct)
    a_accuracy, b_accuracy = is_correct.mean(axis=0).tolist()
    effect = a_accuracy - b_accuracy
    pooled_accuracy = (a_accuracy + b_accuracy) / 2
    standard_error = sqrt(2 * pooled_accuracy * (1 - pooled_accuracy) / row_count)
    statistic = divide_with_tolerance(effect, standard_error)

    a_low, a_high = proportion_interval(a_accuracy, row_count, "wilson", confidence)
    b_low, b_high = proportion_interval(b_accuracy, row_count, "wilson", confidence)
    low = effect - hypot(a_accuracy - a_low, b_high - b_accuracy)
    high = effect + hypot(a_high - a_accuracy, b_accuracy - b_low)
    pvalue = compute_normal_pvalue(statistic)
    return Result("two proportions", statistic, pvalue, (), effect, (low, high))


def cochran_q(y: ArrayLike, *predictions: ArrayLike) -> Result:
    """Run Cochran's Q test that several models are equally accurate.

    Parameters
    ----------
    y : array of shape (n_rows,)
        The true labels.
    *predictions : arrays of shape (n_rows,)
        Each model's labels.

    Returns
    -------
    Result

    References
    ----------
    Cochran (1950). The comparison of percentages in matched samples.
    """
    anova = _decompose_variance(y, predictions)
    df = len(predictions) - 1
    statistic = divide_with_tolerance(df * anova.between_models, anova.within_rows)
    pvalue = compute_chi2_pvalue(statistic, df)
    return Result("Cochran's Q", statistic, pvalue, (df,), anova.accuracy_range)


def looney_f(y: ArrayLike, *predictions: ArrayLike) -> Result:
    """Run Looney's F test that several models are equally accurate.

    Parameters
    ----------
    y : array of shape (n_rows,)
        The true labels.
    *predictions : arrays of shape (n_rows,)
        Each model's labels.

    Returns
    -------
    Result

    References
    ----------
    Looney (1988). A statistical technique for comparing the accuracies of several classifiers.
    """
    anova = _decompose_variance(y, predictions)
    row_count, model_df = anova.row_count, len(predictions) - 1
    if row_count < 2:
        raise ValueError(f"Looney's F needs at least two rows; y has {row_count}.")
    residual = anova.within_rows * row_count - anova.between_models
    statistic = divide_with_tolerance(anova.between_models * (row_count - 1), residual)
    df = model_df, model_df * (row_count - 1)
    pvalue = compute_f_pvalue(statistic, df)
    return Result("Looney's F", statistic, pvalue, df, anova.accuracy_range)


class _Anova(NamedTuple):
    """Sums of squares of the correctness matrix, scaled to integers so that they are exact."""

    between_models: int  # times n_rows * n_models
    within_rows: int  # times n_models
    row_count: int
    accuracy_range: float


def _decompose_variance(y: ArrayLike, predictions: Sequence[ArrayLike]) -> _Anova:
    check_model_count(predictions, 2)
    is_correct = correctness(y, *predictions)
    row_count, model_count = is_correct.shape
    model_totals = np.count_nonzero(is_correct, axis=0).tolist()  # Python ints cannot overflow
    row_totals = is_correct.sum(axis=1)
    grand_total = sum(model_totals)
    return _Anova(
        between_models=model_count * sum(total**2 for total in model_totals) - grand_total**2,
        within_rows=model_count * grand_total - int(row_totals @ row_totals),
        row_count=row_count,
        accuracy_range=max(model_totals) / row_count - min(model_totals) / row_count,
    )
