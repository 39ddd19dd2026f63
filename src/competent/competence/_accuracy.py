"""Competences that count how often a member is correct: OLA, a priori, DES-MI and rank."""

from typing import Annotated, Self

import numpy as np
from scipy.special import expit

from competent._numerics.kernels.jit import kernel
from competent._utils.array_specs import float_array
from competent._utils.types import Array
from competent.competence._local_mean import LocalMean, get_local
from competent.evidence import Evidence
from competent.parts import Competence, Queries, Region

_MAX_EXPONENT = 600  # exp(-600) does not underflow, so rows with large weights keep some weight


class LocalAccuracy(LocalMean, type_name="LocalAccuracy"):
    """The share of the region on which the member is correct: overall local accuracy (OLA, LAO).

    For regression it is the negative mean squared error there, divided by the target's variance.

    Parameters
    ----------
    by_distance : bool
        Weight neighbours by inverse distance, as LAS does.
    total : bool
        Return the total weight of the correct rows instead of their share, as KNORA does.

    References
    ----------
    Woods, Kegelmeyer and Bowyer (1997). Combination of multiple classifiers using local accuracy
    estimates.

    Ko, Sabourin and Britto (2008). From dynamic classifier selection to dynamic ensemble selection.
    """

    def __init__(self, by_distance: bool = False, total: bool = False) -> None:
        self.by_distance = by_distance
        self.total = total

    def values(self, evidence: Evidence) -> Array:
        return evidence.right

    def score(self, queries: Queries) -> Array:
        local = get_local(queries, self.by_distance)
        accuracy = local.mean(self._get_cell_values(queries))
        if self.total and local.distances is not None:  # only neighbours are weighted as rows
            accuracy *= local.weights.sum(axis=1, keepdims=True)
        return accuracy


class TrueSupport(LocalMean, type_name="TrueSupport"):
    """The member's mean support for the true class (the a priori method).

    Parameters
    ----------
    by_distance : bool
        Weight neighbours by inverse distance.

    References
    ----------
    Giacinto and Roli (1999). Methods for dynamic classifier selection.
    """

    needs_classes = True
    needs_probabilities = True

    def __init__(self, by_distance: bool = True) -> None:
        self.by_distance = by_distance

    def values(self, evidence: Evidence) -> Array:
        return evidence.true_support


class BalancedAccuracy(Competence, type_name="BalancedAccuracy"):
    """Local accuracy in which rows of the region's rarer classes count more (DES-MI).

    Parameters
    ----------
    alpha : float
        A neighbour has weight ``1 / (1 + exp(alpha * count))``, where ``count`` is the number of
        neighbours of its class.

    References
    ----------
    García, Zhang, Altalhi, Alshomrani and Herrera (2018). Dynamic ensemble selection for
    multi-class imbalanced datasets.
    """

    learns = False
    needs_classes = True
    needs_neighbors = True

    def __init__(self, alpha: float = 0.9) -> None:
        self.alpha = alpha

    def score(self, queries: Queries) -> Array:
        evidence, local = queries.evidence, queries.local
        class_counts = local.class_weights(evidence.y, evidence.n_classes)
        same_class_counts = np.take_along_axis(class_counts, evidence.y[local.cells], axis=1)
        rarity_weights = expit(-np.minimum(self.alpha * same_class_counts, _MAX_EXPONENT))
        return local.reweighted(local.weights * rarity_weights).mean(evidence.right)


class Rank(Competence, type_name="Rank"):
    """The number of consecutive neighbours, from the nearest, on which the member is correct.

    The members with the highest rank are those that KNORA-Eliminate selects.

    References
    ----------
    Sabourin, Mitiche, Thomas and Nagy (1993). Classifier combination for hand-printed digit
    recognition.

    Ko, Sabourin and Britto (2008). From dynamic classifier selection to dynamic ensemble selection.
    """

    learns = False
    needs_classes = True
    needs_neighbors = True

    def score(self, queries: Queries) -> Array:
        local, is_correct = queries.local, queries.evidence.right.view(np.uint8)
        run_lengths = np.zeros((len(queries), queries.evidence.n_members))
        _count_leading_correct(local.cells, local.weights, is_correct, run_lengths)
        return run_lengths


class GlobalAccuracy(Competence, type_name="GlobalAccuracy"):
    """The member's accuracy on all the evidence.

    Parameters
    ----------
    log_odds : bool
        Return the log odds instead: the optimal weight in a vote of independent members.

    Attributes
    ----------
    scores_ : array of shape (n_members,)

    References
    ----------
    Kuncheva (2004). Combining Pattern Classifiers: Methods and Algorithms.
    """

    scores_: Annotated[Array, float_array("members")]

    def __init__(self, log_odds: bool = False) -> None:
        self.log_odds = log_odds

    @property
    def needs_classes(self) -> bool:  # type: ignore[override]
        """True with ``log_odds``, which is defined only for an accuracy."""
        return self.log_odds

    def fit(self, evidence: Evidence, region: Region | None = None) -> Self:
        self.scores_ = evidence.accuracy
        if self.log_odds:
            total_weight = evidence.weights.sum()
            # Laplace smoothing keeps the odds of a perfect member finite.
            accuracy = (total_weight * evidence.accuracy + 1) / (total_weight + 2)
            odds = (evidence.n_classes - 1) * accuracy / (1 - accuracy)
            self.scores_ = np.maximum(np.log(odds), 0)
        return self

    def score(self, queries: Queries) -> Array:
        return self.scores_[None].repeat(len(queries), axis=0)

    @property
    def _reads_region(self) -> bool:
        return False


@kernel
def _count_leading_correct(
    neighbors: Array, weights: Array, is_correct: Array, run_lengths: Array
) -> None:
    """Add up the weights of the neighbours before each member's first error."""
    member_count = is_correct.shape[1]
    is_correct_so_far = np.empty(member_count, np.uint8)
    for query in range(len(neighbors)):
        for member in range(member_count):
            is_correct_so_far[member] = 1
        for rank in range(neighbors.shape[1]):
            row, weight = neighbors[query, rank], weights[query, rank]
            if weight:
                for member in range(member_count):
                    is_correct_so_far[member] &= is_correct[row, member]
                    run_lengths[query, member] += weight * is_correct_so_far[member]
