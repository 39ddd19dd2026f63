"""Choosing a hyperparameter by cross-validation without biasing the out-of-fold predictions.

The setting that minimizes the loss of all folds makes their predictions look better than those
for new rows will be (Varma and Simon 2006). So each fold predicts with the setting that the other
folds choose, and only the final model uses the choice of all folds. No further fit is needed.
"""

import numpy as np
from numpy.typing import ArrayLike

from competent._utils.types import Array

MAX_NESTED_ROWS = 1000
"""Up to this many evidence rows, a method that tunes itself is calibrated by nested folds.

They cost about four more fits of the method. Its tuning overstates the accuracy on pure noise by
0.04 at 150 rows. At 1,100 rows that is 0.01 to 0.02, and with a clear signal it is under 0.001.
"""
ALL_FOLDS = -1
"""The index of the search that counts every fold. Search ``f`` leaves fold ``f`` out."""


def sum_other_folds(fold_losses: ArrayLike) -> Array:
    """The loss of each search, of shape (fold_count + 1,). A single fold has to count itself."""
    losses = np.asarray(fold_losses, float)
    total = losses.sum()
    return np.append(total - losses if len(losses) > 1 else losses, total)


class LeaveFoldOutSearch:
    """Early stopping along a sequence of settings: once without each fold, and once with all.

    A setting improves on the best if its loss is below ``improvement_ratio`` times the best loss.
    A search stops after more than ``stopping_rounds`` settings in a row without an improvement.
    """

    def __init__(self, fold_count: int, stopping_rounds: int, improvement_ratio: float) -> None:
        self.stopping_rounds, self.improvement_ratio = stopping_rounds, improvement_ratio
        self.best_losses = np.full(fold_count + 1, np.inf)
        self.best_steps = np.zeros(fold_count + 1, np.int64)  # from 1; 0 without a finite loss
        self.step_count = 0

    @property
    def is_running(self) -> Array:
        return self.step_count - self.best_steps <= self.stopping_rounds

    @property
    def is_finished(self) -> bool:
        return not self.is_running.any()

    def record_losses(self, fold_losses: ArrayLike) -> Array:
        """Record the next setting's losses, and return the searches for which it is the best."""
        losses = sum_other_folds(fold_losses)
        has_improved = self.is_running & (losses < self.best_losses * self.improvement_ratio)
        self.step_count += 1
        self.best_losses[has_improved] = losses[has_improved]
        self.best_steps[has_improved] = self.step_count
        return has_improved
