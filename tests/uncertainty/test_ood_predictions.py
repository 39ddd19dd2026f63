"""Predictions under distribution shift, in important and in irrelevant columns."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from competent import DynamicClassifier

pytestmark = pytest.mark.filterwarnings("ignore:The columns .* hold almost only missing values")


def make_incomes(row_count, seed):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(row_count, 3))).add_prefix("noise")
    X["income"] = rng.lognormal(10.5, 0.6, row_count)
    X["town"] = rng.choice(["Leeds", "York"], row_count)
    return X, (np.log(X["income"]) + 0.1 * rng.normal(size=row_count) > 10.5).to_numpy()


X_TEST, Y_TEST = make_incomes(1000, 1)


@pytest.fixture(scope="module", params=["auto", "lao"])
def model(request):
    return DynamicClassifier("fast", method=request.param).fit(*make_incomes(1000, 0))


def test_in_distribution_rows_are_answered(model):
    decision = model.decide(X_TEST, 0.05)
    assert decision.far.mean() <= 0.02
    assert decision.coverage > 0.8


@pytest.mark.parametrize("income", [X_TEST["income"] / 1000, X_TEST["income"] * 100, 0, np.nan])
def test_shift_in_an_important_column_causes_abstention(model, income):
    X_shifted = X_TEST.assign(income=income)
    decision = model.decide(X_shifted, 0.05)
    assert decision.coverage < 0.02
    assert decision.reliability.mean() < (decision.label == Y_TEST).mean() + 0.05
    single = model.decide(X_shifted.iloc[3].to_dict(), 0.05)
    assert_allclose(single.reliability, decision.reliability[3:4])
    assert single.far[0]


@pytest.mark.parametrize("change", [{"noise1": np.nan}, {"town": "Oslo"}])
def test_unknown_value_in_an_irrelevant_column_is_ignored(model, change):
    baseline, decision = model.decide(X_TEST), model.decide(X_TEST.assign(**change))
    assert decision.far.mean() <= 0.02
    assert decision.reliability.mean() == pytest.approx(baseline.reliability.mean(), abs=0.02)
    assert (decision.label == Y_TEST).mean() > (baseline.label == Y_TEST).mean() - 0.02


def test_far_rows_get_the_member_mean_and_call_every_member():
    X, y = make_incomes(1000, 0)
    model = DynamicClassifier("fast").fit(X, y)
    X_far = X_TEST.assign(income=X_TEST["income"] / 1000)
    mean = np.mean([member.predict_proba(X_far) for member in model.estimators_], axis=0)
    assert_allclose(model.predict_proba(X_far), mean, atol=1e-6)
    model.set_tolerance(0.05)
    assert model.decide(X_TEST).cost.mean() < 0.9 * sum(model.costs_.values())
    assert_allclose(model.decide(X_far).cost, sum(model.costs_.values()))


def test_recalibration_corrects_label_shift():
    rng = np.random.default_rng(0)

    def make_rows(row_count, positive_share):
        y = (rng.random(row_count) < positive_share) * 1
        return rng.normal(size=(row_count, 3)) + np.outer(y, [1.2, 0, 0]), y

    model = DynamicClassifier("fast").fit(*make_rows(2000, 0.08))
    X, y = make_rows(3000, 0.45)
    accuracy_before = model.score(X, y)
    probabilities = model.recalibrate(*make_rows(1500, 0.45)).predict_proba(X)
    assert probabilities[:, 1].mean() == pytest.approx(0.45, abs=0.03)
    assert_array_equal(model.predict(X), probabilities.argmax(axis=1))
    assert model.score(X, y) > accuracy_before + 0.07


def test_max_error_warns_if_only_one_label_is_answered():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3000, 3))
    y = np.where(X[:, 0] + 1.5 * rng.normal(size=3000) > 2.3, "yes", "no")
    with pytest.warns(UserWarning, match="answering only 'no'"):
        DynamicClassifier("fast").fit(X, y).decide(X, 0.05)
