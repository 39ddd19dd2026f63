"""The methods that only classification models have."""

from typing import Self

import pandas as pd

from competent._estimators.base import BaseModel
from competent._estimators.ensemble.prediction_batch import InputChunk
from competent._estimators.input_batch import InputBatch
from competent._estimators.snapshots import reads_snapshot, updates_atomically
from competent._uncertainty.risk_control import MaxError
from competent._utils.types import Array, ClassWeight
from competent._utils.validation import check_range
from competent.goals import Goal


class ClassificationMixin(BaseModel):
    """``Selector`` has these methods for both tasks, so each checks the fitted one."""

    class_weight: ClassWeight
    goal: Goal

    @property
    def classes_(self) -> Array:
        """The labels, sorted; shape (n_classes,)."""
        return self._get_ensemble().evidence.classes

    @updates_atomically
    def set_goal(self, goal: Goal) -> Self:
        """Set what ``predict`` and ``decide`` aim at, without refitting or calling any member.

        Parameters
        ----------
        goal : str, scorer, goal or None
            A scikit-learn score of labels, such as "f1", or one of ``competent.goals``.

        Returns
        -------
        self
        """
        self._require_task("classification")
        return self._update_config(goal=goal)

    def risk_curve(self) -> pd.DataFrame:
        """Return the risk-coverage curve of abstention.

        Returns
        -------
        frame
            Held-out ``error`` at each ``coverage``, and the ``max_error`` that is ``promised``.
        """
        return self._require_task(
            "classification"
        ).class_guarantees.controller.error_bound.to_frame()

    @reads_snapshot
    def expected_coverage(self, max_error: MaxError) -> pd.DataFrame:
        """Estimate from held-out rows what ``decide(X, max_error)`` will answer.

        Parameters
        ----------
        max_error : float or dict
            The error allowed on the answered rows, or on those with each of some answers.

        Returns
        -------
        frame of shape (n_classes + 1, 3)
            ``rows``, ``coverage`` and ``error`` for each true class, and then for all.
        """
        guarantees = self._require_task("classification").class_guarantees
        return guarantees.estimate_coverage(max_error, self._remote_members)

    def _predict_proba(self, inputs: InputBatch) -> Array:
        return self._map_chunks(inputs, self._require_task("classification").predict_probabilities)

    def _predict_set(self, inputs: InputBatch, level: float, by_class: bool) -> Array:
        ensemble = self._require_task("classification")
        check_range("confidence_level", level, 0, 1)

        def predict(chunk: InputChunk) -> Array:
            batch = ensemble.predict_batch(chunk)
            return ensemble.class_guarantees.predict_sets(batch, level, by_class)

        return self._map_chunks(inputs, predict)
