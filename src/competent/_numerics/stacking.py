"""Second-level models that combine members' out-of-fold predictions (Wolpert 1992)."""

import warnings
from typing import Annotated

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import has_fit_parameter

from competent._numerics.kernels.softmax import softmax
from competent._numerics.scores import safe_divide
from competent._utils.array_specs import float_array
from competent._utils.serializable import Serializable
from competent._utils.types import TIE_TOLERANCE, Array, Estimator

_PRIOR_ROW_COUNT = 15.0  # the ridge penalty of ``NonNegativeBlend`` weighs as much as these rows
_MIN_ERROR, _MIN_PENALTY = 1e-30, 1e-24  # keep the problem well defined if a member is exact


def fit_greedy_weights(outputs: Array, targets: Array, weights: Array, rounds: int = 50) -> Array:
    """Ensemble selection with replacement under squared error (Caruana and others 2004).

    ``outputs`` has shape (rows, members, outputs), and ``targets`` (rows, outputs). Returns each
    member's share of the selections after the best round. The earlier member wins a tie.
    """
    residuals = np.subtract(outputs.transpose(1, 0, 2), targets, order="C")
    residuals *= np.sqrt(weights / weights.sum())[:, None]
    residuals = residuals.reshape(len(residuals), -1)
    # The loss of a blend is a quadratic form in its counts, so no round reads the rows again.
    gram = residuals @ residuals.T
    counts, best_weights, best_loss = np.zeros(len(gram)), np.zeros(len(gram)), np.inf
    for size in range(1, rounds + 1):
        cross_terms = gram @ counts
        losses = (counts @ cross_terms + 2 * cross_terms + gram.diagonal()) / size**2
        member = np.argmax(losses <= losses.min() + TIE_TOLERANCE)
        counts[member] += 1
        if losses[member] < best_loss - TIE_TOLERANCE:
            best_loss, best_weights = losses[member], counts / size
    return best_weights


class LogisticStacker(Serializable, type_name="LogisticStacker"):
    """Multinomial logistic regression on supports of shape (rows, members, classes).

    ``y`` must hold every code from 0 to its maximum. Only the fitted arrays are kept.
    """

    coefficients: Annotated[Array, float_array("stacked", "present")]
    intercepts: Annotated[Array, float_array("present")]

    def __init__(self, supports: Array, y: Array, weights: Array) -> None:
        from sklearn.linear_model import LogisticRegression

        class_count = y.max() + 1
        self.coefficients = np.zeros((supports[0].size, class_count))
        self.intercepts = np.zeros(class_count)
        if class_count > 1:
            model = fit_on_supports(LogisticRegression(max_iter=300), supports, y, weights)
            score_count = len(model.coef_)  # a binary model scores only the second class
            self.coefficients[:, -score_count:] = model.coef_.T
            self.intercepts[-score_count:] = model.intercept_

    def predict_proba(self, features: Array) -> Array:
        """``features`` are the supports flattened to shape (rows, members * classes)."""
        return softmax(features @ self.coefficients + self.intercepts)


def fit_on_supports(model: Estimator, supports: Array, y: Array, weights: Array) -> Estimator:
    """Fit ``model`` on flattened supports, with sample weights if it accepts them."""
    features = supports.reshape(len(y), -1)
    with warnings.catch_warnings():
        # The iteration limits here are ours, so a user could do nothing about the warning.
        warnings.simplefilter("ignore", ConvergenceWarning)
        if has_fit_parameter(model, "sample_weight"):
            return model.fit(features, y, sample_weight=weights / weights.mean())
        return model.fit(features, y)


class NonNegativeBlend(Serializable, type_name="NonNegativeBlend"):
    """Stacked regression with non-negative coefficients (Breiman 1996).

    Predictions have shape (rows, predictors, 1). A ridge penalty shrinks the coefficients toward
    a prior that sums to 1 and falls with the square of each predictor's mean squared error.
    """

    coefficients: Annotated[Array, float_array("predictors", min_value=0)]
    intercept: float

    def __init__(self, predictions: Array, y: Array, weights: Array) -> None:
        from scipy.optimize import nnls

        values, weights = predictions[:, :, 0], weights / weights.sum()
        predictor_count = values.shape[1]
        value_means, y_mean = weights @ values, weights @ y
        errors = weights @ (values - y[:, None]) ** 2
        prior = safe_divide(errors.min() + _MIN_ERROR, errors + _MIN_ERROR) ** 2
        # ``weights @ weights`` is 1 over the effective number of rows.
        penalty_root = np.sqrt(_PRIOR_ROW_COUNT * errors.min() * (weights @ weights) + _MIN_PENALTY)

        # The penalty enters the least-squares problem as one further row for each coefficient.
        weight_roots = np.sqrt(weights)
        design = np.vstack(
            [(values - value_means) * weight_roots[:, None], penalty_root * np.eye(predictor_count)]
        )
        targets = np.concatenate([(y - y_mean) * weight_roots, penalty_root * prior / prior.sum()])
        self.coefficients, _ = nnls(design, targets, maxiter=50 * predictor_count)
        self.intercept = float(y_mean - value_means @ self.coefficients)

    def predict(self, predictions: Array) -> Array:
        """Return shape (rows, 1)."""
        return np.einsum("rpo,p->ro", predictions, self.coefficients) + self.intercept
