"""The result of ``evaluate``: the parts that do not depend on the task.

``ClassificationEvaluation`` and ``RegressionEvaluation`` add the error analysis.
"""

from abc import abstractmethod
from functools import cached_property
from typing import Any, ClassVar, Literal

import numpy as np
import pandas as pd

import competent.stats as stats
from competent._data.containers import get_row_index, take_rows
from competent._data.tasks.scoring import get_score_range
from competent._estimators.pool_model import PoolModel
from competent._utils.types import TIE_TOLERANCE, Array, require_not_none
from competent.evaluation._base import SIGNIFICANCE_LEVEL, ReportableResult
from competent.evaluation._charts.scores import MAX_DRAWN_SCORES, draw_k_sweep, draw_scores
from competent.evaluation._charts.svg import render_svg
from competent.evaluation._cross_validation.contenders import CONSTANT, SINGLE_BEST
from competent.evaluation._cross_validation.fold import Experiment, FoldResult
from competent.evaluation._report.markup import DatasetScores, format_score_table
from competent.evaluation._report.page import Section
from competent.evaluation._report.sections import (
    MAX_TABLE_ROWS,
    build_competence_section,
    build_cost_section,
    build_importance_section,
)
from competent.evaluation._verdict import compare_with_baselines, describe_test, format_verdict

# The summary names the columns with at least this importance, relative to the highest.
_MIN_RELATIVE_IMPORTANCE = 0.2
_MAX_NAMED_COLUMNS = 3


class Evaluation(ReportableResult):
    """Members, baselines and methods, cross-validated on the same splits.

    ``evaluate`` returns it. In a notebook it displays as a report.

    Attributes
    ----------
    summary : list of str
        How well the first method predicts the target, from which columns, and at what cost.
    verdict : str
        Whether selection helps.
    fit_command : str
        The call that fits the first method on all rows.
    table : frame
        Each contender's mean ``score`` with its 95% interval, its fit time in seconds and its
        prediction time in microseconds per row. A method's fit time includes cross-fitting the
        pool, and the first method's also includes calibration.
    comparisons : frame
        Each tested method's ``gain`` over each baseline, with a 95% interval. ``pvalue`` is
        adjusted by Holm's method over the methods; the intervals are not.
    scores : frame of shape (n_splits, n_contenders)
        The score on each split.
    oracle : float
        The score if each row were predicted by the member with the lowest error on it.
    predictions : frame
        Every contender's prediction for each test row, by its index or position in ``X``.
    truth, reliability : arrays
        For the same rows, the true target and the first method's reliability (the calibrated
        probability that it is correct).
    interval : array
        For regression, the first method's 90% prediction intervals instead of ``reliability``.
    model : DynamicClassifier or DynamicRegressor
        The first method, fitted on the last split.
    """

    # How the report refers to the model's output, and to the rows of `hardest_rows`.
    _OUTPUT_DESCRIPTION: ClassVar[str]
    _HARDEST_ROWS_DESCRIPTION: ClassVar[str]

    _identifiers: pd.Series | None = None  # the ID column of a file, set by the command line

    def __init__(
        self,
        experiment: Experiment,
        folds: list[FoldResult[Any]],
        model: PoolModel,
        call: str,
        fit_command: str,
    ) -> None:
        data, contenders = experiment.data, experiment.contenders
        self.model = model
        self.call = call
        self.fit_command = fit_command
        self.metric = experiment.metrics[0].name
        self.methods = contenders.methods
        self.members = [
            f"{name} (member)" if name in contenders.names else name
            for name in folds[0].member_names
        ]
        self._contenders = contenders
        self._folds = folds
        self._first_method = contenders.names[0]

        # Row-level results are concatenated over the splits, so a row may occur more than once.
        self._test_rows = np.concatenate([fold.test_rows for fold in folds])
        self._test_weights = take_rows(data.sample_weight, self._test_rows)
        self._test_ratio = float(
            np.mean([len(fold.test_rows) / fold.train_row_count for fold in folds])
        )
        self._targets = data.labels
        self._row_index = get_row_index(data.table.source)
        self._has_independent_rows = data.sample_weight is None and data.cluster_ids is None
        names = [*self.members, *contenders.names]
        predictions = np.concatenate([fold.predictions for fold in folds])
        self.predictions = pd.DataFrame(predictions, self._get_row_labels(self._test_rows), names)
        self.truth = data.labels[self._test_rows]

        self.scores = pd.DataFrame([fold.scores[0] for fold in folds], columns=names)
        if self.scores.isna().any(axis=None):
            raise ValueError(
                f"{self.metric} is undefined on a split, which has too few rows or lacks a class. "
                "Use fewer folds or another metric."
            )
        self.oracle = float(np.mean([fold.oracle_score for fold in folds]))
        self.table = self._build_score_table([metric.name for metric in experiment.metrics])
        self.test = describe_test(len(folds), contenders.tested_methods)
        self.comparisons = compare_with_baselines(self.scores, contenders, self._test_ratio)
        self.verdict = format_verdict(
            self.comparisons, self.table["score"], contenders, self.metric, self._format_score
        )

    # Public results

    @cached_property
    def summary(self) -> list[str]:
        """The first method's results as sentences."""
        return [*self._describe_performance(), *self._describe_errors(), self._describe_timing()]

    @cached_property
    def importance(self) -> pd.Series:
        """``column_importance`` of the ``model``, in decreasing order."""
        importance = self.model.column_importance()
        return importance.sort_values(ascending=False, kind="stable").rename_axis("column")

    @property
    @abstractmethod
    def mistakes(self) -> pd.DataFrame:
        """The first method's precision and recall by class, or its residuals by predicted value."""

    @property
    @abstractmethod
    def confusion(self) -> pd.DataFrame:
        """The first method's confusion matrix, with the true classes as rows."""

    @property
    @abstractmethod
    def right(self) -> pd.DataFrame:
        """The correctness matrix: whether each contender is correct on each test row."""

    @property
    @abstractmethod
    def answerable(self) -> pd.DataFrame:
        """The first method's coverage and error at several ``max_error`` or ``max_width``."""

    @abstractmethod
    def diversity(self) -> dict[str, float]:
        """Measure the pool's diversity on the test rows; empty for a pool of one.

        Returns
        -------
        dict
            ``diversity.summary`` of the members; for regression, their errors' mean correlation.
        """

    def tables(self) -> dict[str, pd.DataFrame]:
        return {"scores": self.table, "comparisons": self.comparisons}

    def to_text(self, form: Literal["markdown", "latex"] = "markdown", digits: int = 3) -> str:
        """Format the scores as ``Study.to_text`` does, for this one data set.

        Parameters
        ----------
        form : {"markdown", "latex"}
            The markup language.
        digits : int
            The number of decimals.

        Returns
        -------
        str
        """
        return format_score_table([self._get_dataset_scores(self.metric)], None, form, digits)

    def by_k(self) -> pd.DataFrame:
        """Return the mean scores of a sweep over k.

        Returns
        -------
        frame with one row per k and one column per method
        """
        k_sweep = self._contenders.k_sweep
        if not k_sweep:
            raise ValueError("This evaluation did not sweep k; pass a list as k.")
        scores = {point: self.table.loc[name, "score"] for name, point in k_sweep.items()}
        return pd.Series(scores).unstack(0).rename_axis("k")

    def hardest_rows(self, n: int = 10) -> pd.DataFrame:
        """List the first method's errors, by fewest correct members and then highest reliability.

        Parameters
        ----------
        n : int
            The maximum number of rows.

        Returns
        -------
        frame
            Each row's ``label``, ``prediction``, ``reliability`` and number of ``members_right``.
            For regression, the largest errors with their intervals' ``low`` and ``high``.
        """
        errors = self._rank_errors(self.predictions.index.to_flat_index())
        rows = errors[~errors.index.duplicated()].head(n).rename_axis("row")
        if self._identifiers is not None:
            name = self._identifiers.name
            is_name_taken = name == rows.index.name or name in rows.columns
            rows.insert(0, f"input_{name}" if is_name_taken else name, self._identifiers)
        return rows

    @abstractmethod
    def _rank_errors(self, index: pd.Index) -> pd.DataFrame:
        """Return the candidates for ``hardest_rows``, worst first, labelled by ``index``."""

    # Views of the stored results

    @property
    def _predicted(self) -> Array:
        """The first method's predictions, aligned with ``truth``."""
        return self.predictions[self._first_method].to_numpy()

    @property
    def _ranked_names(self) -> list[str]:
        """The contenders that can be compared across data sets, whose pools may differ."""
        return [name for name in self._contenders.names if name != CONSTANT]

    def _get_row_labels(self, rows: Array) -> Array | pd.Index:
        """Return the labels of ``rows`` in the index of ``X``, or ``rows`` if it has no index."""
        return rows if self._row_index is None else self._row_index[rows]

    def _get_dataset_scores(self, dataset_name: str) -> DatasetScores:
        return DatasetScores(dataset_name, self.scores[self._ranked_names], self.oracle)

    def _get_detail_tables(self) -> dict[str, pd.DataFrame]:
        importance = self.importance.rename(str).to_frame()
        return {"importance": importance, "mistakes": self.mistakes, "answerable": self.answerable}

    # The score table

    def _build_score_table(self, metric_names: list[str]) -> pd.DataFrame:
        records = []
        for name, split_scores in self.scores.items():
            interval = np.clip(
                self._compute_score_interval(split_scores), *get_score_range(self.metric)
            )
            records.append((self._contenders.get_kind(name), split_scores.mean(), *interval))
        table = pd.DataFrame(records, self.scores.columns, ["kind", "score", "low", "high"])
        table = self._add_error_column(table)
        for index, name in enumerate(metric_names[1:], 1):
            table[name] = np.mean([fold.scores[index] for fold in self._folds], axis=0)
        return table.rename_axis("name").assign(
            fit_seconds=np.median([fold.fit_seconds for fold in self._folds], axis=0),
            microseconds=np.median([fold.microseconds for fold in self._folds], axis=0),
        )

    def _compute_score_interval(self, split_scores: pd.Series) -> tuple[float, float]:
        """Return the corrected t interval of the mean, or NaN if the scores do not vary."""
        if np.ptp(split_scores) <= TIE_TOLERANCE * split_scores.abs().max():
            return np.nan, np.nan  # a width of zero would claim certainty
        return require_not_none(stats.resampled_t(split_scores, self._test_ratio).interval)

    @abstractmethod
    def _add_error_column(self, table: pd.DataFrame) -> pd.DataFrame:
        """Return the score table with the task's usual error measure, where it applies."""

    @abstractmethod
    def _format_score(self, score: float) -> str:
        """Format a score for the verdict."""

    # The summary

    def _describe_performance(self) -> list[str]:
        """Compare the first method with the constant baseline, and name the important columns."""
        differences = self.scores[self._first_method] - self.scores[CONSTANT]
        gain = stats.resampled_t(differences, self._test_ratio)
        sentence = self._describe_score()
        if not require_not_none(gain.effect) > 0:
            return [f"{sentence} So nothing is gained."]
        if not gain.pvalue < SIGNIFICANCE_LEVEL:
            sentence += " That gain could be chance."
        return [sentence, *self._describe_importance()]

    def _describe_importance(self) -> list[str]:
        is_important = self.importance > _MIN_RELATIVE_IMPORTANCE * self.importance.max()
        if len(self.importance) < 2 or not is_important.any():
            return []
        columns = self.importance.index[is_important][:_MAX_NAMED_COLUMNS]
        *names, last_name = (name if isinstance(name, str) else f"x{name}" for name in columns)
        if not names:
            return [f"The column that matters most is {last_name}."]
        return [f"The columns that matter most are {', '.join(names)} and {last_name}."]

    def _describe_timing(self) -> str:
        timings = self.table.loc[self._first_method, ["fit_seconds", "microseconds"]]
        seconds, microseconds = (float(f"{timing:.2g}") for timing in timings)
        return f"It takes about {seconds:,g} s to fit, and {microseconds:,g} µs a row in a batch."

    @abstractmethod
    def _describe_score(self) -> str:
        """Return a sentence with the scores of the first method and of the constant baseline."""

    @abstractmethod
    def _describe_errors(self) -> list[str]:
        """Return sentences on the first method's errors and uncertainty estimates."""

    # The report

    def _build_sections(self) -> list[Section | None]:
        fit_text = f"This fits {self._first_method} on all rows."
        return [
            build_importance_section(self.importance, self._OUTPUT_DESCRIPTION),
            self._build_error_section("Which mistakes it makes"),
            self._build_abstention_section("How many rows it can answer safely"),
            self._build_hardest_rows_section(),
            build_cost_section(self.model),
            Section("How to fit this model", fit_text, code=self.fit_command),
            self._build_score_section(),
            build_competence_section(self.model, self._get_rule_errors),
            Section("Tests", f"The gain over each baseline: {self.test}.", [self.comparisons]),
            self._build_diversity_section(),
        ]

    def _build_hardest_rows_section(self) -> Section | None:
        rows = self.hardest_rows()
        text = f"{self._HARDEST_ROWS_DESCRIPTION}. The data may be wrong here."
        return None if rows.empty else Section("Rows worth checking", text, [rows])

    def _build_score_section(self) -> Section:
        table, metric = self.table, self.metric
        height = 1 + 0.22 * min(len(table), MAX_DRAWN_SCORES)
        images = [render_svg(lambda ax: draw_scores(ax, table, metric), height=height)]
        if self._contenders.k_sweep:
            best_score = table.loc[SINGLE_BEST, "score"]
            images.append(render_svg(lambda ax: draw_k_sweep(ax, self.by_k(), best_score, metric)))
        text = (
            f"Mean {metric.replace('_', ' ')} on held-out rows, with 95% intervals. The "
            "baseline single-best is the member that looked best on each split's training rows. An "
            f"oracle that knew the best member for each row would score {self.oracle:.4f}."
        )
        top_scores = table.sort_values("score", ascending=False).head(MAX_TABLE_ROWS)
        return Section("Does selection help?", text, [top_scores], images, headline=self.verdict)

    @abstractmethod
    def _build_error_section(self, title: str) -> Section:
        """Build the section that shows ``mistakes``."""

    @abstractmethod
    def _build_abstention_section(self, title: str) -> Section | None:
        """Build the section that shows ``answerable``."""

    @abstractmethod
    def _build_diversity_section(self) -> Section | None:
        """Build the section on how the members' errors are related."""

    @abstractmethod
    def _get_rule_errors(self, rules: pd.DataFrame) -> pd.Series:
        """Return the error of each rule in the model's ``trusted_where()``."""
