"""Displays of one model: its calibration, risk-coverage curve and cost curve."""

from typing import Self

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from competent._estimators.base import BaseModel
from competent._estimators.classifier import DynamicClassifier
from competent._estimators.results.decision import Decision
from competent._utils.types import Array, InputData
from competent.evaluation._charts.diagnostics import (
    compute_risk_coverage,
    draw_calibration,
    draw_cost_curve,
    draw_risk_coverage,
)
from competent.plot._display import Display, Style


class _ReliabilityDisplay(Display):
    """A display of estimated reliabilities against observed correctness."""

    def __init__(self, right: ArrayLike, reliability: ArrayLike) -> None:
        self.right = np.asarray(right, bool)
        self.reliability = np.asarray(reliability, float)

    @classmethod
    def from_estimator(
        cls, estimator: DynamicClassifier, X: InputData, y: ArrayLike, *, ax: Axes | None = None
    ) -> Self:
        """Plot a fitted model's decisions on test rows.

        Parameters
        ----------
        estimator : DynamicClassifier
            A fitted model.
        X : table
            Test rows, which the model was not fitted on.
        y : array of shape (n_rows,)
            The true labels.
        ax : Axes or None
            The axes to draw on; None creates a figure.

        Returns
        -------
        Display
            The display, already drawn.
        """
        return cls.from_decision(estimator.decide(X), y, ax=ax)

    @classmethod
    def from_decision(cls, decision: Decision, y: ArrayLike, *, ax: Axes | None = None) -> Self:
        """Plot a decision against the true labels.

        Parameters
        ----------
        decision : Decision
            The result of ``decide``.
        y : array of shape (n_rows,)
            The true labels.
        ax : Axes or None
            The axes to draw on; None creates a figure.

        Returns
        -------
        Display
            The display, already drawn.
        """
        return cls(decision.label == np.asarray(y), decision.reliability).plot(ax)


class CalibrationDisplay(_ReliabilityDisplay):
    """Accuracy against reliability in up to ten equal-frequency bins, with 95% intervals.

    Parameters
    ----------
    right : boolean array of shape (n_rows,)
        Whether each prediction is correct.
    reliability : array of shape (n_rows,)
        The model's estimated probability that each prediction is correct.
    """

    def _draw(self, ax: Axes, style: Style) -> None:
        draw_calibration(ax, self.right, self.reliability, **style)


class RiskCoverageDisplay(_ReliabilityDisplay):
    """The error on the answered rows (the selective risk) against the fraction answered.

    Parameters
    ----------
    right : boolean array of shape (n_rows,)
        Whether each prediction is correct.
    reliability : array of shape (n_rows,)
        The model's estimated probability that each prediction is correct.
    """

    def curve(self) -> tuple[Array, Array]:
        """Compute the points of the curve.

        Returns
        -------
        coverage, error : arrays of shape (n_levels,)
            One entry for each distinct reliability, from the highest.
        """
        return compute_risk_coverage(self.right, self.reliability)

    def _draw(self, ax: Axes, style: Style) -> None:
        draw_risk_coverage(ax, self.right, self.reliability, **style)


class CostDisplay(Display):
    """Held-out accuracy, or RMSE, against the mean cost of the members that are called.

    Parameters
    ----------
    curve : frame
        A model's ``cost_curve()``.
    """

    def __init__(self, curve: pd.DataFrame) -> None:
        self.curve = curve

    @classmethod
    def from_estimator(cls, estimator: BaseModel, *, ax: Axes | None = None) -> Self:
        """Plot a fitted model's cost curve.

        Parameters
        ----------
        estimator : DynamicClassifier, DynamicRegressor or Selector
            A fitted model.
        ax : Axes or None
            The axes to draw on; None creates a figure.

        Returns
        -------
        Display
            The display, already drawn.
        """
        return cls(estimator.cost_curve()).plot(ax)

    def _draw(self, ax: Axes, style: Style) -> None:
        draw_cost_curve(ax, self.curve, **style)
