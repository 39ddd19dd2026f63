"""Selection rules that depend only on the competences: best, top-k, threshold and weighting."""

from typing import Literal, Self

import numpy as np

from competent._numerics.scores import safe_divide
from competent._utils.array_specs import Dimensions, require
from competent._utils.types import TIE_TOLERANCE, Array
from competent._utils.validation import check_count, check_range
from competent.evidence import Evidence
from competent.parts import Queries, Region, Selection
from competent.selection._ranking import (
    compute_softmax_weights,
    select_near_best,
    select_top_k,
    share_to_count,
)


class Best(Selection, type_name="Best"):
    """The most competent member, and all that tie with it.

    Parameters
    ----------
    gap : float
        The tolerance for ties: members whose competence is within it of the best are selected too.
    """

    learns = False

    tie_tolerance_: float

    def __init__(self, gap: float = 0.0) -> None:
        self.gap = gap

    def fit(self, evidence: Evidence, region: Region | None = None) -> Self:
        self.tie_tolerance_ = check_range("gap", self.gap, 0, np.inf) + TIE_TOLERANCE
        return self

    def select(self, queries: Queries) -> Array:
        return select_near_best(queries.competence, self.tie_tolerance_)

    def _validate_state(self, dimensions: Dimensions) -> None:
        tolerance = self.tie_tolerance_
        require(tolerance >= 0, f"`tie_tolerance_` must be at least 0; got {tolerance}")


class Top(Selection, type_name="Top"):
    """A fixed number of the most competent members. ``Evidence.member_order`` breaks ties.

    Parameters
    ----------
    n : int or float
        A count, or a share of the pool that is rounded down to at least one member.
    """

    learns = False

    def __init__(self, n: float = 1) -> None:
        self.n = n

    def fit(self, evidence: Evidence, region: Region | None = None) -> Self:
        if isinstance(self.n, float):
            check_range("n", self.n, 0, 1)
        else:
            check_count("n", self.n)
        return self

    def select(self, queries: Queries) -> Array:
        counts = share_to_count(queries, self.n) if isinstance(self.n, float) else self.n
        return select_top_k(queries.competence, counts, queries.evidence.member_order)


class Above(Selection, type_name="Above"):
    """Every member whose competence exceeds a threshold.

    Parameters
    ----------
    threshold : float or "chance"
        "chance" is 1 / n_classes, the accuracy of a random guess.
    """

    learns = False
    needs_classes = True

    threshold_: float

    def __init__(self, threshold: float | Literal["chance"] = "chance") -> None:
        self.threshold = threshold

    def fit(self, evidence: Evidence, region: Region | None = None) -> Self:
        threshold = 1 / evidence.n_classes if self.threshold == "chance" else self.threshold
        self.threshold_ = check_range("threshold", threshold, -np.inf, np.inf)
        return self

    def select(self, queries: Queries) -> Array:
        return queries.competence > self.threshold_ + TIE_TOLERANCE


class Proportional(Selection, type_name="Proportional"):
    """Every member, weighted by its competence (dynamic weighting)."""

    learns = False

    def select(self, queries: Queries) -> Array:
        return np.maximum(queries.competence, 0)


class BetterHalf(Selection, type_name="BetterHalf"):
    """The members whose error is in the lower half of the errors' range, weighted by competence.

    This is dynamic weighting with selection (DWS). It assumes that a competence is the inverse of
    an error, as that of ``LocalScore`` is.

    References
    ----------
    Rooney, Patterson, Anand and Tsymbal (2004). Dynamic integration of regression models.
    """

    learns = False

    def select(self, queries: Queries) -> Array:
        competence = np.maximum(queries.competence, 0)
        # A pruned member gets error 0 here, so the least error is taken from the competences.
        errors = safe_divide(np.ones(1), competence)
        min_errors = safe_divide(np.ones(1), competence.max(axis=1))
        midrange = (errors.max(axis=1) + min_errors) / 2
        return competence * (errors <= midrange[:, None] + TIE_TOLERANCE)


class Softmax(Selection, type_name="Softmax"):
    """Weights ``exp(competence / temperature)`` for members at or above a threshold.

    Parameters
    ----------
    threshold : float
        Members with a lower competence get weight 0.
    temperature : float
        Lower values concentrate the weight on the best member.
    """

    learns = False

    def __init__(self, threshold: float = 0.5, temperature: float = 0.5) -> None:
        self.threshold = threshold
        self.temperature = temperature

    def fit(self, evidence: Evidence, region: Region | None = None) -> Self:
        check_range("temperature", self.temperature, TIE_TOLERANCE, np.inf)
        return self

    def select(self, queries: Queries) -> Array:
        min_competence = self.threshold - TIE_TOLERANCE
        return compute_softmax_weights(queries.competence, min_competence, self.temperature)
