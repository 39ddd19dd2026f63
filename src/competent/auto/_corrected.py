"""The fusion of ``auto``: one step of boosting on the global answer's residual in the region."""

from typing import Self

import numpy as np

from competent._utils.array_specs import Dimensions, require
from competent._utils.types import Array, require_not_none
from competent.auto._blend import Blend
from competent.auto._strategies import get_strategy
from competent.evidence import Evidence
from competent.parts import Fusion, GlobalAnswer, Parts, Queries, Region

MAX_STEP = 1.5
"""A step above 1 compensates for the shrinkage of a forest's average."""
MAX_TUNING_ROWS = 50_000
"""The most rows on which the step and the size of the leaves are chosen."""

_STEP_COUNT = 16
# A less significant gain is not worth the time of finding each row's region. This is one standard
# error after allowing for dependence: two rows in one region each count their agreement once.
_MIN_Z_SCORE = 2**0.5


class Corrected(Fusion, type_name="Corrected"):
    """The global answer plus a step size times the region's mean residual.

    The step, from 0 to 1.5, minimizes the held-out Brier score. If the gain is not significant it
    is 0: the answer stays global, and ``predict`` finds no region. No class loses over 3/4 of its
    probability. What was learned does not apply to a row that is far from the evidence (out of
    distribution), so that row gets the plain mean of the members. In regression it gets the global
    answer, clipped to the central range of the members' predictions.

    Parameters
    ----------
    kernel_vote : bool
        Add a kernel model of the evidence to the members in the default global answer.

    Attributes
    ----------
    step_ : float
        The step size that was chosen.
    """

    learns = False
    uses_weights = False
    is_calibrated = True

    step_: float

    def __init__(self, kernel_vote: bool = True) -> None:
        self.kernel_vote = kernel_vote

    def default_global_answer(self) -> GlobalAnswer:
        return Blend(self.kernel_vote)

    def fit(self, evidence: Evidence, region: Region | None = None) -> Self:
        if region is None:
            raise ValueError("Corrected needs a region; use it with a dynamic method.")
        task = evidence.task
        rows, sampling_factors = evidence.sample(MAX_TUNING_ROWS)
        queries = Queries.from_evidence(evidence, Parts(region), rows)
        y, weights = evidence.y[rows], evidence.weights[rows] * sampling_factors
        correction = _compute_mean_residual(queries)
        if compute_gain_z_score(correction, evidence.residual[rows], weights) < _MIN_Z_SCORE:
            self.step_ = 0.0
            return self

        def compute_loss(step: float) -> float:
            scores = task.apply_correction(queries.global_answer, step * correction)
            losses = task.compute_squared_loss(y, task.normalize_scores(scores))
            # Rounded, so that the smaller step wins a tie whatever the floating-point noise.
            return np.round(weights @ losses / weights.sum(), 10)

        self.step_ = float(min(np.linspace(0, MAX_STEP, _STEP_COUNT), key=compute_loss))
        return self

    def fuse(self, weights: Array, queries: Queries) -> Array:
        # The global answer plus ``step_`` times the region's mean residual; ``weights`` is unused.
        if not self.step_:
            return self.uncorrected(queries)
        correction = self.step_ * _compute_mean_residual(queries)
        answers = queries.evidence.task.apply_correction(queries.global_answer, correction)
        return _replace_out_of_distribution(queries, answers)

    def uncorrected(self, queries: Queries) -> Array:
        return _replace_out_of_distribution(queries, queries.global_answer)

    def member_shares(self, voters: Array, queries: Queries) -> Array:
        shares = require_not_none(queries.parts.global_answer).member_shares(queries)
        if queries.far is None:
            return shares
        fallback = get_strategy(queries.evidence.task).get_out_of_distribution_shares(shares)
        return np.where(queries.far[:, None], fallback, shares)

    @property
    def _reads_region(self) -> bool:
        return self.step_ > 0

    def _validate_state(self, dimensions: Dimensions) -> None:
        require(0 <= self.step_ < np.inf, f"`step_` must be finite and >= 0; got {self.step_}")


def compute_gain_z_score(correction: Array, residuals: Array, weights: Array) -> float:
    """Return the z-score of the mean inner product of held-out corrections and residuals."""
    products = weights / weights.mean() * np.einsum("nc,nc->n", correction, residuals)
    return float(products.sum() / np.sqrt(products @ products + 1e-300))


def _replace_out_of_distribution(queries: Queries, answers: Array) -> Array:
    if queries.far is None:
        return answers
    fallback = get_strategy(queries.evidence.task).predict_out_of_distribution(queries)
    return np.where(queries.far[:, None], fallback, answers)


def _compute_mean_residual(queries: Queries) -> Array:
    return queries.local.mean(queries.tabulated("residual", lambda evidence: evidence.residual))
