"""Indexes for exact k-nearest-neighbour search under L1 or L2. The lower row wins a tie.

Dense points get a k-d tree (Friedman, Bentley and Finkel 1977) with wide leaves that are scanned
by SIMD. Sparse points get an inverted index. ``neighbor_search`` has the kernels.
"""

from abc import ABC, abstractmethod

import numpy as np
from scipy import sparse

from competent._numerics.kernels import neighbor_search, simd
from competent._numerics.kernels.linear import AffineMap, SparseRows
from competent._numerics.kernels.tile_scans import TILE_SIZE
from competent._utils.types import Array, Matrix

_SAMPLE_SIZE = 2048  # about this many points estimate the centre and the principal axes
# Rotating a query takes quadratic time in its width. It is done for such widths only, and only if
# it shrinks the variance in the weaker half of the axes to this ratio.
_MIN_ROTATED_AXES, _MAX_ROTATED_AXES, _MAX_WEAK_VARIANCE_RATIO = 5, 1024, 0.7
_MAX_UNROTATED_POINTS = 4 * TILE_SIZE
_MAX_QUANTIZED_NORM = 16_000  # queries are multiplied by -2, and must then fit in int16
_QUERY_NORM_RATIO = 1.25  # a query up to this multiple of the largest point norm is quantized
# Quantization is used from this many axes on, if its error is below this share of the distance
# from a few probe points to their neighbours.
_MIN_QUANTIZED_AXES, _MAX_QUANTIZATION_ERROR = 16, 0.05
_PROBE_COUNT, _PROBE_K = 16, 8
_NO_QUANTIZED_POINTS = np.empty((0, 0), np.int32)
_FREQUENT_SHARE = 0.25  # a sparse column that more of the points have is multiplied densely
_SPARSE_BLOCK_SIZE = 4  # the rows that ``apply_packed_weights`` takes at a time


def build_index(points: Matrix, metric: str = "l2", max_k: int | None = None) -> NeighborIndex:
    """Index ``points`` for queries of up to ``max_k`` neighbours. ``metric`` is "l1" or "l2"."""
    if sparse.issparse(points):
        return InvertedIndex(points, metric)
    return KDTreeIndex(points, metric, max_k)


class NeighborIndex(ABC):
    @abstractmethod
    def find_nearest(self, queries: Matrix, k: int) -> tuple[Array, Array]:
        """Return row indices and distances, each of shape (queries, k), nearest first."""

    def find_nearest_excluding(
        self, queries: Matrix, k: int, excluded_rows: Array | None
    ) -> tuple[Array, Array]:
        """Like ``find_nearest``, but query ``i`` never gets row ``excluded_rows[i]``."""
        if excluded_rows is None:
            return self.find_nearest(queries, k)
        neighbors, distances = self.find_nearest(queries, k + 1)
        is_kept = neighbors != excluded_rows[:, None]
        is_kept[is_kept.all(axis=1), -1] = False
        return neighbors[is_kept].reshape(-1, k), distances[is_kept].reshape(-1, k)


class QuantizedPoints:
    """Points with int16 coordinates, which halve the time of a scan that must read most axes.

    A point is a sequence of int32 words: its squared norm, and then its coordinates in pairs.
    """

    def __init__(self, points: Array) -> None:
        max_norm = float(np.linalg.norm(points, axis=1).max() + 1e-9)  # positive for equal points
        self.step = max_norm * _QUERY_NORM_RATIO / _MAX_QUANTIZED_NORM
        tiles, lane_count = (
            _split_into_tiles(self._quantize(points, 1)),
            simd.pad_width(1, np.int32),
        )
        # The axes become: leaf, vector within the leaf, word, lane.
        vectors = tiles.reshape(*tiles.shape[:2], -1, lane_count).transpose(0, 2, 1, 3)
        self.leaves = simd.copy_aligned(vectors).reshape(-1, lane_count)

    def quantize_queries(self, queries: Array) -> Array:
        """The factor is that of the product in ``|q|^2 - 2 q.p + |p|^2``."""
        return self._quantize(queries, -2)

    def _quantize(self, points: Array, factor: int) -> Array:
        words = np.zeros((len(points), 1 + (points.shape[1] + 1) // 2), np.int32)
        neighbor_search.quantize_points(
            points, 1 / self.step, _MAX_QUANTIZED_NORM, factor, words, words.view(np.int16)
        )
        return words


class KDTreeIndex(NeighborIndex):
    """A k-d tree whose leaves are tiles of 64 points; 64 consecutive leaves form a group.

    ``points`` are the original coordinates in the order of the leaves, and ``row_indices`` their
    original rows. The tree itself is over *scaled* coordinates: centred, perhaps rotated onto
    principal axes, multiplied by a power of two, and rounded to float32. ``leaves``,
    ``leaf_boxes`` and ``group_boxes`` are tiles of those (see ``tile_scans``).
    """

    def __init__(self, points: Array, metric: str, max_k: int | None) -> None:
        self.is_l1 = metric == "l1"
        rows = _drop_surplus_duplicates(points, max_k)
        self.center = _sample_evenly(points, _SAMPLE_SIZE).mean(axis=0)
        centered = (points if len(rows) == len(points) else points[rows]) - self.center
        self.rotation = None if self.is_l1 else _fit_rotation(centered)  # L1 is not invariant
        if self.rotation is not None:
            centered = centered @ self.rotation.T
        _, exponent = np.frexp(max(centered.max(), -centered.min(), 1e-100))
        self.scale = 2.0 ** -exponent.item()
        scaled = np.multiply(centered, self.scale, out=centered).astype(np.float32)

        order, self.split_axes, self.split_values = _partition_points(scaled)
        self.row_indices, scaled = rows[order], scaled[order]
        self.points = points[self.row_indices]
        leaves = _split_into_tiles(scaled)
        leaf_boxes = _split_into_tiles(np.hstack([leaves.min(axis=2), leaves.max(axis=2)]))
        lower, upper = np.split(leaf_boxes, 2, axis=1)
        group_boxes = _split_into_tiles(np.hstack([lower.min(axis=2), upper.max(axis=2)]))
        self.leaves = _flatten_tiles(leaves)
        self.leaf_boxes = _flatten_tiles(leaf_boxes)
        self.group_boxes = _flatten_tiles(group_boxes)

        self.quantized: QuantizedPoints | None = None
        if not self.is_l1 and scaled.shape[1] >= _MIN_QUANTIZED_AXES:
            quantized = QuantizedPoints(scaled)
            max_error = 2 * scaled.shape[1] ** 0.5 * quantized.step
            if max_error < _MAX_QUANTIZATION_ERROR * self._estimate_scaled_radius():
                self.quantized = quantized

    def find_nearest(self, queries: Array, k: int) -> tuple[Array, Array]:
        neighbors, distances = np.empty((len(queries), k), np.int64), np.empty((len(queries), k))
        scaled = self._scale_queries(queries)
        if self.quantized is not None and len(queries) > 1:
            quantized_queries = self.quantized.quantize_queries(scaled)
            quantized_leaves, step = self.quantized.leaves, self.quantized.step
        else:
            quantized_queries, quantized_leaves, step = (
                _NO_QUANTIZED_POINTS,
                _NO_QUANTIZED_POINTS,
                0.0,
            )
        neighbor_search.search_tree(
            queries, scaled, self.points, self.row_indices, self.leaves, self.leaf_boxes,
            self.group_boxes, self.split_axes, self.split_values, self.is_l1,
            quantized_queries, quantized_leaves, step, neighbors, distances,
        )  # fmt: skip
        return neighbors, distances if self.is_l1 else np.sqrt(distances, out=distances)

    def _scale_queries(self, queries: Array) -> Array:
        centered = queries - self.center
        if self.rotation is not None:
            centered = centered @ self.rotation.T
        scaled = np.empty(centered.shape, np.float32)
        neighbor_search.scale_to_float32(centered, self.scale, scaled)
        return scaled

    def _estimate_scaled_radius(self) -> float:
        probes = _sample_evenly(self.points, _PROBE_COUNT).copy()
        _, distances = self.find_nearest(probes, min(_PROBE_K, len(self.points)))
        return np.median(distances[:, -1]) * self.scale


class InvertedIndex(NeighborIndex):
    """Sparse points by column, so that only the columns that a query shares with a point cost time.

    Under L2, frequent columns go through a dense product instead, which also adds the norms.
    """

    def __init__(self, points: sparse.csr_array, metric: str) -> None:
        self.is_l1 = metric == "l1"
        columns, point_count = sparse.csc_array(points), points.shape[0]
        self.columns = SparseRows.from_csr(columns.T)
        is_frequent = (np.diff(columns.indptr) > _FREQUENT_SHARE * point_count) & (not self.is_l1)
        self.frequent_indices = np.where(is_frequent, is_frequent.cumsum() - 1, -1)
        weights = np.zeros((is_frequent.sum(), simd.pad_width(point_count, float)))
        weights[:, :point_count] = -2 * columns[:, is_frequent].toarray().T
        norms = np.full(weights.shape[1], np.nan)  # NaN keeps the padding out of every mask
        terms = abs(points) if self.is_l1 else points.power(2)
        norms[:point_count] = np.asarray(terms.sum(axis=1)).ravel()
        self.dense_terms = AffineMap(weights, norms)

    def find_nearest(self, queries: sparse.csr_array, k: int) -> tuple[Array, Array]:
        neighbors = np.empty((queries.shape[0], k), np.int64)
        distances = np.empty(neighbors.shape)
        frequent_values = np.empty((_SPARSE_BLOCK_SIZE, self.dense_terms.input_count))
        partial_distances = np.empty((_SPARSE_BLOCK_SIZE, self.dense_terms.output_count))
        neighbor_search.search_sparse(
            *SparseRows.from_csr(queries), *self.columns, self.frequent_indices,
            self.dense_terms.packed_weights, self.is_l1, frequent_values, partial_distances,
            neighbors, distances,
        )  # fmt: skip
        return neighbors, distances if self.is_l1 else np.sqrt(distances, out=distances)


def select_k_smallest(distances: Array, k: int) -> tuple[Array, Array]:
    """Return the columns and values of each row's k smallest entries. Lower columns win ties."""
    # The margin admits every value that ``round_distance`` could tie with the k-th.
    limits = np.partition(distances, k - 1, axis=1)[:, k - 1 : k] * (1 + 1e-9)
    rows, columns = np.nonzero(distances <= limits)
    values = distances[rows, columns]
    order = np.lexsort((neighbor_search.round_distance(values), rows))
    row_starts = np.searchsorted(rows, np.arange(len(distances)))
    selected = order[row_starts[:, None] + np.arange(k)]
    return columns[selected], values[selected]


def _sample_evenly(points: Array, size: int) -> Array:
    return points[:: max(1, len(points) // size)]


def _drop_surplus_duplicates(points: Array, max_k: int | None) -> Array:
    """Return the rows to index. Of consecutive equal rows, only ``max_k`` can be neighbours."""
    rows = np.arange(len(points))
    if max_k is None or len(points) <= max_k:
        return rows
    starts_run = np.r_[True, (points[1:] != points[:-1]).any(axis=1)]
    positions_in_run = rows - np.maximum.accumulate(rows * starts_run)
    return rows[positions_in_run < max_k]


def _fit_rotation(centered: Array) -> Array | None:
    """Return the principal axes as rows, strongest first, or None if they gain too little."""
    point_count, axis_count = centered.shape
    has_suitable_width = _MIN_ROTATED_AXES <= axis_count <= _MAX_ROTATED_AXES
    if point_count <= _MAX_UNROTATED_POINTS or not has_suitable_width:
        return None
    sample = _sample_evenly(centered, _SAMPLE_SIZE)
    scatter = sample.T @ sample
    eigenvalues, eigenvectors = np.linalg.eigh(scatter)
    rotated_weak_variance = eigenvalues[: axis_count // 2].sum()
    original_weak_variance = np.sort(scatter.diagonal())[: axis_count // 2].sum()
    if rotated_weak_variance < _MAX_WEAK_VARIANCE_RATIO * original_weak_variance:
        return np.ascontiguousarray(eigenvectors.T[::-1])
    return None


def _partition_points(points: Array) -> tuple[Array, Array, Array]:
    """Order the points so that each aligned run of 2**h leaves is a subtree of a k-d tree.

    Also returns the axis and value of the split before each leaf. All subtrees of one level are
    split at once, at the median of their axis of largest variance.
    """
    leaf_count = -(-len(points) // TILE_SIZE)
    order = np.arange(len(points))
    split_axes, split_values = np.zeros(leaf_count, np.int64), np.zeros(leaf_count, np.float32)
    left_leaf_count = (1 << (leaf_count - 1).bit_length()) // 2
    while left_leaf_count:
        left_size = left_leaf_count * TILE_SIZE
        middles = np.arange(left_leaf_count, leaf_count, 2 * left_leaf_count)
        starts = (middles - left_leaf_count)[:, None] * TILE_SIZE
        positions = starts + np.arange(2 * left_size)  # (subtrees, points of a full subtree)
        # The last subtree may be short. Its padding repeats its left half, and sorts to the end.
        is_point = positions < len(points)
        rows = order[np.where(is_point, positions, starts + positions % left_size)]
        sampled_rows = rows[:, :: max(4, left_leaf_count)]  # 32 to 128 points of each subtree
        axes = points[sampled_rows].var(axis=1).argmax(axis=1)
        values = np.where(is_point, points[rows, axes[:, None]], np.nan)
        partition = np.argpartition(values, left_size, axis=1)
        is_kept = np.take_along_axis(is_point, partition, axis=1)
        order[positions[is_point]] = np.take_along_axis(rows, partition, axis=1)[is_kept]
        split_axes[middles] = axes
        split_values[middles] = values[np.arange(len(middles)), partition[:, left_size]]
        left_leaf_count //= 2
    return order, split_axes, split_values


def _split_into_tiles(rows: Array) -> Array:
    """Return shape (tiles, columns, 64). The last tile is padded with its last row."""
    padded = np.pad(rows, ((0, -len(rows) % TILE_SIZE), (0, 0)), mode="edge")
    return padded.reshape(-1, TILE_SIZE, rows.shape[1]).transpose(0, 2, 1)


def _flatten_tiles(tiles: Array) -> Array:
    return simd.copy_aligned(tiles).reshape(len(tiles), -1)
