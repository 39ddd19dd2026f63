"""Out-of-bag bootstrap splits, repeated until the mean scores are precise enough.

The stopping rule is the half-width of Student's t interval. The protocol is that of paper A.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import stdtrit

from competent._utils.serializable import Serializable
from competent._utils.types import Array, InputData
from competent._utils.validation import check_count, check_range

_T_QUANTILE = 0.975  # for a two-sided 95% interval
_MIN_CLUSTER_COUNT = 3


@dataclass(frozen=True)
class Bootstrap(Serializable, type_name="Bootstrap"):
    """Trains on rows drawn with replacement, and tests on the rows that were not drawn.

    Parameters
    ----------
    precision : float
        ``evaluate`` stops when further repeats would move no mean score by more than this, with
        95% confidence. It says nothing of how another sample of the data would score.
    min_repeats, max_repeats : int
        The minimum and maximum number of repeats.
    overlap : bool
        Test on a second, independent draw instead. Most test rows have then been trained on, so
        scores are too high; it is here to reproduce paper A.
    random_state : int
        Seeds the draws.

    References
    ----------
    Paper A: Sochacki, "How do you measure the accuracy of a classifier?".
    """

    precision: float = 0.01
    min_repeats: int = 10
    max_repeats: int = 100
    overlap: bool = False
    random_state: int = 0

    def get_n_splits(
        self,
        X: InputData | None = None,
        y: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> int:
        """Return the maximum number of splits.

        Parameters
        ----------
        X : any
            Ignored.
        y : any
            Ignored.
        groups : any
            Ignored.

        Returns
        -------
        int
        """
        return self.max_repeats

    def split(
        self, X: InputData, y: Array, groups: ArrayLike | None = None
    ) -> Iterator[tuple[Array, Array]]:
        """Draw the splits.

        Parameters
        ----------
        X : table
            Ignored.
        y : array of shape (n_rows,)
            The labels.
        groups : array of shape (n_rows,), or None
            If passed, whole groups are drawn instead of rows.

        Yields
        ------
        train, test : arrays
            Row indices; a row that is drawn twice occurs twice.
        """
        check_range("precision", self.precision, 0, np.inf)
        check_count("min_repeats", self.min_repeats, 2)
        check_count("max_repeats", self.max_repeats, self.min_repeats)
        rows = np.arange(len(y))
        cluster_ids = rows if groups is None else np.unique(groups, return_inverse=True)[1]
        cluster_count = int(cluster_ids.max()) + 1
        check_count("the number of rows or groups", cluster_count, _MIN_CLUSTER_COUNT)
        rng = np.random.default_rng(self.random_state)

        def draw_row_counts() -> Array:
            """Return how often each row is drawn, in a sample that leaves some row out."""
            while True:
                sample = rng.integers(cluster_count, size=cluster_count)
                cluster_counts = np.bincount(sample, minlength=cluster_count)
                if not cluster_counts.all():
                    return cluster_counts[cluster_ids]

        for _ in range(self.max_repeats):
            train_counts = draw_row_counts()
            test = rows.repeat(draw_row_counts()) if self.overlap else rows[train_counts == 0]
            yield rows.repeat(train_counts), test

    def is_precise(self, scores: Array) -> bool:
        """Return whether the scores have reached ``precision``.

        Parameters
        ----------
        scores : array of shape (n_repeats, n_contenders)
            The scores so far.

        Returns
        -------
        bool
        """
        repeat_count = len(scores)
        if repeat_count < self.min_repeats:
            return False
        max_standard_error = scores.std(axis=0, ddof=1).max() / np.sqrt(repeat_count)
        return bool(stdtrit(repeat_count - 1, _T_QUANTILE) * max_standard_error <= self.precision)
