"""Switching between k-NN and the members by instance hardness (Cruz and others 2017)."""

from typing import Self

import numpy as np
from sklearn.base import clone

from competent._numerics.scores import normalize_rows
from competent._utils.types import TIE_TOLERANCE, Array
from competent._utils.validation import check_range
from competent.evidence import Evidence
from competent.parts import Fusion, Part, Queries, Region
from competent.regions._neighbors import Neighbors, find_neighbors, fit_fallback_neighbors


class HardnessSwitch(Fusion, type_name="HardnessSwitch"):
    """Predict easy rows by the neighbours' class shares, and call members only on hard rows.

    Parameters
    ----------
    fusion : Fusion or None
        Predicts the hard rows. None takes the method's fusion.
    threshold : float
        A row is easy if its instance hardness, the share of its neighbours outside their most
        frequent class, is below this.

    References
    ----------
    Cruz, Zakane, Sabourin and Cavalcanti (2017). Dynamic ensemble selection vs k-NN: why and when
    dynamic selection obtains higher classification performance?
    """

    learns = False
    needs_classes = True

    neighbors_: Neighbors | None
    fusion_: Fusion

    def __init__(self, fusion: Fusion | None = None, threshold: float = 0.3) -> None:
        self.fusion = fusion
        self.threshold = threshold

    @property
    def counts_votes(self) -> bool:  # type: ignore[override]
        """That of the inner fusion."""
        return self.fusion is not None and self.fusion.counts_votes

    @property
    def uses_weights(self) -> bool:  # type: ignore[override]
        """That of the inner fusion."""
        return self.fusion is None or self.fusion.uses_weights

    def inner_parts(self) -> list[Part | None]:
        return [self.fusion]

    def fit(self, evidence: Evidence, region: Region | None = None) -> Self:
        check_range("threshold", self.threshold, 0, 1)
        self.neighbors_ = fit_fallback_neighbors(evidence, region)
        self.fusion_ = clone(self.fusion).fit(evidence, region)
        return self

    def fuse(self, weights: Array, queries: Queries) -> Array:
        class_shares = self._compute_class_shares(queries)
        is_hard = self._mark_hard_rows(class_shares)
        return np.where(is_hard, self.fusion_.fuse(weights * is_hard, queries), class_shares)

    def voters(self, queries: Queries) -> Array:
        return queries.weights * self._mark_hard_rows(self._compute_class_shares(queries))

    def member_shares(self, voters: Array, queries: Queries) -> Array:
        return self.fusion_.member_shares(voters, queries) * voters.any(axis=1, keepdims=True)

    def _compute_class_shares(self, queries: Queries) -> Array:
        evidence, local = queries.evidence, find_neighbors(queries, self.neighbors_)
        return normalize_rows(local.class_weights(evidence.y, evidence.n_classes))

    def _mark_hard_rows(self, class_shares: Array) -> Array:
        """Return a boolean array of shape (n_queries, 1)."""
        hardness = 1 - class_shares.max(axis=1, keepdims=True)
        return hardness >= self.threshold - TIE_TOLERANCE

    def _inherit_defaults(self, original: Part | None) -> Self:
        return clone(self).set_params(fusion=original) if self.fusion is None else self
