"""Linear models on the dense and sparse features: logistic and ridge regression, SVM, naive Bayes.

Each becomes a network with a single layer, so all run in the same kernel.
"""

from abc import abstractmethod
from dataclasses import dataclass, replace
from time import perf_counter
from typing import ClassVar, Literal

import numpy as np
from scipy import sparse
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.svm import LinearSVC

from competent._inference.models import NetworkEnsemble, NetworkWeights
from competent._numerics.tuning import ALL_FOLDS, LeaveFoldOutSearch
from competent._pool.learners.base import Fold, Learner, LearnerResult, Problem, TrainingSample
from competent._pool.learners.temperature_scaling import fit_temperatures
from competent._utils.deadline import Deadline
from competent._utils.types import Array, Estimator, Matrix

_C_VALUES = 0.05, 0.2, 1.0, 5.0, 25.0, 125.0  # inverse penalties, tried until the loss levels off
_IMPROVEMENT_RATIO = 0.998
_SOLVER_TOLERANCE = 1e-3
_ABSENT_CLASS_SCORE = -30.0  # for a class that a fold's training rows lack

# Heuristics that bound time and memory. Work is rows times nonzero features times classes.
_MAX_FIT_WORK = 3e7
_MAX_TUNING_WORK = 2e7  # beyond it in all folds together, only the first two choose C
_SEARCH_TIME_FRACTION = 0.4
_MAX_VALUE_COUNT = 2e7  # the solvers copy the matrix in float64
_MIN_SAMPLE_ROWS = 4000
_DENSE_SPEEDUP = 8  # of a dense product over a sparse one, for each value
_MIN_DENSITY = 0.15  # from here on the solver gets a dense matrix
_MAX_COEFFICIENTS = 300_000  # beyond it L-BFGS is slow, and the SVM replaces logistic regression

_SVM_C = 0.25
_SVM_DENSE_SCALE = 0.3  # dual coordinate descent converges slowly on features of large norm
_SVM_WORK_FACTOR = 30  # it can afford this multiple of _MAX_FIT_WORK

_BAYES_PSEUDOCOUNT = 0.5  # added to the count of each term in a class of average size
_BAYES_SCORE_DIVISOR = 3  # only shifts the range of temperatures that is searched


class _TunedLinear(Learner):
    """A linear model whose inverse penalty C is chosen by cross-validation."""

    c_values: ClassVar[tuple[float, ...]]

    @abstractmethod
    def _create_solver(self, warm_start: bool) -> Estimator: ...

    @abstractmethod
    def _fit(
        self, solver: Estimator, problem: Problem, fold: Fold, c: float
    ) -> NetworkEnsemble: ...

    def cross_fit(self, problem: Problem, seed: int, deadline: Deadline) -> LearnerResult:
        total_work = len(problem.folds) * problem.row_count * _estimate_row_work(problem)
        tuning_folds = problem.folds if total_work <= _MAX_TUNING_WORK else problem.folds[:2]
        search_deadline = deadline.allot_fraction(_SEARCH_TIME_FRACTION)
        models, best_c = self._search_c(problem, tuning_folds, search_deadline)

        def fit_fold(fold: Fold) -> NetworkEnsemble:
            return self._fit(self._create_solver(warm_start=False), problem, fold, best_c)

        models += problem.map(fit_fold, [*problem.folds[len(tuning_folds) :], problem.full_fold])
        predictions = [
            problem.predict(model, fold.test) for model, fold in zip(models, problem.folds)
        ]
        return LearnerResult(models[-1], predictions)

    def _search_c(
        self, problem: Problem, folds: list[Fold], deadline: Deadline
    ) -> tuple[list[NetworkEnsemble], float]:
        """Return each fold's model at the C that the other folds choose, and the C of all."""
        solvers = [self._create_solver(warm_start=True) for _ in folds]
        search = LeaveFoldOutSearch(len(folds), 0, _IMPROVEMENT_RATIO)
        models_by_c = []
        for c in self.c_values:
            start = perf_counter()
            models = [self._fit(solver, problem, fold, c) for solver, fold in zip(solvers, folds)]
            models_by_c.append(models)
            search.record_losses(list(map(problem.compute_validation_loss, models, folds)))
            if search.is_finished or perf_counter() - start > deadline.remaining_seconds:
                break
        best_indices = search.best_steps - 1
        best_models = [models_by_c[best_indices[fold]][fold] for fold in range(len(folds))]
        return best_models, self.c_values[best_indices[ALL_FOLDS]]


@dataclass(frozen=True)
class Logistic(_TunedLinear):
    """Multinomial logistic regression."""

    c_values = _C_VALUES

    def is_applicable(self, problem: Problem) -> bool:
        return not _has_many_coefficients(problem)

    def _create_solver(self, warm_start: bool) -> Estimator:
        return LogisticRegression(tol=_SOLVER_TOLERANCE, warm_start=warm_start)

    def _fit(self, solver: Estimator, problem: Problem, fold: Fold, c: float) -> NetworkEnsemble:
        sample = _sample_for_solver(problem, fold, _MAX_FIT_WORK)
        weights = fit_linear_classifier(solver, problem, sample, c)
        return NetworkEnsemble.from_encoder(problem.encoder, [weights])


@dataclass(frozen=True)
class RidgeRegression(_TunedLinear):
    """Ridge regression. On the "unclipped" features it extrapolates a trend, as no other does."""

    dense_name: Literal["dense", "unclipped"] = "dense"

    c_values = 0.003, 0.012, *_C_VALUES

    def is_applicable(self, problem: Problem) -> bool:
        # Without numeric features the two variants are the same model.
        return self.dense_name == "dense" or problem.encoder.widths["dense"] > 0

    def _create_solver(self, warm_start: bool) -> Estimator:
        return Ridge(tol=_SOLVER_TOLERANCE)

    def _fit(self, solver: Estimator, problem: Problem, fold: Fold, c: float) -> NetworkEnsemble:
        rows, weights = _sample_for_solver(problem, fold, _MAX_FIT_WORK)
        dense = getattr(problem.encoded, self.dense_name)[rows]
        X, y = _join_features(dense, problem.encoded.sparse[rows]), problem.labels[rows]
        coefficients, intercept = np.zeros(X.shape[1]), np.average(y, weights=weights)
        if np.ptp(y) and X.shape[1]:
            solver.fit(X.astype(float), y, weights * c)
            coefficients, intercept = solver.coef_, solver.intercept_
        layer = _build_layer(coefficients[:, None], np.array([intercept]), dense.shape[1])
        return NetworkEnsemble.from_encoder(problem.encoder, [layer], dense_name=self.dense_name)


@dataclass(frozen=True)
class LinearSVM(Learner):
    """A one-versus-rest support vector machine, for text and for very wide tables."""

    def is_applicable(self, problem: Problem) -> bool:
        return _has_many_coefficients(problem) or bool(problem.encoder.text_encoders)

    def cross_fit(self, problem: Problem, seed: int, deadline: Deadline) -> LearnerResult:
        def fit_fold(fold: Fold) -> NetworkEnsemble:
            solver = LinearSVC(C=_SVM_C, dual=True, tol=0.1, max_iter=50, random_state=seed)
            sample = _sample_for_solver(problem, fold, _SVM_WORK_FACTOR * _MAX_FIT_WORK)
            layer = fit_linear_classifier(solver, problem, sample, dense_scale=_SVM_DENSE_SCALE)
            return NetworkEnsemble.from_encoder(problem.encoder, [layer], apply_softmax=False)

        # On one thread, since liblinear has a single global random state.
        model, fold_scores = replace(problem, n_jobs=None).cross_fit(fit_fold, deadline)
        return _calibrate_scores(problem, model, fold_scores, np.zeros(problem.output_count))


@dataclass(frozen=True)
class SparseNaiveBayes(Learner):
    """Naive Bayes on levels and terms. It is weak alone, but errs on other rows than the rest."""

    def is_applicable(self, problem: Problem) -> bool:
        return bool(problem.encoder.text_encoders)

    def cross_fit(self, problem: Problem, seed: int, deadline: Deadline) -> LearnerResult:
        model, fold_scores = problem.cross_fit(lambda fold: self._fit(problem, fold), deadline)
        class_weights = np.bincount(problem.labels, problem.weights, problem.output_count)
        log_priors = np.log(class_weights / problem.row_count + 1e-12)
        return _calibrate_scores(problem, model, fold_scores, log_priors)

    def _fit(self, problem: Problem, fold: Fold) -> NetworkEnsemble:
        features, class_count = problem.encoded.sparse, problem.output_count
        affordable_rows = _MAX_VALUE_COUNT * problem.row_count / (features.nnz + 1)
        rows, weights = problem.sample_training_rows(fold, max(affordable_rows, _MIN_SAMPLE_ROWS))
        weighted_labels = sparse.csr_array(
            (weights, (np.arange(len(rows)), problem.labels[rows])), (len(rows), class_count)
        )
        counts = (features[rows].sign().T @ weighted_labels).toarray()  # features by classes
        class_shares = (counts.sum(axis=0) + 1) / (counts.sum() + class_count)
        pseudocount = _BAYES_PSEUDOCOUNT * class_count
        feature_totals = counts.sum(axis=1, keepdims=True)
        likelihood_ratios = (counts / class_shares + pseudocount) / (feature_totals + pseudocount)
        layer = NetworkWeights(
            np.log(likelihood_ratios).astype(np.float32) / _BAYES_SCORE_DIVISOR,
            [np.zeros((problem.encoder.widths["dense"], class_count), np.float32)],
            [np.zeros(class_count, np.float32)],
        )
        return NetworkEnsemble.from_encoder(problem.encoder, [layer], apply_softmax=False)


def fit_linear_classifier(
    solver: Estimator,
    problem: Problem,
    sample: TrainingSample,
    c: float = 1.0,
    dense_scale: float = 1.0,
) -> NetworkWeights:
    """Fit ``solver`` with the dense features times ``dense_scale``, and return its weights.

    ``c`` multiplies the sample weights, since ``LogisticRegression`` is deprecating its ``C``.
    """
    rows, weights = sample
    dense = problem.encoded.dense[rows] * dense_scale
    X, y = _join_features(dense, problem.encoded.sparse[rows]), problem.labels[rows]
    classes = np.unique(y)
    coefficients = np.zeros((X.shape[1], problem.output_count))
    intercepts = np.full(problem.output_count, _ABSENT_CLASS_SCORE)
    if len(classes) > 1 and X.shape[1]:
        solver.fit(X, y, weights * c)
        # Two classes have a single score, which is split between them.
        class_factors = np.array([-0.5, 0.5]) if len(classes) == 2 else 1
        coefficients[:, classes] = solver.coef_.T * class_factors
        intercepts[classes] = solver.intercept_ * class_factors
    else:
        intercepts[classes] = np.log(np.bincount(y, weights)[classes] / weights.sum())
    return _build_layer(coefficients, intercepts, dense.shape[1], dense_scale)


def _build_layer(
    coefficients: Array, intercepts: Array, dense_count: int, dense_scale: float = 1.0
) -> NetworkWeights:
    """``coefficients`` has a row for each dense feature, and then for each sparse one."""
    coefficients = coefficients.astype(np.float32)
    dense_coefficients = coefficients[:dense_count] * np.float32(dense_scale)
    sparse_coefficients = coefficients[dense_count:].copy()
    return NetworkWeights(
        sparse_coefficients, [dense_coefficients], [intercepts.astype(np.float32)]
    )


def _calibrate_scores(
    problem: Problem, model: NetworkEnsemble, fold_scores: list[Array], log_priors: Array
) -> LearnerResult:
    """Fit a temperature to the folds' scores, and fold it into the model's weights."""
    test_rows, layer = problem.test_rows, model.networks[0]
    factor, fold_predictions = fit_temperatures(
        fold_scores, problem.labels[test_rows], problem.weights[test_rows], log_priors
    )
    scaled_layer = NetworkWeights(
        factor * layer.embedding,
        [factor * layer.slopes[0]],
        [(factor * layer.offsets[0] + log_priors).astype(np.float32)],
    )
    return LearnerResult(
        NetworkEnsemble.from_encoder(problem.encoder, [scaled_layer]), fold_predictions
    )


def _sample_for_solver(problem: Problem, fold: Fold, max_work: float) -> TrainingSample:
    values_per_row = 1 + problem.encoder.widths["dense"] + _count_sparse_values_per_row(problem)
    affordable_rows = min(max_work / _estimate_row_work(problem), _MAX_VALUE_COUNT / values_per_row)
    return problem.sample_training_rows(fold, max(affordable_rows, _MIN_SAMPLE_ROWS))


def _estimate_row_work(problem: Problem) -> float:
    """Estimate the sparse multiplications for one row in one iteration of a solver."""
    dense_work = problem.encoder.widths["dense"] / _DENSE_SPEEDUP
    feature_work = 1 + dense_work + _count_sparse_values_per_row(problem)
    return feature_work * (problem.objective.score_count + 1)


def _count_sparse_values_per_row(problem: Problem) -> float:
    return problem.encoded.sparse.nnz / problem.row_count


def _has_many_coefficients(problem: Problem) -> bool:
    widths = problem.encoder.widths
    return (widths["dense"] + widths["sparse"]) * problem.output_count > _MAX_COEFFICIENTS


def _join_features(dense: Array, sparse_features: sparse.csr_array) -> Matrix:
    size = len(dense) * (dense.shape[1] + sparse_features.shape[1])
    if dense.size + sparse_features.nnz >= _MIN_DENSITY * size:
        return np.hstack([dense, sparse_features.toarray()])
    return sparse.hstack([sparse.csr_array(dense), sparse_features], "csr", np.float64)
