"""The kernel that sums many shallow trees over byte features (``feature_bins``).

A batch is *swept*: a block of rows passes every split of a tree, parents first, without a branch,
much as in V-QuickScorer (Lucchese and others 2016). Each row holds the number of the first leaf
that it can still reach. If that is the first leaf below the split, and the test says right, the
row skips the leaves of the left child. A single row is *traversed* from the root instead. Both
add the same leaves in the same order, so a row's sum does not depend on its batch.
"""

from typing import NamedTuple

import numpy as np

from competent._numerics.kernels import simd
from competent._numerics.kernels.feature_bins import MAX_BLOCK_SIZE, compute_byte_features
from competent._numerics.kernels.jit import noalloc_kernel
from competent._numerics.kernels.softmax import softmax_row_inplace
from competent._utils.types import Array

MAX_SWEEP_LEAVES = 256
"""A sweep keeps a row's leaf number in one byte."""

# For traversal a node is one int64. From the lowest bit: the threshold (8 bits), the mask (8), the
# byte feature (20), and the signed successor (28), which is the left child or ``~leaf``.
_MASK_SHIFT, _FEATURE_SHIFT, _SUCCESSOR_SHIFT = 8, 16, 36
MAX_FEATURE_COUNT = 2**20 - 1
MAX_NODE_COUNT = 2**27 - 1
_INTERLEAVED_TREES = 64  # the bits of a mask


class PackedTrees(NamedTuple):
    """The arguments of ``sum_trees`` that describe the model."""

    edges: Array  # these three: see ``FeatureBins``
    bin_bytes: Array
    layout: Array
    nodes: Array  # from ``pack_nodes``: the roots, and then pairs of siblings
    sweep_features: Array  # (splits,), by tree and then by depth
    sweep_tests: Array  # (splits, 4) int8: mask, threshold, first leaf, leaves of the left child
    first_leaves: Array  # (trees + 1,): each tree's first row in ``leaf_values``
    output_indices: Array  # (trees,): the first score that a tree adds to
    leaf_values: Array  # (leaves, values), from left to right in each tree
    base_scores: Array  # (scores,)


def pack_nodes(successors: Array, features: Array, masks: Array, thresholds: Array) -> Array:
    return (
        successors << _SUCCESSOR_SHIFT
        | features << _FEATURE_SHIFT
        | (masks & 0xFF) << _MASK_SHIFT
        | thresholds & 0xFF
    )


@noalloc_kernel
def sum_trees(
    table: Array, edges: Array, bin_bytes: Array, layout: Array, nodes: Array,
    sweep_features: Array, sweep_tests: Array, first_leaves: Array, output_indices: Array,
    leaf_values: Array, base_scores: Array, apply_softmax: bool, features: Array, sums: Array,
    out: Array,
) -> None:  # fmt: skip
    """Fill ``out``, of shape (rows, scores).

    The buffers ``features`` and ``sums`` have a column for each row of a block: ``MAX_BLOCK_SIZE``
    columns to sweep, and one to traverse.
    """
    block_size, score_count = features.shape[1], len(base_scores)
    leaves = simd.allocate_on_stack(features, 1, MAX_BLOCK_SIZE)
    for start in range(0, len(table), block_size):
        block = table[start : start + block_size]
        compute_byte_features(block, edges, bin_bytes, layout, features)
        for score in range(score_count):
            for row in range(len(block)):
                sums[score, row] = base_scores[score]
        if block_size == 1:
            _traverse_trees(features, nodes, output_indices, leaf_values, sums)
        else:
            for tree in range(len(output_indices)):
                # Each tree has one split fewer than it has leaves.
                first_split = np.uint64(first_leaves[tree] - tree)
                stop_split = np.uint64(first_leaves[tree + 1] - tree - 1)
                reachable = simd.zeros_wide(features, MAX_BLOCK_SIZE)
                for split in range(first_split, stop_split):
                    mask, threshold = sweep_tests[split, 0], sweep_tests[split, 1]
                    first_leaf, left_leaf_count = sweep_tests[split, 2], sweep_tests[split, 3]
                    values = simd.load_wide(features, sweep_features[split], 0, MAX_BLOCK_SIZE)
                    goes_right = simd.greater(simd.bitwise_and(values, mask), threshold)
                    skips_left = simd.bitwise_and(simd.equal(reachable, first_leaf), goes_right)
                    reachable = simd.add(reachable, simd.bitwise_and(skips_left, left_leaf_count))
                simd.store(leaves, 0, 0, reachable)
                tree_values = leaf_values[first_leaves[tree] :]
                for index in range(leaf_values.shape[1]):
                    totals = sums[output_indices[tree] + index]
                    for row in range(len(block)):
                        totals[row] += tree_values[np.uint8(leaves[0, row]), index]
        for row in range(len(block)):
            for score in range(score_count):
                out[start + row, score] = sums[score, row]
            if apply_softmax:
                softmax_row_inplace(out, start + row, score_count)


@noalloc_kernel
def _traverse_trees(
    features: Array, nodes: Array, output_indices: Array, leaf_values: Array, sums: Array
) -> None:
    """Add one row's leaves. The trees are interleaved, so that their memory reads overlap."""
    current, one = simd.allocate_on_stack(np.int64, 1, _INTERLEAVED_TREES), np.uint64(1)
    for first_tree in range(0, len(output_indices), _INTERLEAVED_TREES):
        tree_count = min(_INTERLEAVED_TREES, len(output_indices) - first_tree)
        active_mask = np.uint64(0)  # the trees that are at a split, which is a nonnegative node
        for tree in range(tree_count):
            current[0, tree] = nodes[first_tree + tree]
            active_mask |= np.uint64(nodes[first_tree + tree] >= 0) << np.uint64(tree)
        while active_mask:
            pending_mask, active_mask = active_mask, np.uint64(0)
            while pending_mask:
                bit = simd.count_trailing_zeros(pending_mask)
                pending_mask &= pending_mask - one
                node = current[0, bit]
                byte = features[node >> _FEATURE_SHIFT & MAX_FEATURE_COUNT, 0]
                goes_right = (byte & np.int8(node >> _MASK_SHIFT)) > np.int8(node)
                child = nodes[np.uint64((node >> _SUCCESSOR_SHIFT) + goes_right)]
                current[0, bit] = child
                active_mask |= np.uint64(child >= 0) << bit
        for tree in range(tree_count):
            leaf = np.uint32(~current[0, tree] >> _SUCCESSOR_SHIFT)
            first_score = np.uint32(output_indices[first_tree + tree])
            for index in range(leaf_values.shape[1]):
                sums[first_score + index, 0] += leaf_values[leaf, index]
