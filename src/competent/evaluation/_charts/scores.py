"""Charts that compare methods: score intervals, score against k, and mean ranks."""

from typing import TYPE_CHECKING, Any

import pandas as pd

from competent._utils.types import Array
from competent.evaluation._charts.style import (
    BLUE,
    DARK_GREY,
    GREEN,
    VERMILION,
    format_label,
    format_metric_label,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_DRAWN_SCORES = 30
_KIND_COLOURS = {"method": BLUE, "baseline": VERMILION, "member": DARK_GREY, "outside": GREEN}

# Layout of the critical difference diagram, in units of rank.
_BAR_OVERHANG = 0.03
_AXIS_MARGIN = 0.2
_MAX_RANK_TICKS = 15


def draw_scores(ax: Axes, table: pd.DataFrame, metric: str, /, **style: Any) -> None:
    """Draw the highest scores of ``Evaluation.table`` with their confidence intervals."""
    top_scores = table.sort_values("score").tail(MAX_DRAWN_SCORES).reset_index()
    for kind, rows in top_scores.groupby("kind"):
        error_bars = abs(rows[["low", "high"]].T - rows["score"])
        defaults: dict[str, Any] = {
            "fmt": "o",
            "color": _KIND_COLOURS[kind],
            "label": kind,
            "markersize": 4,
        }
        ax.errorbar(rows["score"], rows.index, xerr=error_bars, **(defaults | style))
    ax.set_yticks(top_scores.index, [format_label(name) for name in top_scores["name"]])
    ax.set_xlabel(format_metric_label(metric))
    ax.legend(frameon=False, ncols=3, loc="lower center", bbox_to_anchor=(0.5, 1))


def draw_k_sweep(
    ax: Axes, scores: pd.DataFrame, baseline_score: float | None, metric: str, /, **style: Any
) -> None:
    """Draw one curve per column of ``scores``, which is indexed by k."""
    for name, method_scores in scores.items():
        defaults: dict[str, Any] = {"marker": ".", "label": format_label(name)}
        ax.plot(method_scores, **(defaults | style))
    if baseline_score is not None:
        ax.axhline(baseline_score, color="grey", linestyle="--", label="best member")
    ax.set(xlabel="Neighbours, k", ylabel=format_metric_label(metric))
    ax.locator_params("x", integer=True)
    ax.legend(frameon=False)


def draw_critical_difference(
    ax: Axes, mean_ranks: pd.Series, critical_difference: float, /, **style: Any
) -> None:
    """Draw the critical difference diagram of Demšar (2006)."""
    mean_ranks = mean_ranks.sort_values()
    method_count = len(mean_ranks)
    left_edge, right_edge = 1 - _AXIS_MARGIN, method_count + _AXIS_MARGIN

    # The rank axis is at y = 0. Below it come the bars, half a unit apart, and then the labels.
    cliques = _find_cliques(mean_ranks.to_numpy(), critical_difference)
    bar_style: dict[str, Any] = {"color": BLUE, "linewidth": 4, "zorder": 3} | style
    for number, (lowest_rank, highest_rank) in enumerate(cliques, 1):
        bar_ends = [lowest_rank - _BAR_OVERHANG, highest_rank + _BAR_OVERHANG]
        ax.plot(bar_ends, [-number / 2, -number / 2], **bar_style)

    first_label_y = -len(cliques) / 2 - 1
    for index, (name, rank) in enumerate(mean_ranks.items()):
        if index < method_count / 2:
            x, y, alignment = left_edge, first_label_y - index, "right"
        else:
            x, y, alignment = right_edge, first_label_y - (method_count - 1 - index), "left"
        ax.plot([rank, rank, x], [0, y, y], color="black", linewidth=0.8)
        ax.text(x, y, f" {format_label(name)} ({rank:.2f}) ", ha=alignment, va="center")

    tick_step = 1 + method_count // _MAX_RANK_TICKS
    ax.set(xlim=(left_edge, right_edge), yticks=[], xticks=range(1, method_count + 1, tick_step))
    ax.set_ylim(top=0)
    ax.spines[:].set_visible(False)
    ax.spines["top"].set_visible(True)
    ax.xaxis.tick_top()
    ax.set_title(f"Mean rank; critical difference {critical_difference:.2f}", size="medium")


def _find_cliques(sorted_ranks: Array, critical_difference: float) -> list[tuple[float, float]]:
    """Return the lowest and highest rank of each maximal group with no significant difference."""
    last_indices = sorted_ranks.searchsorted(sorted_ranks + critical_difference, "right") - 1
    cliques = []
    for first, last in enumerate(last_indices):
        is_maximal = first == 0 or last > last_indices[first - 1]
        if last > first and is_maximal:
            cliques.append((sorted_ranks[first], sorted_ranks[last]))
    return cliques
