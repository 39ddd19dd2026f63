"""Distances from rows to a few thousand fixed landmarks, and radial basis functions of them.

Squared distances are expanded as ``|x|^2 - 2 x.l + |l|^2``, so that most of the work is one
matrix product. A row may have dense columns and sparse columns.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from competent._numerics.kernels import simd
from competent._numerics.kernels.jit import noalloc_kernel
from competent._numerics.kernels.linear import (
    SparseRows,
    add_scaled_row,
    apply_packed_weights,
    pack_weights,
)
from competent._utils.types import Array

_BLOCK_SIZE = 4  # the rows that ``apply_packed_weights`` takes at a time
# A sparse column that is nonzero in more than this share of landmarks is stored densely, since
# one vector holds 16 float32.
_DENSE_SHARE = 1 / 16
_PADDING_DISTANCE = 1e30  # the squared distance to the landmarks that pad the last vector
_NO_ROWS = np.empty(0, np.int64)


class _PackedLandmarks(NamedTuple):
    """The landmarks times -2, as the kernels take them."""

    packed_weights: Array  # the dense columns, with the squared norms as biases
    frequent_columns: Array  # (frequent sparse columns, padded landmarks)
    frequent_indices: Array  # (sparse columns,): the row of ``frequent_columns``, or -1
    column_data: Array  # these three: a CSR matrix of shape (sparse columns, landmarks)
    column_landmarks: Array
    column_indptr: Array


class LandmarkDistances:
    """Squared Euclidean distances, in the precision of ``landmarks``.

    ``landmarks`` has shape (landmarks, dense columns). ``scaled_columns`` holds their sparse
    columns transposed and multiplied by -2, in shape (sparse columns, landmarks).
    """

    def __init__(self, landmarks: Array, scaled_columns: sparse.csr_array | None = None) -> None:
        self.dtype = landmarks.dtype
        self.landmark_count, dense_count = landmarks.shape
        self.padded_count = simd.pad_width(self.landmark_count, self.dtype)
        if scaled_columns is None:
            scaled_columns = sparse.csr_array((0, self.landmark_count), dtype=self.dtype)

        weights = np.zeros((dense_count, self.padded_count), self.dtype)
        weights[:, : self.landmark_count] = -2 * landmarks.T
        squared_norms = np.full(self.padded_count, _PADDING_DISTANCE)
        squared_norms[: self.landmark_count] = (landmarks.astype(float) ** 2).sum(axis=1)
        sparse_squares = scaled_columns.data.astype(float) ** 2
        squared_norms += np.bincount(scaled_columns.indices, sparse_squares, self.padded_count) / 4

        is_frequent = np.diff(scaled_columns.indptr) > _DENSE_SHARE * self.landmark_count
        self.packed = _PackedLandmarks(
            pack_weights(weights, squared_norms),
            self.pad_columns(scaled_columns[is_frequent].toarray()),
            np.where(is_frequent, is_frequent.cumsum() - 1, -1),
            *SparseRows.from_csr(scaled_columns),
        )
        self.no_sparse_rows = SparseRows(np.empty(0, self.dtype), *np.empty((2, 0), np.int32))

    def pad_columns(self, matrix: Array) -> Array:
        """Return an aligned copy of a matrix with a column per landmark, padded with zeros."""
        padding = self.padded_count - self.landmark_count
        return simd.copy_aligned(np.pad(matrix, ((0, 0), (0, padding))))

    def compute_squared(
        self, dense: Array, sparse_rows: SparseRows | None = None, rows: Array = _NO_ROWS
    ) -> Array:
        """Return shape (len(dense), ``padded_count``); the landmarks are the leading columns.

        Row ``i`` consists of ``dense[i]`` and of row ``rows[i]`` of ``sparse_rows``.
        """
        out = np.empty((len(dense), self.padded_count), self.dtype)
        sparse_rows = sparse_rows or self.no_sparse_rows
        _compute_squared_distances(dense.astype(self.dtype), *sparse_rows, rows, *self.packed, out)
        return out


class NearestLandmark:
    """Selects each point's nearest landmark in float32, and computes that distance in float64."""

    def __init__(self, landmarks: Array) -> None:
        self.landmarks = np.ascontiguousarray(landmarks)
        distances = LandmarkDistances(landmarks.astype(np.float32))
        self.packed_weights = distances.packed.packed_weights
        self.buffer_width = max(distances.padded_count, landmarks.shape[1])

    def __call__(self, points: Array) -> tuple[Array, Array]:
        """Return the index of the landmark and the distance to it, each of shape (points,)."""
        indices, distances = np.empty(len(points), np.int64), np.empty(len(points))
        buffers = np.empty((2, min(len(points), _BLOCK_SIZE), self.buffer_width), np.float32)
        _find_nearest(points, self.landmarks, self.packed_weights, buffers, indices, distances)
        return indices, distances


class RadialBasisSum:
    """``kernel(rows, landmarks) @ coefficients + intercepts``; see ``apply_radial_kernel``.

    ``coefficients`` has shape (landmarks, outputs). The kernel matrix is never held whole.
    """

    def __init__(
        self,
        distances: LandmarkDistances,
        coefficients: Array,
        intercepts: Array,
        gamma: float,
        smoothing: float,
        is_laplacian: bool,
    ) -> None:
        self.distances = distances
        self.coefficients = distances.pad_columns(coefficients.T.astype(distances.dtype))
        self.intercepts = np.array(intercepts, np.float64)
        self.gamma, self.smoothing = float(gamma), float(smoothing)
        self.is_laplacian = bool(is_laplacian)

    def __call__(
        self, dense: Array, sparse_rows: SparseRows | None = None, rows: Array = _NO_ROWS
    ) -> Array:
        """Return shape (len(dense), outputs). The arguments are those of ``compute_squared``."""
        distances, row_count = self.distances, len(dense)
        buffer = np.empty((min(row_count, _BLOCK_SIZE), distances.padded_count), distances.dtype)
        out = np.empty((row_count, len(self.intercepts)))
        _sum_radial_basis(
            dense.astype(distances.dtype, copy=False), *(sparse_rows or distances.no_sparse_rows),
            rows, *distances.packed, self.gamma, self.smoothing, self.is_laplacian,
            self.coefficients, self.intercepts, buffer, out,
        )  # fmt: skip
        return out


@noalloc_kernel
def apply_radial_kernel(squared: Array, gamma: float, smoothing: float, is_laplacian: bool) -> None:
    """Replace padded squared distances by ``exp(-z)``, or ``exp(-sqrt(z))`` if ``is_laplacian``.

    Here ``z = gamma * squared + smoothing``.
    """
    for row in range(len(squared)):
        for column in range(0, squared.shape[1], simd.get_lane_count(squared)):
            z = simd.multiply_add(simd.load(squared, row, column), gamma, smoothing)
            exponent = simd.multiply(simd.sqrt(z) if is_laplacian else z, -1)
            simd.store(squared, row, column, simd.exp(exponent))


@noalloc_kernel
def _compute_squared_distances(
    dense: Array, data: Array, indices: Array, indptr: Array, rows: Array,
    packed_weights: Array, frequent_columns: Array, frequent_indices: Array, column_data: Array,
    column_landmarks: Array, column_indptr: Array, out: Array,
) -> None:  # fmt: skip
    apply_packed_weights(dense, dense.shape[1], packed_weights, out)
    has_sparse_columns = len(frequent_indices) > 0
    for row in range(len(dense)):
        squared_norm = 0.0
        for column in range(dense.shape[1]):
            squared_norm += dense[row, column] * dense[row, column]
        if has_sparse_columns:
            for entry in range(indptr[rows[row]], indptr[rows[row] + 1]):
                value, column = data[entry], indices[entry]
                squared_norm += value * value
                if frequent_indices[column] >= 0:
                    add_scaled_row(value, frequent_columns, frequent_indices[column], out, row)
                    continue
                start, stop = np.uint64(column_indptr[column]), np.uint64(column_indptr[column + 1])
                for position in range(start, stop):
                    out[row, np.uint32(column_landmarks[position])] += value * column_data[position]
        for landmark in range(0, out.shape[1], simd.get_lane_count(out)):
            squared = simd.add(simd.load(out, row, landmark), squared_norm)
            simd.store(out, row, landmark, simd.maximum(squared, 0))  # rounding can go below 0


@noalloc_kernel
def _sum_radial_basis(
    dense: Array, data: Array, indices: Array, indptr: Array, rows: Array,
    packed_weights: Array, frequent_columns: Array, frequent_indices: Array, column_data: Array,
    column_landmarks: Array, column_indptr: Array, gamma: float, smoothing: float,
    is_laplacian: bool, coefficients: Array, intercepts: Array, buffer: Array, out: Array,
) -> None:  # fmt: skip
    for start in range(0, len(dense), _BLOCK_SIZE):
        block = dense[start : start + _BLOCK_SIZE]
        basis = buffer[: len(block)]
        _compute_squared_distances(
            block, data, indices, indptr, rows[start : start + _BLOCK_SIZE], packed_weights,
            frequent_columns, frequent_indices, column_data, column_landmarks, column_indptr, basis,
        )  # fmt: skip
        apply_radial_kernel(basis, gamma, smoothing, is_laplacian)
        row3 = len(block) - 1  # a shorter last block repeats its last row
        row1, row2 = min(1, row3), min(2, row3)
        for output in range(len(coefficients)):
            sum0 = sum1 = sum2 = sum3 = simd.zeros(buffer)
            for landmark in range(0, buffer.shape[1], simd.get_lane_count(buffer)):
                weights = simd.load(coefficients, output, landmark)
                sum0 = simd.multiply_add(weights, simd.load(basis, 0, landmark), sum0)
                sum1 = simd.multiply_add(weights, simd.load(basis, row1, landmark), sum1)
                sum2 = simd.multiply_add(weights, simd.load(basis, row2, landmark), sum2)
                sum3 = simd.multiply_add(weights, simd.load(basis, row3, landmark), sum3)
            intercept = intercepts[output]
            out[start, output] = intercept + simd.reduce_sum(sum0)
            out[start + row1, output] = intercept + simd.reduce_sum(sum1)
            out[start + row2, output] = intercept + simd.reduce_sum(sum2)
            out[start + row3, output] = intercept + simd.reduce_sum(sum3)


@noalloc_kernel
def _find_nearest(
    points: Array, landmarks: Array, packed_weights: Array, buffers: Array,
    indices: Array, distances: Array,
) -> None:  # fmt: skip
    lane_count, landmark_count = simd.get_lane_count(buffers), len(landmarks)
    scores = buffers[0]  # squared distances without |x|^2, which does not affect their order
    for start in range(0, len(points), _BLOCK_SIZE):
        block = points[start : start + _BLOCK_SIZE]
        for row in range(len(block)):
            for column in range(points.shape[1]):
                buffers[1, row, column] = block[row, column]
        apply_packed_weights(buffers[1][: len(block)], points.shape[1], packed_weights, scores)
        for row in range(len(block)):
            minima = simd.load(scores, row, 0)
            for landmark in range(lane_count, landmark_count, lane_count):
                minima = simd.minimum(minima, simd.load(scores, row, landmark))
            min_score = simd.reduce_min(minima)

            nearest = 0  # first find the vector that holds the minimum, and then its lane
            while (
                nearest + lane_count < landmark_count
                and simd.reduce_min(simd.load(scores, row, nearest)) > min_score
            ):
                nearest += lane_count
            while nearest + 1 < landmark_count and scores[row, nearest] > min_score:
                nearest += 1

            squared = 0.0
            for column in range(points.shape[1]):
                squared += (block[row, column] - landmarks[nearest, column]) ** 2
            indices[start + row], distances[start + row] = nearest, np.sqrt(squared)
