"""Deep decision trees as one flat array of nodes, for pool members and for learned regions.

Traversal is bound by memory latency, so both kernels interleave independent traversals: of eight
rows in one tree for a batch (Asadi, Lin and de Vries 2014), and of 64 trees for a single row.
Like scikit-learn's trees, they compare values in float32.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Annotated, NamedTuple, Self

import numpy as np

from competent._compat import SklearnTree
from competent._numerics.kernels import simd
from competent._numerics.kernels.jit import kernel, noalloc_kernel
from competent._numerics.kernels.linear import SparseRows
from competent._numerics.kernels.nonfinite import has_nan
from competent._utils.array_specs import (
    ArraySpec,
    Dimensions,
    StateError,
    bool_array,
    index_array,
    require,
)
from competent._utils.parallel import get_chunk_size
from competent._utils.serializable import Serializable
from competent._utils.types import Array

NO_MASK = np.empty((0, 0), np.bool_)
"""Passed to a kernel in place of a mask of rows and members, it selects all of them."""

_NODE_DTYPE = np.dtype([("column", "u4"), ("left", "u4"), ("threshold", "f4"), ("leaf", "i4")])
_INTERLEAVED_ROWS = 8  # ``_traverse_batch`` is unrolled for this number
_INTERLEAVED_TREES = 64  # the bits of a mask
# A block of rows stays in the cache while every tree reads it, so wider tables get fewer rows.
_MAX_BLOCK_SIZE, _MIN_BLOCK_SIZE, _NARROW_COLUMN_COUNT = 1024, 64, 32
_EARLY_EXIT_DEPTH = 8  # from this depth on, test whether all interleaved rows are at a leaf


class Forest(Serializable, type_name="Forest"):
    """Trees in one array of nodes, with the leaves numbered across all trees.

    Node ``t`` is the root of tree ``t``, and a right child directly follows its left sibling. The
    splits' left children and the leaves' numbers are delta-encoded, which compresses well.
    """

    is_split: Annotated[Array, bool_array("nodes")]
    columns: Annotated[Array, index_array("splits", upper_bound=None, dtype=np.int32)]
    thresholds: Annotated[Array, ArraySpec(np.float32, ("splits",))]
    missing_go_right: Annotated[Array, bool_array("splits")]
    child_deltas: Annotated[Array, ArraySpec(np.int32, ("splits",))]
    leaf_deltas: Annotated[Array, ArraySpec(np.int32, (None,))]

    def __init__(
        self,
        is_split: Array,
        leaf_indices: Array,
        left_children: Array,
        columns: Array,
        thresholds: Array,
        missing_go_right: Array,
    ) -> None:
        self.is_split = is_split
        self.leaf_deltas = np.diff(leaf_indices, prepend=0).astype(np.int32)
        self.child_deltas = np.diff(left_children, prepend=0).astype(np.int32)
        self.columns, self.thresholds = columns, thresholds
        self.missing_go_right = missing_go_right

    @cached_property
    def tree_count(self) -> int:
        """Every node but a root is one of the two children of a split."""
        return len(self.is_split) - 2 * len(self.columns)

    @property
    def leaf_count(self) -> int:
        return len(self.leaf_deltas)

    @cached_property
    def min_column_count(self) -> int:
        """The width of the narrowest table that the trees can read."""
        return int(self.columns.max(initial=0)) + 1

    @cached_property
    def nodes(self) -> Array:
        """The decoded nodes. ``leaf`` is -1 at a split.

        A leaf is its own left child and has an infinite threshold, so further steps stay on it.
        """
        nodes, splits = np.zeros(len(self.is_split), _NODE_DTYPE), np.flatnonzero(self.is_split)
        nodes["left"], nodes["threshold"], nodes["leaf"] = np.arange(len(nodes)), np.inf, -1
        nodes["left"][splits] = self.child_deltas.cumsum()
        nodes["column"][splits], nodes["threshold"][splits] = self.columns, self.thresholds
        nodes["leaf"][np.flatnonzero(~self.is_split)] = self.leaf_deltas.cumsum()
        return nodes

    @cached_property
    def depths(self) -> Array:
        """An upper bound on the depth of each tree."""
        left_children = np.where(self.is_split, self.nodes["left"].astype(np.int64), -1)
        return compute_tree_depths(left_children, left_children + 1, self.tree_count)

    def find_leaves(
        self, table: Array, mask: Array | None = None, tree_members: Array | None = None
    ) -> Array:
        """Return leaf numbers of shape (trees, rows).

        With a ``mask`` of shape (rows, members), tree ``t`` visits only the rows in
        ``mask[:, tree_members[t]]``; its other entries are undefined.
        """
        if table.shape[1] < self.min_column_count:
            raise StateError(
                f"The trees need {self.min_column_count} columns; got {table.shape[1]}."
            )
        leaves, nodes = np.empty((self.tree_count, len(table)), np.int32), self.nodes
        if len(table) < _INTERLEAVED_ROWS and mask is None:
            _traverse_rows(table, nodes, self._node_missing_go_right, leaves)
            return leaves
        if has_nan(table):
            # The kernel sends NaN left. So each column gets a copy with infinity in place of NaN,
            # which the nodes that send missing values right read instead.
            table = np.stack([table, np.where(np.isnan(table), np.inf, table)], axis=2)
            table, nodes = table.reshape(len(table), -1), self._nodes_for_paired_columns
        if mask is None:
            mask, tree_members = NO_MASK, self.depths  # not read, but it must be an int64 array
        _traverse_batch(table, nodes, self.depths, mask, tree_members, leaves)
        return leaves

    def sum_leaf_values(self, table: Array, leaf_values: SparseRows, output_count: int) -> Array:
        """Sum, for each row, the rows of ``leaf_values`` that belong to its leaves."""
        out = np.zeros((len(table), output_count))
        for start in range(0, len(table), self._chunk_size):
            rows = slice(start, start + self._chunk_size)
            _add_leaf_values(self.find_leaves(table[rows]), *leaf_values, out[rows])
        return out

    @cached_property
    def _node_missing_go_right(self) -> Array:
        goes_right = np.zeros(len(self.is_split), bool)
        goes_right[self.is_split] = self.missing_go_right
        return goes_right

    @cached_property
    def _nodes_for_paired_columns(self) -> Array:
        nodes = self.nodes.copy()
        nodes["column"] = 2 * nodes["column"] + self._node_missing_go_right
        return nodes

    @cached_property
    def _chunk_size(self) -> int:
        return get_chunk_size(2 * self.tree_count)

    def _validate_state(self, dimensions: Dimensions) -> None:
        node_count, splits = len(self.is_split), np.flatnonzero(self.is_split)
        counts = len(splits), node_count - len(splits)
        expected_counts = len(self.columns), self.leaf_count
        require(
            counts == expected_counts,
            f"is_split must mark {expected_counts} splits and leaves; got {counts}",
        )
        require(self.tree_count > 0, f"must have a tree; got tree_count={self.tree_count}")
        left_children, leaves = self.child_deltas.cumsum(), self.leaf_deltas.cumsum()
        require(
            ((splits < left_children) & (left_children < node_count - 1)).all(),
            f"child_deltas must give children after their parent and below {node_count}",
        )
        require(
            leaves.min() >= 0 and leaves.max() < len(leaves),
            f"leaf_deltas must give leaves from 0 to {len(leaves) - 1}; "
            f"got {leaves.min()} to {leaves.max()}",
        )


def compute_tree_depths(left_children: Array, right_children: Array, tree_count: int = 1) -> Array:
    """Return the depth of the trees whose roots are the first nodes. A leaf's left child is -1.

    Raises ``StateError`` unless the nodes form trees in which children follow their parents.
    """
    node_count, parents = len(left_children), np.flatnonzero(left_children != -1)
    children = np.stack([left_children[parents], right_children[parents]])
    is_valid = (children > np.maximum(parents, tree_count - 1)) & (children < node_count)
    require(
        0 < tree_count <= node_count and is_valid.all(),
        f"the children in a tree must be after their parent and below {node_count}",
    )
    require(np.bincount(children.ravel()).max(initial=0) < 2, "a tree node has two parents")
    # Pointer jumping: each pass doubles the distance to the ancestor, until that is the root.
    ancestors, distances = np.arange(node_count), np.zeros(node_count, np.int64)
    ancestors[children], distances[children] = parents, 1
    while (ancestor_distances := distances[ancestors]).any():
        ancestors, distances = ancestors[ancestors], distances + ancestor_distances
    depths = np.zeros(node_count, np.int64)
    np.maximum.at(depths, ancestors, distances)
    return depths[:tree_count]


class TreeStructure(NamedTuple):
    """A copy of a scikit-learn tree without its ``value`` array, which takes most of the memory."""

    children_left: Array
    children_right: Array
    feature: Array
    threshold: Array
    n_node_samples: Array
    missing_go_to_left: Array
    node_count: int
    max_depth: int

    @classmethod
    def from_tree(cls, tree: SklearnTree) -> Self:
        *node_arrays, node_count, max_depth = (getattr(tree, name) for name in cls._fields)
        return cls._make([*map(np.array, node_arrays), node_count, max_depth])

    @property
    def value(self) -> Array:
        return np.empty((self.node_count, 0))


def pack_trees(
    trees: Sequence[SklearnTree | TreeStructure],
    feature_columns: list[Array | None] | None = None,
    min_samples_split: int = 0,
) -> tuple[Forest, list[Array]]:
    """Return scikit-learn's trees as a ``Forest``, and each tree's ``value`` at its leaves.

    ``feature_columns[t]`` maps the features of tree ``t`` to table columns. Nodes with fewer than
    ``min_samples_split`` training rows are pruned to leaves.
    """

    def concatenate_field(name: str) -> Array:
        return np.concatenate([getattr(tree, name) for tree in trees])

    node_counts = np.array([tree.node_count for tree in trees])
    roots = node_counts.cumsum() - node_counts
    left, right = concatenate_field("children_left"), concatenate_field("children_right")
    is_split = (left >= 0) & (concatenate_field("n_node_samples") >= min_samples_split)
    splits = np.flatnonzero(is_split)
    children = np.column_stack([left[splits], right[splits]])
    children += roots.repeat(node_counts)[splits, None]

    # The new order of the nodes: the roots, and then the two children of each split.
    order = np.concatenate([roots, children.ravel()])
    ordered_splits, ordered_leaves = order[is_split[order]], order[~is_split[order]]
    is_leaf = np.zeros(len(left), bool)
    is_leaf[ordered_leaves] = True
    columns = [
        tree.feature if mapping is None else mapping[np.maximum(tree.feature, 0)]
        for tree, mapping in zip(trees, feature_columns or [None] * len(trees))
    ]
    forest = Forest(
        is_split[order],
        leaf_indices=is_leaf.cumsum()[ordered_leaves] - 1,
        left_children=len(trees) + 2 * (is_split.cumsum()[ordered_splits] - 1),
        columns=np.concatenate(columns)[ordered_splits].astype(np.int32),
        thresholds=floor_to_float32(concatenate_field("threshold")[ordered_splits]),
        missing_go_right=concatenate_field("missing_go_to_left")[ordered_splits] == 0,
    )
    forest.depths = np.array([tree.max_depth for tree in trees])  # fills the cached property
    leaf_masks = np.split(is_leaf, roots[1:])
    return forest, [tree.value[mask] for tree, mask in zip(trees, leaf_masks)]


def floor_to_float32(thresholds: Array) -> Array:
    """Round down, so that ``x <= threshold`` keeps its result for every float32 ``x``."""
    clipped = np.minimum(thresholds, np.finfo(np.float32).max)
    rounded = clipped.astype(np.float32)
    return np.where(rounded > clipped, np.nextafter(rounded, -np.inf), rounded)


@noalloc_kernel
def _add_leaf_values(leaves: Array, data: Array, indices: Array, indptr: Array, out: Array) -> None:
    for tree in range(len(leaves)):
        for row in range(len(out)):
            leaf = np.uint32(leaves[tree, row])
            for entry in range(np.uint32(indptr[leaf]), np.uint32(indptr[leaf + 1])):
                out[row, np.uint32(indices[entry])] += data[entry]


@noalloc_kernel
def _traverse_rows(table: Array, nodes: Array, missing_go_right: Array, leaves: Array) -> None:
    """Fill ``leaves`` row by row. In each pass, every tree that is not at a leaf takes one step."""
    current, one = simd.allocate_on_stack(np.uint32, 1, _INTERLEAVED_TREES), np.uint64(1)
    for row in range(len(table)):
        for first_tree in range(0, len(leaves), _INTERLEAVED_TREES):
            tree_count = min(_INTERLEAVED_TREES, len(leaves) - first_tree)
            active_mask = np.uint64(0)
            for tree in range(tree_count):
                current[0, tree] = first_tree + tree
                active_mask = active_mask << one | one
            while active_mask:
                pending_mask, active_mask = active_mask, np.uint64(0)
                while pending_mask:
                    bit = simd.count_trailing_zeros(pending_mask)
                    pending_mask &= pending_mask - one
                    index = current[0, bit]
                    node = nodes[index]
                    value = np.float32(table[row, node.column])
                    is_present = value == value
                    goes_right = value > node.threshold if is_present else missing_go_right[index]
                    current[0, bit] = node.left + goes_right
                    active_mask |= np.uint64(node.leaf < 0) << bit
            for tree in range(tree_count):
                leaves[first_tree + tree, row] = nodes[current[0, tree]].leaf


@noalloc_kernel
def _descend(nodes: Array, index: np.uint32, values: Array, row_start: np.uint64) -> np.uint32:
    node = nodes[index]
    return np.uint32(node.left + np.uint32(values[row_start + node.column] > node.threshold))


@kernel
def _traverse_batch(
    table: Array, nodes: Array, depths: Array, mask: Array, tree_members: Array, leaves: Array
) -> None:
    """Fill ``leaves`` tree by tree for each block of rows. NaN goes left."""
    row_count, column_count = table.shape
    block_size = _MAX_BLOCK_SIZE // (1 + column_count // _NARROW_COLUMN_COUNT)
    block_size = min(row_count, max(block_size, _MIN_BLOCK_SIZE))
    values, stride = np.empty(block_size * column_count, np.float32), np.uint64(column_count)
    rows = np.empty(block_size + 1, np.uint32)
    for start in range(0, row_count, block_size):
        block_row_count = min(block_size, row_count - start)
        for row in range(block_row_count):
            rows[row] = row
            for column in range(column_count):
                values[row * column_count + column] = table[start + row, column]
        for tree in range(len(depths)):
            out, root = leaves[tree, start:], np.uint32(tree)
            selected_count = block_row_count
            if len(mask):
                selected_count = 0
                for row in range(block_row_count):
                    rows[selected_count] = row
                    selected_count += mask[start + row, tree_members[tree]]

            # Unrolled by hand, so that the eight rows r and their nodes n stay in registers.
            interleaved_count = selected_count - selected_count % _INTERLEAVED_ROWS
            for first in range(0, interleaved_count, _INTERLEAVED_ROWS):
                r0, r1, r2, r3 = rows[first], rows[first + 1], rows[first + 2], rows[first + 3]
                r4, r5, r6, r7 = rows[first + 4], rows[first + 5], rows[first + 6], rows[first + 7]
                n0 = n1 = n2 = n3 = n4 = n5 = n6 = n7 = root
                for depth in range(depths[tree]):
                    may_exit = depth >= _EARLY_EXIT_DEPTH
                    index_sum = n0 + n1 + n2 + n3 + n4 + n5 + n6 + n7 if may_exit else np.uint64(0)
                    n0 = _descend(nodes, n0, values, r0 * stride)
                    n1 = _descend(nodes, n1, values, r1 * stride)
                    n2 = _descend(nodes, n2, values, r2 * stride)
                    n3 = _descend(nodes, n3, values, r3 * stride)
                    n4 = _descend(nodes, n4, values, r4 * stride)
                    n5 = _descend(nodes, n5, values, r5 * stride)
                    n6 = _descend(nodes, n6, values, r6 * stride)
                    n7 = _descend(nodes, n7, values, r7 * stride)
                    # Children have higher indices, so the sum is unchanged only at eight leaves.
                    if may_exit and n0 + n1 + n2 + n3 + n4 + n5 + n6 + n7 == index_sum:
                        break
                out[r0], out[r1] = nodes[n0].leaf, nodes[n1].leaf
                out[r2], out[r3] = nodes[n2].leaf, nodes[n3].leaf
                out[r4], out[r5] = nodes[n4].leaf, nodes[n5].leaf
                out[r6], out[r7] = nodes[n6].leaf, nodes[n7].leaf
            for position in range(interleaved_count, selected_count):
                index = root
                while nodes[index].leaf < 0:
                    index = _descend(nodes, index, values, rows[position] * stride)
                out[rows[position]] = nodes[index].leaf
