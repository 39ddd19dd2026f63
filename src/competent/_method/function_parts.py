"""Adapters that let a user's plain function serve as a part."""

from collections.abc import Callable
from typing import Any

import numpy as np

from competent._inference.neighbors.local import Local
from competent._utils.types import Array
from competent.parts import Competence, Fusion, GlobalAnswer, Part, Queries, Region, Selection


class FunctionPart(Part):
    """A part that calls ``function`` with the arguments of its one abstract method."""

    learns = False
    _runs_user_code = True

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function


class RegionFunction(FunctionPart, Region, type_name="RegionFunction"):
    """``function`` returns a ``Local``, evidence row indices, or those indices and distances."""

    learns = True  # the function may not leave an evidence row out of its own region

    def find(self, queries: Queries) -> Local:
        result = self.function(queries)
        if isinstance(result, Local):
            return result
        rows, distances = result if isinstance(result, tuple) else (result, None)
        evidence = queries.evidence
        local = Local(rows, np.ones(1), distances).checked(self, len(queries), len(evidence))
        return local.reweighted(evidence.weights[local.cells])


class CompetenceFunction(FunctionPart, Competence, type_name="CompetenceFunction"):
    def score(self, queries: Queries) -> Array:
        return self.function(queries)


class SelectionFunction(FunctionPart, Selection, type_name="SelectionFunction"):
    def select(self, queries: Queries) -> Array:
        return self.function(queries)


class FusionFunction(FunctionPart, Fusion, type_name="FusionFunction"):
    def fuse(self, weights: Array, queries: Queries) -> Array:
        return self.function(weights, queries)


class AnswerFunction(FunctionPart, GlobalAnswer, type_name="AnswerFunction"):
    def answer(self, queries: Queries) -> Array:
        return self.function(queries)
