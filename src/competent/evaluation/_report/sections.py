"""Report sections that do not depend on the task.

A builder returns None if its section would show nothing. The thresholds only limit what is
displayed; they are not tuned.
"""

from collections.abc import Callable

import pandas as pd

import competent.diversity as diversity
from competent._estimators.pool_model import PoolModel
from competent._method.cross_fitting import evaluate_rows
from competent.evaluation._charts.diagnostics import draw_cost_curve, draw_importance
from competent.evaluation._charts.members import (
    build_competence_map,
    draw_competence_map,
    draw_diversity_matrix,
)
from competent.evaluation._charts.svg import render_svg
from competent.evaluation._report.page import Section

MAX_TABLE_ROWS = 200
MAX_SCATTER_POINTS = 1200

_MAX_IMPORTANCE_BARS = 12
_MIN_RELATIVE_IMPORTANCE = 0.03  # relative to the most important column
_MIN_POOL_MICROSECONDS = 100  # routing saves little on a faster pool, unless members have costs
_MIN_COST_CURVE_POINTS = 3
_SQUARE_CHART_HEIGHT = 4.2  # inches
# Relative to the error. Rules are scored on the rows that chose them, so small gains are chance.
_MIN_RELATIVE_RULE_GAIN = 0.05


def build_importance_section(importance: pd.Series, output_description: str) -> Section | None:
    """Chart the most important columns; ``importance`` is sorted in decreasing order."""
    is_important = importance > _MIN_RELATIVE_IMPORTANCE * importance.max()
    if len(importance) < 2 or not is_important.any():
        return None
    drawn = importance[is_important].head(_MAX_IMPORTANCE_BARS)
    text = (
        f"How far each column moves {output_description}, on average. It shows what the model "
        "uses, not causes."
    )
    image = render_svg(lambda ax: draw_importance(ax, drawn), height=0.7 + 0.25 * len(drawn))
    return Section("Which columns matter", text, images=[image])


def build_cost_section(model: PoolModel) -> Section | None:
    """Chart the score against the cost of routing, if the pool is expensive."""
    is_slow = sum(model.costs_.values()) > _MIN_POOL_MICROSECONDS
    if not (model.costs or model.tolerance or is_slow):
        return None
    curve = model.cost_curve()
    if len(curve) < _MIN_COST_CURVE_POINTS:
        return None
    text = (
        "What is kept when each row asks only the members that it needs, on the last split's "
        "evidence. A tolerance or a budget chooses the point."
    )
    image = render_svg(lambda ax: draw_cost_curve(ax, curve))
    return Section("What it could save", text, images=[image])


def build_competence_section(
    model: PoolModel, get_rule_errors: Callable[[pd.DataFrame], pd.Series]
) -> Section | None:
    """Show ``model.trusted_where()`` and a competence map, if the best member varies by region."""
    method = model.ensemble_.method
    evidence = method.evidence
    if evidence.table is None or not evidence.schema.has_distance_features:
        return None
    rules = model.trusted_where()
    mean_gain = rules["gain"] @ rules["share"]
    mean_error = get_rule_errors(rules) @ rules["share"]
    if mean_gain <= _MIN_RELATIVE_RULE_GAIN * mean_error:
        return None
    rows = evidence.sample(MAX_SCATTER_POINTS)[0]
    competence = evaluate_rows(
        evidence, method.parts, None, rows, lambda queries: queries.competence
    )
    competence_map = build_competence_map(
        evidence.schema, evidence.table[rows], competence, evidence.names
    )
    text = (
        "Rules on the columns, each with its best member and that one's gain over the member that "
        "is best overall. They come from the last split's evidence, so small gains may be chance. "
        "The picture colours rows by their most competent member."
    )
    image = render_svg(
        lambda ax: draw_competence_map(ax, competence_map), height=_SQUARE_CHART_HEIGHT
    )
    return Section("Where each member is trusted", text, [rules], [image])


def build_diversity_section(is_correct: pd.DataFrame) -> Section | None:
    """Show the diversity measures of a correctness matrix with one column per member."""
    member_names = list(is_correct.columns)
    if len(member_names) < 2:
        return None
    measures = pd.Series(diversity.summary(is_correct)).rename(lambda name: name.replace("_", " "))
    text = (
        "Combining helps only where members fail on different rows. The oracle is the share of "
        "rows on which at least one is right."
    )
    table = measures.rename_axis("measure").to_frame("value")
    if len(member_names) == 2:  # the table already has the disagreement of the only pair
        return Section("Diversity", text, [table])
    matrix = diversity.pairwise(is_correct, "disagreement")
    image = render_svg(
        lambda ax: draw_diversity_matrix(ax, matrix, member_names, "disagreement"),
        height=_SQUARE_CHART_HEIGHT,
    )
    return Section("Diversity", text, [table], [image])
