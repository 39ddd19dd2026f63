"""Additive ensembles of shallow trees, as gradient boosting grows them.

This module stores and validates the trees, and packs them for the kernel in ``tree_sweep``.
"""

from collections.abc import Mapping, Sequence
from functools import cached_property
from types import MappingProxyType
from typing import Annotated, NamedTuple

import numpy as np

from competent._numerics.kernels.feature_bins import MAX_BLOCK_SIZE, build_feature_bins
from competent._numerics.kernels.tree_sweep import (
    MAX_FEATURE_COUNT,
    MAX_NODE_COUNT,
    MAX_SWEEP_LEAVES,
    PackedTrees,
    pack_nodes,
    sum_trees,
)
from competent._utils.array_specs import (
    ArraySpec,
    Dimensions,
    StateError,
    bool_array,
    float_array,
    index_array,
    require,
)
from competent._utils.serializable import Serializable
from competent._utils.types import Array

_MIN_SWEEP_ROWS = 12  # a sweep always pays for a whole block, so fewer rows are traversed


class Tree(NamedTuple):
    """One tree, with an entry for each node in every array. Node 0 is the root.

    Parameters
    ----------
    left, right : integer arrays of shape (n_nodes,)
        The children; -1 at a leaf.
    column : integer array of shape (n_nodes,)
        The column that a node splits on.
    threshold : array of shape (n_nodes,)
        A value less than or equal to it goes left.
    gaps_go_left : boolean array of shape (n_nodes,)
        Whether a missing value (NaN) goes left.
    values : array of shape (n_nodes, n_values)
        What a leaf adds to the scores.
    output : int
        The index of the score to which the first of those values is added.
    categories : dict
        For each node that splits on categories, the codes that go left.
    """

    left: Array
    right: Array
    column: Array
    threshold: Array
    gaps_go_left: Array
    values: Array
    output: int = 0
    categories: Mapping[int, Array] = MappingProxyType({})


class _CompiledTrees(NamedTuple):
    packed: PackedTrees
    feature_count: int
    can_sweep: bool


class BoostedTrees(Serializable, type_name="BoostedTrees"):
    """The nodes of all trees, concatenated. Sums have the precision of ``base_scores``.

    A split with a NaN threshold is categorical. Each row of ``categories`` holds such a split and
    a code that goes left there.
    """

    base_scores: Annotated[Array, ArraySpec(None, ("scores",), finite=True)]
    roots: Annotated[Array, index_array("trees", upper_bound=None)]
    output_indices: Annotated[Array, index_array("trees", upper_bound="scores")]
    children: Annotated[
        Array, index_array("nodes", 2, upper_bound=None, min_value=-1, dtype=np.int32)
    ]
    columns: Annotated[Array, index_array("splits", upper_bound=None, dtype=np.int32)]
    thresholds: Annotated[Array, float_array("splits", finite=False)]
    missing_go_left: Annotated[Array, bool_array("splits")]
    categories: Annotated[Array, index_array(None, 2, upper_bound=None)]
    leaf_values: Annotated[Array, ArraySpec(None, (None, None), finite=True)]

    def __init__(self, trees: Sequence[Tree], base_scores: Array) -> None:
        def concatenate_field(name: str) -> Array:
            return np.concatenate([getattr(tree, name) for tree in trees])

        node_counts = [len(tree.left) for tree in trees]
        self.base_scores = base_scores
        self.roots = np.cumsum([0, *node_counts[:-1]])
        self.output_indices = np.array([tree.output for tree in trees], np.int64)
        children = np.column_stack([concatenate_field("left"), concatenate_field("right")])
        is_split = children[:, 0] >= 0
        children = children.astype(np.int64) + self.roots.repeat(node_counts)[:, None]
        self.children = np.where(is_split[:, None], children, -1).astype(np.int32)
        self.columns = concatenate_field("column")[is_split].astype(np.int32)
        self.thresholds = concatenate_field("threshold")[is_split].astype(np.float64)
        self.missing_go_left = concatenate_field("gaps_go_left")[is_split].astype(bool)
        self.leaf_values = concatenate_field("values")[~is_split].astype(base_scores.dtype)

        split_indices, categories = is_split.cumsum() - 1, [np.empty((0, 2), np.int64)]
        for root, tree in zip(self.roots, trees):
            for node, codes in tree.categories.items():
                split = split_indices[root + node]
                self.thresholds[split] = np.nan
                pairs = np.column_stack([np.full(len(codes), split), codes])
                categories.append(pairs.astype(np.int64))
        self.categories = np.concatenate(categories)

    @cached_property
    def min_column_count(self) -> int:
        """The width of the narrowest table that the trees can read."""
        return int(self.columns.max(initial=-1)) + 1

    def predict_scores(self, table: Array, apply_softmax: bool = False) -> Array:
        """Return an array of shape (rows, scores)."""
        packed, feature_count, can_sweep = self._compiled
        row_count, column_count = table.shape
        if column_count < self.min_column_count:
            raise StateError(f"The trees need {self.min_column_count} columns; got {column_count}.")
        block_size = MAX_BLOCK_SIZE if can_sweep and row_count >= _MIN_SWEEP_ROWS else 1
        score_count = len(self.base_scores)
        features = np.empty((feature_count + 1, block_size), np.int8)
        sums = np.empty((score_count, block_size), self.base_scores.dtype)
        out = np.empty((row_count, score_count))
        sum_trees(table, *packed, apply_softmax, features, sums, out)
        return out

    @cached_property
    def _compiled(self) -> _CompiledTrees:
        levels, children = self._list_levels(), self.children
        is_split = children[:, 0] >= 0
        splits_by_level = [level[is_split[level]] for level in levels]
        tree_indices, leaf_offsets, leaf_counts = self._number_leaves(splits_by_level)
        first_leaves = np.cumsum([0, *leaf_counts[self.roots]])
        leaf_indices = first_leaves[tree_indices] + leaf_offsets

        bins = build_feature_bins(
            self.columns, self.thresholds, self.missing_go_left, self.categories
        )
        require(
            bins.feature_count <= MAX_FEATURE_COUNT and len(children) <= MAX_NODE_COUNT,
            f"the trees must have at most {MAX_NODE_COUNT} nodes and {MAX_FEATURE_COUNT} byte "
            f"features; got {len(children)} and {bins.feature_count}",
        )
        tests = np.zeros((len(children), 3), np.int64)
        tests[is_split] = bins.split_tests

        # For traversal, the nodes in breadth-first order, where siblings are adjacent.
        order = np.concatenate(levels)
        is_leaf = ~is_split[order]
        left_children = len(self.roots) + 2 * ((~is_leaf).cumsum() - 1)
        successors = np.where(is_leaf, ~leaf_indices[order], left_children)
        leaves = order[is_leaf]
        leaf_values = np.empty((len(leaves), self.leaf_values.shape[1]), self.base_scores.dtype)
        leaf_values[leaf_indices[leaves]] = self.leaf_values[(~is_split).cumsum()[leaves] - 1]

        # For the sweep, the splits by tree and then by depth.
        splits = np.concatenate(splits_by_level)
        splits = splits[np.argsort(tree_indices[splits], kind="stable")]
        sweep_tests = [tests[splits, 1:], leaf_offsets[splits], leaf_counts[children[splits, 0]]]

        packed = PackedTrees(
            bins.edges,
            bins.bin_bytes,
            bins.layout,
            nodes=pack_nodes(successors, *tests[order].T),
            sweep_features=tests[splits, 0].astype(np.int32),
            sweep_tests=np.column_stack(sweep_tests).astype(np.int8),
            first_leaves=first_leaves,
            output_indices=self.output_indices,
            leaf_values=leaf_values,
            base_scores=self.base_scores,
        )
        can_sweep = bool(leaf_counts[self.roots].max() <= MAX_SWEEP_LEAVES)
        return _CompiledTrees(packed, bins.feature_count, can_sweep)

    def _list_levels(self) -> list[Array]:
        """Return the nodes at each depth, siblings adjacent. Raises unless they form trees."""
        levels, unvisited_count = [self.roots], len(self.children) - len(self.roots)
        while True:
            children = self.children[levels[-1]]
            next_level = children[children[:, 0] >= 0].ravel()
            if not len(next_level):
                break
            unvisited_count -= len(next_level)
            require(unvisited_count >= 0, "children has a cycle or a node with two parents")
            require(next_level.min() >= 0, "children has a split without a right child")
            levels.append(next_level)
        visit_counts = np.bincount(np.concatenate(levels))
        require(visit_counts.max() == 1, "children has a node with two parents")
        return levels

    def _number_leaves(self, splits_by_level: list[Array]) -> tuple[Array, Array, Array]:
        """Return each node's tree, its first leaf within that tree, and its number of leaves."""
        leaf_counts = np.ones(len(self.children), np.int64)
        for splits in reversed(splits_by_level):
            leaf_counts[splits] = leaf_counts[self.children[splits]].sum(axis=1)
        tree_indices, leaf_offsets = np.zeros((2, len(self.children)), np.int64)
        tree_indices[self.roots] = np.arange(len(self.roots))
        for splits in splits_by_level:
            left, right = self.children[splits].T
            tree_indices[left] = tree_indices[right] = tree_indices[splits]
            leaf_offsets[left] = leaf_offsets[splits]
            leaf_offsets[right] = leaf_offsets[splits] + leaf_counts[left]
        return tree_indices, leaf_offsets, leaf_counts

    def _validate_state(self, dimensions: Dimensions) -> None:
        dtype, node_count = self.base_scores.dtype, len(self.children)
        require(
            dtype == self.leaf_values.dtype and dtype.char in "fd",
            "base_scores and leaf_values must both be float32 or both be float64; "
            f"got {dtype} and {self.leaf_values.dtype}",
        )
        require(len(self.roots), "roots must not be empty")
        max_node = max(self.roots.max(), self.children.max())
        require(
            max_node < node_count, f"roots and children must be below {node_count}; got {max_node}"
        )
        split_count = int((self.children[:, 0] >= 0).sum())
        counts = split_count, node_count - split_count
        expected_counts = len(self.columns), len(self.leaf_values)
        require(
            counts == expected_counts,
            f"children must have {expected_counts} splits and leaves; got {counts}",
        )
        score_count = self.output_indices.max() + self.leaf_values.shape[1]
        require(
            score_count <= len(self.base_scores),
            f"base_scores must have at least {score_count} entries; got {len(self.base_scores)}",
        )
        require(
            np.isnan(self.thresholds[self.categories[:, 0]]).all(),
            "categories must refer only to splits whose threshold is NaN",
        )
        self._list_levels()
