"""Softmax regression whose coefficients are shared by all classes: McFadden's conditional logit."""

import numpy as np

from competent._numerics.kernels.softmax import softmax
from competent._numerics.scores import encode_one_hot
from competent._utils.types import Array

_MAX_ITERATIONS = 50
_NEWTON_DECREMENT_TOLERANCE = 1e-6
_LOSS_TOLERANCE = 1e-9  # the line search accepts an increase that is only rounding
_MIN_PROBABILITY = 1e-300


def fit_softmax_regression(
    features: Array,
    y: Array,
    weights: Array,
    prior: Array,
    l2_penalty: float,
    fit_intercept: bool = True,
) -> tuple[Array, Array]:
    """Return the coefficients and intercepts of ``softmax(features @ coefficients + intercepts)``.

    ``features`` has shape (rows, classes, features). The penalty is ``l2_penalty`` times the
    squared distance from ``prior`` (from 0 for intercepts), so with few rows the result is near
    the prior. Damped Newton steps converge fully, so rounding in the input hardly affects it.
    """
    row_count, class_count, feature_count = features.shape
    flat_features = features.reshape(-1, feature_count)
    weights = weights / weights.mean()
    is_true_class = encode_one_hot(y, class_count)
    # The parameters are the coefficients followed by the intercepts.
    initial = np.concatenate([prior, np.zeros(class_count)])
    fitted = slice(None) if fit_intercept else slice(feature_count)

    def evaluate_loss(parameters: Array) -> tuple[float, Array]:
        scores = (flat_features @ parameters[:feature_count]).reshape(row_count, -1)
        probabilities = softmax(scores + parameters[feature_count:])
        log_loss = -weights @ np.log(np.maximum(probabilities[is_true_class], _MIN_PROBABILITY))
        return log_loss + l2_penalty * ((parameters - initial) ** 2).sum(), probabilities

    parameters = initial
    loss, probabilities = evaluate_loss(parameters)
    for _ in range(_MAX_ITERATIONS):
        residuals = probabilities * weights[:, None] - is_true_class * weights[:, None]
        gradient = np.concatenate([residuals.ravel() @ flat_features, residuals.sum(axis=0)])
        gradient += 2 * l2_penalty * (parameters - initial)
        hessian = _compute_hessian(features, probabilities, weights)
        hessian += 2 * l2_penalty * np.eye(len(initial))
        step = np.zeros(len(initial))
        step[fitted] = np.linalg.solve(hessian[fitted, fitted], gradient[fitted])

        new_loss, probabilities = evaluate_loss(parameters - step)
        while new_loss > loss + _LOSS_TOLERANCE:
            step /= 2
            new_loss, probabilities = evaluate_loss(parameters - step)
        parameters, loss = parameters - step, new_loss
        if gradient @ step < _NEWTON_DECREMENT_TOLERANCE:
            break
    return parameters[:feature_count], parameters[feature_count:]


def _compute_hessian(features: Array, probabilities: Array, weights: Array) -> Array:
    """Sum, over the rows, the covariance of (features, one-hot class) under ``probabilities``."""
    feature_count = features.shape[2]
    masses = probabilities * weights[:, None]
    weighted = features * masses[:, :, None]
    feature_moments = weighted.reshape(-1, feature_count).T @ features.reshape(-1, feature_count)
    cross_moments = weighted.sum(axis=0)
    second_moments = np.block(
        [[feature_moments, cross_moments.T], [cross_moments, np.diag(masses.sum(axis=0))]]
    )
    means = np.hstack([(probabilities[:, None] @ features)[:, 0], probabilities])
    return second_moments - means.T @ (means * weights[:, None])
