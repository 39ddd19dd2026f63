"""The base class of trainable combination rules (Kuncheva 2004) for classification."""

from abc import abstractmethod
from typing import Annotated, Self

import numpy as np

from competent._numerics.scores import blend_supports, fill_present_classes, normalize_with_ties
from competent._utils.array_specs import Dimensions, index_array, is_strictly_increasing, require
from competent._utils.types import Array
from competent.evidence import Evidence
from competent.parts import Fusion, Queries, Region


class TrainedFusion(Fusion):
    """A rule that is fitted on the classes present in the evidence.

    A class without evidence rows keeps the members' mean support, and the rule divides the rest of
    the probability among the others.
    """

    needs_classes = True

    present_classes_: Annotated[Array, index_array("present", upper_bound="classes")]

    def fit(self, evidence: Evidence, region: Region | None = None) -> Self:
        self.present_classes_ = np.unique(evidence.y)
        self._fit_rule(evidence)
        return self

    def fuse(self, weights: Array, queries: Queries) -> Array:
        scores = self._score_present_classes(weights, queries)
        if len(self.present_classes_) == queries.outputs.n_classes:
            return scores
        support_sums = blend_supports(weights, queries.outputs.get_supports(weights > 0))
        return fill_present_classes(
            normalize_with_ties(scores), normalize_with_ties(support_sums), self.present_classes_
        )

    @abstractmethod
    def _fit_rule(self, evidence: Evidence) -> None:
        """Set the rule's fitted attributes. ``present_classes_`` is set already."""

    @abstractmethod
    def _score_present_classes(self, weights: Array, queries: Queries) -> Array:
        """Return non-negative scores of shape (n_queries, len(present_classes_))."""

    def _get_dimensions(self) -> Dimensions:
        return {"present": len(self.present_classes_)}

    def _validate_state(self, dimensions: Dimensions) -> None:
        classes = self.present_classes_
        require(
            is_strictly_increasing(classes), f"`present_classes_` must be increasing; got {classes}"
        )
