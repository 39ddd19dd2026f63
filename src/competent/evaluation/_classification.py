"""The result of ``evaluate`` for classification: confusion, selective risk and diversity.

The thresholds below only limit what is displayed; they are not tuned.
"""

from functools import cached_property

import numpy as np
import pandas as pd

import competent.diversity as diversity
import competent.stats as stats
from competent._data.tasks.labels import compute_class_weights, get_class_index
from competent._estimators.classifier import DynamicClassifier
from competent._utils.types import Array, require_not_none
from competent._utils.validation import format_values
from competent.evaluation._charts.diagnostics import draw_calibration, draw_risk_coverage
from competent.evaluation._charts.svg import render_svg
from competent.evaluation._cross_validation.contenders import CONSTANT
from competent.evaluation._cross_validation.fold import FoldResult
from competent.evaluation._cross_validation.strategies import ClassificationUncertainty
from competent.evaluation._evaluation import Evaluation
from competent.evaluation._report.page import Section
from competent.evaluation._report.sections import build_diversity_section
from competent.goals import Precision, Recall

_NEARLY_FULL_COVERAGE = 0.97  # `answerable` ends at the first `max_error` that exceeds it
_SUMMARY_COVERAGE = 0.75  # the summary quotes the `max_error` whose coverage is nearest
_MAX_CONFUSION_MATRIX_CLASSES = 8
_MAX_LISTED_CONFUSIONS = 12
# The calibration and risk-coverage charts need errors, and reliabilities that vary.
_MIN_CHART_ERRORS = 10
_MIN_RELIABILITY_RANGE = 0.05
_METRIC_TITLES = {"f1": "F1", "roc_auc": "ROC AUC"}


class ClassificationEvaluation(Evaluation):
    """An ``Evaluation`` of classifiers."""

    _OUTPUT_DESCRIPTION = "the probability of its answer"
    _HARDEST_ROWS_DESCRIPTION = "Mistakes that fewest members avoid"

    model: DynamicClassifier
    _folds: list[FoldResult[ClassificationUncertainty]]

    @cached_property
    def reliability(self) -> Array:
        """The first method's reliability on each test row."""
        return np.concatenate([fold.uncertainty.reliability for fold in self._folds])

    @cached_property
    def right(self) -> pd.DataFrame:
        return self.predictions.eq(self.truth, axis=0)

    @cached_property
    def confusion(self) -> pd.DataFrame:
        all_labels = np.concatenate([self.truth, self._predicted])
        classes, codes = np.unique(all_labels, return_inverse=True)
        true_codes, predicted_codes = np.split(codes, 2)
        counts = np.zeros((len(classes), len(classes)), np.int64)
        np.add.at(counts, (true_codes, predicted_codes), 1)
        return pd.DataFrame(counts, pd.Index(classes, name="truth"), classes)

    @cached_property
    def mistakes(self) -> pd.DataFrame:
        true_positives = np.diag(self.confusion)
        support = self.confusion.sum(axis=1)
        columns = {
            "rows": support,
            "precision": true_positives / self.confusion.sum(axis=0),
            "recall": true_positives / support,
        }
        return pd.DataFrame(columns).rename_axis("class")

    @cached_property
    def answerable(self) -> pd.DataFrame:
        weights = self._compute_error_weights()
        is_wrong = self._predicted != self.truth
        answered_masks = np.concatenate([fold.uncertainty.is_answered for fold in self._folds]).T
        records = {}
        for max_error, is_answered in zip(self._folds[0].abstention_limits, answered_masks):
            coverage = is_answered.mean()
            if answered_weight := weights @ is_answered:
                selective_risk = weights @ (is_answered & is_wrong) / answered_weight
                class_count = len(np.unique(self._predicted[is_answered]))
                records[max_error] = coverage, selective_risk, class_count
            if coverage > _NEARLY_FULL_COVERAGE:
                break
        columns = ["answered", "wrong", "classes_given"]
        return pd.DataFrame(list(records.values()), pd.Index(records, name="max_error"), columns)

    def diversity(self) -> dict[str, float]:
        return diversity.summary(self.right[self.members]) if len(self.members) > 1 else {}

    def _compute_error_weights(self) -> Array:
        """Return each test row's sample weight times its class weight, as ``max_error`` uses."""
        weights = np.ones(len(self.truth)) if self._test_weights is None else self._test_weights
        class_weight = self.model.class_weight
        if class_weight is None:
            return weights
        classes, codes = np.unique(self.truth, return_inverse=True)
        return (
            weights
            * require_not_none(compute_class_weights(class_weight, classes, codes, weights))[codes]
        )

    def _rank_errors(self, index: pd.Index) -> pd.DataFrame:
        columns = {
            "label": self.truth,
            "prediction": self._predicted,
            "reliability": self.reliability,
            "members_right": self.right[self.members].sum(axis=1).to_numpy(),
        }
        errors = pd.DataFrame(columns, index)[self._predicted != self.truth]
        return errors.sort_values(["members_right", "reliability"], ascending=[True, False])

    # The score table

    def _compute_score_interval(self, split_scores: pd.Series) -> tuple[float, float]:
        """Use Wilson's interval for a binomial proportion, or where there is no t interval."""
        mean_score = split_scores.mean()
        if not (self.metric == "accuracy" and self._has_independent_rows):
            interval = super()._compute_score_interval(split_scores)
            if not (np.isnan(interval).any() and 0 <= mean_score <= 1):
                return interval
        return stats.proportion_interval(mean_score, self._unique_row_count)

    @cached_property
    def _unique_row_count(self) -> int:
        return len(np.unique(self._test_rows))

    def _add_error_column(self, table: pd.DataFrame) -> pd.DataFrame:
        return table.assign(error=1 - table["score"]) if self.metric.endswith("accuracy") else table

    def _format_score(self, score: float) -> str:
        return f"{score:.4f}"

    # The summary

    def _describe_performance(self) -> list[str]:
        # The constant baseline violates a constraint or finds nothing, so it is no reference.
        if isinstance(self.model.goal, Precision | Recall):
            return [self._describe_constraint(self.model.goal), *self._describe_importance()]
        return super()._describe_performance()

    def _describe_score(self) -> str:
        score, constant_score = self.table.loc[[self._first_method, CONSTANT], "score"]
        baseline = f"always answering {_quote_label(self.predictions[CONSTANT].mode()[0])}"
        if self.metric == "accuracy":
            return (
                f"The model is right on {score:.1%} of rows that it has not seen; "
                f"{baseline} is right on {constant_score:.1%}."
            )
        return (
            f"The model scores {score:.3f} in {_format_metric_title(self.metric)} on rows that it "
            f"has not seen; {baseline} scores {constant_score:.3f}."
        )

    def _describe_constraint(self, goal: Precision | Recall) -> str:
        classes = self.model.classes_
        positive_class = classes[get_class_index(goal.label, classes, "goal")]
        quoted_class = _quote_label(positive_class)
        is_positive = self.truth == positive_class
        is_predicted = self._predicted == positive_class
        true_positive_count = (is_predicted & is_positive).sum()

        # Where the constraint is infeasible, the decision rule gives all rows the same class.
        fold_ends = np.cumsum([len(fold.test_rows) for fold in self._folds])
        fold_masks = np.split(is_predicted, fold_ends[:-1])
        if isinstance(goal, Precision):
            measure, quantifier = "precision", "no"
            infeasible_count = sum(not mask.any() for mask in fold_masks)
        else:
            measure, quantifier = "recall", "every"
            infeasible_count = sum(mask.all() for mask in fold_masks)

        recall = true_positive_count / is_positive.sum()
        text = (
            f"Held to a {measure} of {goal.at_least:g}, the model finds {recall:.0%} of the unseen "
            f"rows of {quoted_class}, which are {is_positive.mean():.0%} of all"
        )
        if is_predicted.any():
            text += _format_precision_clause(true_positive_count / is_predicted.sum())
        if infeasible_count:
            text += (
                f". On {infeasible_count} of {len(fold_masks)} splits that floor was out of reach, "
                f"so {quantifier} row got {quoted_class}; a fitted model may do the same. "
                "Lower the floor, or add labelled rows"
            )
        return text + "."

    def _describe_errors(self) -> list[str]:
        return [*self._describe_top_confusion(), self._describe_abstention()]

    def _describe_top_confusion(self) -> list[str]:
        confusions = self._count_confusions()
        if confusions.empty:
            return []
        true_class, predicted_class = confusions.idxmax()
        precision, recall = self.mistakes.loc[true_class, ["precision", "recall"]]
        quoted_class = _quote_label(true_class)
        text = (
            f"Its commonest mistake is to take {quoted_class} for {_quote_label(predicted_class)}. "
            f"It finds {recall:.0%} of the rows of {quoted_class}"
        )
        if recall:
            text += _format_precision_clause(precision)
        return [text + "."]

    def _count_confusions(self) -> pd.Series:
        """Return the positive off-diagonal counts, indexed by true and predicted class."""
        off_diagonal = self.confusion.mask(np.eye(len(self.confusion), dtype=bool), 0)
        counts = off_diagonal.rename_axis(columns="answer").stack()
        return counts[counts > 0]

    def _describe_abstention(self) -> str:
        """Quote one row of ``answerable``, preferring those that predict more than one class."""
        if self.answerable.empty:
            return (
                "There are too few rows, or too many mistakes, to promise an error of "
                f"{max(self._folds[0].abstention_limits):.0%} or less."
            )
        candidates = self.answerable[self.answerable["classes_given"] > 1]
        caveat = ""
        if candidates.empty:
            candidates, caveat = self.answerable, ", all with the same class,"
        max_error = (candidates["answered"] - _SUMMARY_COVERAGE).abs().idxmin()
        coverage, selective_risk = candidates.loc[max_error, ["answered", "wrong"]]
        return (
            f"Held to an error of {max_error * 100:g}%, it answers {coverage:.0%} of the rows"
            f"{caveat} and is wrong on {selective_risk:.1%} of those."
        )

    # The report

    def _build_error_section(self, title: str) -> Section:
        text = (
            "Precision is how often an answer is right. Recall is the share of a class that is "
            "found."
        )
        if len(self.confusion) <= _MAX_CONFUSION_MATRIX_CLASSES:
            matrix = self.confusion.rename(columns=lambda label: f"said {label}")
            return Section(title, text, [self.mistakes, matrix])
        confusions = self._count_confusions().nlargest(_MAX_LISTED_CONFUSIONS).to_frame("rows")
        text += " The hardest classes come first, and beside them the commonest confusions."
        return Section(title, text, [self.mistakes.sort_values("recall"), confusions])

    def _build_abstention_section(self, title: str) -> Section | None:
        is_correct, reliability = self.right[self._first_method].to_numpy(), self.reliability
        text = "With a max error, the model leaves its least reliable rows to a person."
        error_count = np.count_nonzero(~is_correct)
        if error_count < _MIN_CHART_ERRORS or np.ptp(reliability) <= _MIN_RELIABILITY_RANGE:
            return None if self.answerable.empty else Section(title, text, [self.answerable])
        images = [
            render_svg(lambda ax: draw_risk_coverage(ax, is_correct, reliability)),
            render_svg(lambda ax: draw_calibration(ax, is_correct, reliability)),
        ]
        text += " On the dashed line, a stated reliability means what it says."
        return Section(title, text, [self.answerable], images)

    def _build_diversity_section(self) -> Section | None:
        return build_diversity_section(self.right[self.members])

    def _get_rule_errors(self, rules: pd.DataFrame) -> pd.Series:
        return 1 - rules["accuracy"]


def _quote_label(label: object) -> str:
    return format_values([label]).removeprefix("[").removesuffix("]")


def _format_precision_clause(precision: float) -> str:
    return f", and is right {precision:.0%} of the times that it says so"


def _format_metric_title(metric: str) -> str:
    """Format a metric's name, which may end in the positive class, as in "f1 for yes"."""
    name, separator, suffix = metric.partition(" ")
    return _METRIC_TITLES.get(name, name.replace("_", " ")) + separator + suffix
