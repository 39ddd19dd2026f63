"""The graph of input subsets on which a policy moves.

With few inputs, every subset is a node. A larger pool has too many, so nodes come from greedy
forward selection, and from a best-first search along the paths that a myopic policy would take.
"""

import itertools
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from competent._routing.acquisition_policy import NO_NODE
from competent._utils.types import Array

if TYPE_CHECKING:
    from competent._compat import SklearnTree

type SubsetEvaluator = Callable[[Array], tuple[Array, Array]]
"""From a mask of inputs to some rows' losses and policy features."""

_MAX_EXHAUSTIVE_INPUTS = 5
_MAX_SEARCHED_NODES = 2**_MAX_EXHAUSTIVE_INPUTS
# One graph serves every tolerance and budget, so the search follows a wide range of penalties.
_SEARCH_COST_PENALTIES = np.geomspace(0.01, 30, 8)
_SEARCH_MIN_LEAF_ROWS = 30
_MIN_ROW_WEIGHT = 0.01  # so that a tree can be grown at a node that few rows reach
_MAX_LEAF_COUNT = 8


class _Expansion(NamedTuple):
    """The subsets that have one more input than some node."""

    subsets: Array
    """Shape (subset_count, input_count)."""
    gains: Array
    """Shape (row_count, subset_count): the fall in each row's loss."""
    added_costs: Array
    """Shape (subset_count,); positive."""


def select_nodes(implied_inputs: Array, input_costs: Array, evaluate: SubsetEvaluator) -> Array:
    """Return subsets as a mask of shape (node_count, input_count), smallest first.

    They include the empty set, the cheapest member alone, and all the members.
    """
    input_count = len(implied_inputs)
    if input_count <= _MAX_EXHAUSTIVE_INPUTS:
        all_subsets = np.array(list(itertools.product([False, True], repeat=input_count)))
        nodes = all_subsets @ implied_inputs
    else:
        search = _SubsetSearch(implied_inputs, input_costs, evaluate)
        is_member = mark_member_inputs(implied_inputs)
        cheapest = implied_inputs[is_member & (input_costs == input_costs[is_member].min())]
        nodes = np.array(
            [*search.select_greedily(), *search.find_most_visited(), *cheapest, is_member]
        )
    nodes = np.unique(nodes, axis=0)
    return nodes[np.argsort(nodes.sum(axis=1), kind="stable")]


def mark_member_inputs(implied_inputs: Array) -> Array:
    """Mark the inputs that are members: those that need no other input."""
    return implied_inputs.sum(axis=1) == 1


def find_successors(nodes: Array) -> Array:
    """Return each node's minimal supersets, and then the terminal node; padded with ``NO_NODE``.

    The terminal node has the index ``len(nodes)``, and the last row of the result.
    """
    terminal = len(nodes)
    is_proper_subset = ~(nodes @ ~nodes.T) & ~np.eye(len(nodes), dtype=bool)
    has_edge = is_proper_subset & ~(is_proper_subset @ is_proper_subset)  # transitive reduction
    successors = np.full((terminal + 1, has_edge.sum(axis=1).max() + 1), NO_NODE)
    for node, is_successor in enumerate(has_edge):
        node_successors = [*np.flatnonzero(is_successor), terminal]
        successors[node, : len(node_successors)] = node_successors
    return successors


def partition_rows(
    features: Array, gains: Array, weights: Array, min_leaf_rows: int
) -> tuple[SklearnTree, Array]:
    """Fit a small regression tree to ``gains``. Also return each row's leaf, numbered from 0."""
    from sklearn.tree import DecisionTreeRegressor

    tree = DecisionTreeRegressor(
        max_leaf_nodes=_MAX_LEAF_COUNT, min_samples_leaf=min_leaf_rows, random_state=0
    )
    leaf_nodes = tree.fit(features, gains, weights).apply(features)
    return tree.tree_, np.unique(leaf_nodes, return_inverse=True)[1]


class _SubsetSearch:
    """Searches for useful subsets. Dictionaries are keyed by the bytes of a subset's mask."""

    def __init__(
        self, implied_inputs: Array, input_costs: Array, evaluate: SubsetEvaluator
    ) -> None:
        self._implied_inputs = implied_inputs
        self._input_costs = input_costs
        self._evaluate = evaluate
        self._empty_subset = np.zeros(len(input_costs), bool)
        self._losses: dict[bytes, Array] = {}

    def select_greedily(self) -> list[Array]:
        """Return a chain from no input to all, by the highest gain per cost at each step."""
        chain = [self._empty_subset]
        while not chain[-1].all():
            subsets, gains, added_costs = self._expand(chain[-1])
            chain.append(subsets[(gains.mean(axis=0) / added_costs).argmax()])
        return chain

    def find_most_visited(self) -> list[Array]:
        """Return the subsets that most rows would reach if they looked one step ahead."""
        row_count = len(self._compute_losses(self._empty_subset))
        # A flow is the share of each row that reaches a subset, under each cost penalty.
        flows = {self._empty_subset.tobytes(): np.ones((len(_SEARCH_COST_PENALTIES), row_count))}
        visited: dict[bytes, Array] = {}
        while flows and len(visited) < _MAX_SEARCHED_NODES:
            key = max(flows, key=lambda candidate: flows[candidate].sum())
            flow = flows.pop(key)
            node = visited[key] = np.frombuffer(key, bool)
            if node.all():
                continue
            for subset, outflow in self._split_flow(node, flow):
                if (subset_key := subset.tobytes()) not in visited and outflow.any():
                    flows[subset_key] = flows.get(subset_key, 0) + outflow
        return list(visited.values())

    def _split_flow(self, node: Array, flow: Array) -> list[tuple[Array, Array]]:
        """Return the subsets to which the rows at ``node`` move, each with its flow."""
        subsets, gains, added_costs = self._expand(node)
        _, features = self._evaluate(node)
        row_weights = flow.sum(axis=0) + _MIN_ROW_WEIGHT
        _, leaves = partition_rows(features, gains, row_weights, _SEARCH_MIN_LEAF_ROWS)
        leaf_gains = np.array([gains[leaves == leaf].mean(0) for leaf in range(leaves.max() + 1)])
        # Shape (penalty_count, leaf_count, subset_count).
        values = leaf_gains - _SEARCH_COST_PENALTIES[:, None, None] * added_costs
        if node.any():  # a row cannot stop without any input
            flow = flow * (values.max(axis=2) > 0)[:, leaves]
        # The step with the highest value is not always the best to start with, so half of the flow
        # takes the one with the highest gain per cost.
        by_value = values.argmax(axis=2)[:, leaves]
        by_ratio = (leaf_gains / added_costs).argmax(axis=1)[leaves]
        return [
            (subsets[choice], flow / 2 * (choices == choice))
            for choices in (by_value, by_ratio)
            for choice in np.unique(choices)
        ]

    def _expand(self, node: Array) -> _Expansion:
        subsets = node | self._implied_inputs[~node]
        losses = np.column_stack([self._compute_losses(subset) for subset in subsets])
        gains = self._compute_losses(node)[:, None] - losses
        return _Expansion(subsets, gains, (subsets & ~node) @ self._input_costs + 1e-9)

    def _compute_losses(self, subset: Array) -> Array:
        if (key := subset.tobytes()) not in self._losses:
            self._losses[key], _ = self._evaluate(subset)
        return self._losses[key]
