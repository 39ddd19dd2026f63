"""The presets' learners, against the libraries and formulas that they implement."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.base import clone
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import BernoulliNB, GaussianNB
from sklearn.preprocessing import maxabs_scale
from sklearn.tree import ExtraTreeClassifier

from competent._pool.learners import linear, network
from competent._pool.learners.base import Fold
from competent._pool.learners.estimator import EstimatorLearner, SparseForestRegressor
from competent._pool.learners.forest import RandomizedTrees
from competent._pool.learners.kernel_ridge import KernelRidge
from competent._pool.learners.presets import PRESET_NAMES
from competent._pool.preset_trainer import PresetTrainer
from competent._pool.training_data import TrainingData
from competent._utils.deadline import NO_DEADLINE
from competent.classifiers import Parzen
from examples import make_customers, make_tickets


def make_trainer(X, y, weights=None, preset_name="default", task_name="classification"):
    data = TrainingData.from_input(X, y, weights, None, None, 0, task_name)
    return PresetTrainer(preset_name, data, 3, None, NO_DEADLINE)


def join_features(problem):
    return np.hstack([problem.encoded.dense, problem.encoded.sparse.toarray()])


def predict_network(problem, weights, rows):
    model = network.NetworkEnsemble.from_encoder(problem.encoder, [weights])
    return problem.predict(model, rows)


@pytest.mark.parametrize("make_table", [make_customers, make_tickets])
def test_logistic_regression_matches_scikit_learn(make_table):
    X, y = make_table()
    problem = make_trainer(X, y, 1 + np.arange(len(y)) % 3).problem
    sample = problem.sample_training_rows(problem.full_fold, np.inf)
    solver = LogisticRegression(tol=1e-9)
    weights = linear.fit_linear_classifier(clone(solver), problem, sample, dense_scale=0.5)
    features = join_features(problem)
    features[:, : problem.encoded.dense.shape[1]] *= 0.5
    expected = solver.fit(features, y, problem.weights).predict_proba(features)
    assert_allclose(predict_network(problem, weights, sample.rows), expected, atol=1e-4)


@pytest.mark.parametrize("make_table", [make_customers, make_tickets])
def test_kernel_ridge_solves_the_dual_equations(make_table):
    problem = make_trainer(*make_table()).problem
    learner = KernelRidge(relative_bandwidth=1.0, penalty=0.1)
    expansion = learner.cross_fit(problem, 0, NO_DEADLINE).operation.source
    features = join_features(problem)
    squared_distances = cdist(features, features, "sqeuclidean")
    gram = np.exp(-np.sqrt(squared_distances / expansion.bandwidth**2 + 1e-5))
    targets = np.eye(problem.output_count)[problem.labels]
    priors = targets.mean(axis=0)
    expected = gram @ np.linalg.solve(gram + 0.1 * np.eye(len(gram)), targets - priors) + priors
    scores = problem.predict(expansion, problem.full_fold.train)
    inverse_temperature = expansion.offsets.sum()
    assert_allclose(scores / inverse_temperature, expected, atol=1e-3)


def test_forest_predicts_the_mean_of_its_trees(monkeypatch):
    problem, trees = make_trainer(*make_customers()).problem, []
    fit_tree = ExtraTreeClassifier.fit

    def record_tree(*args, **kwargs):
        trees.append(fit_tree(*args, **kwargs))

    monkeypatch.setattr(ExtraTreeClassifier, "fit", record_tree)
    forest = RandomizedTrees(tree_count=8).cross_fit(problem, 0, NO_DEADLINE).operation
    rows = problem.full_fold.train
    features = problem.predict(forest.source, rows)
    expected = np.mean([tree.predict_proba(features) for tree in trees[-8:]], axis=0)
    assert_allclose(problem.predict(forest, rows), expected, atol=1e-6)


def test_network_gradient_matches_finite_differences():
    problem, rows = make_trainer(*make_customers()).problem, np.arange(16)
    config = network.Network((6, 5), learning_rate=0, weight_decay=0, dropout=0)
    trainer = network._Trainer(config, problem, problem.full_fold, 0)
    trainer.train_batch(rows)

    def compute_log_loss(index, value):
        trainer.averaged.flat[index] = value
        probabilities = predict_network(problem, trainer.get_averaged_weights(), rows)
        return -np.log(probabilities[rows, problem.labels[rows]]).mean()

    expected = []
    for index, value in enumerate(trainer.averaged.flat.tolist()):
        difference = compute_log_loss(index, value + 1e-3) - compute_log_loss(index, value - 1e-3)
        expected.append(difference / 2e-3)
        trainer.averaged.flat[index] = value
    assert_allclose(trainer.gradients.flat, expected, atol=1e-3)


@pytest.mark.parametrize("preset_name", PRESET_NAMES)
def test_out_of_fold_accuracy_on_random_labels_is_chance(preset_name):
    (X, _), rng = make_tickets(240), np.random.default_rng(0)
    towns = [f"t{number}" for number in np.r_[:120, :120]]
    X = X.assign(shop=rng.integers(80, size=240), town=towns)
    y = rng.integers(2, size=240)
    trainer = make_trainer(X, y, preset_name=preset_name)
    for candidate in trainer.get_candidates():
        outputs = candidate.cross_fit(NO_DEADLINE).fold_outputs
        labels = np.concatenate([output.probabilities for output in outputs]).argmax(axis=1)
        assert np.mean(labels == y[trainer.problem.test_rows]) < 0.6, candidate.name


@pytest.mark.parametrize("estimator", [LogisticRegression(), GaussianNB(), Parzen()])
def test_estimator_learner_matches_its_estimator(estimator):
    problem = make_trainer(*make_customers()).problem
    result = EstimatorLearner(estimator).cross_fit(problem, 0, NO_DEADLINE)
    features, fold = problem.encoded.one_hot_features, problem.folds[0]
    fold_model = clone(estimator).fit(features[fold.train], problem.labels[fold.train])
    expected = fold_model.predict_proba(features[fold.test])
    assert_allclose(result.fold_predictions[0], expected, atol=1e-9)
    expected = clone(estimator).fit(features, problem.labels).predict_proba(features)
    assert_allclose(problem.predict(result.operation, problem.full_fold.train), expected, atol=1e-9)


@pytest.mark.parametrize("training_classes", [[1], [0, 2]])
def test_class_absent_from_a_fold_gets_probability_zero(training_classes):
    y = np.arange(60) % 3
    X = np.random.default_rng(0).normal(size=(60, 2)) + y[:, None]
    problem = make_trainer(X, y).problem
    fold = Fold(np.flatnonzero(np.isin(y, training_classes)), np.arange(60))
    operation = EstimatorLearner(GaussianNB())._fit(problem, fold, 0)
    probabilities = problem.predict(operation, fold.test)
    assert_allclose(probabilities.sum(axis=1), 1)
    assert_array_equal(np.flatnonzero(probabilities.any(axis=0)), training_classes)


def test_learners_of_sparse_tables_match_their_estimators():
    X = sparse.random_array((90, 300), density=0.05, rng=0, format="csr")
    y, scaled, rows = X[:, :100].sum(axis=1), maxabs_scale(X), np.arange(90)

    problem = make_trainer(X, y > np.median(y)).problem
    operation = EstimatorLearner(BernoulliNB(), "max_abs").cross_fit(problem, 0, NO_DEADLINE)[0]
    expected = BernoulliNB().fit(scaled, problem.labels).predict_proba(scaled)
    assert_allclose(problem.predict(operation, rows), expected, atol=1e-9)

    problem = make_trainer(X, y, task_name="regression").problem
    forest = RandomForestRegressor(5, max_features="sqrt", random_state=0)
    operation = SparseForestRegressor(forest, "max_abs").cross_fit(problem, 0, NO_DEADLINE)[0]
    expected = forest.fit(scaled, problem.labels).predict(scaled)
    assert_allclose(problem.predict(operation, rows)[:, 0], expected, atol=1e-9)
