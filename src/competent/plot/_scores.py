"""Displays that compare methods: score intervals, score against k, and mean ranks."""

from collections.abc import Iterable
from typing import Any, Self

import pandas as pd
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from competent._estimators.classifier import DynamicClassifier
from competent._utils.types import Frame, InputData
from competent.evaluation import Evaluation, Study, evaluate
from competent.evaluation._charts.scores import draw_critical_difference, draw_k_sweep, draw_scores
from competent.evaluation._cross_validation.contenders import SINGLE_BEST
from competent.methods import PART_NAMES
from competent.plot._display import Display, Style
from competent.stats import nemenyi


class ScoreDisplay(Display):
    """The 30 highest scores, with their confidence intervals.

    Parameters
    ----------
    table : frame
        An evaluation's ``table``.
    metric : str
        The name of the score.
    """

    def __init__(self, table: pd.DataFrame, metric: str = "accuracy") -> None:
        self.table = table
        self.metric = metric

    @classmethod
    def from_evaluation(cls, evaluation: Evaluation, *, ax: Axes | None = None) -> Self:
        """Plot the scores of an evaluation.

        Parameters
        ----------
        evaluation : Evaluation
            The result of ``evaluate``.
        ax : Axes or None
            The axes to draw on; None creates a figure.

        Returns
        -------
        Display
            The display, already drawn.
        """
        return cls(evaluation.table, evaluation.metric).plot(ax)

    def _draw(self, ax: Axes, style: Style) -> None:
        draw_scores(ax, self.table, self.metric, **style)


class KDisplay(Display):
    """A validation curve of the score against the neighbourhood size.

    Parameters
    ----------
    scores : frame
        One row per k and one column per method.
    baseline : float or None
        The best member's score.
    metric : str
        The name of the score.
    """

    def __init__(
        self, scores: pd.DataFrame, baseline: float | None = None, metric: str = "accuracy"
    ) -> None:
        self.scores = scores
        self.baseline = baseline
        self.metric = metric

    @classmethod
    def from_evaluation(cls, evaluation: Evaluation, *, ax: Axes | None = None) -> Self:
        """Plot the scores of an evaluation that swept k.

        Parameters
        ----------
        evaluation : Evaluation
            The result of ``evaluate`` with a list as ``k``.
        ax : Axes or None
            The axes to draw on; None creates a figure.

        Returns
        -------
        Display
            The display, already drawn.
        """
        baseline = evaluation.table.loc[SINGLE_BEST, "score"]
        return cls(evaluation.by_k(), baseline, evaluation.metric).plot(ax)

    @classmethod
    def from_estimator(
        cls,
        estimator: DynamicClassifier,
        X: InputData,
        y: ArrayLike,
        *,
        k: Iterable[int] = range(1, 26, 2),
        ax: Axes | None = None,
        **options: Any,
    ) -> Self:
        """Cross-validate a model's pool and method at each k, and plot the scores.

        Parameters
        ----------
        estimator : DynamicClassifier
            The model, which need not be fitted.
        X : table
            The features.
        y : array of shape (n_rows,)
            The true labels.
        k : list of int
            The neighbourhood sizes.
        ax : Axes or None
            The axes to draw on; None creates a figure.
        **options : any
            As for ``evaluate``.

        Returns
        -------
        Display
            The display, already drawn.
        """
        params = estimator.get_params(deep=False)
        method_params = {name: params[name] for name in ("method", *PART_NAMES)}
        shared_names = "class_weight", "space", "n_jobs", "random_state"
        defaults = {name: params[name] for name in shared_names}
        defaults["task"] = "classification"
        evaluation = evaluate(
            X,
            y,
            estimator.estimators,
            methods={estimator.method: method_params},
            k=k,
            evidence_cv=estimator.cv,
            **(defaults | options),
        )
        return cls.from_evaluation(evaluation, ax=ax)

    def _draw(self, ax: Axes, style: Style) -> None:
        draw_k_sweep(ax, self.scores, self.baseline, self.metric, **style)


class CriticalDifferenceDisplay(Display):
    """Mean ranks; a bar joins methods that do not differ significantly by Nemenyi's test.

    Parameters
    ----------
    ranks : series
        Each method's mean rank.
    critical_difference : float
        The smallest significant difference between two mean ranks.

    References
    ----------
    Demšar (2006). Statistical comparisons of classifiers over multiple data sets.
    """

    def __init__(self, ranks: pd.Series, critical_difference: float) -> None:
        self.ranks = ranks
        self.critical_difference = critical_difference

    @classmethod
    def from_scores(
        cls, scores: Study | ArrayLike | Frame, *, alpha: float = 0.05, ax: Axes | None = None
    ) -> Self:
        """Rank methods by their scores on many data sets, and plot the mean ranks.

        Parameters
        ----------
        scores : Study, or frame of shape (n_sets, n_methods)
            Higher is better.
        alpha : float
            The significance level.
        ax : Axes or None
            The axes to draw on; None creates a figure.

        Returns
        -------
        Display
            The display, already drawn.
        """
        ranking = nemenyi(scores.scores if isinstance(scores, Study) else scores, alpha)
        return cls(ranking.ranks, ranking.critical_difference).plot(ax)

    def _draw(self, ax: Axes, style: Style) -> None:
        draw_critical_difference(ax, self.ranks, self.critical_difference, **style)
