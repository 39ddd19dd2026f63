"""``evaluate_many``: rank tests of methods over many data sets (Demšar 2006)."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np
import pandas as pd

import competent.stats as stats
from competent._utils.progress import track_progress
from competent._utils.types import TIE_TOLERANCE, PoolSpec
from competent.evaluation._base import SIGNIFICANCE_LEVEL, ReportableResult, format_pvalue
from competent.evaluation._charts.scores import draw_critical_difference
from competent.evaluation._charts.svg import render_svg
from competent.evaluation._cross_validation.contenders import CONSTANT, SINGLE_BEST
from competent.evaluation._evaluate import evaluate
from competent.evaluation._evaluation import Evaluation
from competent.evaluation._report.markup import format_score_table
from competent.evaluation._report.page import Section
from competent.evaluation._report.sections import MAX_TABLE_ROWS


class Study(ReportableResult):
    """Methods and baselines ranked over data sets.

    Parameters
    ----------
    evaluations : dict of Evaluation
        Each data set's result, by its name.

    Attributes
    ----------
    evaluations : dict of Evaluation
    scores : frame of shape (n_sets, n_methods)
        The mean scores.
    friedman : stats.Result
    ranking : stats.Ranking
    pairs : frame
        Wilcoxon's test of every pair, with Holm's correction.
    comparisons : frame
        Each method against the best member, with Holm's correction over the methods.
    """

    test = "Friedman over all; Wilcoxon against the best member, with Holm's correction"

    def __init__(self, evaluations: Mapping[str, Evaluation]) -> None:
        self.evaluations = dict(evaluations)
        mean_scores = {
            name: evaluation.table["score"][evaluation._ranked_names]
            for name, evaluation in evaluations.items()
        }
        self.scores = pd.DataFrame(mean_scores).T.rename_axis(index="data", columns=None)
        self.friedman = stats.friedman(self.scores)
        self.ranking = stats.nemenyi(self.scores)
        self.pairs = stats.holm_wilcoxon(self.scores)
        self.comparisons = self._compare_with_best_member()
        self.verdict = self._write_verdict()

    def tables(self) -> dict[str, pd.DataFrame]:
        return {"scores": self.scores, "comparisons": self.comparisons}

    def to_text(self, form: Literal["markdown", "latex"] = "markdown", digits: int = 3) -> str:
        """Format mean ± standard deviation over the splits, with each data set's best in bold.

        Parameters
        ----------
        form : {"markdown", "latex"}
            The markup language.
        digits : int
            The number of decimals.

        Returns
        -------
        str
            A table with a row for each data set and one of mean ranks. The oracle is the last
            column.
        """
        datasets = [
            evaluation._get_dataset_scores(name) for name, evaluation in self.evaluations.items()
        ]
        return format_score_table(datasets, self.ranking.ranks, form, digits)

    def _compare_with_best_member(self) -> pd.DataFrame:
        contenders = next(iter(self.evaluations.values()))._contenders
        methods = contenders.tested_methods or list(contenders.ensemble_baselines)
        baseline_scores = self.scores[SINGLE_BEST]
        results = [stats.wilcoxon(self.scores[method], baseline_scores) for method in methods]
        columns = {
            "mean_rank": self.ranking.ranks[methods],
            "sets_won": self.scores[methods].gt(baseline_scores + TIE_TOLERANCE, axis=0).sum(),
            "median_gain": [result.effect for result in results],
            "pvalue": stats.holm([result.pvalue for result in results]),
        }
        return pd.DataFrame(columns).rename_axis("method")

    def _find_winners(self) -> pd.DataFrame:
        """Return the methods that beat the best member significantly, and the constant too."""
        table = self.comparisons
        winners = table[(table["pvalue"] < SIGNIFICANCE_LEVEL) & (table["median_gain"] > 0)]
        constant_scores = [
            evaluation.table.loc[CONSTANT, "score"] for evaluation in self.evaluations.values()
        ]
        gains_over_constant = self.scores[winners.index].sub(constant_scores, axis=0)
        return winners[gains_over_constant.median() > TIE_TOLERANCE]

    def _write_verdict(self) -> str:
        winners = self._find_winners()
        best = (self.comparisons if winners.empty else winners)["mean_rank"].idxmin()
        dataset_count = len(self.scores)
        win_count = self.comparisons.loc[best, "sets_won"]
        claim = f"{best} leads the best member on {win_count} of {dataset_count} data sets"
        figures = (
            f"{format_pvalue(self.comparisons.loc[best, 'pvalue'])}; "
            f"Friedman {format_pvalue(self.friedman.pvalue)}"
        )
        if not winners.empty:
            return f"Selection helps: {claim} ({figures})."

        verdict = f"No gain shown: {claim}, which could be chance ({figures})."
        # Winning on every data set gives an adjusted p of method_count * 2 ** (1 - dataset_count).
        min_dataset_count = int(np.log2(len(self.comparisons) / SIGNIFICANCE_LEVEL)) + 2
        if dataset_count < min_dataset_count:
            verdict += (
                " More data sets are needed: this test can show no gain on fewer than "
                f"{min_dataset_count}."
            )
        return verdict

    def _build_sections(self) -> list[Section | None]:
        ranks, critical_difference, _ = self.ranking
        diagram = render_svg(
            lambda ax: draw_critical_difference(ax, ranks, critical_difference),
            height=1.5 + 0.2 * len(ranks),
            width=7,
        )
        pairs = self.pairs.head(MAX_TABLE_ROWS)
        return [
            Section("Ranks", f"{self.test}.", [self.comparisons], [diagram]),
            Section("Scores", "The mean score on each data set.", [self.scores]),
            Section("Every pair", "Wilcoxon's test with Holm's correction.", [pairs]),
        ]


def evaluate_many(
    datasets: Mapping[str, Sequence[Any]], estimators: PoolSpec = None, **options: Any
) -> Study:
    """Run ``evaluate`` on each of several data sets, and test the methods' ranks.

    Parameters
    ----------
    datasets : dict
        At least two names, each with ``(X, y)`` or ``(X, y, groups)``.
    estimators : list, ensemble, str or None
        The pool.
    **options : any
        As for ``evaluate``.

    Returns
    -------
    Study

    References
    ----------
    Demšar (2006). Statistical comparisons of classifiers over multiple data sets.
    """
    if not isinstance(datasets, Mapping) or len(datasets) < 2:
        raise ValueError("datasets must map at least two names to (X, y); for one, use evaluate.")
    evaluations: dict[str, Evaluation] = {}
    for name, (X, y, *optional_groups) in track_progress(
        datasets.items(), "Data sets", len(datasets)
    ):
        groups = optional_groups[0] if optional_groups else None
        try:
            evaluations[name] = evaluate(X, y, estimators, groups=groups, **options)
        except ValueError as error:
            raise ValueError(f"Data set {name!r}: {error}") from error
        if len({type(evaluation) for evaluation in evaluations.values()}) > 1:
            raise ValueError(
                f"The target of data set {name!r} implies a different task from those before it; "
                "pass task='classification' or task='regression'."
            )
    return Study(evaluations)
