"""The policy that decides which inputs a row acquires next, and when it stops.

This is sequential feature acquisition on a directed acyclic graph of subsets (Wang, Trapeznikov
and Saligrama 2015). Each node is a set of aggregator inputs. The first is empty, and at the
terminal node the method itself predicts from every member. ``policy_optimizer`` fits the policy.
"""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Annotated, NamedTuple, Self

import numpy as np

from competent._numerics.kernels.forest import Forest
from competent._numerics.kernels.jit import noalloc_kernel
from competent._routing.aggregators.base import (
    RISK_FEATURE,
    AggregatedPrediction,
    AggregatorInputs,
    SubsetAggregator,
    count_policy_features,
)
from competent._utils.array_specs import Dimensions, bool_array, float_array, index_array, require
from competent._utils.serializable import Serializable
from competent._utils.types import Array

NO_NODE = -1
"""Pads a node's successors, and stands for the decision to stop."""


class Rollout(NamedTuple):
    """The result of running a policy on some rows."""

    steps: Array
    """Shape (row_count, input_count): the step, from 1, that requested each input; otherwise 0."""
    prediction: AggregatedPrediction
    is_complete: Array
    """Shape (row_count,): whether the row reached the terminal node without a failed input."""


@dataclass(frozen=True, eq=False, repr=False)
class AcquisitionPolicy(Serializable, type_name="AcquisitionPolicy"):
    """A decision tree at each node, with the value of moving to each successor in each leaf.

    That value is ``risk * gains - cost_penalties``, where ``risk`` is the aggregator's expected
    error on the row. Both terms include the later steps. A row stops when no value is positive.

    Attributes
    ----------
    node_inputs : boolean array of shape (node_count, input_count)
    successors : array of shape (node_count, max_successor_count)
        Node indices, padded with ``NO_NODE``.
    trees : Forest
        One tree on the policy features for each node but the terminal one.
    gains, cost_penalties : arrays of shape (leaf_count, max_successor_count)
    class_costs : array of shape (class_count,) or None
        Under a goal, the weight of each class in the risk.
    """

    node_inputs: Annotated[Array, bool_array("nodes", "inputs")]
    successors: Annotated[
        Array, index_array("nodes", "successors", upper_bound="nodes", min_value=NO_NODE)
    ]
    trees: Forest
    gains: Annotated[Array, float_array("leaves", "successors")]
    cost_penalties: Annotated[Array, float_array("leaves", "successors", min_value=0)]
    class_costs: Annotated[Array, float_array("classes", min_value=1e-9)] | None

    def roll_out(
        self,
        aggregator: SubsetAggregator,
        inputs: AggregatorInputs,
        is_forced: Array,
        acquire: Callable[[Array], None] | None = None,
    ) -> Rollout:
        """Run the policy. Rows that are marked in ``is_forced`` go straight to the terminal node.

        ``acquire`` takes a mask of shape (row_count, input_count) and writes those ``inputs``.
        Without it, ``inputs`` must be complete already.
        """
        prediction = AggregatedPrediction.allocate(inputs)
        steps = np.zeros(inputs.labels.shape, np.int64)
        active_rows, is_complete = np.arange(len(steps)), np.zeros(len(steps), np.bool_)
        current_nodes, next_nodes = np.zeros((2, len(steps)), np.int64)
        cost_sensitive = aggregator.apply_class_costs(self.class_costs)
        for step in itertools.count(1):
            cost_sensitive.aggregate_rows(inputs, steps, active_rows, prediction)
            active_count = _advance_rows(
                active_rows, step, prediction.policy_features, self.node_inputs, self.successors,
                self.trees.nodes, self.gains, self.cost_penalties, inputs.labels, is_forced,
                current_nodes, next_nodes, steps, is_complete,
            )  # fmt: skip
            if not active_count:
                break
            active_rows = active_rows[:active_count]
            if acquire is not None:
                acquire(steps == step)
        if cost_sensitive is not aggregator:  # class costs guide the policy, not the probabilities
            aggregator.aggregate_rows(inputs, steps, np.arange(len(steps)), prediction)
        return Rollout(steps, prediction, is_complete)

    def exclude_inputs(self, is_excluded: Array) -> Self:
        """Return the policy without the edges to nodes that need one of the marked inputs."""
        is_unreachable = np.asarray((self.node_inputs & is_excluded).any(axis=1))
        successors = np.where(is_unreachable[self.successors], NO_NODE, self.successors)
        return replace(self, node_inputs=self.node_inputs & ~is_excluded, successors=successors)

    def _get_dimensions(self) -> Dimensions:
        return {"leaves": self.trees.leaf_count}

    def _validate_state(self, dimensions: Dimensions) -> None:
        node_count, input_count = self.node_inputs.shape
        feature_count = count_policy_features(input_count)
        require(
            self.trees.tree_count == node_count - 1,
            f"`trees` must hold {node_count - 1} trees; got {self.trees.tree_count}",
        )
        require(
            self.trees.min_column_count <= feature_count,
            f"`trees` must read at most {feature_count} features; "
            f"got {self.trees.min_column_count}",
        )


@noalloc_kernel
def _advance_rows(
    rows: Array, step: int, features: Array, node_inputs: Array, successors: Array,
    tree_nodes: Array, gains: Array, cost_penalties: Array, labels: Array, is_forced: Array,
    current_nodes: Array, next_nodes: Array, steps: Array, is_complete: Array,
) -> int:  # fmt: skip
    """Choose each row's next node, and write ``step`` at the inputs that it adds.

    The rows that do not stop are moved to the start of ``rows``; return their count.
    """
    terminal, active_count = len(node_inputs) - 1, 0
    for position in range(len(rows)):
        row = rows[position]
        has_input, has_failure, last_step_failed = False, False, False
        for index in range(node_inputs.shape[1]):
            if steps[row, index] and labels[row, index] >= 0:
                has_input = True
            elif steps[row, index]:
                has_failure = True
                last_step_failed = last_step_failed or steps[row, index] == step - 1
        if not last_step_failed:  # otherwise the row stays at its node, to try another successor
            current_nodes[row] = next_nodes[row]
        if next_nodes[row] == terminal:
            is_complete[row] = not has_failure
            continue

        node = current_nodes[row]
        leaf = _find_leaf(tree_nodes, node, features, row)
        # A row without any input cannot stop, so it takes the best successor whatever its value.
        best, best_value = NO_NODE, 0.0 if has_input else -np.inf
        for edge in range(successors.shape[1]):
            successor = successors[node, edge]
            value = features[row, RISK_FEATURE] * gains[leaf, edge] - cost_penalties[leaf, edge]
            if (
                successor != NO_NODE
                and value > best_value
                and (successor == terminal or _adds_input(node_inputs, successor, steps, row))
            ):
                best, best_value = successor, value
        if best == NO_NODE and has_input and not is_forced[row]:
            continue

        next_nodes[row] = terminal if is_forced[row] or best == NO_NODE else best
        for index in range(node_inputs.shape[1]):
            if node_inputs[next_nodes[row], index] and not steps[row, index]:
                steps[row, index] = step
        rows[active_count] = row
        active_count += 1
    return active_count


@noalloc_kernel
def _find_leaf(tree_nodes: Array, tree: int, features: Array, row: int) -> int:
    """Descend one tree of a ``Forest``, whose root has the same index as the tree."""
    index = tree
    while tree_nodes[index].leaf < 0:
        split = tree_nodes[index]
        goes_right = np.float32(features[row, split.column]) > split.threshold
        index = np.int64(split.left) + goes_right
    return tree_nodes[index].leaf


@noalloc_kernel
def _adds_input(node_inputs: Array, node: int, steps: Array, row: int) -> bool:
    """Return whether ``node`` has an input that ``row`` has not requested yet."""
    for index in range(node_inputs.shape[1]):
        if node_inputs[node, index] and not steps[row, index]:
            return True
    return False
