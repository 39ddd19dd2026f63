"""No label affects the hyperparameters behind its own held-out prediction."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax, softmax
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import ShuffleSplit

from competent import DynamicClassifier, Selector
from competent._numerics.tuning import LeaveFoldOutSearch
from competent._pool.learners.boosting import Boosting
from competent._pool.learners.linear import Logistic, RidgeRegression
from competent._pool.learners.network import Network
from competent._pool.learners.temperature_scaling import fit_temperatures
from competent._pool.preset_trainer import PresetTrainer
from competent._pool.training_data import TrainingData
from competent._uncertainty.calibration_set import CalibrationSet
from competent._utils.deadline import NO_DEADLINE
from competent.auto import Leaves


def make_problem(X, y, cv=3, task="classification"):
    data = TrainingData.from_input(X, y, None, None, None, 0, task)
    return PresetTrainer("default", data, cv, None, NO_DEADLINE).problem


def find_best_step(losses, stopping_rounds, improvement_ratio):
    best_step, best_loss = 0, np.inf
    for step, loss in enumerate(losses, 1):
        if loss < best_loss * improvement_ratio:
            best_step, best_loss = step, loss
        if step - best_step > stopping_rounds:
            break
    return best_step


@pytest.mark.parametrize("stopping_rounds", [0, 3])
@pytest.mark.parametrize("seed", range(5))
def test_each_search_equals_early_stopping_on_the_other_folds(seed, stopping_rounds):
    losses = 50 + np.random.default_rng(seed).normal(-0.1, 1, (40, 4)).cumsum(axis=0)
    search = LeaveFoldOutSearch(4, stopping_rounds, 0.999)
    for fold_losses in losses:
        search.record_losses(fold_losses)
    curves = [np.delete(losses, fold, axis=1).sum(axis=1) for fold in range(4)] + [losses.sum(1)]
    assert_array_equal(
        search.best_steps, [find_best_step(curve, stopping_rounds, 0.999) for curve in curves]
    )


@pytest.mark.parametrize("task", ["classification", "regression"])
@pytest.mark.parametrize("learner_name", ["linear", "boosting", "network"])
def test_test_labels_of_a_single_split_do_not_change_their_own_predictions(learner_name, task):
    """No member trains on the test rows here, so only tuning could carry their labels."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(120, 3))
    y = X[:, 0] + 0.3 * rng.normal(size=120)
    y = y > 0 if task == "classification" else y
    learner = {
        "linear": Logistic() if task == "classification" else RidgeRegression(),
        "boosting": Boosting(leaf_count=6, feature_fraction=1.0),
        "network": Network((8,)),
    }[learner_name]
    problem = make_problem(X, y, ShuffleSplit(1, test_size=0.4, random_state=0), task)
    labels, rows = problem.labels.copy(), problem.folds[0].test
    labels[rows] = 1 - labels[rows] if task == "classification" else -labels[rows]
    before, after = (
        learner.cross_fit(variant, 0, NO_DEADLINE).fold_predictions
        for variant in (problem, problem.with_labels(labels))
    )
    assert_array_equal(before[0], after[0])
    assert not np.allclose(before[1], after[1])


def test_each_fold_is_scaled_by_the_temperature_of_the_other_folds():
    rng = np.random.default_rng(0)
    y, tests = rng.integers(3, size=90), np.arange(90).reshape(3, 30)
    scores = rng.normal(size=(90, 3)) + np.eye(3)[y] * np.repeat([0.3, 1, 2], 30)[:, None]

    def fit_factor(rows):
        def log_loss(factor):
            return -log_softmax(factor * scores[rows], axis=1)[np.arange(len(rows)), y[rows]].sum()

        return minimize_scalar(log_loss, bounds=(0.05, 90)).x

    factor, held_out = fit_temperatures([scores[rows] for rows in tests], y, np.ones(90))
    assert factor == pytest.approx(fit_factor(np.arange(90)), rel=0.01)
    for fold, rows in enumerate(tests):
        other_factor = fit_factor(np.delete(tests, fold, axis=0).ravel())
        assert_allclose(held_out[fold], softmax(other_factor * scores[rows], axis=1), atol=0.005)


def get_held_out_predictions(model):
    """Return the predictions on which the model is calibrated, and their encoded targets."""
    ensemble = model.ensemble_.ensure_calibrated()
    calibration_set = CalibrationSet.from_evidence(ensemble.evidence, None)
    return ensemble.calibrator.held_out.label, calibration_set.y


def make_noise(row_count, column_count, member_count, seed):
    rng = np.random.default_rng(seed)
    outputs = {f"member {index}": rng.random(row_count) for index in range(member_count)}
    return rng.normal(size=(row_count, column_count)), rng.permutation(row_count) % 2, outputs


@pytest.mark.parametrize(
    ("params", "column_count", "member_count", "fit_count"),
    [
        ({"region": Leaves(n_trees=20)}, 100, 3, 6),
        pytest.param({}, 8, 3, 20, marks=pytest.mark.slow),
        pytest.param({}, 8, 60, 20, marks=pytest.mark.slow),
        ({"method": "lao", "k": "auto"}, 8, 20, 20),
    ],
    ids=["wide", "narrow", "many members", "tuned k"],
)
def test_held_out_accuracy_on_noise_is_chance(params, column_count, member_count, fit_count):
    accuracies = []
    for seed in range(fit_count):
        model = Selector(**params).fit(*make_noise(150, column_count, member_count, seed))
        labels, y = get_held_out_predictions(model)
        accuracies.append(np.mean(labels == y))
    standard_error = 0.05 / np.sqrt(fit_count)  # cross-validated accuracy on 150 rows
    assert np.mean(accuracies) < 0.5 + 2.5 * standard_error


def test_noise_in_a_wide_table_is_rarely_corrected():
    steps = [Selector().fit(*make_noise(150, 100, 3, seed)).fusion_.step_ for seed in range(8)]
    assert np.count_nonzero(steps) <= 3


@pytest.mark.slow
def test_held_out_error_of_a_wide_regression_on_noise_is_not_below_the_true_error():
    ratios = []
    for seed in range(4):
        X, _, outputs = make_noise(1100, 100, 3, seed)
        y = np.random.default_rng(seed + 100).normal(size=1100)
        model = Selector(task="regression", region=Leaves(n_trees=20))
        model.fit(X[:100], y[:100], {name: values[:100] for name, values in outputs.items()})
        predictions, held_out_y = get_held_out_predictions(model)
        held_out_error = np.mean((predictions - held_out_y) ** 2) / held_out_y.var()
        new_predictions = model.predict(
            X[100:], {name: values[100:] for name, values in outputs.items()}
        )
        ratios.append(held_out_error / (np.mean((new_predictions - y[100:]) ** 2) / y[100:].var()))
    assert np.mean(ratios) > 0.93


@pytest.mark.slow
@pytest.mark.parametrize(("row_count", "column_count"), [(150, 8), (150, 100)])
def test_default_pool_states_chance_on_noise(row_count, column_count):
    reliabilities = []
    for seed in range(12):
        X, y, _ = make_noise(row_count, column_count, 0, seed)
        new_rows = make_noise(300, column_count, 0, seed + 100)[0]
        reliabilities.append(DynamicClassifier().fit(X, y).decide(new_rows).reliability.mean())
    assert np.mean(reliabilities) < 0.54


@pytest.mark.parametrize(("majority_count", "expected"), [(54, 0.5), (90, 0.894)])
def test_a_majority_that_chance_explains_adds_no_reliability(majority_count, expected):
    """The lead of 40 rows has a chi-squared statistic of 64, so it shrinks by 1/64."""
    y, outputs = np.arange(100) < majority_count, {"constant": np.ones(100, bool)}
    reliability = Selector("majority").fit(None, y, outputs).decide(None, outputs).reliability
    assert_allclose(reliability, expected, atol=0.012)


def test_two_rows_of_evidence_can_be_calibrated():
    X, y = np.array([[0.0], [1.0]]), np.array([0, 1])
    model = DynamicClassifier([LogisticRegression().fit(X, y)], cv="prefit").fit(X, y)
    reliability = model.decide(X).reliability
    assert ((reliability >= 0) & (reliability <= 1)).all()
