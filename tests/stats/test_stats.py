"""Statistical tests and intervals against worked examples, SciPy, statsmodels and simulation."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
import scipy.stats
from pytest import approx
from sklearn.naive_bayes import GaussianNB
from statsmodels.stats import contingency_tables, multitest, proportion

from competent import stats
from examples import CORRECTNESS

Y = np.ones(20, int)
A, B, C = CORRECTNESS.T.astype(int)
DIFFERENCES = [(0.02, 0.04), (0.01, 0.03), (0.05, 0.01), (0, 0.02), (0.03, -0.01)]
SCORES = [(90, 85, 80), (82, 80, 75), (70, 74, 63), (95, 89, 86), (88, 81, 84), (77, 76, 66)]


@pytest.mark.parametrize(
    ("result", "expected"),
    [
        (stats.error(Y, A), (0.2, 0.080658, 0.416017)),
        (stats.error(Y, A, "normal"), (0.2, 0.024695, 0.375305)),
        (stats.error(Y, A, "clopper-pearson"), (0.2, 0.057334, 0.436614)),
        (stats.error(Y, Y), (0, 0, 0.161125)),
        (stats.error(Y, Y, "normal"), (0, 0, 0)),
        (stats.error(Y, Y, "clopper-pearson"), (0, 0, 0.168433)),
        (stats.mcnemar(Y, A, C, exact=False), (3.125, 0.077100)),
        (stats.mcnemar(Y, A, C), (1, 0.0703125)),
        (stats.mcnemar(Y, C, A), (1, 0.0703125)),
        (stats.mcnemar([1] * 12, [1] * 10 + [0] * 2, [0] * 10 + [1] * 2), (2, 0.038574)),
        (stats.mcnemar([1, 1], [1, 0], [0, 1], exact=False), (0, 1)),
        (stats.two_proportions(Y, A, C), (1.988981, 0.046703)),
        (stats.cochran_q(Y, A, B, C), (5.6, 0.060810)),
        (stats.looney_f(Y, A, B, C), (3.093023, 0.056947)),
        (stats.resampled_t(DIFFERENCES, corrected=False), (3.464102, 0.007115)),
        (stats.resampled_t(DIFFERENCES, 1 / 2), (1.414214, 0.190947)),
        (stats.resampled_t([0.01, 0.03] * 5, 1 / 9), (4.129483, 0.002562)),
        (stats.resampled_t([0.1] * 5, 1 / 4), (np.inf, 0)),
        (stats.five_by_two_t(DIFFERENCES), (0.953463, 0.384142)),
        (stats.five_by_two_f(DIFFERENCES), (1.590909, 0.317378)),
        (stats.friedman(SCORES), (8.333333, 0.015504)),
        (stats.friedman([(3, 2, 1)] * 4), (8, 0.018316)),
        (stats.iman_davenport(SCORES), (11.363636, 0.002663)),
        (stats.iman_davenport([(3, 2, 1)] * 4), (np.inf, 0)),
    ],
)
def test_results_match_the_worked_examples(result, expected):
    assert tuple(result) == approx(expected, abs=1e-6)


def test_post_hoc_tests_match_the_worked_example():
    ranking = stats.nemenyi(SCORES)
    assert ranking.ranks.tolist() == approx([7 / 6, 2, 17 / 6])
    assert ranking.critical_difference == approx(1.353136, abs=1e-6)
    assert ranking.pvalues.loc[0, 2] < 0.05 < ranking.pvalues.loc[0, 1]
    pairs = stats.holm_wilcoxon(SCORES)
    assert pairs["unadjusted"].tolist() == approx([0.15625, 0.03125, 0.09375])
    assert pairs["pvalue"].tolist() == approx([0.1875, 0.09375, 0.1875])


@pytest.mark.parametrize("labels", [A, Y, 0 * Y])
def test_identical_models_do_not_differ(labels):
    equal_scores, zeros = np.ones((5, 3)), np.zeros(10)
    results = [
        stats.mcnemar(Y, labels, labels),
        stats.two_proportions(Y, labels, labels),
        stats.cochran_q(Y, labels, labels),
        stats.looney_f(Y, labels, labels),
        stats.resampled_t(zeros, 1),
        stats.five_by_two_t(zeros),
        stats.five_by_two_f(zeros),
        stats.friedman(equal_scores),
        stats.iman_davenport(equal_scores),
        stats.wilcoxon(zeros, zeros),
    ]
    assert [tuple(result) for result in results] == [(0, 1)] * 10


@pytest.mark.parametrize("unit", [1e-9, 4e-5, 1e6])
def test_five_by_two_f_does_not_depend_on_the_unit(unit):
    result = stats.five_by_two_f(np.array(DIFFERENCES) * unit)
    assert tuple(result) == approx(tuple(stats.five_by_two_f(DIFFERENCES)))


@pytest.mark.parametrize("seed", range(8))
def test_results_match_scipy_and_statsmodels(seed):
    rng = np.random.default_rng(seed)
    y = np.ones(60, int)  # so a label of 1 is also a correct prediction
    labels = (rng.random((60, 4)) < rng.uniform(0.4, 0.9, 4)).astype(int)
    expected = contingency_tables.cochrans_q(labels)
    assert tuple(stats.cochran_q(y, *labels.T)) == approx((expected.statistic, expected.pvalue))

    a, b = labels.T[:2]
    contingency_table = np.bincount(2 * a + b, minlength=4).reshape(2, 2)
    expected = contingency_tables.mcnemar(contingency_table)
    assert stats.mcnemar(y, a, b).pvalue == approx(expected.pvalue)
    unpaired = stats.two_proportions(y, a, b)
    assert tuple(unpaired) == approx(proportion.proportions_ztest([a.sum(), b.sum()], 60))
    expected = proportion.confint_proportions_2indep(a.sum(), 60, b.sum(), 60, "newcomb")
    assert unpaired.interval == approx(expected)
    for interval, statsmodels_method in [("wilson", "wilson"), ("clopper-pearson", "beta")]:
        expected = proportion.proportion_confint(60 - a.sum(), 60, method=statsmodels_method)
        assert stats.error(y, a, interval)[1:] == approx(expected)

    tied_scores = rng.integers(0, 6, (40, 4))
    expected = scipy.stats.friedmanchisquare(*tied_scores.T)
    assert tuple(stats.friedman(tied_scores)) == approx(tuple(expected))
    first, second = rng.random((15, 2)).T
    expected = scipy.stats.wilcoxon(first, second)
    assert stats.wilcoxon(first, second).pvalue == approx(expected.pvalue)
    large_samples = rng.integers(0, 30, (2, 50))
    expected = scipy.stats.wilcoxon(*large_samples, method="approx")
    assert stats.wilcoxon(*large_samples).pvalue == approx(expected.pvalue)

    pvalues = first / 5
    assert stats.holm(pvalues) == approx(multitest.multipletests(pvalues, method="holm")[1])
    expected = scipy.stats.ttest_rel(first, second)
    result = stats.resampled_t(first - second, corrected=False)
    assert (*result, *result.interval) == approx((*expected, *expected.confidence_interval()))


def compute_accuracy_difference(X, y, train, test):
    """Compare two learners that threshold the first and the second feature at its mean."""
    predictions = X[test, :2] > X[train, :2].mean(axis=0)
    first_accuracy, second_accuracy = (predictions == y[test, None]).mean(axis=0)
    return first_accuracy - second_accuracy


@pytest.mark.slow
def test_type_one_error_rates_are_controlled():
    """All features are equally informative, so every null hypothesis is true."""
    rng = np.random.default_rng(0)
    rejections, covers_zero = [], []
    for _ in range(400):
        y = np.arange(300) % 2
        X = rng.normal(size=(300, 3)) + y[:, None]
        compute_difference = partial(compute_accuracy_difference, X, y)
        folds = np.split(rng.permutation(300), 10)
        ten_fold = [compute_difference(np.setdiff1d(np.arange(300), fold), fold) for fold in folds]
        holdouts = [compute_difference(*np.split(rng.permutation(300), [200])) for _ in range(30)]
        halves = [np.split(rng.permutation(300), 2) for _ in range(5)]
        five_by_two = [(compute_difference(a, b), compute_difference(b, a)) for a, b in halves]
        labels = (X > 0.5).T.astype(int)
        scores = rng.random((12, 4))
        mcnemar = stats.mcnemar(y, *labels[:2])
        pvalues = [
            stats.holm_wilcoxon(scores)["pvalue"].min(),
            stats.resampled_t(ten_fold, 1 / 9).pvalue,
            stats.resampled_t(holdouts, 1 / 2).pvalue,
            stats.five_by_two_t(five_by_two).pvalue,
            stats.five_by_two_f(five_by_two).pvalue,
            mcnemar.pvalue,
            stats.cochran_q(y, *labels).pvalue,
            stats.looney_f(y, *labels).pvalue,
            stats.friedman(scores).pvalue,
            stats.iman_davenport(scores).pvalue,
            stats.resampled_t(holdouts, corrected=False).pvalue,
        ]
        rejections.append(np.array(pvalues) < 0.05)
        covers_zero.append(mcnemar.interval[0] <= 0 <= mcnemar.interval[1])
    *default_rates, uncorrected_rate = np.mean(rejections, axis=0)
    assert max(default_rates) < 0.08  # 0.05 plus the sampling error of 400 trials
    assert uncorrected_rate > 0.5
    assert np.mean(covers_zero) > 0.92


def test_score_differences_use_the_same_splits():
    X = np.random.default_rng(0).normal(size=(40, 2))
    assert stats.score_differences(GaussianNB(), GaussianNB(), X, X[:, 0] > 0).tolist() == [0] * 10


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: stats.mcnemar(Y, A, B[:5]), "Unequal lengths: model 2"),
        (lambda: stats.mcnemar(["a", None], ["a", "b"], ["a", "b"]), "y has a missing label"),
        (lambda: stats.mcnemar(Y, A, B.astype(str)), "both as text"),
        (lambda: stats.mcnemar(Y, A, B / 2), "not probabilities"),
        (lambda: stats.cochran_q(Y, A), "2 or more models, got 1"),
        (lambda: stats.error([], []), "one label per row"),
        (lambda: stats.resampled_t([0.1, 0.2]), "test_ratio"),
        (
            lambda: stats.friedman(pd.DataFrame({"a": [1, None], "b": [1, 2]}, ["s", "t"])),
            "'a' on data set 't'",
        ),
    ],
)
def test_invalid_input_is_named_in_the_error(call, message):
    with pytest.raises(ValueError, match=message):
        call()
