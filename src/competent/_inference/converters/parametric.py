"""Converters for linear models, naive Bayes, discriminant analysis and neural networks."""

import numpy as np
from scipy import sparse

from competent._compat import has_log_link
from competent._inference.converters.columns import CategoryTable, NotCompilable, TracedColumns
from competent._inference.converters.links import invert_regression_link, normalize_one_vs_rest
from competent._inference.converters.preprocessing import binarize_columns
from competent._inference.converters.registry import converts
from competent._inference.graph import Operation
from competent._inference.inputs import FIRST_CATEGORY_CODE
from competent._inference.models import ClassifierSupports, Linear, SquaredDistances
from competent._inference.transforms import Apply, Scale
from competent._utils.types import Array, Estimator

LINEAR_CLASSIFIERS = (
    "LinearDiscriminantAnalysis",
    "LinearSVC",
    "LogisticRegression",
    "LogisticRegressionCV",
    "Perceptron",
    "RidgeClassifier",
    "RidgeClassifierCV",
    "SGDClassifier",
)
LINEAR_REGRESSORS = (
    "ARDRegression",
    "BayesianRidge",
    "ElasticNet",
    "ElasticNetCV",
    "HuberRegressor",
    "Lars",
    "Lasso",
    "LassoCV",
    "LassoLars",
    "LinearRegression",
    "LinearSVR",
    "QuantileRegressor",
    "Ridge",
    "RidgeCV",
    "SGDRegressor",
    "TheilSenRegressor",
)
_PAPER_A_CLASSIFIERS = (
    "BinnedNaiveBayes",
    "Fisher",
    "NearestMean",
    "NearestNeighbors",
    "Parzen",
    "Quadratic",
)


def build_linear_scores(model: Estimator, source: Operation) -> Linear:
    """Return ``x @ coef_.T + intercept_``. A binary classifier has a single score."""
    coefficients = model.coef_.toarray() if sparse.issparse(model.coef_) else model.coef_
    return Linear(source, np.atleast_2d(coefficients).T, model.intercept_)


def _expand_binary_scores(scores: Linear, first_class_factor: float = 0.0) -> Linear:
    """Turn a single score ``s`` into ``[first_class_factor * s, s]``; leave several unchanged."""
    if scores.width > 1:
        return scores
    factors = np.array([first_class_factor, 1.0])
    return Linear(scores.source, scores.slopes * factors, scores.offsets * factors)


def build_linear_classifier(model: Estimator, source: Operation) -> Operation:
    """Return the probabilities of one of ``LINEAR_CLASSIFIERS``, or its one-hot prediction."""
    scores = build_linear_scores(model, source)
    if not hasattr(model, "predict_proba"):
        return Apply(_expand_binary_scores(scores), "vote")
    if type(model).__name__ == "SGDClassifier":
        if model.loss == "modified_huber":  # (clip(s, -1, 1) + 1) / 2
            scores = _expand_binary_scores(scores, first_class_factor=-1.0)
            return Apply(Scale(scores, factor=0.5, offset=0.5, low=0, high=1), "shares")
        if scores.width > 1:
            return normalize_one_vs_rest(scores)
    return Apply(_expand_binary_scores(scores), "softmax")


@converts(*LINEAR_CLASSIFIERS)
def _convert_linear_classifier(model: Estimator, columns: TracedColumns) -> Operation:
    return build_linear_classifier(model, columns.numbers(gaps=False))


@converts(*LINEAR_REGRESSORS, "GammaRegressor", "PoissonRegressor", "TweedieRegressor")
def _convert_linear_regressor(model: Estimator, columns: TracedColumns) -> Operation:
    scores = build_linear_scores(model, columns.numbers(gaps=False))
    return invert_regression_link(scores, has_log_link(model))


@converts("MLPClassifier", "MLPRegressor")
def _convert_multilayer_perceptron(model: Estimator, columns: TracedColumns) -> Operation:
    activations = columns.numbers(gaps=False)
    for weights, biases in zip(model.coefs_[:-1], model.intercepts_[:-1]):
        activations = Linear(activations, weights, biases)
        if model.activation != "identity":
            activations = Apply(activations, model.activation)
    scores = Linear(activations, model.coefs_[-1], model.intercepts_[-1])
    if hasattr(model, "classes_"):
        return Apply(_expand_binary_scores(scores), "softmax")
    return invert_regression_link(scores, has_log_link=model.out_activation_ == "exp")


@converts("QuadraticDiscriminantAnalysis")
def _convert_quadratic_discriminant(model: Estimator, columns: TracedColumns) -> Operation:
    """Whiten the input for all classes in one product, then sum each class's squares."""
    whitenings = [
        rotation / np.sqrt(variances)
        for rotation, variances in zip(model.rotations_, model.scalings_)
    ]
    center = model.means_.mean(axis=0)  # subtracted first, to limit cancellation
    offsets = [(center - mean) @ whitening for mean, whitening in zip(model.means_, whitenings)]
    centered = Scale(columns.numbers(gaps=False), center)
    whitened = Linear(centered, np.hstack(whitenings), np.concatenate(offsets))
    ranks = [whitening.shape[1] for whitening in whitenings]
    sum_by_class = np.eye(len(whitenings)).repeat(ranks, axis=0)
    log_determinants = np.array([np.log(variances).sum() for variances in model.scalings_])
    intercepts = np.log(model.priors_) - log_determinants / 2
    return Apply(Linear(Apply(whitened, "square"), -sum_by_class / 2, intercepts), "softmax")


@converts("GaussianNB")
def _convert_gaussian_nb(model: Estimator, columns: TracedColumns) -> Operation:
    means = np.array(model.theta_.T, np.float64, order="C")
    variances = np.array(model.var_.T, np.float64, order="C")
    intercepts = np.log(model.class_prior_) - np.log(variances).sum(axis=0) / 2
    scores = SquaredDistances(columns.numbers(gaps=False), means, -0.5 / variances, intercepts)
    return Apply(scores, "softmax")


@converts("MultinomialNB", "ComplementNB")
def _convert_multinomial_nb(model: Estimator, columns: TracedColumns) -> Operation:
    log_priors = model.class_log_prior_ if type(model).__name__ == "MultinomialNB" else 0.0
    scores = Linear(columns.numbers(gaps=False), model.feature_log_prob_.T, log_priors)
    return Apply(scores, "softmax")


@converts("BernoulliNB")
def _convert_bernoulli_nb(model: Estimator, columns: TracedColumns) -> Operation:
    if model.binarize is None:
        source = columns.numbers(gaps=False)
    else:
        source = binarize_columns(columns, model.binarize)
    log_present = model.feature_log_prob_.T
    log_absent = np.log1p(-np.exp(log_present))
    intercepts = model.class_log_prior_ + log_absent.sum(axis=0)
    return Apply(Linear(source, log_present - log_absent, intercepts), "softmax")


@converts("CategoricalNB")
def _convert_categorical_nb(model: Estimator, columns: TracedColumns) -> Operation:
    tables = [_tabulate_log_likelihoods(table.T) for table in model.feature_log_prob_]
    log_likelihoods = columns.look_up(tables).numbers()
    sum_by_class = np.tile(np.eye(len(model.classes_)), (len(tables), 1))
    return Apply(Linear(log_likelihoods, sum_by_class, model.class_log_prior_), "softmax")


def _tabulate_log_likelihoods(log_likelihoods: Array) -> CategoryTable:
    """The input has shape (n_categories, n_classes). Missing and unknown values are rejected."""
    if not np.isfinite(log_likelihoods).all():
        raise NotCompilable("a category has probability 0 in some class")
    embeddings = np.pad(log_likelihoods, ((FIRST_CATEGORY_CODE, 0), (0, 0)))
    is_rejected = np.arange(len(embeddings)) < FIRST_CATEGORY_CODE
    return CategoryTable(range(len(log_likelihoods)), embeddings, is_rejected)


@converts(*_PAPER_A_CLASSIFIERS, package="competent")
def _convert_paper_a_classifier(model: Estimator, columns: TracedColumns) -> Operation:
    return Apply(ClassifierSupports(columns.numbers(gaps=False), model), "shares")
