"""The kernels of the exact k-nearest-neighbour search. ``neighbor_index`` builds their input.

The dense search filters and refines. Approximate distances in float32 or int16, with a margin for
their rounding error, only exclude points. The remaining *candidates* are ranked by their distance
in float64, so the result depends neither on rounding nor on the other queries of the batch.
Distances under L2 are squared.
"""

from typing import Any

import numpy as np

from competent._numerics.kernels import simd
from competent._numerics.kernels.jit import inline_kernel, kernel, noalloc_kernel
from competent._numerics.kernels.linear import apply_packed_weights
from competent._numerics.kernels.tile_scans import (
    TILE_SIZE,
    scan_boxes,
    scan_points,
    scan_quantized,
)
from competent._utils.types import Array

_BLOCK_SIZE = 256  # queries that visit a leaf while it is in the L1 cache
_HOME_LEAF_COUNT = 8  # the leaves around a query that it visits before any others
_SPARE_CANDIDATES = 32  # the capacity of a candidate list beyond twice k
_FLOAT32_EPSILON = 2.0**-23
_MAX_COORDINATE = 1e15  # its square, summed over the axes, is still finite in float32
_MIN_MARGIN = 1e-18  # its square is still a normal float32
_CANCELLATION_TOLERANCE = 1e-12  # a sparse distance below this share of the query's norm is 0


def round_distance(distance: Any) -> Any:
    """Drop the last 17 bits (Veltkamp splitting), so that rounding noise does not break ties."""
    scaled = distance * (2.0**17 + 1)
    return scaled - (scaled - distance)


_round_distance = noalloc_kernel(round_distance)


@noalloc_kernel
def scale_to_float32(queries: Array, scale: float, out: Array) -> None:
    """Clipping only moves a query toward the points, so it cannot exclude a neighbour."""
    for query in range(len(queries)):
        for axis in range(out.shape[1]):
            value = queries[query, axis] * scale
            out[query, axis] = min(max(value, -_MAX_COORDINATE), _MAX_COORDINATE)


@noalloc_kernel
def quantize_points(
    points: Array, scale: float, max_norm: int, factor: int, out: Array, out_int16: Array
) -> None:
    """Write each point's squared norm to ``out[:, 0]``, and then its axes times ``factor``.

    ``out_int16`` is a view of ``out``. The squared norm is -1 if the norm reaches ``max_norm``.
    """
    for row in range(len(points)):
        squared_norm = 0
        for axis in range(points.shape[1]):
            level = int(np.rint(min(max(points[row, axis] * scale, -max_norm), max_norm)))
            out_int16[row, 2 + axis] = factor * level
            squared_norm += level * level
        out[row, 0] = squared_norm if squared_norm < max_norm * max_norm else -1


@kernel
def search_tree(
    queries: Array, scaled_queries: Array, points: Array, row_indices: Array, leaves: Array,
    leaf_boxes: Array, group_boxes: Array, split_axes: Array, split_values: Array, is_l1: bool,
    quantized_queries: Array, quantized_leaves: Array, quantization_step: float,
    neighbors: Array, distances: Array,
) -> None:  # fmt: skip
    """Fill ``neighbors`` and ``distances``, of shape (queries, k), nearest first.

    ``KDTreeIndex`` describes the arrays. A ``quantization_step`` of 0 disables the int16 scan.
    Within a block of queries, ``slot`` indexes a query's state.
    """
    query_count, axis_count = scaled_queries.shape
    leaf_count, k = len(leaves), neighbors.shape[1]
    relative_margin = 1 + 2 * (axis_count + 8) * _FLOAT32_EPSILON  # the error of a float32 sum
    last_leaf_size = len(row_indices) % TILE_SIZE
    last_leaf_mask = (1 << last_leaf_size) - 1 if last_leaf_size else -1
    # The int16 scan needs several queries at one leaf, which only the second phase provides.
    home_leaf_count = 1 if quantization_step else _HOME_LEAF_COUNT

    block_size = min(query_count, _BLOCK_SIZE)
    # Approximate distances: for each slot to group boxes, and then to leaf boxes; two rows for
    # the float32 scan of points; and for each slot those of the int16 scan.
    scans = np.empty((3 * block_size + 2, TILE_SIZE), np.float32)
    first_box_row, point_row, first_quantized_row = block_size, 2 * block_size, 2 * block_size + 2
    quantized_scans = scans[first_quantized_row:]
    float_state = np.empty((2, block_size), np.float32)
    limits, margins = float_state[0], float_state[1]  # no neighbour is beyond a slot's limit
    int_state = np.empty((5, block_size), np.int64)
    home_leaves, candidate_counts, is_quantized = int_state[0], int_state[1], int_state[2]
    group_slots, leaf_slots = int_state[3], int_state[4]  # the slots that visit a group or a leaf
    k_smallest = np.empty((block_size, k), np.float32)
    capacity = 2 * (k - 1) + _SPARE_CANDIDATES
    candidates = np.empty((block_size, capacity + TILE_SIZE), np.int32)
    candidate_distances = np.empty((block_size, capacity + TILE_SIZE), np.float32)
    exact_distances = np.empty(k - 1 + _SPARE_CANDIDATES // 4)

    for start in range(0, query_count, _BLOCK_SIZE):
        slot_count = min(_BLOCK_SIZE, query_count - start)
        quantized_block = quantized_queries[start:]
        for slot in range(slot_count):
            query = start + slot
            home_leaves[slot] = _find_home_leaf(scaled_queries, query, split_axes, split_values)
            is_quantized[slot] = quantization_step > 0 and quantized_queries[query, 0] >= 0
            step = is_quantized[slot] * quantization_step
            margins[slot] = _compute_margin(scaled_queries, query, step)
            limits[slot], candidate_counts[slot] = np.inf, 0
            for rank in range(k):
                distances[query, rank] = k_smallest[slot, rank] = np.inf
                neighbors[query, rank] = -1

        # In the first phase (negative turns) each query visits its home leaves, which tightens its
        # limit early. In the second, the whole block visits one group of leaves in each turn.
        for turn in range(-slot_count, len(leaf_boxes)):
            is_home_turn = turn < 0
            if is_home_turn:
                group_slots[0], group_slot_count = turn + slot_count, 1
                first_leaf, visit_count = home_leaves[turn + slot_count], home_leaf_count
                group = first_leaf // TILE_SIZE
            else:
                group, group_slot_count = turn, 0
                first_leaf, visit_count = group * TILE_SIZE, TILE_SIZE
                for slot in range(slot_count):
                    if group % TILE_SIZE == 0:
                        scan_boxes(group_boxes, group // TILE_SIZE, scaled_queries, start + slot,
                                   is_l1, limits[slot], scans, slot)  # fmt: skip
                    group_slots[group_slot_count] = slot
                    group_slot_count += scans[slot, group % TILE_SIZE] <= limits[slot]
            leaf_mask = 0
            for position in range(group_slot_count):
                slot = group_slots[position]
                leaf_mask |= scan_boxes(leaf_boxes, group, scaled_queries, start + slot, is_l1,
                                        limits[slot], scans, first_box_row + slot)  # fmt: skip

            for visit in range(visit_count):
                leaf = first_leaf ^ visit  # XOR lists a subtree, from ``first_leaf`` outward
                if leaf >= leaf_count or not (leaf_mask >> (leaf % TILE_SIZE)) & 1:
                    continue
                leaf_slot_count = 0
                for position in range(group_slot_count):
                    slot = leaf_slots[leaf_slot_count] = group_slots[position]
                    is_unvisited = is_home_turn | (home_leaves[slot] ^ leaf >= home_leaf_count)
                    is_in_range = scans[first_box_row + slot, leaf % TILE_SIZE] <= limits[slot]
                    leaf_slot_count += is_unvisited & is_in_range
                has_quantized_scan = quantization_step > 0 and leaf_slot_count > 1
                if has_quantized_scan:
                    scan_quantized(quantized_leaves, leaf, quantized_block, leaf_slots,
                                   leaf_slot_count, quantization_step * quantization_step,
                                   quantized_scans)  # fmt: skip

                for position in range(leaf_slot_count):
                    slot = leaf_slots[position]
                    query, limit = start + slot, limits[slot]
                    if has_quantized_scan and is_quantized[slot] and limit < np.inf:
                        scan_row = first_quantized_row + slot
                        mask = _mask_within(scans, scan_row, limit)
                    else:
                        scan_row = point_row
                        mask = scan_points(leaves, leaf, scaled_queries, query, is_l1, limit,
                                           scans, scan_row)  # fmt: skip
                    if leaf == leaf_count - 1:
                        mask &= last_leaf_mask
                    next_mask = mask
                    if limit == np.inf:  # the nearest points give a limit that excludes most others
                        next_mask &= _mask_smallest(scans, scan_row, k)
                    while mask:
                        count = _append_candidates(
                            next_mask, scans, scan_row, leaf * TILE_SIZE, k_smallest,
                            candidate_distances, candidates, slot, candidate_counts[slot],
                        )  # fmt: skip
                        kth_distance = np.float64(k_smallest[slot, k - 1])
                        radius = kth_distance if is_l1 else np.sqrt(kth_distance)
                        radius = radius * relative_margin + margins[slot]
                        limit = limits[slot] = np.float32(radius if is_l1 else radius * radius)
                        if count > capacity:
                            count = _prune_candidates(
                                candidate_distances, candidates, slot, count, limit
                            )
                        if count > capacity:  # many near-ties
                            _refine_candidates(
                                candidates, slot, count, points, row_indices, queries, query,
                                is_l1, exact_distances, neighbors, distances,
                            )  # fmt: skip
                            count = 0
                        candidate_counts[slot] = count
                        mask &= ~next_mask
                        if mask:
                            mask = next_mask = mask & _mask_within(scans, scan_row, limit)

        for slot in range(slot_count):
            count = _prune_candidates(
                candidate_distances, candidates, slot, candidate_counts[slot], limits[slot]
            )
            _refine_candidates(
                candidates, slot, count, points, row_indices, queries, start + slot, is_l1,
                exact_distances, neighbors, distances,
            )  # fmt: skip


@inline_kernel
def _find_home_leaf(queries: Array, query: int, split_axes: Array, split_values: Array) -> int:
    """Descend the k-d tree. Split ``i`` lies between leaves ``i - 1`` and ``i``."""
    leaf_count, subtree_size = len(split_axes), 1
    while subtree_size < leaf_count:
        subtree_size *= 2
    leaf = 0
    while subtree_size := subtree_size // 2:
        middle = leaf + subtree_size
        if middle < leaf_count:
            leaf += subtree_size * (queries[query, split_axes[middle]] >= split_values[middle])
    return leaf


@inline_kernel
def _compute_margin(queries: Array, query: int, quantization_step: float) -> float:
    """Bound how far rounded coordinates can shift two distances relative to each other.

    Quantization moves the query and a point by up to half a step on each axis.
    """
    axis_count, l1_norm = queries.shape[1], 0.0
    for axis in range(axis_count):
        l1_norm += abs(queries[query, axis])
    quantization_error = 2.01 * np.sqrt(axis_count) * quantization_step
    return l1_norm * 5 * _FLOAT32_EPSILON + quantization_error + _MIN_MARGIN


@inline_kernel
def _mask_within(scans: Array, row: int, limit: float) -> int:
    return simd.mask_at_most(simd.load_wide(scans, row, 0, TILE_SIZE), limit)


@noalloc_kernel
def _mask_smallest(scans: Array, row: int, k: int) -> int:
    """Return a mask of about the k smallest distances of a tile. Overwrites ``scans[row + 1]``.

    The cutoff is the k-th smallest of the minima of 16 groups of four.
    """
    values, minima = scans[row], scans[row + 1]
    for lane in range(16):
        first_pair = min(values[lane], values[lane + 16])
        minima[lane] = min(first_pair, min(values[lane + 32], values[lane + 48]))
    cutoff = np.float32(0)
    for lane in range(16):
        rank = 0
        for other in range(16):
            rank += minima[other] < minima[lane]
        cutoff = max(cutoff, minima[lane] if rank < k else np.float32(0))
    return _mask_within(scans, row, cutoff)


@noalloc_kernel
def _append_candidates(
    mask: int, scans: Array, scan_row: int, first_point: int, k_smallest: Array,
    candidate_distances: Array, candidates: Array, slot: int, count: int,
) -> int:  # fmt: skip
    """Append the masked points of a leaf to a slot's candidates, and return the new count."""
    while mask:
        lane = np.uint64(simd.count_trailing_zeros(mask))
        mask &= mask - 1
        distance = scans[scan_row, lane]
        candidate_distances[slot, np.uint64(count)] = distance
        candidates[slot, np.uint64(count)] = first_point + np.int64(lane)
        count += 1
        for rank in range(k_smallest.shape[1]):  # an insertion by min and max, without a branch
            previous = k_smallest[slot, rank]
            k_smallest[slot, rank] = distance if distance < previous else previous
            distance = distance if distance > previous else previous
    return count


@noalloc_kernel
def _prune_candidates(
    candidate_distances: Array, candidates: Array, slot: int, count: int, limit: float
) -> int:
    """Keep the candidates within ``limit``, and return their count."""
    kept_count = np.uint64(0)
    for index in range(count):
        distance = candidate_distances[slot, kept_count] = candidate_distances[slot, index]
        candidates[slot, kept_count] = candidates[slot, index]
        kept_count += np.uint64(distance <= limit)
    return np.int64(kept_count)  # type: ignore[return-value]


@noalloc_kernel
def _refine_candidates(
    candidates: Array, slot: int, count: int, points: Array, row_indices: Array, queries: Array,
    query: int, is_l1: bool, exact_distances: Array, neighbors: Array, distances: Array,
) -> None:  # fmt: skip
    """Compute the candidates' exact distances, and merge them into the query's neighbours."""
    has_neighbors = neighbors[query, 0] >= 0
    if has_neighbors or count > len(exact_distances):
        for index in range(count):
            point = np.uint32(candidates[slot, index])
            distance = _compute_distance(points, point, queries, query, is_l1)
            _insert_neighbor(distance, row_indices[point], query, neighbors, distances)
        return

    # A few candidates are ranked by counting, which, unlike insertion, mispredicts no branch.
    for index in range(count):
        point = np.uint32(candidates[slot, index])
        distance = _compute_distance(points, point, queries, query, is_l1)
        exact_distances[index] = _round_distance(distance)
    for index in range(count):
        distance, row = exact_distances[index], row_indices[np.uint32(candidates[slot, index])]
        rank = tie_count = 0
        for other in range(count):
            rank += exact_distances[other] < distance
            tie_count += exact_distances[other] == distance
        if tie_count > 1:
            for other in range(count):
                is_earlier = row_indices[np.uint32(candidates[slot, other])] < row
                rank += (exact_distances[other] == distance) & is_earlier
        if rank < neighbors.shape[1]:
            neighbors[query, rank], distances[query, rank] = row, distance


@noalloc_kernel
def _compute_distance(points: Array, point: int, queries: Array, query: int, is_l1: bool) -> float:
    sum0 = sum1 = sum2 = sum3 = 0.0  # rotating sums, so that no addition waits for the previous one
    for feature in range(points.shape[1]):
        offset = points[point, feature] - queries[query, feature]
        term = abs(offset) if is_l1 else offset * offset
        sum0, sum1, sum2, sum3 = sum1, sum2, sum3, sum0 + term
    return (sum0 + sum1) + (sum2 + sum3)


@noalloc_kernel
def _insert_neighbor(
    distance: float, row: int, query: int, neighbors: Array, distances: Array
) -> None:
    """Insert ``row`` if it is among the k nearest so far. The lower row wins a tie."""
    distance = _round_distance(distance)
    last_rank = rank = neighbors.shape[1] - 1
    while rank >= 0 and (
        distance < distances[query, rank]
        or (distance == distances[query, rank] and row < neighbors[query, rank])
    ):
        if rank < last_rank:
            distances[query, rank + 1] = distances[query, rank]
            neighbors[query, rank + 1] = neighbors[query, rank]
        rank -= 1
    if rank < last_rank:
        distances[query, rank + 1] = distance
        neighbors[query, rank + 1] = row


@noalloc_kernel
def search_sparse(
    query_data: Array, query_indices: Array, query_indptr: Array, column_data: Array,
    column_rows: Array, column_indptr: Array, frequent_indices: Array, packed_weights: Array,
    is_l1: bool, frequent_values: Array, partial_distances: Array,
    neighbors: Array, distances: Array,
) -> None:  # fmt: skip
    """Fill ``neighbors`` and ``distances`` from the arrays of an ``InvertedIndex``.

    A distance is the sum of both norms, minus an overlap for each column that both rows have.
    The buffers ``frequent_values`` and ``partial_distances`` have a row for each query of a block.
    """
    block_size, frequent_count = frequent_values.shape
    for query in range(len(neighbors)):
        slot = query % block_size
        if slot == 0:  # one product gives the points' norms minus the overlaps in frequent columns
            slot_count = min(block_size, len(neighbors) - query)
            for other in range(slot_count):
                for index in range(frequent_count):
                    frequent_values[other, index] = 0.0
                for entry in range(query_indptr[query + other], query_indptr[query + other + 1]):
                    index = frequent_indices[query_indices[entry]]
                    if index >= 0:
                        frequent_values[other, index] += query_data[entry]
            apply_packed_weights(
                frequent_values[:slot_count], frequent_count, packed_weights, partial_distances
            )

        query_norm, partial = 0.0, partial_distances[slot]
        for entry in range(query_indptr[query], query_indptr[query + 1]):
            x, column = query_data[entry], query_indices[entry]
            query_norm += abs(x) if is_l1 else x * x
            if frequent_indices[column] >= 0:
                continue
            start, stop = np.uint64(column_indptr[column]), np.uint64(column_indptr[column + 1])
            for position in range(start, stop):
                y = column_data[position]
                overlap = abs(x) + abs(y) - abs(x - y) if is_l1 else 2 * x * y
                partial[np.uint32(column_rows[position])] -= overlap

        for rank in range(neighbors.shape[1]):
            neighbors[query, rank], distances[query, rank] = -1, np.inf
        for first_row in range(0, len(partial), simd.get_lane_count(partial_distances)):
            totals = simd.add(simd.load(partial_distances, slot, first_row), query_norm)
            mask = simd.mask_at_most(totals, distances[query, -1])
            while mask:
                row = first_row + np.int64(simd.count_trailing_zeros(mask))
                mask &= mask - 1
                distance = partial[row] + query_norm
                distance = distance if distance > _CANCELLATION_TOLERANCE * query_norm else 0.0
                _insert_neighbor(distance, row, query, neighbors, distances)
