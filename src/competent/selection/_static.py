"""Static selection (ensemble pruning): the same members and weights for every query."""

from collections.abc import Mapping
from typing import Annotated, Self

import numpy as np

from competent._numerics.stacking import fit_greedy_weights
from competent._utils.array_specs import float_array
from competent._utils.types import Array
from competent._utils.validation import check_count
from competent.diversity import most_diverse
from competent.evidence import Evidence
from competent.parts import Queries, Region, Selection

_MAX_GREEDY_ROWS = 100_000  # a round limit on the time of a fit


class StaticSelection(Selection):
    """A selection whose ``fit`` sets ``weights_``, of shape (n_members,), for all queries."""

    weights_: Annotated[Array, float_array("members", min_value=0)]

    def select(self, queries: Queries) -> Array:
        return self.weights_[None].repeat(len(queries), axis=0)

    @property
    def _reads_competence(self) -> bool:
        return False


class Fixed(StaticSelection, type_name="Fixed"):
    """Member weights that you specify.

    Parameters
    ----------
    weights : dict by member name
        Members that it omits get weight 0.
    """

    learns = False

    def __init__(self, weights: Mapping[str, float]) -> None:
        self.weights = weights

    def fit(self, evidence: Evidence, region: Region | None = None) -> Self:
        pool_names = evidence.pool_names
        if not isinstance(self.weights, Mapping) or not set(self.weights) <= set(pool_names):
            raise ValueError(
                f"weights={self.weights!r}; use a dict whose keys are among {pool_names}."
            )
        self.weights_ = np.array([self.weights.get(name, 0) for name in evidence.names], float)
        if not (np.isfinite(self.weights_) & (self.weights_ >= 0)).all():
            raise ValueError(f"weights={self.weights!r}; use finite, non-negative values.")
        return self


class Greedy(StaticSelection, type_name="Greedy"):
    """Greedy forward ensemble selection with replacement, minimizing the Brier score.

    Parameters
    ----------
    rounds : int
        The number of selection steps. A member can be added more than once.

    Attributes
    ----------
    weights_ : array of shape (n_members,)
        Each member's weight.

    References
    ----------
    Caruana, Niculescu-Mizil, Crew and Ksikes (2004). Ensemble selection from libraries of models.
    """

    def __init__(self, rounds: int = 50) -> None:
        self.rounds = rounds

    def fit(self, evidence: Evidence, region: Region | None = None) -> Self:
        sample, member_order = evidence.bounded(_MAX_GREEDY_ROWS), evidence.member_order
        self.weights_ = np.empty(evidence.n_members)
        # Ties go to the earlier column, so the columns are put in member order.
        self.weights_[member_order] = fit_greedy_weights(
            sample.outputs.supports[:, member_order],
            sample.task.to_target_matrix(sample.y),
            sample.weights,
            check_count("rounds", self.rounds),
        )
        return self


class MostDiverse(StaticSelection, type_name="MostDiverse"):
    """The subset of members with the highest entropy measure of diversity.

    Attributes
    ----------
    weights_ : array of shape (n_members,)
        Each member's weight.

    References
    ----------
    Paper A: Sochacki, "How do you measure the accuracy of a classifier?".
    """

    needs_classes = True

    def fit(self, evidence: Evidence, region: Region | None = None) -> Self:
        members = evidence.member_order
        if len(members) > 1:
            members = members[most_diverse(evidence.right[:, members], evidence.weights)]
        self.weights_ = np.zeros(evidence.n_members)
        self.weights_[members] = 1
        return self
