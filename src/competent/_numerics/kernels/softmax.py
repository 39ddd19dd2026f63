"""Softmax over the rows of a matrix, from Python and inside kernels."""

import numpy as np

from competent._numerics.kernels import simd
from competent._numerics.kernels.jit import noalloc_kernel
from competent._utils.types import Array


def softmax(scores: Array) -> Array:
    """Return probabilities of shape (rows, classes). float32 is kept; all else becomes float64."""
    out = np.array(scores, np.float32 if scores.dtype == np.float32 else np.float64, order="C")
    softmax_inplace(out)
    return out


@noalloc_kernel
def softmax_inplace(scores: Array) -> None:
    for row in range(len(scores)):
        softmax_row_inplace(scores, row, scores.shape[1])


@noalloc_kernel
def softmax_row_inplace(scores: Array, row: int, class_count: int) -> None:
    """Replace ``scores[row, :class_count]`` by its softmax."""
    max_score = scores[row, 0]
    for label in range(class_count):
        max_score = max(max_score, scores[row, label])

    lane_count = simd.get_lane_count(scores)
    vectorized_count = class_count - class_count % lane_count
    for label in range(0, vectorized_count, lane_count):
        shifted = simd.add(simd.load(scores, row, label), -max_score)
        simd.store(scores, row, label, simd.exp(shifted))
    for label in range(vectorized_count, class_count):
        score = scores[row, label]
        scores[row, label] = 1 if score == max_score else np.exp(score - max_score)

    total = 0.0
    for label in range(class_count):
        total += scores[row, label]
    for label in range(class_count):
        scores[row, label] /= total
