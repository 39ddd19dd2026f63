"""Combining class probabilities: the mean of three combiners, which err in different ways.

They are a greedy weighted average (Caruana and others 2004), a logistic stacker (Wolpert 1992),
and a log-linear pool whose weights are shared by all classes.
"""

from functools import cached_property
from typing import Annotated

import numpy as np

from competent._numerics.kernels.jit import noalloc_kernel
from competent._numerics.kernels.linear import add_scaled_row
from competent._numerics.kernels.softmax import softmax_row_inplace
from competent._numerics.scores import encode_one_hot
from competent._numerics.softmax_regression import fit_softmax_regression
from competent._numerics.stacking import LogisticStacker, fit_greedy_weights
from competent._utils.array_specs import (
    Dimensions,
    float_array,
    index_array,
    is_strictly_increasing,
    require,
)
from competent._utils.serializable import Serializable
from competent._utils.types import Array

_MAX_STACKED_CLASSES = 40  # the stacker has classes squared coefficients for each predictor
_MAX_POOLING_VALUES = 8_000_000  # beyond it, the pool is fitted on a sample to bound memory
_POOLING_L2_PENALTY = 3.0  # toward equal weights; it matters only with few rows
_PROBABILITY_FLOOR = 0.003  # added before the logarithm, so that one zero is no veto
_LOG_SCALE, _LINEAR_SCALE = 0.5, 2.0  # give the pool's two types of feature a similar variance


class ProbabilityCombiner(Serializable, type_name="ProbabilityCombiner"):
    """Combines probabilities of shape (row_count, predictor_count, class_count).

    Only the ``present_classes`` of the evidence are combined. Any other keeps its mean probability.
    """

    greedy_weights: Annotated[Array, float_array("predictors", min_value=0)]
    present_classes: Annotated[Array, index_array("present", upper_bound="classes")]
    stacker: LogisticStacker | None
    pooling_weights: Annotated[Array, float_array("pooling_features")]
    pooling_intercepts: Annotated[Array, float_array("present")]

    def __init__(self, predictions: Array, y: Array, weights: Array) -> None:
        targets = encode_one_hot(y, predictions.shape[2])
        self.greedy_weights = fit_greedy_weights(predictions, targets, weights)
        self.present_classes, codes = np.unique(y, return_inverse=True)
        is_stacked = len(self.present_classes) <= _MAX_STACKED_CLASSES
        self.stacker = LogisticStacker(predictions, codes, weights) if is_stacked else None

        rows = slice(None, None, 1 + predictions.size // _MAX_POOLING_VALUES)
        sample = predictions[rows][:, :, self.present_classes]
        log_features = _LOG_SCALE * np.log(sample + _PROBABILITY_FLOOR)
        features = np.concatenate([log_features, _LINEAR_SCALE * sample], axis=1)
        prior = np.full(features.shape[1], 1 / features.shape[1])
        self.pooling_weights, self.pooling_intercepts = fit_softmax_regression(
            features.transpose(0, 2, 1).copy(),
            codes[rows],
            weights[rows],
            prior,
            _POOLING_L2_PENALTY,
        )

    def predict(self, predictions: Array) -> Array:
        """Return probabilities of shape (row_count, class_count)."""
        probabilities = np.empty((len(predictions), predictions.shape[2]))
        buffers = np.empty((3, len(self.present_classes)))
        _combine_probabilities(
            predictions, self.greedy_weights, self.present_classes, self.pooling_weights,
            self.pooling_intercepts, *self._stacker_arrays, buffers, probabilities,
        )  # fmt: skip
        return probabilities

    @cached_property
    def _stacker_arrays(self) -> tuple[Array, Array]:
        if self.stacker is None:
            return np.empty((0, 0)), np.empty(0)
        return np.ascontiguousarray(self.stacker.coefficients), self.stacker.intercepts

    def _get_dimensions(self) -> Dimensions:
        predictor_count = len(self.greedy_weights)
        return {"present": len(self.present_classes), "pooling_features": 2 * predictor_count}

    def _validate_state(self, dimensions: Dimensions) -> None:
        require(
            is_strictly_increasing(self.present_classes),
            "`present_classes` must be strictly increasing",
        )
        if self.stacker is not None and "classes" in dimensions:
            expected, actual = (
                len(self.greedy_weights) * dimensions["classes"],
                len(self.stacker.coefficients),
            )
            require(actual == expected, f"`stacker` must have {expected} features; got {actual}")


@noalloc_kernel
def _combine_probabilities(
    predictions: Array, greedy_weights: Array, present_classes: Array, pooling_weights: Array,
    pooling_intercepts: Array, stacker_coefficients: Array, stacker_intercepts: Array,
    buffers: Array, out: Array,
) -> None:  # fmt: skip
    (_, predictor_count, class_count), present_count = predictions.shape, len(present_classes)
    has_stacker = len(stacker_intercepts) > 0
    pooled_row, stacked_row = np.int64(0), np.int64(1)
    pooled, averaged = buffers[pooled_row], buffers[2]
    stacked = buffers[stacked_row if has_stacker else pooled_row]  # or the pool counts twice
    for row in range(len(predictions)):
        for label in range(class_count):
            out[row, label] = 0.0
            for predictor in range(predictor_count):
                out[row, label] += predictions[row, predictor, label] / predictor_count

        present_mass = averaged_total = 0.0
        for index in range(present_count):
            pooled[index], averaged[index] = pooling_intercepts[index], 0.0
            for predictor in range(predictor_count):
                probability = predictions[row, predictor, present_classes[index]]
                log_weight = pooling_weights[predictor] * _LOG_SCALE
                linear_weight = pooling_weights[predictor_count + predictor] * _LINEAR_SCALE
                pooled[index] += log_weight * np.log(probability + _PROBABILITY_FLOOR)
                pooled[index] += linear_weight * probability
                averaged[index] += greedy_weights[predictor] * probability
            present_mass += out[row, present_classes[index]]
            averaged_total += averaged[index]
        softmax_row_inplace(buffers, pooled_row, present_count)

        if has_stacker:
            for index in range(present_count):
                stacked[index] = stacker_intercepts[index]
            for predictor in range(predictor_count):
                for label in range(class_count):
                    feature = predictor * class_count + label
                    probability = predictions[row, predictor, label]
                    add_scaled_row(probability, stacker_coefficients, feature, buffers, stacked_row)
            softmax_row_inplace(buffers, stacked_row, present_count)

        for index in range(present_count):
            average = averaged[index] / averaged_total if averaged_total else 1 / present_count
            mean = (pooled[index] + stacked[index] + average) / 3
            is_complete = present_count == class_count
            out[row, present_classes[index]] = mean if is_complete else mean * present_mass
