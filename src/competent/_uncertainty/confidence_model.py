"""The probability that a predicted label is correct, from signals of confidence.

A ridge-penalized logistic regression on the signals gives log odds. A second one, on a few smooth
basis functions of those log odds, corrects their curvature. Both are penalized toward a sensible
default, so that a few dozen rows suffice.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Self

import numpy as np
from scipy.special import logit

from competent._numerics.kernels.jit import noalloc_kernel
from competent._numerics.softmax_regression import fit_softmax_regression
from competent._utils.array_specs import Dimensions, float_array
from competent._utils.serializable import Serializable
from competent._utils.types import Array

# The features of the first regression. The standardized signals follow these three.
_FIRST_SIGNAL, _BASE_RATE, _CLASS_RATE, _STANDARDIZED_SIGNALS = range(4)
_CLASS_PRIOR_ROWS = 30  # pseudo-counts of the overall accuracy in each class's accuracy
_KNOT_QUANTILES = [0.05, 0.15, 0.3, 0.5, 0.75]  # of the log odds; most errors lie low
# L2 penalties toward the first signal, toward the base rate, and toward the identity link.
_CALIBRATED_PENALTY, _UNCALIBRATED_PENALTY, _LINK_PENALTY = 8.0, 4.0, 3.0
_MIN_SIGNAL_SCALE = 1e-6  # a signal that varies less is constant, and is ignored


@dataclass(frozen=True, eq=False, repr=False)
class ConfidenceModel(Serializable, type_name="ConfidenceModel"):
    """A logistic model of correctness. The first signal is the log odds of the predicted class.

    Attributes
    ----------
    base_log_odds : float
        The log odds of the overall accuracy.
    class_log_odds : array of shape (class_count,)
        What each predicted class adds to that.
    signal_means, signal_scales : arrays of shape (signal_count,)
        For standardization. The scale of a constant signal is infinite.
    signal_bounds : array of shape (2, signal_count)
        The training range, to which signals are clipped.
    coefficients : array of shape (signal_count + 4,)
        The intercept, and then the coefficient of each feature.
    knots : array of shape (knot_count,)
    link_coefficients : array of shape (knot_count + 2,)
        The intercept, the coefficient of the log odds ``z``, and those of ``tanh(z - knots)``.
    """

    base_log_odds: float
    class_log_odds: Annotated[Array, float_array("classes")]
    signal_means: Annotated[Array, float_array("signals")]
    signal_scales: Annotated[Array, float_array("signals", min_value=0, finite=False)]
    signal_bounds: Annotated[Array, float_array(2, "signals")]
    coefficients: Annotated[Array, float_array("coefficients")]
    knots: Annotated[Array, float_array(None)]
    link_coefficients: Annotated[Array, float_array("link_coefficients")]

    @classmethod
    def fit(
        cls,
        signals: Array,
        labels: Array,
        is_correct: Array,
        weights: Array,
        class_count: int,
        is_calibrated: bool,
    ) -> Self:
        """Fit on ``signals`` of shape (row_count, signal_count); ``weights`` have a mean of 1.

        If ``is_calibrated``, the first signal is nearly the log odds of being correct already: the
        fit is penalized toward it, and the link is linear.
        """
        accuracy = (weights @ is_correct + 1) / (len(is_correct) + 2)
        correct_counts = np.bincount(labels, weights * is_correct, class_count)
        label_counts = np.bincount(labels, weights, class_count)
        class_accuracy = (correct_counts + _CLASS_PRIOR_ROWS * accuracy) / (
            label_counts + _CLASS_PRIOR_ROWS
        )
        base_log_odds = logit(accuracy)
        class_log_odds = logit(class_accuracy) - base_log_odds

        means, deviations = signals.mean(axis=0), signals.std(axis=0)
        scales = np.where(deviations > _MIN_SIGNAL_SCALE, deviations, np.inf)
        bounds = np.stack([signals.min(axis=0), signals.max(axis=0)])
        base_rates, standardized = np.full(len(labels), base_log_odds), (signals - means) / scales
        features = np.column_stack(
            [signals[:, 0], base_rates, class_log_odds[labels], standardized]
        )
        default_feature = _FIRST_SIGNAL if is_calibrated else _BASE_RATE
        penalty = _CALIBRATED_PENALTY if is_calibrated else _UNCALIBRATED_PENALTY
        coefficients = _fit_logistic(features, is_correct, weights, default_feature, penalty)

        log_odds = features @ coefficients[1:] + coefficients[0]
        knots = np.quantile(log_odds, [] if is_calibrated else _KNOT_QUANTILES)
        basis = np.column_stack([log_odds, np.tanh(log_odds[:, None] - knots)])
        link = _fit_logistic(basis, is_correct, weights, 0, _LINK_PENALTY)
        return cls(base_log_odds, class_log_odds, means, scales, bounds, coefficients, knots, link)

    def predict(self, signals: Array, labels: Array, caps_extrapolation: bool) -> Array:
        """Return each row's probability of being correct.

        With ``caps_extrapolation``, a row whose first signal is below the training range gets at
        most the probability that this signal states, since no training row supports more.
        """
        intercepts, slopes = self._linear_model
        probabilities = np.empty(len(labels))
        _write_probabilities(
            signals, labels, self.signal_bounds, intercepts, slopes, self.knots,
            self.link_coefficients, caps_extrapolation, probabilities,
        )  # fmt: skip
        return probabilities

    @cached_property
    def _linear_model(self) -> tuple[Array, Array]:
        """The first regression as an intercept for each label, and slopes of the raw signals."""
        intercept, coefficients = self.coefficients[0], self.coefficients[1:]
        slopes = coefficients[_STANDARDIZED_SIGNALS:] / self.signal_scales
        intercept += coefficients[_BASE_RATE] * self.base_log_odds
        intercept -= slopes @ self.signal_means
        slopes[0] += coefficients[_FIRST_SIGNAL]
        return intercept + coefficients[_CLASS_RATE] * self.class_log_odds, slopes

    def _get_dimensions(self) -> Dimensions:
        return {
            "coefficients": 1 + _STANDARDIZED_SIGNALS + len(self.signal_means),
            "link_coefficients": 2 + len(self.knots),
        }


def _fit_logistic(
    features: Array, y: Array, weights: Array, default_feature: int, l2_penalty: float
) -> Array:
    """Return the intercept and the coefficients, penalized toward ``default_feature`` alone."""
    prior = np.eye(features.shape[1])[default_feature]
    features_by_class = np.stack([np.zeros(features.shape), features], axis=1)
    coefficients, intercepts = fit_softmax_regression(
        features_by_class, y.astype(np.int64), weights, prior, l2_penalty
    )
    return np.r_[intercepts[1] - intercepts[0], coefficients]


@noalloc_kernel
def _write_probabilities(
    signals: Array, labels: Array, bounds: Array, intercepts: Array, slopes: Array, knots: Array,
    link: Array, caps_extrapolation: bool, probabilities: Array,
) -> None:  # fmt: skip
    for row in range(len(labels)):
        linear = intercepts[labels[row]]
        for signal in range(len(slopes)):
            clipped = min(max(signals[row, signal], bounds[0, signal]), bounds[1, signal])
            linear += slopes[signal] * clipped
        log_odds = link[0] + link[1] * linear
        for knot in range(len(knots)):
            log_odds += link[2 + knot] * np.tanh(linear - knots[knot])
        if caps_extrapolation and signals[row, 0] < bounds[0, 0] - 1e-6:
            log_odds = min(log_odds, signals[row, 0])
        probabilities[row] = 1 / (1 + np.exp(-log_odds))
