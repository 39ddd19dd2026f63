"""Source competences of the potential-function methods (Woloszynski and Kurzynski 2009-2012).

A source competence scores one member on one evidence row. Each function here takes supports of
shape (n_rows, n_members, n_classes) and the true classes, and returns (n_rows, n_members).
"""

from collections.abc import Callable
from functools import lru_cache

import numpy as np
from scipy.special import betainc, expit, logit, xlogy

from competent._numerics.kernels.jit import kernel
from competent._numerics.scores import get_true_class_supports
from competent._utils.types import Array
from competent._utils.validation import check_choice
from competent.competence._local_mean import LocalMean
from competent.evidence import Evidence

# The randomized reference classifier integrates over [0, 1] in equal bins, and interpolates Beta
# distributions on a grid of supports. The tests bound the interpolation error by 1e-4.
_BIN_COUNT = 200
_GRID_STEP_COUNT = 1024
_MIN_SUPPORT = 1e-6
_MIN_TABLE_VALUE = 1e-12  # smaller entries become 0, so that products are seldom subnormal
_PARTIAL_SUM_COUNT = 8  # independent sums, which the compiler can vectorize

# The exponential source competence is 1 to machine precision long before these limits.
_MIN_COMPLEMENT = 1e-300
_MAX_ODDS = 1000


class Potential(LocalMean, type_name="Potential"):
    """The region's mean of a source competence, which scores each member on each evidence row.

    Parameters
    ----------
    source : {"rrc", "kl", "minimum-difference", "exponential", "logarithmic"}
        "rrc" (randomized reference classifier) is a probability, and 1 / n_classes for a random
        guess. The others are 0 for a random guess.

    References
    ----------
    Woloszynski and Kurzynski (2011). A probabilistic model of classifier competence for dynamic
    ensemble selection.
    """

    needs_classes = True
    needs_probabilities = True

    def __init__(self, source: str = "rrc") -> None:
        self.source = source

    def values(self, evidence: Evidence) -> Array:
        check_choice("source", self.source, SOURCE_COMPETENCES)
        values = evidence.per_row(SOURCE_COMPETENCES[self.source])
        if self.source == "kl":  # a divergence has no sign; it counts against a wrong member
            return np.where(evidence.right, values, -values)
        return values


def _score_kl_divergence(supports: Array, y: Array) -> Array:
    """The Kullback-Leibler divergence from the uniform distribution, scaled to [0, 1]."""
    class_count = supports.shape[2]
    return xlogy(supports, class_count * supports).sum(axis=2) / np.log(class_count)


def _score_minimum_difference(supports: Array, y: Array) -> Array:
    """The support of the true class minus the largest other support."""
    other_supports = supports.transpose(2, 0, 1).copy()
    other_supports[y, np.arange(len(y))] = 0
    return get_true_class_supports(supports, y) - other_supports.max(axis=0)


def _score_exponential(supports: Array, y: Array) -> Array:
    true_supports = get_true_class_supports(supports, y)
    complements = np.maximum(1 - true_supports, _MIN_COMPLEMENT)
    odds = (supports.shape[2] - 1) * true_supports / complements
    return 1 - np.exp2(1 - np.minimum(odds, _MAX_ODDS))


def _score_logarithmic(supports: Array, y: Array) -> Array:
    exponent = np.log(2) / np.log(supports.shape[2])
    return 2 * get_true_class_supports(supports, y) ** exponent - 1


def _score_randomized_reference(supports: Array, y: Array) -> Array:
    """The probability that the true class draws the largest of independent Beta variables.

    The variable of each class has that class's support as its mean.
    """
    log_odds = logit(supports.clip(_MIN_SUPPORT, 1 - _MIN_SUPPORT))
    grid_positions = (log_odds / logit(1 - _MIN_SUPPORT) + 1) * (_GRID_STEP_COUNT / 2)
    probabilities = np.empty(supports.shape[:2])
    _integrate_beta_maximum(grid_positions, y, _tabulate_beta(supports.shape[2]), probabilities)
    return probabilities


SOURCE_COMPETENCES: dict[str, Callable[[Array, Array], Array]] = {
    "rrc": _score_randomized_reference,
    "kl": _score_kl_divergence,
    "minimum-difference": _score_minimum_difference,
    "exponential": _score_exponential,
    "logarithmic": _score_logarithmic,
}


@lru_cache(maxsize=4)
def _tabulate_beta(class_count: int) -> Array:
    """Return each bin's probability mass and mean CDF, for supports evenly spaced in log odds.

    The shape is (2, _GRID_STEP_COUNT + 1, _BIN_COUNT).
    """
    supports = expit(np.linspace(-1, 1, _GRID_STEP_COUNT + 1) * logit(1 - _MIN_SUPPORT))[:, None]
    bin_edges = np.linspace(0, 1, _BIN_COUNT + 1)
    cdf = betainc(class_count * supports, class_count * (1 - supports), bin_edges)
    table = np.stack([np.diff(cdf), (cdf[:, 1:] + cdf[:, :-1]) / 2])
    return np.where(table > _MIN_TABLE_VALUE, table, 0).astype(np.float32)


@kernel
def _integrate_beta_maximum(grid_positions: Array, y: Array, table: Array, out: Array) -> None:
    """Sum over the bins the true class's mass times the product of the other classes' CDFs."""
    integrand = np.empty(_BIN_COUNT)
    for row in range(len(grid_positions)):
        for member in range(grid_positions.shape[1]):
            for bin_index in range(_BIN_COUNT):
                integrand[bin_index] = 1.0
            for label in range(grid_positions.shape[2]):
                position = grid_positions[row, member, label]
                step = min(max(int(position), 0), _GRID_STEP_COUNT - 1)
                fraction = np.float32(position - step)
                plane = int(label != y[row])  # 0 for the mass, 1 for the CDF
                for bin_index in range(_BIN_COUNT):
                    lower, upper = table[plane, step, bin_index], table[plane, step + 1, bin_index]
                    integrand[bin_index] *= lower + fraction * (upper - lower)
            for bin_index in range(_PARTIAL_SUM_COUNT, _BIN_COUNT):
                integrand[bin_index] += integrand[bin_index - _PARTIAL_SUM_COUNT]
            out[row, member] = 0.0
            for bin_index in range(_BIN_COUNT - _PARTIAL_SUM_COUNT, _BIN_COUNT):
                out[row, member] += integrand[bin_index]
