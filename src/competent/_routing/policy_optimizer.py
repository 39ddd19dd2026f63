"""Fitting the policy that minimizes ``error + cost_penalty * cost``, by backward induction.

Errors are expected ones, under the posterior that all members together give. That has far less
variance than the true labels, and leaves those to validate the policy. The graph and its trees do
not depend on ``cost_penalty``, so each further value takes only one pass over the rows.
"""

from typing import NamedTuple

import numpy as np

from competent._data.tasks.base import Task
from competent._numerics.class_costs import apply_class_costs
from competent._numerics.kernels.forest import Forest, pack_trees
from competent._numerics.kernels.jit import noalloc_kernel
from competent._numerics.scores import normalize_rows
from competent._routing.acquisition_policy import NO_NODE, AcquisitionPolicy
from competent._routing.aggregators.base import (
    LABEL_FEATURE,
    RISK_FEATURE,
    AggregatorInputs,
    SubsetAggregator,
)
from competent._routing.subset_graph import (
    find_successors,
    mark_member_inputs,
    partition_rows,
    select_nodes,
)
from competent._utils.types import Array

# Sample sizes for the induction and for the search of nodes: rows, and rows times classes.
_MAX_ROWS, _MAX_PROBABILITIES = 10_000, 1_000_000
_MAX_SEARCH_ROWS, _MAX_SEARCH_PROBABILITIES = 3000, 150_000
# A leaf holds at least 1/40 of the rows, within these limits.
_LEAF_SIZE_DIVISOR, _LEAF_SIZE_LIMITS = 40, (15, 50)
_METHOD_COST = 0.01  # of all members' cost, so that the method runs only where it helps
_TREE_COST_PENALTY = 0.05  # a typical value, at which the trees are grown


class _Partition(NamedTuple):
    """The nodes' trees, as grown on one training mask."""

    trees: Forest
    leaves: Array
    """Shape (node_count - 1, row_count): each row's leaf in each tree."""
    weights: Array
    """Shape (row_count,); 0 outside the mask."""


class PolicyOptimizer:
    """Prepares the graph, each row's loss at each node, and the trees.

    Parameters
    ----------
    aggregator : SubsetAggregator
    inputs : AggregatorInputs
        Out of fold.
    implied_inputs : boolean array of shape (input_count, input_count)
        Row ``j`` marks the inputs that are acquired whenever input ``j`` is.
    member_costs : array of shape (member_count,) or None
        Shares of the total. With None, every member is called in the first step.
    posterior : array of shape (row_count, output_count)
        The best estimate of each row's target.
    terminal_labels : array of shape (row_count,)
        The method's prediction from every member.
    weights : array of shape (row_count,)
    training_masks : list of arrays of shape (row_count,)
        A policy is fitted on one of these, so that it can be validated on the other rows.
    class_costs : array of shape (class_count,) or None
    task : Task
    error_scale : float
        The unit of errors, which makes a ``cost_penalty`` mean the same for any target.
    """

    def __init__(
        self,
        aggregator: SubsetAggregator,
        inputs: AggregatorInputs,
        implied_inputs: Array,
        member_costs: Array | None,
        posterior: Array,
        terminal_labels: Array,
        weights: Array,
        training_masks: list[Array],
        class_costs: Array | None,
        task: Task,
        error_scale: float,
    ) -> None:
        self.class_costs, self._row_count = class_costs, len(posterior)
        if class_costs is not None:
            # A cost-weighted error is the plain error under a reweighted posterior, times a weight.
            aggregator = aggregator.apply_class_costs(class_costs)
            weights = weights * (posterior @ class_costs)
            posterior = normalize_rows(apply_class_costs(posterior, class_costs))
        rows = _sample_rows(posterior, _MAX_ROWS, _MAX_PROBABILITIES)
        inputs, posterior, terminal_labels = (
            inputs.take(rows),
            posterior[rows],
            terminal_labels[rows],
        )
        weights = weights[rows] / weights.mean()

        is_member = mark_member_inputs(implied_inputs)
        input_costs = np.full(len(implied_inputs), _METHOD_COST)
        nodes = np.zeros((1, len(implied_inputs)), bool)
        if member_costs is not None:
            input_costs[is_member] = member_costs
            nodes = _search_nodes(
                aggregator, inputs, implied_inputs, input_costs, posterior, weights / error_scale
            )
        self._node_inputs, self._successors = np.vstack([nodes, is_member]), find_successors(nodes)
        added_inputs = self._node_inputs[self._successors] & ~self._node_inputs[:, None]
        is_terminal = self._successors == len(nodes)
        self._edge_costs = added_inputs @ input_costs + _METHOD_COST * is_terminal

        # The arrays below have one row for each node, and one column for each sampled row.
        features_by_node = [
            aggregator.aggregate(inputs, node).policy_features.astype(np.float32) for node in nodes
        ]
        node_labels = [features[:, LABEL_FEATURE] for features in features_by_node]
        labels = np.array([*node_labels, terminal_labels], float)
        self._risks = np.array([features[:, RISK_FEATURE] for features in features_by_node], float)
        errors = [task.compute_expected_errors(posterior, predicted) for predicted in labels]
        self._errors = np.array(errors) / error_scale
        disagreements = task.compute_errors(terminal_labels, labels) / error_scale
        self._disagreements = _smooth_disagreements(disagreements, self._risks)

        self._partitions = [
            self._grow_trees(
                features_by_node, weights * mask[rows] if mask[rows].any() else weights
            )
            for mask in training_masks
        ]

    def optimize(self, cost_penalty: float, mask_index: int = -1) -> AcquisitionPolicy:
        """Return the best policy on the rows of ``training_masks[mask_index]``."""
        trees, leaves, weights = self._partitions[mask_index]
        gains, cost_penalties = np.zeros((2, trees.leaf_count, self._successors.shape[1]))
        losses = self._compute_losses(cost_penalty)
        remaining_costs, leaf_totals = np.zeros(losses.shape), np.zeros((trees.leaf_count, 2))
        _run_backward_induction(
            float(cost_penalty), self._successors, self._edge_costs, self._risks, leaves, weights,
            losses, remaining_costs, leaf_totals, gains, cost_penalties,
        )  # fmt: skip
        return AcquisitionPolicy(
            self._node_inputs, self._successors, trees, gains, cost_penalties, self.class_costs
        )

    def _compute_losses(self, cost_penalty: float) -> Array:
        """Return the loss of stopping at each node: the error, plus a penalty for disagreement.

        Disagreeing with the method widens the confidence bound on the lost accuracy, even where
        both labels are as likely. That bound grows with the root of the count of such rows, which
        in turn grows with ``cost_penalty``.
        """
        divisor = np.sqrt(self._row_count * max(cost_penalty, 1e-9))
        return self._errors + self._disagreements / divisor

    def _grow_trees(self, features_by_node: list[Array], weights: Array) -> _Partition:
        """Partition the rows at each node by the share of their risk that each edge removes."""
        min_leaf_rows = int(np.clip(len(weights) // _LEAF_SIZE_DIVISOR, *_LEAF_SIZE_LIMITS))
        losses = self._compute_losses(_TREE_COST_PENALTY)
        trees, leaves, leaf_offset = [], np.empty(self._risks.shape, np.int64), 0
        for node, (features, risks) in enumerate(zip(features_by_node, self._risks)):
            successors = self._successors[node, self._successors[node] != NO_NODE]
            gains = (losses[node] - losses[successors]) / risks
            tree, tree_leaves = partition_rows(features, gains.T, risks * weights, min_leaf_rows)
            trees.append(tree)
            leaves[node] = leaf_offset + tree_leaves
            leaf_offset += tree.n_leaves
        forest, _ = pack_trees(trees)
        return _Partition(forest, leaves, weights)


def _sample_rows(posterior: Array, max_rows: int, max_size: int) -> Array:
    """Return evenly spaced row indices, which hold at most ``max_size`` probabilities."""
    row_count, output_count = posterior.shape
    sample_size = min(row_count, max_rows, max_size // output_count)
    return np.linspace(0, row_count - 1, sample_size).astype(np.int64)


def _search_nodes(
    aggregator: SubsetAggregator,
    inputs: AggregatorInputs,
    implied_inputs: Array,
    input_costs: Array,
    posterior: Array,
    weights: Array,
) -> Array:
    """Select subsets by the squared distance of their predictions from the posterior."""
    rows = _sample_rows(posterior, _MAX_SEARCH_ROWS, _MAX_SEARCH_PROBABILITIES)
    inputs, posterior, weights = inputs.take(rows), posterior[rows], weights[rows]

    def evaluate_subset(subset: Array) -> tuple[Array, Array]:
        probabilities, _, features = aggregator.aggregate(inputs, subset)
        return ((probabilities - posterior) ** 2).sum(axis=1) * weights, features

    return select_nodes(implied_inputs, input_costs, evaluate_subset)


def _smooth_disagreements(disagreements: Array, risks: Array) -> Array:
    """Replace half of each disagreement by its expectation given the row's risk.

    Disagreements are rare, and a leaf without any would otherwise look safe.
    """
    observed, terminal = disagreements[:-1], disagreements[-1:]
    rate_per_risk = (observed.sum(axis=1) + 1) / (risks.sum(axis=1) + 1)
    return np.vstack([(observed + rate_per_risk[:, None] * risks) / 2, terminal])


@noalloc_kernel
def _run_backward_induction(
    cost_penalty: float, successors: Array, edge_costs: Array, risks: Array, leaves: Array,
    weights: Array, losses: Array, remaining_costs: Array, leaf_totals: Array, gains: Array,
    cost_penalties: Array,
) -> None:  # fmt: skip
    """Write ``gains`` and ``cost_penalties``, from the last node to the first.

    ``losses`` and ``remaining_costs`` become what each row incurs from each node on, under the
    policy. ``leaf_totals`` is a zeroed work array.
    """
    for node in range(len(leaves) - 1, -1, -1):
        edge_count = 0
        while edge_count < successors.shape[1] and successors[node, edge_count] != NO_NODE:
            edge_count += 1
        for row in range(len(weights)):
            leaf_totals[leaves[node, row], 0] += weights[row] * risks[node, row]
            leaf_totals[leaves[node, row], 1] += weights[row]

        # In each leaf, the mean gain per unit of risk and the mean penalty of each edge.
        for row in range(len(weights)):
            leaf = leaves[node, row]
            gain_weight = weights[row] / leaf_totals[leaf, 0]
            cost_weight = cost_penalty * weights[row] / leaf_totals[leaf, 1]
            for edge in range(edge_count):
                successor = successors[node, edge]
                cost = edge_costs[node, edge] + remaining_costs[successor, row]
                gains[leaf, edge] += gain_weight * (losses[node, row] - losses[successor, row])
                cost_penalties[leaf, edge] += cost_weight * cost

        # Each row follows its best edge, or stops.
        for row in range(len(weights)):
            leaf, best_edge, best_value = leaves[node, row], -1, 0.0
            for edge in range(edge_count):
                value = risks[node, row] * gains[leaf, edge] - cost_penalties[leaf, edge]
                if value > best_value:
                    best_edge, best_value = edge, value
            if best_edge >= 0:
                successor = successors[node, best_edge]
                cost = edge_costs[node, best_edge] + remaining_costs[successor, row]
                losses[node, row], remaining_costs[node, row] = losses[successor, row], cost
