"""The labelled rows on which errors are counted and confidence is calibrated."""

from typing import NamedTuple, Self

import numpy as np

from competent._numerics.class_costs import weight_rows_by_cost
from competent._utils.parallel import take_result_rows
from competent._utils.types import Array
from competent.evidence import Evidence


class CalibrationSet(NamedTuple):
    """A weighted sample of the evidence, or of the recent rows. All shapes are (row_count,).

    Attributes
    ----------
    rows : array
        Indices into the evidence that was sampled.
    y : array
        The encoded targets.
    sample_weights : array
        The user's weights, times the inverse of each row's sampling rate.
    weights : array
        Those times the cost of each row's class, normalized to a sum of 1.
    cluster_ids : array
        Rows with the same id are dependent: they are duplicates, or share a group or a time block.
    """

    rows: Array
    y: Array
    sample_weights: Array
    weights: Array
    cluster_ids: Array

    @classmethod
    def from_evidence(cls, evidence: Evidence, recent: Evidence | None) -> Self:
        """Sample the ``recent`` rows or, if there are none, the ``evidence``."""
        source = evidence if recent is None else recent
        rows, sampling_weights = source.sample()
        y, sample_weights = source.y[rows], source.sample_weights[rows] * sampling_weights
        class_costs = evidence.mistake_costs
        if recent is None and class_costs is None and evidence.task.known_classes is not None:
            sample_weights = sample_weights * _apply_james_stein(evidence.y)[rows]
        weights = weight_rows_by_cost(sample_weights, y, class_costs)
        return cls(rows, y, sample_weights, weights / weights.sum(), source.units()[rows])

    def take(self, indices: Array) -> Self:
        """Return some rows, with their weights and cluster ids unchanged."""
        return take_result_rows(self, indices)

    def get_subset(self, indices: Array) -> Self:
        """Return some rows as a set of their own: weights are normalized, clusters renumbered."""
        subset = self.take(indices)
        return subset._replace(
            weights=subset.weights / subset.weights.sum(),
            cluster_ids=np.unique(subset.cluster_ids, return_inverse=True)[1],
        )

    def without_class_costs(self) -> Self:
        """Return the same rows, weighted as if every class had the same cost."""
        return self._replace(weights=self.sample_weights / self.sample_weights.sum())


def shrink_class_shares(y: Array, chance_chi_squared: int) -> Array:
    """Return row weights that shrink the class shares toward equal ones (empirical Bayes).

    The shrinkage factor is ``chance_chi_squared``, the part of the class counts' chi-squared
    statistic that is attributed to chance, divided by that statistic.
    """
    counts = np.bincount(y)
    present_counts = counts[counts > 0]
    mean_count = present_counts.mean()
    chi_squared = ((present_counts - mean_count) ** 2).sum() / mean_count
    shrinkage = min(chance_chi_squared / max(chi_squared, 1e-9), 1.0)
    return 1 + shrinkage * (mean_count / counts[y] - 1)


def _apply_james_stein(y: Array) -> Array:
    """Return the row weights of James-Stein shrinkage, which needs at least four classes.

    Among many small classes, members learn which are frequent by chance. Held-out rows from the
    same sample reward that, and new rows do not.
    """
    return shrink_class_shares(y, max(len(np.unique(y)) - 3, 0))
