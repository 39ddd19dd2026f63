"""Tests of two learners' score differences over repeated train/test splits.

The training sets overlap, so the plain paired t test underestimates the variance. Nadeau and Bengio
(2003) inflate it; Dietterich (1998) and Alpaydin (1999) estimate it from five two-fold splits.
"""

from collections.abc import Callable
from math import sqrt

import numpy as np
from numpy.typing import ArrayLike

from competent._utils.types import TIE_TOLERANCE, Array, CVSpec, Estimator, InputData
from competent.stats._distributions import (
    compute_critical_t,
    compute_f_pvalue,
    compute_t_pvalue,
    divide_with_tolerance,
)
from competent.stats._result import Result


def score_differences(
    a: Estimator,
    b: Estimator,
    X: InputData,
    y: ArrayLike,
    cv: CVSpec = "5x2",
    *,
    groups: ArrayLike | None = None,
    scoring: str | Callable[..., float] | None = None,
    n_jobs: int | None = None,
    random_state: int = 0,
) -> Array:
    """Compute one estimator's score minus another's on each of the same splits.

    Parameters
    ----------
    a : estimator
        The first estimator, unfitted.
    b : estimator
        The second estimator, unfitted.
    X : table
        The features.
    y : array of shape (n_rows,)
        The true labels.
    cv : "5x2", int or splitter
        "5x2" is stratified two-fold cross-validation, repeated five times.
    groups : array of shape (n_rows,), or None
        Group labels, for a splitter that takes them.
    scoring : str, scorer or None
        As in scikit-learn.
    n_jobs : int or None
        The number of parallel fits.
    random_state : int
        The seed of the "5x2" splits.

    Returns
    -------
    array of shape (n_splits,)
    """
    from sklearn.model_selection import RepeatedStratifiedKFold, check_cv, cross_val_score

    if isinstance(cv, str) and cv == "5x2":
        if groups is not None:
            raise ValueError("cv='5x2' does not support groups; pass a group splitter as cv.")
        cv = RepeatedStratifiedKFold(n_splits=2, n_repeats=5, random_state=random_state)
    splits = list(check_cv(cv, y, classifier=True).split(X, y, groups))

    def compute_scores(estimator: Estimator) -> Array:
        return cross_val_score(
            estimator, X, y, cv=splits, scoring=scoring, n_jobs=n_jobs, error_score="raise"
        )

    return compute_scores(a) - compute_scores(b)


def resampled_t(
    differences: ArrayLike,
    test_ratio: float | None = None,
    corrected: bool = True,
    confidence: float = 0.95,
) -> Result:
    """Run the paired t test, corrected for overlapping training sets.

    Parameters
    ----------
    differences : array of shape (n_splits,)
        From ``score_differences``.
    test_ratio : float or None
        The number of test rows divided by the number of training rows: 1/9 for ten folds.
    corrected : bool
        Whether to apply the correction. The uncorrected test rejects far too often.
    confidence : float
        The confidence level of the interval.

    Returns
    -------
    Result

    References
    ----------
    Nadeau and Bengio (2003). Inference for the generalization error.
    """
    values = _validate_differences(differences).ravel()
    variance_factor = 1 / len(values)
    if corrected:
        if test_ratio is None or not test_ratio > 0:
            raise ValueError(
                f"test_ratio={test_ratio}; pass test rows / training rows, such as 1/9."
            )
        variance_factor += test_ratio
    variance = _discard_rounding_error(values.var(ddof=1), values)
    mean = values.mean()
    return _run_t_test(
        "corrected resampled t" if corrected else "resampled t",
        numerator=mean,
        standard_error=sqrt(variance * variance_factor),
        df=len(values) - 1,
        effect=mean,
        confidence=confidence,
    )


def five_by_two_t(differences: ArrayLike, confidence: float = 0.95) -> Result:
    """Run Dietterich's 5x2cv t test.

    Parameters
    ----------
    differences : array of shape (10,) or (5, 2)
        Ordered by repetition and then by fold, as ``score_differences`` returns them.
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
    values = _reshape_five_by_two(differences)
    return _run_t_test(
        "5x2cv t",
        numerator=values[0, 0],  # the test is defined on the first difference, not on the mean
        standard_error=_compute_pooled_deviation(values),
        df=len(values),
        effect=values.mean(),
        confidence=confidence,
    )


def five_by_two_f(differences: ArrayLike, confidence: float = 0.95) -> Result:
    """Run Alpaydin's 5x2cv F test, which weights all ten differences equally.

    Parameters
    ----------
    differences : array of shape (10,) or (5, 2)
        Ordered by repetition and then by fold, as ``score_differences`` returns them.
    confidence : float
        The confidence level of the interval.

    Returns
    -------
    Result

    References
    ----------
    Alpaydin (1999). Combined 5x2 cv F test for comparing supervised classification learning
    algorithms.
    """
    values = _reshape_five_by_two(differences)
    # Divide before squaring: the variance of small scores would fall below the tolerance for zero.
    root_mean_square = sqrt(np.mean(values**2))
    statistic = divide_with_tolerance(root_mean_square, _compute_pooled_deviation(values)) ** 2
    df = values.size, len(values)
    t_test = five_by_two_t(values, confidence)
    pvalue = compute_f_pvalue(statistic, df)
    return Result("5x2cv F", statistic, pvalue, df, t_test.effect, t_test.interval)


def _run_t_test(
    name: str, *, numerator: float, standard_error: float, df: int, effect: float, confidence: float
) -> Result:
    statistic = divide_with_tolerance(numerator, standard_error)
    half_width = standard_error * compute_critical_t(confidence, df)
    interval = float(effect - half_width), float(effect + half_width)
    return Result(name, statistic, compute_t_pvalue(statistic, df), (df,), float(effect), interval)


def _reshape_five_by_two(differences: ArrayLike) -> Array:
    values = _validate_differences(differences)
    if values.shape not in ((10,), (5, 2)):
        raise ValueError(f"differences has shape {values.shape}; 5x2cv needs (5, 2) or (10,).")
    return values.reshape(5, 2)


def _compute_pooled_deviation(values: Array) -> float:
    """Return the root of the mean variance within repetitions; ``values`` has shape (5, 2)."""
    return sqrt(_discard_rounding_error(values.var(axis=1, ddof=1).mean(), values))


def _discard_rounding_error(variance: float, values: Array) -> float:
    """Return 0 for a negligible variance. The test is relative, since a score may have any unit."""
    return float(variance) if variance > TIE_TOLERANCE * np.mean(values**2) else 0.0


def _validate_differences(differences: ArrayLike) -> Array:
    values = np.asarray(differences, float)
    if values.size < 2:
        raise ValueError(f"differences has size {values.size}; pass at least two splits.")
    if not np.isfinite(values).all():
        raise ValueError("differences contains NaN or infinity; pass a finite value per split.")
    return values
