"""``competent route``: fit a ``Selector`` on recorded predictions, and print its cost curve."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from competent._cli.console import print_json, print_lines, print_messages, print_table
from competent._cli.option_parsing import parse_goal, parse_prices
from competent._cli.options import GoalOptions, RouteOptions
from competent._cli.paths import check_output_path, prefix_errors_with_path
from competent._cli.readers.column_names import MAX_LISTED_NAMES, find_column
from competent._cli.readers.options import ColumnOptions, ReadOptions
from competent._cli.readers.prediction_columns import find_prediction_columns, read_predictions
from competent._cli.readers.target import read_target
from competent._cli.readers.training import parse_training_table, read_raw_table
from competent._data.parsing.options import ParseOptions
from competent._data.table import Table
from competent._estimators.selector import Selector
from competent._persistence import save
from competent._utils.progress import show_progress
from competent._utils.types import Array, RowContainer
from competent._utils.validation import format_values

_MAX_PRINTED_POINTS = 12  # --json has the whole curve


class _RoutingFile(NamedTuple):
    """The arguments of ``Selector.fit``, and ``notes`` on what was read."""

    X: Table | None
    y: Array
    outputs: dict[str, RowContainer]
    weights: Array | None
    notes: list[str]


def run_route(
    data_path: str,
    target: str,
    options: RouteOptions,
    goal_options: GoalOptions,
    read_options: ReadOptions,
    *,
    output_path: Path | None,
    as_json: bool,
) -> None:
    check_output_path(output_path, [data_path])
    prices = parse_prices(options.price)
    if len(prices) < 2:
        raise ValueError(f"Pass --price NAME=COST for at least two members; got {len(prices)}.")
    model = Selector(
        task="classification",
        class_weight=options.class_weight,
        tolerance=options.tolerance,
        budget=options.budget,
        goal=parse_goal(goal_options),
        random_state=options.seed,
    )
    model._build_method_spec()  # reports invalid parameters before the file is read
    with prefix_errors_with_path(data_path), show_progress():
        data = _read_routing_file(data_path, target, list(prices), options, read_options)
        # The outputs are in the order of the prices, under the names that the file uses.
        model.set_params(costs=dict(zip(data.outputs, prices.values())))
        model.fit(data.X, data.y, data.outputs, data.weights)
        print_messages(*data.notes)
        curve = model.cost_curve()[["cost", "accuracy", "tolerance"]]
        if output_path is not None:
            save(model, output_path)

    members = _summarize_members(model)
    if as_json:
        print_json(
            {
                "members": members.to_dict("index"),
                "curve": curve.to_dict("records"),
                "router": None if output_path is None else str(output_path),
            }
        )
        return
    print_table(members)
    print_lines("", f"{_format_verdict(members, curve)} On held-out rows:", "")
    point_indices = np.linspace(0, len(curve) - 1, _MAX_PRINTED_POINTS).round().astype(int)
    print_table(curve.iloc[np.unique(point_indices)].reset_index(drop=True))
    if output_path is not None:
        message = f"Saved the router to {output_path}."
        if options.tolerance is None and options.budget is None:
            message += " It calls every member unless predict gets --budget or --tolerance."
        print_messages(message)


def _read_routing_file(
    path: str,
    target_name: str,
    member_names: list[str],
    options: RouteOptions,
    read_options: ReadOptions,
) -> _RoutingFile:
    source, table = read_raw_table(path, read_options, target_name)
    names = source.column_names
    columns_by_member = dict(find_prediction_columns(name, names) for name in member_names)
    feature_names = [find_column(name, names, "--feature") for name in options.feature]
    target = read_target(source, table, target_name, read_options, options.labels, "classification")
    output_names = [name for columns in columns_by_member.values() for name in columns if name]
    used_names = [target.name, *feature_names, *output_names]
    if len(columns_by_member) < len(member_names) or len(set(used_names)) < len(used_names):
        raise ValueError("A column is named twice among --target, --price and --feature.")
    unused_names = [name for name in names if name not in used_names]
    notes = [
        f"Read {len(target.y):,} rows and the predictions of {len(member_names)} members.",
        *target.notes,
    ]

    X = None
    if feature_names:
        column_options = ColumnOptions(
            drop=unused_names + output_names, keep=feature_names, labels=options.labels
        )
        X = parse_training_table(
            source, table, target.name, read_options, column_options, task="classification"
        ).table
        if dropped_names := [name for name in feature_names if name not in X.source]:
            listing = format_values(dropped_names, MAX_LISTED_NAMES)
            notes.append(f"Left out, as they hold no usable values: {listing}.")

    reader = source.create_column_reader(read_options, ParseOptions())
    reader.row_numbers = source.skipped.get_row_numbers(target.rows)
    classes = np.unique(target.y)
    outputs = read_predictions(table.take(target.rows), columns_by_member, classes, reader)

    notes += source.notes
    notes += source.skipped.with_unlabelled(len(table), target.rows).format_notes()
    if unused_names:
        listing = format_values(unused_names, MAX_LISTED_NAMES)
        notes.append(f"Not used (--feature uses one): {listing}.")
    return _RoutingFile(X, target.y, outputs, source.get_weights(target.rows), notes)


def _summarize_members(model: Selector) -> pd.DataFrame:
    evidence = model.ensemble_.evidence
    columns = {
        "cost": model.costs_.values(),
        "accuracy": evidence.accuracy,
        "unanswered": evidence.outputs.failed.mean(axis=0),
    }
    return pd.DataFrame(columns, pd.Index(model.members_, name="member"))


def _format_verdict(members: pd.DataFrame, curve: pd.DataFrame) -> str:
    """Compare the most accurate member with the cheapest policy that is at least as accurate."""
    name = members["accuracy"].idxmax()
    cost, accuracy = members.loc[name, ["cost", "accuracy"]]
    policy_cost = curve["cost"][curve["accuracy"] >= accuracy].min()  # NaN if there is none
    baseline = f"The best member, {name}, has accuracy {accuracy:.3f} at a cost of {cost:.4g}."
    if policy_cost < cost:
        return f"{baseline} The router reaches that at {policy_cost:.4g}."
    return f"{baseline} The router does not reach that at a lower cost."
