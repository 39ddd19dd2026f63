"""The graph pass that batches like members.

A pool may have hundreds of decision trees or linear models. Run one by one, each would cost a few
Python calls and a result array. ``batch_like_members`` matches their subgraphs and replaces them
with one ``ForestBatch`` and one ``LinearBatch``, whose kernels write to ``Outputs`` directly. A
batch gives labels without supports if asked, and skips the rows on which a member is not needed.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse

from competent._compat import SklearnTree
from competent._data.outputs import SUCCEEDED, Outputs
from competent._data.tasks.base import Task
from competent._inference.graph import InferenceGraph, Operation, Schedule
from competent._inference.guards import FiniteGuard
from competent._inference.inputs import TableValues
from competent._inference.models import ForestSum, Linear, check_split_columns
from competent._inference.transforms import CENTER, DIVISOR, FACTOR, OFFSET, Apply, Scale, Take
from competent._numerics.kernels.forest import NO_MASK, pack_trees
from competent._numerics.kernels.jit import kernel
from competent._numerics.kernels.linear import AffineMap
from competent._numerics.scores import normalize_rows
from competent._utils.array_specs import StateError, is_strictly_increasing, require
from competent._utils.types import TIE_TOLERANCE, Array

_ROWS_PER_BLOCK = 128  # bounds the running totals of a forest, so that they stay in the cache
_NO_SUPPORTS = np.empty((0, 0, 0))


@dataclass(eq=False, repr=False)
class UnpackedForest(Operation):
    """The mean leaf value of scikit-learn's ``trees``; with ``is_classifier``, of normalized ones.

    Packing has a fixed cost for each call, so it is deferred until a batch packs the trees of all
    its members at once. This operation is derived from its estimator, and never stored.
    """

    source: Operation
    trees: Sequence[SklearnTree]
    is_classifier: bool

    @property
    def width(self) -> int:
        return int(self.trees[0].max_n_classes)

    @property
    def _inputs(self) -> Sequence[Operation]:
        return (self.source,)

    def pack(self) -> Operation:
        """Return equivalent operations that hold only arrays."""
        forest, tree_values = pack_trees(self.trees)
        if not self.is_classifier:
            leaf_values = sparse.csr_array(np.concatenate(tree_values)[:, :, 0])
            return Scale(ForestSum(self.source, forest, leaf_values), divisor=forest.tree_count)
        blocks = [sparse.csr_array(normalize_rows(values[:, 0])) for values in tree_values]
        return Apply(ForestSum(self.source, forest, sparse.vstack(blocks, "csr")), "shares")

    def _emit(self, schedule: Schedule) -> int:
        return schedule.get_slot(self.pack())


class _ForestMatch(NamedTuple):
    trees: Sequence[SklearnTree]
    feature_indices: Array | None  # the table column of each feature; None for all, in order
    column_count: int


class _LinearMatch(NamedTuple):
    coefficients: Array  # shape (n_table_columns, n_scores)
    intercepts: Array  # shape (n_scores,)
    has_probabilities: bool


def is_batchable(output: Operation) -> bool:
    """Whether ``batch_like_members`` has a kernel for the subgraph of ``output``."""
    return _match_forest(output) is not None or _match_linear(output) is not None


def batch_like_members(
    graph: InferenceGraph, output_columns: Mapping[int, Array], task: Task
) -> list[MemberBatch]:
    """Return batches that compute all outputs of ``graph``, which must be batchable.

    ``output_columns[i]`` maps the outputs of member ``i`` to the columns of the task's supports.
    """
    forests: dict[int, _ForestMatch] = {}
    linear_models: dict[int, _LinearMatch] = {}
    for member_index, output in graph.outputs.items():
        if (forest := _match_forest(output)) is not None:
            forests[member_index] = forest
        elif (linear_model := _match_linear(output)) is not None:
            linear_models[member_index] = linear_model
        else:
            raise StateError(f"batched member {member_index} must be a forest or a linear model")
    batches: list[MemberBatch] = []
    if forests:
        batches.append(ForestBatch(forests, output_columns, task))
    if linear_models:
        batches.append(LinearBatch(linear_models, output_columns, task))
    return batches


def _match_table_columns(operation: Operation) -> tuple[Array | None, int] | None:
    """Match ``[Take](TableValues)``. Return the selected columns, if any, and the table's width."""
    match operation:
        case TableValues():
            return None, operation.width
        case Take(source=TableValues() as values):
            return operation.columns, values.width
    return None


def _match_forest(output: Operation) -> _ForestMatch | None:
    """Match ``UnpackedForest([Take](TableValues))``."""
    if isinstance(output, UnpackedForest) and (columns := _match_table_columns(output.source)):
        feature_indices, column_count = columns
        return _ForestMatch(output.trees, feature_indices, column_count)
    return None


def _match_linear(output: Operation) -> _LinearMatch | None:
    """Match ``[Apply](Linear(FiniteGuard([Scale]([Take](TableValues)))))``, and fold it.

    The scaling and the column selection become part of the coefficients. The guard is dropped:
    ``Pool.check_missing_values`` tests the table once for all members.
    """
    link = None
    if isinstance(output, Apply) and output.function in ("softmax", "vote"):
        link, output = output.function, output.source
    if not isinstance(output, Linear) or not isinstance(output.source, FiniteGuard):
        return None
    coefficients, intercepts, source = output.slopes, output.offsets, output.source.source
    if link is not None and output.width == 2:
        # Both links depend only on the difference of the scores, which halves the product.
        coefficients = coefficients[:, 1:] - coefficients[:, :1]
        intercepts = intercepts[1:] - intercepts[:1]
    if len(coefficients) != source.width:
        return None
    if isinstance(source, Scale) and source._is_affine:
        terms = source.terms
        intercepts = intercepts + terms[OFFSET] @ coefficients
        coefficients = coefficients * terms[FACTOR, :, None] / terms[DIVISOR, :, None]
        intercepts = intercepts - terms[CENTER] @ coefficients
        source = source.source
    if (columns := _match_table_columns(source)) is None:
        return None
    feature_indices, column_count = columns
    if feature_indices is not None:
        table_coefficients = np.zeros((column_count, coefficients.shape[1]))
        np.add.at(table_coefficients, feature_indices, coefficients)  # a column may repeat
        coefficients = table_coefficients
    return _LinearMatch(coefficients, intercepts, has_probabilities=link == "softmax")


class MemberBatch(ABC):
    """Members that one kernel evaluates.

    Attributes
    ----------
    member_indices : array of shape (n_batched,)
        Their indices in the pool.
    relative_costs : array of shape (n_batched,)
        Proportional to each one's share of the kernel's time.
    """

    member_indices: Array
    relative_costs: Array

    @abstractmethod
    def fill(
        self, values: Array, outputs: Outputs, is_needed: Array | None, with_supports: bool
    ) -> None:
        """Write to ``outputs`` the members' labels, and supports if ``with_supports``.

        ``values`` has shape (n_rows, n_columns). The mask ``is_needed``, of shape
        (n_rows, n_pool_members), selects the outputs; None selects all.
        """

    @abstractmethod
    def validate(self) -> None:
        """Reject loaded estimators that would make the kernel index out of bounds."""


class ForestBatch(MemberBatch):
    """Decision trees and forests, packed into one ``Forest``."""

    def __init__(
        self, matches: Mapping[int, _ForestMatch], output_columns: Mapping[int, Array], task: Task
    ) -> None:
        tree_counts = [len(match.trees) for match in matches.values()]
        trees = [tree for match in matches.values() for tree in match.trees]
        self.column_count = next(iter(matches.values())).column_count
        self.member_indices = np.array(list(matches))
        self.tree_offsets = np.cumsum([0, *tree_counts])
        self.tree_members = np.repeat(self.member_indices, tree_counts)
        tree_members = self.tree_members.tolist()

        feature_indices = [matches[member].feature_indices for member in tree_members]
        self.forest, tree_values = pack_trees(trees, feature_indices)
        approximate_depths = np.log2([tree.node_count + 1 for tree in trees])
        costs_by_member = np.bincount(self.tree_members, approximate_depths)
        self.relative_costs = costs_by_member[self.member_indices]

        leaf_values = np.zeros((self.forest.leaf_count, task.output_count))
        start = 0
        for values, member in zip(tree_values, tree_members):
            leaf_values[start : start + len(values), output_columns[member]] = values[:, 0]
            start += len(values)
        encode = normalize_rows if task.is_classification else task.encode
        self.leaf_values = encode(leaf_values)
        is_maximum = self.leaf_values >= self.leaf_values.max(axis=1, keepdims=True) - TIE_TOLERANCE
        self.leaf_labels = is_maximum.argmax(axis=1).astype(np.int16)

    def fill(
        self, values: Array, outputs: Outputs, is_needed: Array | None, with_supports: bool
    ) -> None:
        _write_forest_outputs(
            self.forest.find_leaves(values, is_needed, self.tree_members),
            self.tree_offsets,
            self.member_indices,
            self.leaf_values,
            self.leaf_labels,
            NO_MASK if is_needed is None else is_needed,
            outputs.states,
            outputs.label_buffer,
            outputs.get_support_buffer() if with_supports else _NO_SUPPORTS,
        )

    def validate(self) -> None:
        require(is_strictly_increasing(self.tree_offsets), "a forest must have at least 1 tree")
        check_split_columns(self.forest.min_column_count, self.column_count)


class LinearBatch(MemberBatch):
    """Linear models, stacked into one matrix product. A binary classifier has a single score."""

    def __init__(
        self, matches: Mapping[int, _LinearMatch], output_columns: Mapping[int, Array], task: Task
    ) -> None:
        coefficients = np.hstack([match.coefficients for match in matches.values()])
        intercepts = np.concatenate([match.intercepts for match in matches.values()])
        if not task.is_classification:  # supports hold the standardized target
            coefficients, intercepts = coefficients / task.target_scale, task.encode(intercepts)
        self.affine_map = AffineMap(np.ascontiguousarray(coefficients), intercepts)
        self.has_finite_coefficients = bool(np.isfinite(coefficients).all())
        self.has_unused_columns = not coefficients.any(axis=1).all()

        self.member_indices = np.array(list(matches))
        self.score_counts = np.array([len(match.intercepts) for match in matches.values()])
        self.score_offsets = np.cumsum([0, *self.score_counts])
        self.relative_costs = self.score_counts.astype(np.float64)
        self.has_probabilities = np.array([match.has_probabilities for match in matches.values()])
        self.output_counts = np.array([len(output_columns[member]) for member in matches])
        self.output_columns = np.zeros((len(matches), task.output_count), np.int16)
        for index, member in enumerate(matches):
            self.output_columns[index, : self.output_counts[index]] = output_columns[member]

    def fill(
        self, values: Array, outputs: Outputs, is_needed: Array | None, with_supports: bool
    ) -> None:
        if self.has_unused_columns:  # they may hold NaN, and 0 * NaN is NaN
            values = np.nan_to_num(values)
        _write_linear_outputs(
            self.affine_map(values),
            self.score_offsets,
            self.member_indices,
            self.output_columns,
            self.has_probabilities,
            NO_MASK if is_needed is None else is_needed,
            outputs.states,
            outputs.label_buffer,
            outputs.get_support_buffer() if with_supports else _NO_SUPPORTS,
        )

    def validate(self) -> None:
        # With one class in a task of several, the kernel would take the one score for binary.
        require(
            self.output_columns.shape[1] == 1 or (self.output_counts > 1).all(),
            "a linear classifier must have at least 2 classes",
        )
        expected_counts = np.where(self.output_counts == 2, 1, self.output_counts)
        require(
            np.array_equal(self.score_counts, expected_counts),
            f"the linear models must have {expected_counts} scores; got {self.score_counts}",
        )
        require(self.has_finite_coefficients, "a linear model's coefficients hold NaN or infinity")


@kernel
def _write_forest_outputs(
    leaves: Array,
    tree_offsets: Array,
    member_indices: Array,
    leaf_values: Array,
    leaf_labels: Array,
    is_needed: Array,
    states: Array,
    labels: Array,
    supports: Array,
) -> None:
    """Average each member's ``leaves``, of shape (n_trees, n_rows). Ties go to the lowest label.

    An empty ``is_needed`` selects all outputs, and an empty ``supports`` is not written. Indices
    are unsigned where that spares Numba's test for negative ones.
    """
    class_count, row_count = leaf_values.shape[1], leaves.shape[1]
    totals = np.empty((min(row_count, _ROWS_PER_BLOCK), class_count))
    for start in range(0, row_count, _ROWS_PER_BLOCK):
        stop = min(start + _ROWS_PER_BLOCK, row_count)
        for index in range(len(member_indices)):
            member, first_tree = np.uint64(member_indices[index]), tree_offsets[index]
            tree_count = tree_offsets[index + 1] - first_tree
            if tree_count == 1:
                for row in range(np.uint64(start), np.uint64(stop)):
                    if not len(is_needed) or is_needed[row, member]:
                        leaf = np.uint32(leaves[first_tree, row])
                        states[row, member], labels[row, member] = SUCCEEDED, leaf_labels[leaf]
                        for label in range(supports.shape[2]):
                            supports[row, member, label] = leaf_values[leaf, label]
                continue
            totals.fill(0.0)
            for tree in range(first_tree, first_tree + tree_count):
                for row in range(start, stop):
                    if not len(is_needed) or is_needed[row, member]:
                        leaf, block_row = np.uint32(leaves[tree, row]), np.uint64(row - start)
                        for label in range(class_count):
                            totals[block_row, label] += leaf_values[leaf, label]
            for row in range(start, stop):
                if not len(is_needed) or is_needed[row, member]:
                    states[row, member], max_total = SUCCEEDED, -np.inf
                    for label in range(class_count):
                        max_total = max(max_total, totals[row - start, label])
                    for label in range(class_count - 1, -1, -1):
                        if totals[row - start, label] >= max_total - TIE_TOLERANCE * tree_count:
                            labels[row, member] = label
                    for label in range(supports.shape[2]):
                        supports[row, member, label] = totals[row - start, label] / tree_count


@kernel
def _write_linear_outputs(
    scores: Array,
    score_offsets: Array,
    member_indices: Array,
    output_columns: Array,
    has_probabilities: Array,
    is_needed: Array,
    states: Array,
    labels: Array,
    supports: Array,
) -> None:
    """Apply each member's link to its ``scores``: the identity, a vote, a sigmoid or a softmax.

    An empty ``is_needed`` selects all outputs, and an empty ``supports`` is not written.
    """
    has_single_output = output_columns.shape[1] == 1
    for row in range(len(scores)):
        for index in range(len(member_indices)):
            member = member_indices[index]
            if len(is_needed) and not is_needed[row, member]:
                continue
            start, stop = score_offsets[index], score_offsets[index + 1]
            max_score, best = scores[row, start], 0
            if has_single_output:
                states[row, member], labels[row, member] = SUCCEEDED, 0
                if len(supports):
                    supports[row, member, 0] = max_score
                continue
            is_binary = stop - start == 1
            if is_binary:  # near 0, the two probabilities differ by half the score
                best = int(max_score > 2 * TIE_TOLERANCE)
            for column in range(start + 1, stop):
                score = scores[row, column]
                best = column - start if score > max_score + TIE_TOLERANCE else best
                max_score = max(max_score, score)
            states[row, member], labels[row, member] = SUCCEEDED, output_columns[index, best]
            if not len(supports):
                continue
            if not has_probabilities[index]:
                supports[row, member, output_columns[index, best]] = 1.0
            elif is_binary:
                probability = 1 / (1 + np.exp(-max_score))
                supports[row, member, output_columns[index, 0]] = 1 - probability
                supports[row, member, output_columns[index, 1]] = probability
            else:
                total = 0.0
                for column in range(start, stop):
                    exponential = np.exp(scores[row, column] - max_score)
                    supports[row, member, output_columns[index, column - start]] = exponential
                    total += exponential
                for output in range(stop - start):
                    supports[row, member, output_columns[index, output]] /= total
