"""Arithmetic on members' weights, supports and class scores.

``weights`` have shape (rows, members), ``supports`` (rows, members, classes), and ``scores`` (rows,
classes). Several functions are kernels because they run for every single-row prediction.
"""

import numpy as np

from competent._numerics.kernels.jit import noalloc_kernel
from competent._numerics.kernels.softmax import softmax
from competent._utils.types import TIE_TOLERANCE, Array

_LOG_LOSS_EPSILON = 1e-9


def make_ones(shape: tuple[int, ...]) -> Array:
    """``np.ones``, without its overhead in Python, which dominates for a single row."""
    ones = np.empty(shape)
    ones.fill(1.0)
    return ones


def tally_votes(weights: Array, labels: Array, class_count: int) -> Array:
    """Sum the members' weights by predicted label. A negative label is no vote."""
    votes = np.zeros((len(weights), class_count))
    _add_votes(weights, labels, votes)
    return votes


def blend_supports(weights: Array, supports: Array) -> Array:
    """Return the weighted sum of the members' supports."""
    scores = np.zeros((len(weights), supports.shape[2]))
    _sum_weighted_supports(weights, supports, scores)
    return scores


def normalize_with_ties(scores: Array) -> Array:
    """Scale rows to sum to 1, and make scores that tie with the largest exactly equal to it.

    ``argmax`` then picks the first tied class whatever the rounding. A row of zeros is uniform.
    """
    probabilities = np.array(scores, np.float64, order="C")
    _normalize_inplace(probabilities)
    return probabilities


def normalize_rows(weights: Array) -> Array:
    """Scale rows to sum to 1. A row of zeros is unchanged."""
    return safe_divide(weights, weights.sum(axis=1, keepdims=True))


def safe_divide(numerator: Array, denominator: Array) -> Array:
    """Divide, with 0 where ``denominator`` is 0."""
    out = np.zeros(np.broadcast_shapes(np.shape(numerator), np.shape(denominator)))
    return np.divide(numerator, denominator, out=out, where=denominator != 0)


def fit_inverse_temperature(
    scores: Array,
    is_true_class: Array,
    weights: Array,
    log_bounds: tuple[float, float],
    log_priors: Array | float = 0.0,
) -> float:
    """Temperature scaling (Guo and others 2017), with one of the ``weights`` for each row.

    Returns the factor that minimizes the log loss of ``softmax(factor * scores + log_priors)``.
    Its logarithm is rounded to two decimals, so that rounding in ``scores`` rarely changes it.
    """
    from scipy.optimize import minimize_scalar

    def compute_log_loss(log_factor: float) -> float:
        probabilities = softmax(np.exp(log_factor) * scores + log_priors)
        return float(-weights @ np.log(probabilities[is_true_class] + _LOG_LOSS_EPSILON))

    return float(np.exp(round(minimize_scalar(compute_log_loss, bounds=log_bounds).x, 2)))


def encode_one_hot(y: Array, class_count: int) -> Array:
    """Return a boolean array of shape (rows, classes)."""
    return y[:, None] == np.arange(class_count)


def fill_present_classes(probabilities: Array, fallback: Array, present_classes: Array) -> Array:
    """Extend a model's ``probabilities`` of the classes that it was fitted on to all classes.

    Overwrites and returns ``fallback``, which keeps its values for the absent classes.
    """
    present_total = fallback[:, present_classes].sum(axis=1, keepdims=True)
    fallback[:, present_classes] = probabilities * present_total
    return fallback


def get_true_class_supports(supports: Array, y: Array) -> Array:
    """Return each member's support for each row's true class, of shape (rows, members)."""
    return supports[np.arange(len(y)), :, y]


def compute_margins(supports: Array) -> Array:
    """Return the difference between the two largest entries along the last axis."""
    if supports.shape[-1] == 2:
        return abs(supports[..., 1] - supports[..., 0])
    ascending = np.sort(supports, axis=-1)
    return ascending[..., -1] - ascending[..., -2]


@noalloc_kernel
def _add_votes(weights: Array, labels: Array, votes: Array) -> None:
    # Rows are the inner loop, so that consecutive additions go to different sums.
    for member in range(weights.shape[1]):
        for row in range(len(weights)):
            label = labels[row, member]
            votes[row, max(label, 0)] += weights[row, member] if label >= 0 else 0.0


@noalloc_kernel
def _sum_weighted_supports(weights: Array, supports: Array, scores: Array) -> None:
    for row in range(len(weights)):
        for label in range(supports.shape[2]):
            total = 0.0
            for member in range(weights.shape[1]):
                total += weights[row, member] * supports[row, member, label]
            scores[row, label] = total


@noalloc_kernel
def _normalize_inplace(scores: Array) -> None:
    class_count = scores.shape[1]
    for row in range(len(scores)):
        total = max_score = 0.0
        for label in range(class_count):
            total += scores[row, label]
            max_score = max(max_score, scores[row, label])
        for label in range(class_count):
            is_tied = scores[row, label] >= max_score - TIE_TOLERANCE * total
            score = max_score if is_tied else scores[row, label]
            scores[row, label] = score / total if total else 1 / class_count
