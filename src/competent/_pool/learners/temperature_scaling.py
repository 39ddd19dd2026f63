"""Temperature scaling (Guo and others 2017): probabilities from scores that only rank classes."""

import numpy as np

from competent._numerics.kernels.softmax import softmax
from competent._numerics.scores import encode_one_hot, fit_inverse_temperature
from competent._utils.types import Array

_MAX_SCORE_COUNT = 1_000_000  # rows times classes in one fit; ample for a single parameter
_LOG_INVERSE_TEMPERATURE_BOUNDS = -3, 4.5


def fit_temperatures(
    fold_scores: list[Array], labels: Array, weights: Array, log_priors: Array | float = 0.0
) -> tuple[float, list[Array]]:
    """Return the inverse temperature fitted on all folds, and each fold's probabilities.

    A fold's probabilities use the temperature of the other folds, if there are any, so they stay
    held out. ``labels`` and ``weights`` belong to the concatenated rows of ``fold_scores``.
    ``log_priors`` is added to the scaled scores.
    """
    scores = np.concatenate(fold_scores)
    sample = slice(None, None, 1 + scores.size // _MAX_SCORE_COUNT)
    fold_ids = np.arange(len(fold_scores)).repeat(list(map(len, fold_scores)))[sample]
    scores, weights = scores[sample], weights[sample]
    is_true_class = encode_one_hot(labels[sample], scores.shape[1])

    def fit_on_rows(rows: Array | slice) -> float:
        return fit_inverse_temperature(
            scores[rows], is_true_class[rows], weights[rows], _LOG_INVERSE_TEMPERATURE_BOUNDS,
            log_priors,
        )  # fmt: skip

    fold_probabilities = []
    for fold, test_scores in enumerate(fold_scores):
        is_other_fold = fold_ids != fold
        factor = fit_on_rows(is_other_fold if is_other_fold.any() else slice(None))
        fold_probabilities.append(softmax(factor * test_scores + log_priors))
    return fit_on_rows(slice(None)), fold_probabilities
