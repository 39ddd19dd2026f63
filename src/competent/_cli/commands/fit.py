"""``competent fit``: fit a model on a file, save it, and print its held-out results."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from competent._cli.console import print_json, print_lines, print_messages, print_table
from competent._cli.option_parsing import build_model_parameters, parse_goal, parse_prices
from competent._cli.options import TrainingOptions
from competent._cli.paths import check_output_path, prefix_errors_with_path
from competent._cli.readers.training import TrainingFile, read_training_file
from competent._data.tasks.base import TaskName
from competent._data.tasks.inference import check_is_regression
from competent._estimators.classifier import DynamicClassifier
from competent._estimators.monitor_outcomes import MONITORED_CONFIDENCE_LEVEL
from competent._estimators.regressor import DynamicRegressor
from competent._persistence import save
from competent._utils.formatting import format_number
from competent._utils.progress import show_progress
from competent._utils.validation import check_choice
from competent.methods import METHODS, REGRESSION_METHODS

_MAX_LISTED_MEMBERS = 12  # about one line of text


class _HeldOutSummary(NamedTuple):
    """``json_fields`` are printed with ``--json``, and ``sentence`` and ``table`` without it."""

    json_fields: dict[str, Any]
    sentence: str
    table: pd.DataFrame


def run_fit(
    data_path: str,
    output_path: Path,
    options: TrainingOptions,
    *,
    method: str,
    time_limit: float | None,
    prices: list[str],
    budget: float | None,
    as_json: bool,
) -> None:
    check_output_path(output_path, [data_path])
    check_choice("method", method, {**METHODS, **REGRESSION_METHODS})
    parameters: dict[str, Any] = build_model_parameters(options.model) | {
        "method": method,
        "time_limit": time_limit,
        "costs": parse_prices(prices) or None,
        "budget": budget,
    }
    goal, class_weight = parse_goal(options.goal), options.model.class_weight
    data = load_training_file(data_path, options)
    print_messages(*data.notes)

    model: DynamicClassifier | DynamicRegressor
    if check_is_regression(data.task, **{"--goal": goal, "--balanced": class_weight}):
        model = DynamicRegressor(**parameters)
    else:
        model = DynamicClassifier(goal=goal, class_weight=class_weight, **parameters)
    with show_progress():
        model.fit(data.table, data.y, data.weights, data.groups)
        save(model, output_path)

    summary = _SUMMARIZERS[data.task](model)
    if as_json:
        print_json(
            {
                "model": str(output_path),
                "method": method,
                "members": model.members_,
                **summary.json_fields,
                "task": data.task,
                "left_out": model.left_out_,
                "data": data.notes,
                "skipped_rows": data.skipped.by_reason,
            }
        )
        return
    member_names = ", ".join(model.members_[:_MAX_LISTED_MEMBERS])
    print_lines(f"Saved {method} on {member_names} to {output_path}.")
    print_lines(f"{summary.sentence} On held-out rows:", "")
    print_table(summary.table)


def load_training_file(path: str, options: TrainingOptions) -> TrainingFile:
    """Call ``read_training_file`` with the options of ``fit`` or ``evaluate``."""
    with prefix_errors_with_path(path):
        return read_training_file(
            path,
            options.target,
            options.read,
            options.columns,
            groups=options.model.groups,
            time=options.model.time,
            task=options.model.task,
        )


def _summarize_classifier(model: DynamicClassifier) -> _HeldOutSummary:
    table = model.expected_coverage(1.0).drop(columns="coverage")
    min_error_bound = model.ensemble_.class_guarantees.controller.error_bound.min_error_bound
    json_fields = {
        "error": table["error"].iloc[-1],  # the last row covers all classes
        "least_max_error": min_error_bound,
        "classes": model.classes_.tolist(),
    }
    if model.class_weight:
        table = table.rename({"(all)": "(all, balanced)"})
    sentence = f"The lowest --max-error that it can guarantee is {min_error_bound:.4f}."
    return _HeldOutSummary(json_fields, sentence, table)


def _summarize_regressor(model: DynamicRegressor) -> _HeldOutSummary:
    ensemble, level = model.ensemble_, MONITORED_CONFIDENCE_LEVEL
    metrics = ensemble.interval_guarantees.intervals.summarize(level)
    if np.isfinite(metrics["width"]):
        width = format_number(metrics["width"], ensemble.evidence.task.target_scale)
        sentence = f"A typical {level:.0%} interval is {width} wide."
    else:
        sentence = (
            f"There are too few rows to bound a {level:.0%} interval; add rows, or pass a lower "
            "--level to predict."
        )
    json_fields = {name: value if np.isfinite(value) else None for name, value in metrics.items()}
    return _HeldOutSummary(json_fields, sentence, pd.DataFrame([metrics]).drop(columns="width"))


_SUMMARIZERS: dict[TaskName, Callable[[Any], _HeldOutSummary]] = {
    "classification": _summarize_classifier,
    "regression": _summarize_regressor,
}
