"""Each display draws the values that the model computes."""

import matplotlib.pyplot as plt
import numpy as np
import pytest

from competent import DynamicClassifier, evaluate, plot
from examples import make_classifiers, make_splits

(X_TRAIN, Y_TRAIN), _, (X_TEST, Y_TEST) = make_splits()


@pytest.fixture(scope="module")
def model():
    return DynamicClassifier(make_classifiers(), method="las").fit(X_TRAIN, Y_TRAIN)


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def test_risk_at_full_coverage_is_the_error_rate(model):
    curve = plot.RiskCoverageDisplay.from_estimator(model, X_TEST, Y_TEST).ax_.lines[0]
    assert curve.get_xydata()[-1].tolist() == pytest.approx([1, 1 - model.score(X_TEST, Y_TEST)])


def test_calibration_bins_average_to_the_accuracy(model):
    _, curve, *_ = plot.CalibrationDisplay.from_estimator(model, X_TEST, Y_TEST).ax_.lines
    assert np.mean(curve.get_ydata()) == pytest.approx(model.score(X_TEST, Y_TEST))


def test_cost_display_draws_the_cost_curve(model):
    curve = plot.CostDisplay.from_estimator(model).ax_.lines[0]
    assert curve.get_ydata().tolist() == model.cost_curve()["accuracy"].tolist()


def test_trust_display_draws_every_row(model):
    collections = plot.TrustDisplay.from_estimator(model, X_TEST).ax_.collections
    assert sum(len(collection.get_offsets()) for collection in collections) == 150


def test_diversity_display_draws_every_pair(model):
    image = plot.DiversityDisplay.from_estimator(model, X_TEST, Y_TEST).ax_.images[0]
    assert image.get_array().shape == (4, 4)


def test_k_display_draws_each_k(model):
    curve = plot.KDisplay.from_estimator(model, X_TRAIN, Y_TRAIN, k=[1, 5], cv=2).ax_.lines[0]
    assert curve.get_xdata().tolist() == [1, 5]


def test_score_display_labels_every_contender():
    *pool, external = make_classifiers()
    result = evaluate(X_TRAIN, Y_TRAIN, pool, methods=["lao"], against=[external], cv=2)
    labels = plot.ScoreDisplay.from_evaluation(result).ax_.get_yticklabels()
    assert {label.get_text() for label in labels} == set(result.table.index)


def test_critical_difference_bars_join_adjacent_ranks():
    bars = plot.CriticalDifferenceDisplay.from_scores([(4, 3, 2, 1)] * 8).ax_.lines[:3]
    assert [bar.get_xdata().round().tolist() for bar in bars] == [[1, 2], [2, 3], [3, 4]]
