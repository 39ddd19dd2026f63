"""The selection rule of paper B's clustering and weighted mean (CWM)."""

from typing import Annotated, Literal, Self

import numpy as np

from competent._inference.neighbors.local import Local
from competent._numerics.scores import compute_margins, safe_divide
from competent._utils.array_specs import float_array
from competent._utils.types import TIE_TOLERANCE, Array
from competent._utils.validation import check_choice
from competent.evidence import Evidence
from competent.parts import Queries, Region, Selection
from competent.regions import Everywhere
from competent.selection._ranking import find_best_members


class WiderMargin(Selection, type_name="WiderMargin"):
    """The best member in the nearest cell or the best in the region, whichever is more confident.

    Confidence is the margin between a member's two largest supports, times its reliability.

    Parameters
    ----------
    reliability : {"precision", "diagonal"}
        The member's precision for the class that it predicts, or that class's diagonal entry in
        its confusion matrix as a share of all rows.

    References
    ----------
    Paper B, on classifier selection by clustering and weighted mean.
    """

    needs_classes = True

    reliability_: Annotated[Array, float_array("members", "classes")]

    def __init__(self, reliability: Literal["precision", "diagonal"] = "precision") -> None:
        self.reliability = reliability

    def fit(self, evidence: Evidence, region: Region | None = None) -> Self:
        check_choice("reliability", self.reliability, ["precision", "diagonal"])
        if region is None or isinstance(region, Everywhere):
            raise ValueError(
                f"WiderMargin needs a region with a nearest cell; got {region}. "
                "Pass region=Clusters() or region=Neighbors()."
            )
        confusion = evidence.confusion
        true_positives = confusion.diagonal(axis1=1, axis2=2)
        totals = confusion.sum(axis=1) if self.reliability == "precision" else confusion[0].sum()
        self.reliability_ = safe_divide(true_positives, totals)
        return self

    def select(self, queries: Queries) -> Array:
        member_order, local = queries.evidence.member_order, queries.local
        nearest_cell = Local(local.cells[:, :1].copy(), local.weights[:, :1].copy())
        best_in_cell = find_best_members(queries.within(nearest_cell).competence, member_order)
        selected = find_best_members(queries.competence, member_order)

        rows = (best_in_cell != selected).nonzero()[0]
        if len(rows):
            candidates = np.stack([best_in_cell[rows], selected[rows]])
            cell_margins, region_margins = self._compute_weighted_margins(queries, rows, candidates)
            prefers_cell = cell_margins >= region_margins - TIE_TOLERANCE
            selected[rows] = np.where(prefers_cell, best_in_cell[rows], selected[rows])
        weights = np.zeros(queries.competence.shape)
        weights[np.arange(len(selected)), selected] = 1
        return weights

    def _compute_weighted_margins(self, queries: Queries, rows: Array, members: Array) -> Array:
        """Call only ``members``, of shape (2, len(rows)), and return their weighted margins."""
        is_needed = np.zeros(queries.competence.shape, bool)
        is_needed[rows, members] = True
        supports = queries.outputs.get_supports(is_needed)[rows, members]
        labels = queries.outputs.label_buffer[rows, members]
        return compute_margins(supports) * self.reliability_[members, labels]
