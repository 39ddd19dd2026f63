"""Dynamic frienemy pruning, the first step of FIRE-DES (Oliveira and others 2017).

Frienemies are two neighbours of different classes. A member that is correct on both has a decision
boundary that crosses the region.
"""

from typing import Self

import numpy as np
from sklearn.base import clone

from competent._numerics.kernels.jit import kernel
from competent._utils.types import Array
from competent.evidence import Evidence
from competent.parts import Part, Queries, Region, Selection
from competent.regions._neighbors import Neighbors, find_neighbors, fit_fallback_neighbors


class Frienemy(Selection, type_name="Frienemy"):
    """Where neighbours differ in class, keep only members that are correct on two of the classes.

    This is dynamic frienemy pruning (DFP). If no member qualifies, all are kept.

    Parameters
    ----------
    selection : Selection or None
        Selects among the members that are kept. None takes the method's selection.

    References
    ----------
    Oliveira, Cavalcanti and Sabourin (2017). Online pruning of base classifiers for dynamic
    ensemble selection.
    """

    learns = False
    needs_classes = True

    neighbors_: Neighbors | None
    selection_: Selection | None

    def __init__(self, selection: Selection | None = None) -> None:
        self.selection = selection

    def inner_parts(self) -> list[Part | None]:
        return [self.selection]

    def fit(self, evidence: Evidence, region: Region | None = None) -> Self:
        self.neighbors_ = fit_fallback_neighbors(evidence, region)
        self.selection_ = None
        if self.selection is not None:
            self.selection_ = clone(self.selection).fit(evidence, region)
        return self

    def eligible(self, queries: Queries) -> Array:
        evidence, local = queries.evidence, find_neighbors(queries, self.neighbors_)
        is_correct = evidence.right.view(np.uint8)
        is_kept = np.zeros((len(queries), evidence.n_members), bool)
        _mark_kept_members(local.cells, local.weights, evidence.y, is_correct, is_kept)
        return is_kept

    def select(self, queries: Queries) -> Array:
        is_kept = queries.eligible
        if is_kept is None:  # a user's selection wraps this one, and does not forward `eligible`
            is_kept = self.eligible(queries)
            queries = queries.among(is_kept)
        return is_kept if self.selection_ is None else self.selection_.select(queries) * is_kept

    @property
    def _reads_competence(self) -> bool:
        return self.selection_ is not None and self.selection_._reads_competence

    def _inherit_defaults(self, original: Part | None) -> Self:
        return clone(self).set_params(selection=original) if self.selection is None else self


@kernel
def _mark_kept_members(
    neighbors: Array, weights: Array, y: Array, is_correct: Array, is_kept: Array
) -> None:
    member_count = is_correct.shape[1]
    first_correct_class = np.empty(member_count, np.int64)
    for query in range(len(neighbors)):
        for member in range(member_count):
            first_correct_class[member] = -1
        has_kept_member = False
        for rank in range(neighbors.shape[1]):
            row = neighbors[query, rank]
            for member in range(member_count):
                if is_correct[row, member] and weights[query, rank]:
                    if first_correct_class[member] < 0:
                        first_correct_class[member] = y[row]
                    elif first_correct_class[member] != y[row]:
                        is_kept[query, member] = True
                        has_kept_member = True
        for member in range(member_count):
            is_kept[query, member] |= not has_kept_member
