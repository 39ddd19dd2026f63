"""Fitting the weights by which a ``ClassificationAggregator`` corrects for correlated inputs.

One pair of matrices must serve every subset of the inputs. So it is fitted by penalized maximum
likelihood on rows that each keep a random subset, as in training with dropout.
"""

import numpy as np

from competent._numerics.kernels.softmax import softmax
from competent._routing.aggregators.base import BasePredictions
from competent._utils.types import Array

# Limits of the training sample, which bound the time and memory of a fit.
_MAX_SAMPLE_ROWS, _MAX_SAMPLE_SCORES, _MAX_REPEATS = 12_000, 4_000_000, 4
# The parameters are the logarithm of the damping, and the boost.
_DEFAULT_LOG_DAMPING = -1.0
_DAMPING_PENALTY, _BOOST_PENALTY = 0.5, 10.0
_MAX_PARAMETER = 20  # so that a line search cannot overflow
_OPTIMIZER_OPTIONS = {"maxiter": 30, "ftol": 1e-5}


def sample_input_subsets(
    row_count: int, implied_inputs: Array, min_size: int, rng: np.random.Generator
) -> Array:
    """Draw a mask of shape (row_count, input_count), with sizes uniform from ``min_size`` on.

    Each drawn input ``j`` brings along those that ``implied_inputs[j]`` marks.
    """
    input_count = len(implied_inputs)
    sizes = rng.integers(min(min_size, input_count), input_count + 1, (row_count, 1))
    is_drawn = rng.random((row_count, input_count)).argsort(axis=1) < sizes
    return is_drawn @ implied_inputs


def sample_training_subsets(
    predictions: BasePredictions, implied_inputs: Array, seed: int
) -> tuple[Array, Array]:
    """Return row indices, which may repeat, and for each a mask of two or more of its inputs."""
    rng, row_count = np.random.default_rng(seed), len(predictions.labels)
    max_rows = _MAX_SAMPLE_SCORES // predictions.supports[0].size
    sample_size = max(min(_MAX_SAMPLE_ROWS, max_rows, _MAX_REPEATS * row_count), 1)
    rows = np.resize(rng.permutation(row_count), sample_size)
    is_available = sample_input_subsets(sample_size, implied_inputs, 2, rng)
    is_available &= predictions.labels[rows] >= 0
    has_several = is_available.sum(axis=1) > 1
    return rows[has_several], is_available[has_several]


def fit_damping(
    scores: Array, is_available: Array, y: Array, weights: Array, log_prior: Array
) -> tuple[Array, Array]:
    """Return the ``damping`` and the ``boost``, whose diagonals are 0.

    ``scores`` has shape (row_count, input_count, class_count), and must be out of fold.
    """
    from scipy.optimize import minimize

    rows, availability = np.arange(len(y)), is_available.astype(np.float64)
    off_diagonal = 1 - np.eye(is_available.shape[1])
    defaults = np.array([_DEFAULT_LOG_DAMPING * off_diagonal, 0 * off_diagonal])
    penalties = np.reshape([_DAMPING_PENALTY, _BOOST_PENALTY], (2, 1, 1))
    mean_over_others = availability / (availability.sum(axis=1, keepdims=True) - 1)

    def unpack_parameters(parameters: Array) -> tuple[Array, Array]:
        log_damping, boost = parameters.reshape(defaults.shape).clip(
            -_MAX_PARAMETER, _MAX_PARAMETER
        )
        return np.exp(log_damping) * off_diagonal, boost * off_diagonal

    def compute_loss_and_gradient(parameters: Array) -> tuple[float, Array]:
        damping, boost = unpack_parameters(parameters)
        total_damping = 1 + availability @ damping.T
        input_weights = availability * np.exp(mean_over_others @ boost.T) / total_damping
        probabilities = softmax(np.einsum("ni,nic->nc", input_weights, scores) + log_prior)
        offsets = parameters.reshape(defaults.shape) - defaults
        loss = -weights @ np.log(probabilities[rows, y] + 1e-300) + (penalties * offsets**2).sum()

        residuals = probabilities
        residuals[rows, y] -= 1
        # The gradient with respect to the logarithm of each input's weight in each row.
        row_gradient = np.einsum("nc,nic->ni", residuals, scores) * input_weights * weights[:, None]
        damping_gradient = -(row_gradient / total_damping).T @ availability * damping
        boost_gradient = row_gradient.T @ mean_over_others * off_diagonal
        gradient = np.array([damping_gradient, boost_gradient]) + 2 * penalties * offsets
        return loss, gradient.ravel()

    result = minimize(
        compute_loss_and_gradient,
        defaults.ravel(),
        jac=True,
        method="L-BFGS-B",
        options=_OPTIMIZER_OPTIONS,
    )
    return unpack_parameters(result.x)
