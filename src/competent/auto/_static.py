"""An adapter that uses a static method, which has no region, as the global answer."""

from typing import Self

from sklearn.base import clone

from competent._utils.types import Array, require_not_none
from competent.evidence import Evidence
from competent.parts import (
    Competence,
    Fusion,
    GlobalAnswer,
    Part,
    Parts,
    Queries,
    Region,
    Selection,
)


class Static(GlobalAnswer, type_name="Static"):
    """The answer of a method that has no region.

    ``global_answer="stacking"``, or any fusion passed as ``global_answer``, creates this part.

    Parameters
    ----------
    fusion : Fusion
        How the members are combined.
    selection : Selection or None
        Which members count; None gives all the same weight.
    competence : Competence or None
        The measure by which the selection ranks members, if it needs one.

    Examples
    --------
    >>> from competent import DynamicClassifier
    >>> from competent.auto import Static
    >>> from competent.fusion import Mean
    >>> from competent.selection import Greedy
    >>> model = DynamicClassifier(global_answer=Static(Mean(), Greedy()))
    """

    parts_: Parts

    def __init__(
        self,
        fusion: Fusion,
        selection: Selection | None = None,
        competence: Competence | None = None,
    ) -> None:
        self.fusion = fusion
        self.selection = selection
        self.competence = competence

    def inner_parts(self) -> list[Part | None]:
        return [self.competence, self.selection, self.fusion]

    def fit(self, evidence: Evidence, region: Region | None = None) -> Self:
        competence, selection, fusion = (
            None if part is None else clone(part).fit(evidence, None) for part in self.inner_parts()
        )
        self.parts_ = Parts(None, competence, selection, fusion)
        return self

    def answer(self, queries: Queries) -> Array:
        return queries.under(self.parts_).fused

    def member_shares(self, queries: Queries) -> Array:
        static_queries, fusion = queries.under(self.parts_), require_not_none(self.parts_.fusion)
        return fusion.member_shares(fusion.voters(static_queries), static_queries)
