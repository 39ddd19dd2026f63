"""Charts of one model: calibration, risk against coverage, residuals, importance and cost."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from competent._utils.types import Array
from competent.evaluation._charts.style import format_label
from competent.stats import proportion_interval

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MAX_CALIBRATION_BINS = 10
_MIN_ROWS_PER_BIN = 25
_MIN_DRAWN_COVERAGE = 0.02  # below it, the risk is estimated from very few rows
_MAX_CURVE_POINTS = 200
_TOLERANCE_MARKERS = {0: "s", 0.005: "o", 0.02: "^"}
_REFERENCE_LINE: dict[str, Any] = {"color": "grey", "linestyle": "--", "linewidth": 1}


def draw_calibration(ax: Axes, is_correct: Array, reliability: Array, /, **style: Any) -> None:
    """Draw a reliability diagram with equal-frequency bins and Wilson intervals."""
    bin_count = np.clip(len(is_correct) // _MIN_ROWS_PER_BIN, 1, _MAX_CALIBRATION_BINS)
    bins = np.array_split(np.argsort(reliability), bin_count)
    mean_reliabilities = np.array([reliability[rows].mean() for rows in bins])
    accuracies = np.array([is_correct[rows].mean() for rows in bins])
    intervals = np.array(
        [proportion_interval(accuracy, len(rows)) for accuracy, rows in zip(accuracies, bins)]
    )
    diagonal = [min(mean_reliabilities.min(), intervals.min()), 1]
    ax.plot(diagonal, diagonal, **_REFERENCE_LINE)
    error_bars = abs(intervals.T - accuracies)
    defaults: dict[str, Any] = {"marker": "o", "markersize": 4}
    ax.errorbar(mean_reliabilities, accuracies, error_bars, **(defaults | style))
    ax.set(xlabel="Stated reliability", ylabel="Share right")


def compute_risk_coverage(is_correct: Array, reliability: Array) -> tuple[Array, Array]:
    """Return the coverage and the selective risk at each distinct reliability, highest first."""
    _, threshold_indices, row_counts = np.unique(
        -reliability, return_inverse=True, return_counts=True
    )
    answered_counts = row_counts.cumsum()
    error_counts = np.bincount(threshold_indices, ~is_correct).cumsum()
    return answered_counts / answered_counts[-1], error_counts / answered_counts


def draw_risk_coverage(ax: Axes, is_correct: Array, reliability: Array, /, **style: Any) -> None:
    """Draw the error on the answered rows against the fraction of rows answered."""
    coverage, risk = compute_risk_coverage(is_correct, reliability)
    coverage_grid = np.linspace(_MIN_DRAWN_COVERAGE, 1, _MAX_CURVE_POINTS)
    drawn_indices = np.unique(coverage.searchsorted(coverage_grid))
    ax.plot(coverage[drawn_indices], risk[drawn_indices], **style)
    ax.set(xlabel="Share of rows answered", ylabel="Error on them", xlim=(0, 1))
    ax.set_ylim(bottom=0)


def draw_cost_curve(ax: Axes, curve: pd.DataFrame, /, **style: Any) -> None:
    """Draw a model's ``cost_curve()``, marking the cheapest point within some tolerances."""
    relative_costs = curve["cost"] / (curve["cost"].max() or 1)
    metric, metric_label = ("rmse", "RMSE") if "rmse" in curve else ("accuracy", "Accuracy")
    ax.plot(relative_costs, curve[metric], **style)
    for tolerance, marker in _TOLERANCE_MARKERS.items():
        cheapest = relative_costs[curve["tolerance"] <= tolerance].idxmin()
        ax.plot(
            relative_costs[cheapest],
            curve[metric][cheapest],
            marker,
            color="black",
            fillstyle="none",
            label=f"tolerance {tolerance}" if tolerance else "all members",
        )
    ax.set(xlabel="Share of the members' full cost", ylabel=metric_label, xlim=(-0.02, 1.02))
    ax.legend(frameon=False)


def draw_importance(ax: Axes, importance: pd.Series, /) -> None:
    """Draw one horizontal bar per column, in the order of ``importance``."""
    labels = [format_label(name) for name in importance.index]
    ax.barh(range(len(importance)), importance, tick_label=labels)
    ax.invert_yaxis()


def draw_residuals(ax: Axes, predicted: Array, residuals: Array, /) -> None:
    """Draw the residuals against the predicted values."""
    ax.scatter(predicted, residuals, s=8, alpha=0.4, linewidths=0)
    ax.axhline(0, **_REFERENCE_LINE)
    ax.set(xlabel="Prediction", ylabel="Residual")
    ax.locator_params(nbins=6)
