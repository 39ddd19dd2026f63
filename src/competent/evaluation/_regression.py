"""The result of ``evaluate`` for regression: residuals, interval coverage and error correlation.

The thresholds below only limit what is displayed; they are not tuned.
"""

from functools import cached_property

import numpy as np
import pandas as pd

from competent._data.tasks.regression_targets import find_target_outliers
from competent._uncertainty.conformal_intervals import mark_covered
from competent._utils.formatting import format_number
from competent._utils.types import Array
from competent._utils.validation import format_values
from competent.evaluation._charts.diagnostics import draw_residuals
from competent.evaluation._charts.svg import render_svg
from competent.evaluation._cross_validation.contenders import CONSTANT
from competent.evaluation._cross_validation.fold import FoldResult
from competent.evaluation._cross_validation.strategies import RegressionUncertainty
from competent.evaluation._evaluation import Evaluation
from competent.evaluation._report.page import Section
from competent.evaluation._report.sections import MAX_SCATTER_POINTS

_MAX_RESIDUAL_BINS = 5
_MIN_ROWS_PER_BIN = 20
_MAX_CORRELATION_MEMBERS = 12
_MIN_ROWS_FOR_DOMINANCE = 30  # among fewer rows, one often dominates the squared error by chance


class RegressionEvaluation(Evaluation):
    """An ``Evaluation`` of regressors."""

    _OUTPUT_DESCRIPTION = "its prediction"
    _HARDEST_ROWS_DESCRIPTION = "The largest errors"

    _folds: list[FoldResult[RegressionUncertainty]]

    @cached_property
    def interval(self) -> Array:
        """The first method's 90% prediction intervals, of shape (n_test_rows, 2)."""
        return np.concatenate([fold.uncertainty.interval for fold in self._folds])

    @property
    def right(self) -> pd.DataFrame:
        raise AttributeError(
            "right is defined only for classification; compare predictions with truth."
        )

    @property
    def confusion(self) -> pd.DataFrame:
        raise AttributeError("confusion is defined only for classification; use mistakes.")

    @cached_property
    def mistakes(self) -> pd.DataFrame:
        columns = {
            "predicted": self._predicted,
            "residual": self._residuals,
            "is_covered": mark_covered(self.truth, self.interval),
        }
        rows = pd.DataFrame(columns).sort_values("predicted", kind="stable")
        bin_count = int(np.clip(len(rows) // _MIN_ROWS_PER_BIN, 1, _MAX_RESIDUAL_BINS))
        equal_frequency_bins = np.arange(len(rows)) * bin_count // len(rows)
        return rows.groupby(equal_frequency_bins).agg(
            predicted_from=("predicted", "min"),
            to=("predicted", "max"),
            rows=("predicted", "size"),
            mean_residual=("residual", "mean"),
            rmse=("residual", _compute_rmse),
            inside=("is_covered", "mean"),
        )

    @cached_property
    def answerable(self) -> pd.DataFrame:
        answered_masks = np.concatenate([fold.uncertainty.is_answered for fold in self._folds]).T
        intervals = np.concatenate([fold.uncertainty.limited_intervals for fold in self._folds])
        records = {}
        for index, max_width in enumerate(self._folds[0].abstention_limits):
            is_answered = answered_masks[index]
            if is_answered.any():
                is_covered = mark_covered(self.truth, intervals[:, index])
                rmse = _compute_rmse(self._residuals[is_answered])
                records[max_width] = is_answered.mean(), rmse, is_covered[is_answered].mean()
        columns = ["answered", "rmse", "inside"]
        return pd.DataFrame(list(records.values()), pd.Index(records, name="max_width"), columns)

    def diversity(self) -> dict[str, float]:
        if len(self.members) < 2:
            return {}
        correlations = self._correlate_errors(self.members).to_numpy()
        is_off_diagonal = ~np.eye(len(self.members), dtype=bool)
        return {"error_correlation": float(correlations[is_off_diagonal].mean())}

    @property
    def _residuals(self) -> Array:
        return self.truth - self._predicted

    def _correlate_errors(self, members: list[str]) -> pd.DataFrame:
        return self.predictions[members].sub(self.truth, axis=0).corr()

    def _rank_errors(self, index: pd.Index) -> pd.DataFrame:
        low, high = self.interval.T
        columns = {"value": self.truth, "prediction": self._predicted, "low": low, "high": high}
        return pd.DataFrame(columns, index).iloc[np.argsort(-abs(self._residuals), kind="stable")]

    # The score table

    def _add_error_column(self, table: pd.DataFrame) -> pd.DataFrame:
        squared_errors = (self.predictions.to_numpy() - self.truth[:, None]) ** 2
        mean_squared_errors = np.average(squared_errors, axis=0, weights=self._test_weights)
        return table.assign(rmse=np.sqrt(mean_squared_errors))

    def _format_score(self, score: float) -> str:
        return format_number(score, abs(score) / 10)  # four significant digits

    # The summary

    def _describe_score(self) -> str:
        is_mae = self.metric == "neg_mean_absolute_error"
        measure, column = ("MAE", "score") if is_mae else ("RMSE", "rmse")
        errors = self.table.loc[[self._first_method, CONSTANT], column].abs()
        error, constant_error = map(_format_magnitude, errors)
        return (
            f"The model is off by {error} on rows that it has not seen ({measure}); always "
            f"answering the same value is off by {constant_error}."
        )

    def _describe_errors(self) -> list[str]:
        low, high = self.interval.T
        median_error = _format_magnitude(float(np.median(abs(self._residuals))))
        median_width = _format_magnitude(np.median(high - low))
        coverage = mark_covered(self.truth, self.interval).mean()
        return [
            *(self._describe_target_outliers() or self._describe_dominant_row()),
            f"Half of its errors are under {median_error}.",
            f"Its 90% intervals are typically {median_width} wide, and hold {coverage:.0%} of "
            "values.",
        ]

    def _describe_target_outliers(self) -> list[str]:
        rows = find_target_outliers(self._targets)
        if not len(rows):
            return []
        return [
            f"The values {format_values(self._targets[rows])}, in rows "
            f"{format_values(list(self._get_row_labels(rows)))}, lie far from all others, and "
            "count in full in training and in these errors; check them."
        ]

    def _describe_dominant_row(self) -> list[str]:
        """Name a row that accounts for more than half of the total squared error."""
        squared_errors = pd.Series(self._residuals**2).groupby(self._test_rows).sum()
        is_dominant = squared_errors.max() > squared_errors.sum() / 2
        if len(squared_errors) < _MIN_ROWS_FOR_DOMINANCE or not is_dominant:
            return []
        row = squared_errors.idxmax()
        (row_label,) = self._get_row_labels(np.array([row]))
        target = self._targets[row]
        return [
            f"Most of the RMSE is from one row, {row_label}, whose value is "
            f"{format_number(target, abs(target) / 100)}; check it."
        ]

    # The report

    def _build_error_section(self, title: str) -> Section:
        step = 1 + len(self.truth) // MAX_SCATTER_POINTS
        predicted, residuals = self._predicted[::step], self._residuals[::step]
        text = (
            "A residual is the true value less the prediction. Each line has an equal share of the "
            "rows, and says how many of them lie inside their 90% intervals."
        )
        image = render_svg(lambda ax: draw_residuals(ax, predicted, residuals))
        return Section(title, text, [self.mistakes], [image])

    def _build_abstention_section(self, title: str) -> Section | None:
        text = "With a max width, the model leaves rows with a wider 90% interval to a person."
        return None if self.answerable.empty else Section(title, text, [self.answerable])

    def _build_diversity_section(self) -> Section | None:
        if len(self.members) < 2:
            return None
        text = (
            "Combining helps only where members err differently. This is their errors' correlation."
        )
        correlations = self._correlate_errors(self.members[:_MAX_CORRELATION_MEMBERS])
        return Section("Diversity", text, [correlations.rename_axis("member")])

    def _get_rule_errors(self, rules: pd.DataFrame) -> pd.Series:
        return rules["rmse"]


def _compute_rmse(residuals: Array) -> float:
    return float(np.sqrt(np.mean(residuals**2)))


def _format_magnitude(value: float) -> str:
    """Format a positive number with three significant digits."""
    return format_number(value, value)
