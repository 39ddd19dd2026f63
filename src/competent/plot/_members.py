"""Displays of the pool: the most competent member by region, and pairwise diversity."""

from typing import Self

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

import competent.diversity as diversity
from competent._data.table import Table
from competent._estimators.classifier import DynamicClassifier
from competent._numerics.label_predictions import get_model_names
from competent._utils.types import Array, InputData, Predictions
from competent.evaluation._charts.members import (
    CompetenceMap,
    build_competence_map,
    draw_competence_map,
    draw_diversity_matrix,
)
from competent.plot._display import Display, Style

_MAX_POINTS = 1500


class TrustDisplay(Display):
    """A scatter plot of rows, coloured by their most competent member.

    Parameters
    ----------
    points : array of shape (n_rows, 2)
        The coordinates of each row.
    leaders : array of shape (n_rows,)
        The index of each row's most competent member; -1 where all tie.
    members : list of str
        The members' names.
    axes : list of str
        The names of the two axes.
    """

    def __init__(self, points: Array, leaders: Array, members: list[str], axes: list[str]) -> None:
        self.points = points
        self.leaders = leaders
        self.members = members
        self.axes = axes

    @classmethod
    def from_estimator(
        cls, estimator: DynamicClassifier, X: InputData, *, ax: Axes | None = None
    ) -> Self:
        """Plot up to 1,500 rows of ``X``, projected by PCA unless it is two numeric columns.

        Parameters
        ----------
        estimator : DynamicClassifier
            A fitted model.
        X : table
            The rows to plot.
        ax : Axes or None
            The axes to draw on; None creates a figure.

        Returns
        -------
        Display
            The display, already drawn.
        """
        table = Table.from_input(X)
        sampled_rows = np.random.default_rng(0).permutation(table.row_count)[:_MAX_POINTS]
        sample = table.take(np.sort(sampled_rows))
        decision = estimator.decide(sample.source)
        if sample.values is None:
            raise ValueError("X has no columns to use as coordinates; pass a table.")
        competence_map = build_competence_map(
            sample.schema, sample.values, decision.competence, decision.members
        )
        return cls(*competence_map).plot(ax)

    def _draw(self, ax: Axes, style: Style) -> None:
        competence_map = CompetenceMap(self.points, self.leaders, self.members, self.axes)
        draw_competence_map(ax, competence_map, **style)


class DiversityDisplay(Display):
    """A pairwise diversity measure as a heat map.

    Parameters
    ----------
    matrix : array of shape (n_members, n_members)
        From ``diversity.pairwise``.
    members : list of str
        The members' names.
    measure : {"disagreement", "double_fault", "q", "correlation"}
        The measure that ``matrix`` holds.
    """

    def __init__(self, matrix: Array, members: list[str], measure: str = "disagreement") -> None:
        self.matrix = matrix
        self.members = members
        self.measure = measure

    @classmethod
    def from_predictions(
        cls,
        y: ArrayLike,
        predictions: Predictions,
        *,
        measure: str = "disagreement",
        ax: Axes | None = None,
    ) -> Self:
        """Plot the diversity of members' predicted labels.

        Parameters
        ----------
        y : array of shape (n_rows,)
            The true labels.
        predictions : dict or frame
            Each member's labels, by its name.
        measure : {"disagreement", "double_fault", "q", "correlation"}
            The pairwise diversity measure.
        ax : Axes or None
            The axes to draw on; None creates a figure.

        Returns
        -------
        Display
            The display, already drawn.
        """
        names = get_model_names(predictions)
        is_correct = diversity.correctness(y, *(predictions[name] for name in names))
        return cls(diversity.pairwise(is_correct, measure), names, measure).plot(ax)

    @classmethod
    def from_estimator(
        cls,
        estimator: DynamicClassifier,
        X: InputData,
        y: ArrayLike,
        *,
        measure: str = "disagreement",
        ax: Axes | None = None,
    ) -> Self:
        """Plot the diversity of a fitted model's members on test rows.

        Parameters
        ----------
        estimator : DynamicClassifier
            A fitted model.
        X : table
            Test rows, which the model was not fitted on.
        y : array of shape (n_rows,)
            The true labels.
        measure : {"disagreement", "double_fault", "q", "correlation"}
            The pairwise diversity measure.
        ax : Axes or None
            The axes to draw on; None creates a figure.

        Returns
        -------
        Display
            The display, already drawn.
        """
        return cls.from_predictions(y, estimator.predict_members(X), measure=measure, ax=ax)

    def _draw(self, ax: Axes, style: Style) -> None:
        draw_diversity_matrix(ax, self.matrix, self.members, self.measure, **style)
