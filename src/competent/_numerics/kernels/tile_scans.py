"""The inner loops of the neighbour search: distances from a query to 64 points or boxes.

A tile is one row of a float32 matrix. It holds the first coordinate of its 64 points, then the
second, and so on; a tile of boxes holds all lower corners and then all upper corners. Distances
under L2 are squared.
"""

from typing import Any

import numpy as np

from competent._numerics.kernels import simd
from competent._numerics.kernels.jit import inline_kernel, noalloc_kernel
from competent._utils.types import Array

TILE_SIZE = 64
"""The points in a leaf, the leaves in a group, and the bits in a mask."""

# After this many axes a scan ends if the whole tile is already beyond the limit. That is common,
# since the axes are often principal components.
_AXES_PER_CHECK = 16


@inline_kernel
def scan_points(
    tiles: Array, tile: int, queries: Array, query: int, is_l1: bool, limit: float,
    out: Array, out_row: int,
) -> int:  # fmt: skip
    """Write the distances to ``out[out_row]``, and return a mask of those within ``limit``.

    If the mask is 0, the distances may be partial sums, all of which exceed ``limit``.
    """
    totals, mask = simd.zeros_wide(tiles, TILE_SIZE), 0
    axis, axis_count = 0, queries.shape[1]
    while True:
        stop = min(axis + _AXES_PER_CHECK, axis_count)
        # A loop for each metric, since LLVM would otherwise compute both and select one.
        while is_l1 and axis < stop:
            offsets = _compute_point_offsets(tiles, tile, queries, query, axis)
            totals, axis = simd.add(totals, simd.absolute(offsets)), axis + 1
        while axis < stop:
            offsets = _compute_point_offsets(tiles, tile, queries, query, axis)
            totals, axis = simd.multiply_add(offsets, offsets, totals), axis + 1
        mask = simd.mask_at_most(totals, limit)
        if axis == axis_count or not mask:
            break
    simd.store(out, out_row, 0, totals)
    return mask


@inline_kernel
def scan_boxes(
    tiles: Array, tile: int, queries: Array, query: int, is_l1: bool, limit: float,
    out: Array, out_row: int,
) -> int:  # fmt: skip
    """Like ``scan_points``, for the distance to the nearest point of each box."""
    totals, mask = simd.zeros_wide(tiles, TILE_SIZE), 0
    axis, axis_count = 0, queries.shape[1]
    while True:
        stop = min(axis + _AXES_PER_CHECK, axis_count)
        while is_l1 and axis < stop:
            offsets = _compute_box_offsets(tiles, tile, queries, query, axis)
            totals, axis = simd.add(totals, offsets), axis + 1
        while axis < stop:
            offsets = _compute_box_offsets(tiles, tile, queries, query, axis)
            totals, axis = simd.multiply_add(offsets, offsets, totals), axis + 1
        mask = simd.mask_at_most(totals, limit)
        if axis == axis_count or not mask:
            break
    simd.store(out, out_row, 0, totals)
    return mask


@inline_kernel
def _compute_point_offsets(tiles: Array, tile: int, queries: Array, query: int, axis: int) -> Any:
    coordinates = simd.load_wide(tiles, tile, axis * TILE_SIZE, TILE_SIZE)
    return simd.subtract(queries[np.uint64(query), np.uint64(axis)], coordinates)


@inline_kernel
def _compute_box_offsets(tiles: Array, tile: int, queries: Array, query: int, axis: int) -> Any:
    """Return how far the query lies outside each box along one axis."""
    value = queries[np.uint64(query), np.uint64(axis)]
    lower = simd.load_wide(tiles, tile, axis * TILE_SIZE, TILE_SIZE)
    upper = simd.load_wide(tiles, tile, (queries.shape[1] + axis) * TILE_SIZE, TILE_SIZE)
    below = simd.maximum(0, simd.subtract(lower, value))
    return simd.add(below, simd.maximum(0, simd.subtract(value, upper)))


@noalloc_kernel
def scan_quantized(
    leaves: Array, leaf: int, queries: Array, slots: Array, slot_count: int, scale: float,
    out: Array,
) -> None:  # fmt: skip
    """Write the squared distances from ``queries[slot]`` to ``out[slot]``, for the listed slots.

    Both arrays come from ``QuantizedPoints``. Four queries share each load of the leaf.
    """
    word_count, lane_count, last = queries.shape[1], simd.get_lane_count(leaves), slot_count - 1
    for lane in range(0, TILE_SIZE, lane_count):
        top = (leaf * TILE_SIZE + lane) // lane_count * word_count
        for first in range(0, slot_count, 4):
            slot0, slot1 = np.uint32(slots[first]), np.uint32(slots[min(first + 1, last)])
            slot2 = np.uint32(slots[min(first + 2, last)])
            slot3 = np.uint32(slots[min(first + 3, last)])
            norms = simd.load(leaves, top, 0)
            sum0, sum1 = simd.add(norms, queries[slot0, 0]), simd.add(norms, queries[slot1, 0])
            sum2, sum3 = simd.add(norms, queries[slot2, 0]), simd.add(norms, queries[slot3, 0])
            for word in range(1, word_count):
                pairs = simd.load(leaves, top + word, 0)
                sum0 = simd.multiply_add_pairs(pairs, queries[slot0, word], sum0)
                sum1 = simd.multiply_add_pairs(pairs, queries[slot1, word], sum1)
                sum2 = simd.multiply_add_pairs(pairs, queries[slot2, word], sum2)
                sum3 = simd.multiply_add_pairs(pairs, queries[slot3, word], sum3)
            simd.store(out, slot0, lane, simd.multiply(simd.to_float32(sum0), scale))
            simd.store(out, slot1, lane, simd.multiply(simd.to_float32(sum1), scale))
            simd.store(out, slot2, lane, simd.multiply(simd.to_float32(sum2), scale))
            simd.store(out, slot3, lane, simd.multiply(simd.to_float32(sum3), scale))
