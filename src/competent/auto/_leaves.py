"""The region of ``auto``: the leaves of a forest that is grown on the global answer's residual."""

from typing import Annotated, Literal, NamedTuple, Self

import numpy as np

from competent._compat import SklearnTree
from competent._inference.neighbors.local import Local, find_leaf_regions
from competent._numerics.kernels.forest import Forest
from competent._numerics.oob_forest import OutOfBagForest, average_leaf_values, grow_trees
from competent._numerics.sampling import draw_bootstrap_counts
from competent._utils.array_specs import Dimensions, bool_array, require
from competent._utils.progress import track_progress
from competent._utils.types import Array
from competent._utils.validation import check_count
from competent.auto._blend import Blend
from competent.auto._corrected import MAX_STEP, MAX_TUNING_ROWS, compute_gain_z_score
from competent.auto._meta_features import MetaFeatures
from competent.auto._strategies import get_strategy
from competent.evidence import Evidence
from competent.parts import GlobalAnswer, Parts, Queries, Region
from competent.parts._cell_region import CellRegion

_SPLIT_SIZES = 4, 8, 24, 72  # values of min_samples_split; one forest is grown, and pruned to each
_PILOT_TREE_COUNT = 20  # the rest are grown only if these show a positive gain
_MIN_LEAF_ROWS = 2  # so that no leaf is one row's noise
_FEATURE_DIVISOR, _MAX_SPLIT_FEATURES = 3, 16  # a third is usual for regression forests

# Bounds on time and memory.
_MAX_TOTAL_ROWS, _MIN_TREE_COUNT = 4_000_000, 30  # rows in all trees together
_MAX_LEAF_VALUES = 10_000_000  # leaves times classes
_MAX_TARGETS = 32

# Sums on a grid are exact, so floating-point noise cannot decide between equally good splits.
_RESIDUAL_GRID, _WEIGHT_GRID, _FEATURE_DECIMALS = 4096, 1024, 6


class Leaves(CellRegion, type_name="Leaves"):
    """The evidence rows that share leaves with the query in a randomised forest.

    The trees are grown on the residual of the global answer. They split on the features, on
    the answer's local gradients, on the members' supports and on the answer itself.

    Parameters
    ----------
    k : int, "auto" or None
        Nodes with fewer rows are not split (``min_samples_split``). None or "auto" chooses it out
        of bag.
    n_trees : int
        The maximum number of trees. There are fewer on much evidence, or if the first ones find
        nothing to correct.

    Attributes
    ----------
    k_ : int
        The value of ``k`` that was used.

    References
    ----------
    Geurts, Ernst and Wehenkel (2006). Extremely randomized trees.
    """

    learns = False
    leaves_groups_out = True

    k_: int
    meta_features_: MetaFeatures
    forest_: Forest
    out_of_bag_: Annotated[Array, bool_array("rows", "trees")]

    def __init__(self, k: int | Literal["auto"] | None = None, n_trees: int = 100) -> None:
        self.k = k
        self.n_trees = n_trees

    def default_global_answer(self) -> GlobalAnswer:
        return Blend()

    def fit(self, evidence: Evidence, region: Region | None = None) -> Self:
        rng, row_count = np.random.default_rng(evidence.seed), len(evidence)
        affordable_count = max(_MAX_TOTAL_ROWS // row_count, _MIN_TREE_COUNT)
        tree_count = min(check_count("n_trees", self.n_trees), affordable_count)
        self.meta_features_ = MetaFeatures.fit(evidence, rng)
        queries = Queries(evidence, Parts(), evidence.table, evidence.outputs, np.arange(row_count))
        features = self.meta_features_.transform(queries)
        draw_counts = draw_bootstrap_counts(evidence.units(), tree_count, rng)
        split_sizes = self._get_split_sizes(tree_count * row_count * evidence.task.output_count)
        search = _ForestSearch(
            evidence, features, _build_targets(evidence, rng), draw_counts, split_sizes
        )
        best = search.grow_and_select(min(tree_count, _PILOT_TREE_COUNT))
        if tree_count > _PILOT_TREE_COUNT and best.z_score >= 0:
            best = search.grow_and_select(tree_count)

        self.k_, self.forest_ = best.split_size, best.fitted.forest
        self.out_of_bag_ = best.fitted.is_out_of_bag
        rows, trees = np.nonzero(best.fitted.draw_counts)
        leaves = self.forest_.find_leaves(features)[trees, rows]
        in_bag_weights = draw_counts[rows, trees] * evidence.weights[rows]
        self._set_cell_weights(leaves, rows, in_bag_weights, (self.forest_.leaf_count, row_count))
        return self

    def find(self, queries: Queries) -> Local:
        tree_mask = None if queries.own is None else self.out_of_bag_[queries.own]
        return find_leaf_regions(self.forest_, self.meta_features_.transform(queries), tree_mask)

    def _get_split_sizes(self, value_count: int) -> list[int]:
        """Return the sizes to try. ``value_count`` is trees times rows times classes."""
        if self.k not in (None, "auto"):
            return [check_count("k", self.k)]
        sizes = [size for size in _SPLIT_SIZES if value_count / size <= _MAX_LEAF_VALUES]
        return sizes or [_SPLIT_SIZES[-1]]

    def _get_dimensions(self) -> Dimensions:
        return {"trees": self.forest_.tree_count, "cells": self.forest_.leaf_count}

    def _validate_state(self, dimensions: Dimensions) -> None:
        if "classes" in dimensions:
            feature_count = self.meta_features_.count_features(dimensions["classes"])
            require(
                self.forest_.min_column_count <= feature_count,
                f"`forest_` splits on column {self.forest_.min_column_count - 1}, which is out of "
                f"range for {feature_count} features",
            )


class _PrunedForest(NamedTuple):
    """A forest, with the out-of-bag gain of its correction and that gain's significance."""

    split_size: int
    fitted: OutOfBagForest
    gain: float
    z_score: float


class _ForestSearch:
    """Grows one forest in stages, and chooses its ``min_samples_split`` out of bag."""

    def __init__(
        self,
        evidence: Evidence,
        features: Array,
        targets: Array,
        draw_counts: Array,
        split_sizes: list[int],
    ) -> None:
        self._evidence, self._targets = evidence, targets
        self._draw_counts, self._split_sizes = draw_counts, split_sizes
        self._rounded_features = np.asfortranarray(features.round(_FEATURE_DECIMALS), np.float32)
        relative_weights = evidence.weights / evidence.weights.mean()
        grid_weights = np.ceil(relative_weights * _WEIGHT_GRID - 1e-6) / _WEIGHT_GRID
        self._rounded_weights = grid_weights + _WEIGHT_GRID**-2  # a weight of 0 would drop the row
        self._tuning_rows = evidence.sample(MAX_TUNING_ROWS)[0]
        self._tuning_features = features[self._tuning_rows]
        self._trees: list[SklearnTree] = []

    def grow_and_select(self, tree_count: int) -> _PrunedForest:
        """Extend the forest to ``tree_count`` trees, and return its best pruning."""
        start, feature_count = len(self._trees), self._rounded_features.shape[1]
        max_features = max(2, feature_count // _FEATURE_DIVISOR)
        new_trees = grow_trees(
            self._rounded_features,
            self._targets,
            self._rounded_weights,
            self._draw_counts[:, start:tree_count],
            first_seed=self._evidence.seed + start,
            n_jobs=self._evidence.n_jobs,
            max_features=min(max_features, _MAX_SPLIT_FEATURES, feature_count),
            min_samples_split=max(min(self._split_sizes), 2),
            min_samples_leaf=_MIN_LEAF_ROWS,
        )
        self._trees = [
            *self._trees,
            *track_progress(new_trees, "Learning regions", tree_count - start),
        ]
        # From the largest size down, so that it wins a tie.
        candidates = map(self._evaluate_pruning, reversed(self._split_sizes))
        return max(candidates, key=lambda candidate: candidate.gain)

    def _evaluate_pruning(self, split_size: int) -> _PrunedForest:
        fitted = OutOfBagForest.from_trees(self._trees, self._draw_counts, split_size)
        rows = self._tuning_rows
        correction = average_leaf_values(
            fitted.forest, fitted.leaf_values, self._tuning_features, fitted.is_out_of_bag[rows]
        )
        residuals, weights = self._targets[rows], self._evidence.weights[rows]
        gain = _compute_gain(correction, residuals, weights)
        z_score = compute_gain_z_score(correction, residuals, weights)
        return _PrunedForest(split_size, fitted, gain, z_score)


def _build_targets(evidence: Evidence, rng: np.random.Generator) -> Array:
    """Return the rounded residuals. Many classes are reduced by a random projection."""
    residuals = evidence.task.drop_redundant_column(evidence.residual)
    residuals = get_strategy(evidence.task).scale_residuals(residuals)
    if residuals.shape[1] > _MAX_TARGETS:
        residuals = residuals @ rng.choice([-1, 1], (residuals.shape[1], _MAX_TARGETS))
    return np.round(residuals * _RESIDUAL_GRID) / _RESIDUAL_GRID


def _compute_gain(correction: Array, residuals: Array, weights: Array) -> float:
    """Return the fall in the weighted squared error at the best step along ``correction``."""
    inner_product = weights @ (correction * residuals).sum(axis=1)
    squared_norm = weights @ (correction**2).sum(axis=1)
    step = np.clip(inner_product / squared_norm, 0, MAX_STEP) if squared_norm else 0.0
    return float(2 * step * inner_product - step**2 * squared_norm)
