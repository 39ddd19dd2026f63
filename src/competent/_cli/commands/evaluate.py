"""``competent evaluate``: cross-validate methods on one file, or rank them over several."""

import shlex
from collections.abc import Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import Any, Literal

from competent._cli.commands.fit import load_training_file
from competent._cli.console import (
    print_lines,
    print_messages,
    print_result,
    print_table,
    write_report,
)
from competent._cli.option_parsing import build_model_parameters, load_pool, parse_goal
from competent._cli.options import TrainingOptions
from competent._cli.paths import check_output_path
from competent._cli.readers.training import TrainingFile
from competent._data.tasks.base import TaskName
from competent._utils.files import atomic_write
from competent._utils.progress import show_progress
from competent._utils.validation import check_choice
from competent.evaluation import Bootstrap, Evaluation, Study, evaluate, evaluate_many
from competent.methods import ALIASES, METHODS, REGRESSION_METHODS, get_methods

_TABLE_FORMATS: dict[str, Literal["markdown", "latex"]] = {".md": "markdown", ".tex": "latex"}
_MAX_LISTED_CLASSES = 10


def run_evaluate(
    data_paths: Sequence[str],
    options: TrainingOptions,
    *,
    methods: list[str],
    metrics: list[str],
    against: str | None,
    bootstrap: float | None,
    report_path: Path | None,
    table_path: Path | None,
    as_json: bool,
) -> None:
    _check_paths(data_paths, report_path, table_path)
    method_names = _split_at_commas(methods)
    for name in method_names or ():
        check_choice("method", name, [*{**METHODS, **REGRESSION_METHODS}, "all"])
    parameters = _build_parameters(options, metrics, against, bootstrap)
    files = _load_files(data_paths, options)
    task_name = _get_common_task(files)
    if method_names == ["all"]:
        method_names = [name for name in get_methods(task_name) if name not in ALIASES]
    parameters |= {"methods": method_names, "task": task_name}

    result: Evaluation | Study
    with show_progress():
        if len(files) == 1:
            path, data = files.popitem()
            result = _evaluate_file(path, data, options, parameters)
            title, notes = f"Predicting {data.target} in {Path(path).name}", data.notes
            if not as_json:
                _print_summary(result)
        else:
            result = _evaluate_files(files, parameters)
            title = f"{len(files)} data sets"
            notes = [f"{path}: {data.notes[0]}" for path, data in files.items()]
        print_result(result, notes, as_json)
        if report_path is not None:
            write_report(result, report_path, title, notes)
    if table_path is not None:
        with atomic_write(table_path) as stream:
            stream.write(result.to_text(_TABLE_FORMATS[table_path.suffix]).encode())
        print_messages(f"Wrote {table_path}.")


def _check_paths(
    data_paths: Sequence[str], report_path: Path | None, table_path: Path | None
) -> None:
    if not data_paths:
        raise ValueError("Pass a data file, or - for standard input.")
    check_output_path(report_path, data_paths)
    check_output_path(table_path, [*data_paths, report_path])
    if table_path is not None and table_path.suffix not in _TABLE_FORMATS:
        raise ValueError(f"--table {table_path}; pass a .md or a .tex file.")


def _split_at_commas(texts: list[str]) -> list[str] | None:
    return [name.strip() for text in texts for name in text.split(",")] or None


def _build_parameters(
    options: TrainingOptions, metrics: list[str], against: str | None, bootstrap: float | None
) -> dict[str, Any]:
    """Return the keyword arguments of ``evaluate`` that do not depend on the data."""
    if bootstrap is not None and options.model.time:
        raise ValueError("--bootstrap ignores the order that --time sets; pass only one of them.")
    if against is not None and ":" not in against:
        raise ValueError(f"--against {against}; write MODULE:NAME.")
    parameters: dict[str, Any] = build_model_parameters(options.model) | {
        "class_weight": options.model.class_weight,
        "scoring": _split_at_commas(metrics),
        "against": None if against is None else load_pool(against, "--against"),
        "goal": parse_goal(options.goal),
    }
    if bootstrap is not None:
        parameters["cv"] = Bootstrap(bootstrap, random_state=options.model.seed or 0)
    return parameters


def _load_files(paths: Sequence[str], options: TrainingOptions) -> dict[str, TrainingFile]:
    files = {}
    for path in paths:
        files[path] = load_training_file(path, options)
        prefix = f"{path}: " if len(paths) > 1 else ""
        print_messages(*(prefix + note for note in files[path].notes))
    return files


def _get_common_task(files: dict[str, TrainingFile]) -> TaskName:
    path_by_task = {data.task: path for path, data in files.items()}
    if len(path_by_task) > 1:
        examples = " and ".join(f"{task} for {path}" for task, path in path_by_task.items())
        raise ValueError(f"The inferred task is {examples}; pass --task.")
    return next(iter(path_by_task))


def _evaluate_file(
    path: str, data: TrainingFile, options: TrainingOptions, parameters: dict[str, Any]
) -> Evaluation:
    result = evaluate(
        data.table, data.y, sample_weight=data.weights, groups=data.groups, **parameters
    )
    result._identifiers = data.identifiers
    result.fit_command = _format_fit_command(path, result.model, options)
    return result


def _evaluate_files(files: dict[str, TrainingFile], parameters: dict[str, Any]) -> Study:
    for path, data in files.items():
        if data.weights is not None:
            raise ValueError(f"{path} has row weights; evaluate it without other files.")
    stems = [Path(path).name.partition(".")[0] for path in files]
    names = stems if len(set(stems)) == len(stems) else list(files)
    datasets = {
        name: (data.table, data.y, data.groups) for name, data in zip(names, files.values())
    }
    return evaluate_many(datasets, **parameters)


def _print_summary(result: Evaluation) -> None:
    print_lines(*result.summary, "")
    mistakes = result.mistakes
    if len(mistakes) > _MAX_LISTED_CLASSES:
        print_table(mistakes.nsmallest(_MAX_LISTED_CLASSES, "recall"))
        print_lines(f"These have the lowest recall of the {len(mistakes)} classes.")
    else:
        print_table(mistakes)
    print_lines("", f"To fit it: {result.fit_command}", "")


def _format_fit_command(path: str, model: Any, options: TrainingOptions) -> str:
    """Return the ``fit`` command that reproduces ``model``, the evaluation's fitted estimator."""
    # The evaluation chooses k from a list, and derives class_weight and goal from the metric.
    model_options = replace(
        options.model,
        k=None if model.k is None else str(model.k),
        balanced=getattr(model, "class_weight", None) is not None,
    )
    goal_options = options.goal
    if isinstance(goal := getattr(model, "goal", None), str):
        goal_options = replace(goal_options, goal=goal)

    arguments = ["competent", "fit", path, "--target", options.target]
    if model.method != "auto":
        arguments += ["--method", model.method]
    for group in (model_options, goal_options, options.columns, options.read):
        arguments += _format_options(group)
    return shlex.join([*arguments, "--output", "model.competent"])


def _format_options(group: Any) -> list[str]:
    """Return the arguments for the fields of an option dataclass that differ from the default."""
    defaults = type(group)()
    arguments = []
    for field in fields(group):
        value, name = getattr(group, field.name), field.name.replace("_", "-")
        if value == getattr(defaults, field.name):
            continue
        if isinstance(value, bool):
            arguments.append(f"--{name}" if value else f"--no-{name}")
        else:
            for item in value if isinstance(value, list) else [value]:
                arguments += [f"--{name}", str(item)]
    return arguments
