"""Rules that say which member is best where, in terms of the user's columns.

A small multi-output regression tree is fitted to each member's advantage over the pool's mean.
Each leaf is one rule.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from competent._compat import SklearnTree
from competent._data.coordinates import DenseScaler, SparseScaler, fit_scaler
from competent._data.schema import Schema
from competent._utils.types import Array, require_not_none
from competent._utils.validation import check_count
from competent.evidence import Evidence

type _Interval = tuple[float, float]
type _Box = dict[int, _Interval]
"""The interval of each axis that a path through the tree constrains."""

# A rule covers at least 1/25 of the rows, and at least 10.
_LEAF_SIZE_DIVISOR, _MIN_LEAF_ROWS = 25, 10
_MAX_TARGET_MEMBERS = 32  # only the best members guide the splits, which bounds the time
_MIN_SCALE_FOR_DAYS = 3e6  # seconds, about a month; dates that vary less also show the time


def build_trust_rules(evidence: Evidence, max_rules: int) -> pd.DataFrame:
    """Return the frame of ``trusted_where``, with the rule that covers most rows first."""
    from sklearn.tree import DecisionTreeRegressor

    if not evidence.schema.has_distance_features:
        raise ValueError("The input has no columns to describe regions by; fit with space=.")
    sample, member_order = evidence.bounded(), evidence.member_order
    table = require_not_none(sample.table)
    scaler = fit_scaler(sample.schema, table, scale=not sample.schema.is_sparse)
    points = scaler.transform(table)
    advantages = sample.right - sample.right.mean(axis=1, keepdims=True)
    tree = DecisionTreeRegressor(
        max_leaf_nodes=check_count("max_rules", max_rules, 2),
        min_samples_leaf=max(len(sample) // _LEAF_SIZE_DIVISOR, _MIN_LEAF_ROWS),
        random_state=0,
    )
    tree.fit(points, advantages[:, member_order[:_MAX_TARGET_MEMBERS]], sample.weights)

    leaves, rules = tree.apply(points), []
    for leaf, box in _iterate_leaves(tree.tree_, 0, {}):
        weights = sample.weights * (leaves == leaf)
        mean_scores = weights @ sample.right / weights.sum()
        # Ties go to the member that is better overall.
        best = member_order[mean_scores[member_order].round(12).argmax()]
        conditions = [
            _format_condition(sample.schema, scaler, axis, interval)
            for axis, interval in box.items()
        ]
        metric_name, metric = _convert_to_metric(evidence, mean_scores)
        rules.append(
            {
                "where": " and ".join(conditions) or "everywhere",
                "share": weights.sum() / sample.weights.sum(),
                "member": evidence.names[best],
                metric_name: metric[best],
                "gain": abs(metric[best] - metric[member_order[0]]),
            }
        )
    frame = pd.DataFrame(rules)
    return frame.sort_values("share", ascending=False, kind="stable", ignore_index=True)


def _convert_to_metric(evidence: Evidence, mean_scores: Array) -> tuple[str, Array]:
    """Return the name and the values of what users read for means of ``Evidence.right``."""
    if evidence.task.is_classification:
        return "accuracy", mean_scores
    return "rmse", np.sqrt(-mean_scores) * evidence.task.target_scale


def _iterate_leaves(tree: SklearnTree, node: int, box: _Box) -> Iterator[tuple[int, _Box]]:
    if tree.children_left[node] < 0:
        yield node, box
        return
    axis, threshold = tree.feature[node], tree.threshold[node]
    low, high = box.get(axis, (-np.inf, np.inf))
    yield from _iterate_leaves(tree, tree.children_left[node], box | {axis: (low, threshold)})
    yield from _iterate_leaves(tree, tree.children_right[node], box | {axis: (threshold, high)})


def _format_condition(
    schema: Schema, scaler: DenseScaler | SparseScaler, axis: int, interval: _Interval
) -> str:
    """Express an interval on a scaled axis in the name and the unit of its column."""
    has_low, has_high = np.isfinite(interval)
    if isinstance(scaler, SparseScaler):
        column = axis
        low, high = (f"{bound:.4g}" for bound in interval)
    elif axis >= len(scaler.numeric_columns):  # a one-hot axis
        column, code = scaler.get_axis_category(axis)
        category = "missing" if code < 0 else schema.categories[column][code]
        return f"{schema.get_column_name(column)} is {'not ' if has_high else ''}{category}"
    else:
        column, scale = scaler.numeric_columns[axis], scaler.scales[axis]
        is_date = schema.column_types[column] == "date"
        bounds = np.array(interval) * scale + scaler.centers[axis]
        low, high = (_format_bound(bound, scale, is_date) for bound in bounds)
    name = schema.get_column_name(column)
    if has_low and has_high:
        return f"{low} < {name} <= {high}"
    return f"{name} > {low}" if has_low else f"{name} <= {high}"


def _format_bound(value: float, scale: float, is_date: bool) -> str:
    """Round a number to the third significant digit of the column's ``scale``."""
    if not np.isfinite(value):
        return ""
    if is_date:
        precision = "M8[D]" if scale > _MIN_SCALE_FOR_DAYS else "M8[s]"
        return str(np.datetime64(int(value), "s").astype(precision))
    decimals = 2 - int(np.floor(np.log10(scale)))
    return f"{round(value, decimals):.12g}"
