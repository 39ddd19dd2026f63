"""The result of ``decide`` for regression."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from competent._data.tasks.regression_targets import check_regression_targets
from competent._estimators.ensemble.fitted_ensemble import FittedEnsemble
from competent._estimators.ensemble.interval_guarantees import WidthLimit
from competent._estimators.ensemble.prediction_batch import PredictionBatch
from competent._estimators.results.base import BaseResult, Decider, MemberDetails
from competent._routing.calls import StopReason
from competent._uncertainty.conformal_intervals import mark_covered
from competent._uncertainty.ood.detector import mark_far_rows
from competent._utils.types import Array, require_not_none
from competent._utils.user_warnings import warn_user
from competent.evidence import Evidence


@dataclass(frozen=True, eq=False, repr=False)
class Estimate(BaseResult):
    """Values with their prediction intervals. Every array has one entry for each row.

    Attributes
    ----------
    value : array of shape (n_rows,)
        The prediction, also where the model abstains; NaN if no member has answered.
    interval : array of shape (n_rows, 2)
        Its lower and upper end, at the ``confidence_level``.
    abstained : boolean array of shape (n_rows,)
        Rows that ``max_width`` refused, or that no member answered.
    far : boolean array of shape (n_rows,)
        Rows that are out of distribution in important columns. Their intervals are widened.
    weights, competence, called, failed, cost, neighbors, members
        As in ``Decision``.
    """

    value: Array
    interval: Array
    abstained: Array
    far: Array
    weights: Array
    competence: Array
    called: Array
    failed: Array
    cost: Array
    neighbors: list[Array] | None
    members: list[str]
    confidence_level: float
    index: pd.Index | None = None

    def to_frame(self) -> pd.DataFrame:
        """The estimate as a table.

        Returns
        -------
        frame of shape (n_rows, 6)
            ``prediction``, which is missing where the model abstains, ``low``, ``high``,
            ``abstained``, ``far`` and ``cost``, under the index of ``X``.
        """
        columns = {"prediction": np.where(self.abstained, np.nan, self.value)}
        columns |= dict(zip(["low", "high"], self.interval.T))
        columns |= {name: getattr(self, name) for name in ("abstained", "far", "cost")}
        return pd.DataFrame(columns, self.index)

    def score(self, y: ArrayLike) -> pd.Series:
        """Compare the estimate with the true values.

        Parameters
        ----------
        y : array of shape (n_rows,)
            The true values.

        Returns
        -------
        series
            The share of rows that are ``answered``. On those: the ``rmse``, the ``mae``, the share
            that lie ``inside`` their intervals, and the intervals' mean ``width``.
        """
        y_true = check_regression_targets(y, len(self))
        errors = abs(self.value - y_true)
        columns = {
            "rmse": errors**2,
            "mae": errors,
            "inside": mark_covered(y_true, self.interval),
            "width": self.interval[:, 1] - self.interval[:, 0],
        }
        means = pd.DataFrame(columns)[~self.abstained].mean()
        return pd.Series({"answered": self.coverage, **means, "rmse": means["rmse"] ** 0.5})


def create_interval_decider(
    ensemble: FittedEnsemble, max_width: float | None, level: float
) -> Decider[Estimate]:
    """Check both arguments, and return the steps that make an ``Estimate`` under them."""
    rule = WidthLimit(ensemble.interval_guarantees, max_width, level)
    return Decider(rule, partial(_build_estimate, ensemble.evidence, rule))


def _build_estimate(
    evidence: Evidence,
    rule: WidthLimit,
    batch: PredictionBatch,
    details: MemberDetails,
    index: pd.Index | None,
) -> Estimate:
    interval, abstained = require_not_none(batch.interval), require_not_none(batch.abstained)
    value = evidence.task.decode(batch.label)
    if np.count_nonzero(abstained):
        has_no_answer = batch.calls.stop_reason == StopReason.NO_ANSWER
        value[has_no_answer] = np.nan
        _warn_of_narrow_rejections(interval[abstained & ~has_no_answer], rule)
    return Estimate(
        value=value,
        interval=interval,
        abstained=abstained,
        far=mark_far_rows(batch.ood_score),
        weights=details.weights,
        competence=details.competence,
        called=batch.calls.called,
        failed=batch.calls.failed,
        cost=batch.cost,
        neighbors=None if details.neighbors is None else list(details.neighbors),
        members=evidence.names,
        confidence_level=rule.level,
        index=index,
    )


def _warn_of_narrow_rejections(rejected_intervals: Array, rule: WidthLimit) -> None:
    if (np.diff(rejected_intervals) <= rule.max_width).any():
        warn_user(
            f"Some rows abstain although their intervals are within max_width={rule.max_width:g}: "
            f"on held-out rows, such intervals cannot be shown to cover {rule.level:g} of the "
            "values. Raise max_width, lower the confidence level, or add labelled rows."
        )
