"""Fitting what one input of a ``ClassificationAggregator`` says about the true class.

The model starts from the input's confusion matrix, smoothed and conditioned on the rank of its
confidence. A softmax regression with a few coefficients, shared by all classes, then weights the
parts of that matrix against the input's own supports.
"""

from typing import NamedTuple

import numpy as np

from competent._numerics.kernels.lookup import compute_rank_knots
from competent._numerics.kernels.softmax import softmax
from competent._numerics.scores import encode_one_hot
from competent._numerics.softmax_regression import fit_softmax_regression
from competent._routing.aggregators.classification import SUPPORT_FLOOR
from competent._utils.types import Array

# The features of the regression: four confusion terms, three that involve the supports or the
# prior competence, and then the label bonus at each point of its grid.
_FIRST_CONFUSION_FEATURE, _FIRST_SUPPORT_FEATURE, _FIRST_BONUS_FEATURE = 0, 4, 7
_KNOT_COUNT = 33
_BONUS_GRID_SIZE, _CONFUSION_GRID_SIZE = 9, 6
_MAX_CLASSES_FOR_GRID = 40  # with more, a label's confusions do not depend on its confidence
_SMOOTHING_ROWS = 25  # pseudo-counts for each predicted label
_MAX_REGRESSION_SIZE = 120_000  # rows times classes; the few coefficients need no more
_L2_PENALTY = 1.0


class MemberLikelihood(NamedTuple):
    """One input's entry in each of the ``ClassificationAggregator`` arrays of the same names."""

    knots: Array
    ranks: Array
    confusion: Array
    label_bonus: Array
    coefficients: Array


def fit_member_likelihoods(
    supports: Array,
    labels: Array,
    prior_competence: Array,
    y: Array,
    weights: Array,
    fold_ids: Array,
    fold_count: int,
    log_prior: Array,
) -> list[MemberLikelihood]:
    """Fit one input's model without each fold, and last on all rows.

    ``supports`` has shape (row_count, class_count), and ``log_prior`` (class_count,). The other
    arrays have shape (row_count,). The input has not failed on any of these rows.
    """
    row_count, class_count = supports.shape
    training_masks = [fold_ids != fold for fold in range(fold_count + 1)]
    confidence = supports[np.arange(row_count), labels]
    knots, knot_ranks = compute_rank_knots(confidence, _KNOT_COUNT)
    ranks = np.interp(confidence, knots, knot_ranks)
    grid_size = _CONFUSION_GRID_SIZE if class_count <= _MAX_CLASSES_FOR_GRID else 1
    rank_basis = _compute_hat_basis(ranks, grid_size)
    terms_by_fold = [
        _compute_confusion_terms(labels[mask], rank_basis[mask], y[mask], weights[mask], log_prior)
        for mask in training_masks
    ]

    rows = np.arange(0, row_count, 1 + row_count * class_count // _MAX_REGRESSION_SIZE)
    # Out of fold, so that no row counts toward its own confusion terms.
    confusion_features = np.empty((len(rows), class_count, _FIRST_SUPPORT_FEATURE))
    for fold in np.unique(fold_ids[rows]):
        is_in_fold = fold_ids[rows] == fold
        fold_rows = rows[is_in_fold]
        confusion_features[is_in_fold] = np.einsum(
            "ng,ngct->nct", rank_basis[fold_rows], terms_by_fold[fold][labels[fold_rows]]
        )
    is_label = encode_one_hot(labels[rows], class_count)[:, :, None]
    competence = prior_competence[rows, None, None]
    log_supports = np.log(supports[rows] + SUPPORT_FLOOR)[:, :, None]
    support_features = [log_supports, log_supports * competence, is_label * competence]
    bonus_features = is_label * _compute_hat_basis(ranks[rows], _BONUS_GRID_SIZE)[:, None]
    features = np.concatenate([confusion_features, *support_features, bonus_features], axis=2)

    y, weights = y[rows], weights[rows]
    default_coefficients, likelihoods = _choose_default_coefficients(features, y), []
    for mask, terms in zip(training_masks, terms_by_fold):
        coefficients, is_training = default_coefficients, mask[rows]
        if is_training.any():
            coefficients, _ = fit_softmax_regression(
                features[is_training],
                y[is_training],
                weights[is_training],
                default_coefficients,
                _L2_PENALTY,
                fit_intercept=False,
            )
        term_weights, support_weights, bonus = np.split(
            coefficients, [_FIRST_SUPPORT_FEATURE, _FIRST_BONUS_FEATURE]
        )
        # The aggregator adds the prior once, so each input holds a likelihood ratio.
        confusion = (terms @ term_weights - log_prior).astype(np.float32)
        likelihoods.append(MemberLikelihood(knots, knot_ranks, confusion, bonus, support_weights))
    return likelihoods


def _compute_hat_basis(ranks: Array, grid_size: int) -> Array:
    """Return the linear interpolation weights on an even grid; shape (row_count, grid_size)."""
    return np.maximum(1 - abs(ranks[:, None] * (grid_size - 1) - np.arange(grid_size)), 0)


def _compute_confusion_terms(
    labels: Array, rank_basis: Array, y: Array, weights: Array, log_prior: Array
) -> Array:
    """Return four logarithms for each predicted label, grid point and true class.

    They are the probability of the class given the label; what the rank adds to that; what the
    confusion matrix adds to errors that follow the prior; and the prior.
    """
    class_count, grid_size = len(log_prior), rank_basis.shape[1]
    pair_ids = labels * class_count + y
    counts = [np.bincount(pair_ids, weights * basis, class_count**2) for basis in rank_basis.T]
    confusion_counts = np.reshape(counts, (grid_size, class_count, class_count)).transpose(1, 0, 2)

    # Three estimates, each smoothed toward the one before.
    is_correct = np.eye(class_count)[:, None]
    accuracy = (weights @ (labels == y) + 1) / (weights.sum() + 2)
    error_prior = np.exp(log_prior) * (1 - is_correct)
    error_total = error_prior.sum(axis=2, keepdims=True)
    by_accuracy = accuracy * is_correct + (1 - accuracy) * error_prior / error_total
    by_label = _smooth_counts(confusion_counts.sum(axis=1, keepdims=True), by_accuracy)
    by_rank = _smooth_counts(confusion_counts, by_label) if grid_size > 1 else by_label

    terms = np.broadcast_arrays(
        np.log(by_label),
        np.log(by_rank / by_label),
        np.log(by_label / by_accuracy) * (1 - is_correct),
        log_prior,
    )
    return np.stack(terms, axis=3, dtype=np.float32)


def _smooth_counts(counts: Array, prior: Array) -> Array:
    """Return the Dirichlet posterior mean along the last axis."""
    totals = counts.sum(axis=2, keepdims=True)
    return (counts + _SMOOTHING_ROWS * prior) / (totals + _SMOOTHING_ROWS)


def _choose_default_coefficients(features: Array, y: Array) -> Array:
    """Return the center of the penalty: the confusion matrix or the supports, as fits better."""

    def compute_log_likelihood(coefficients: Array) -> float:
        return np.log(softmax(features @ coefficients)[np.arange(len(y)), y] + 1e-9).sum()

    candidates = np.eye(features.shape[2])[[_FIRST_CONFUSION_FEATURE, _FIRST_SUPPORT_FEATURE]]
    return max(candidates, key=compute_log_likelihood)
