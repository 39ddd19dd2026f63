"""The signatures and help texts of the commands, and the entry point.

cyclopts names each command and option after its function or parameter. A command imports its
implementation when it is called, so that ``--help`` loads no numerical library.
"""

import atexit
import gc
import os
import signal
import sys
import warnings
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import App, Parameter

from competent._cli.console import print_messages
from competent._cli.options import (
    ColumnGroup,
    Flag,
    GoalGroup,
    GoalOptions,
    ModelGroup,
    ModelOptions,
    PredictionOptions,
    ReadGroup,
    RouteGroup,
    RouteOptions,
    TrainingOptions,
)
from competent._cli.readers.options import ColumnOptions, ReadOptions
from competent._version import __version__

_EXIT_ERROR = 1
# As shells report a process that a signal ended: 128 plus the number of SIGINT or SIGPIPE.
_EXIT_INTERRUPTED = 130
_EXIT_BROKEN_PIPE = 141
# Garbage collection among the objects that imports create takes a fifth of a short run.
_GC_THRESHOLD = 500_000
_MAX_MESSAGE_LINES = 3  # other libraries may append whole arrays to a message

app = App(
    "competent",
    help="Learn where each of several models can be trusted, and decide row by row.",
    version=__version__,
    help_format="plaintext",
    default_parameter=Parameter(negative_iterable=()),
    suppress_keyboard_interrupt=False,
)
OutputPath = Annotated[Path | None, Parameter(alias="-o")]


@app.command(sort_key=1)
def evaluate(
    *data: str,
    target: str,
    method: list[str] | None = None,
    metric: list[str] | None = None,
    against: str | None = None,
    bootstrap: float | None = None,
    report: Path | None = None,
    table: Path | None = None,
    json: Flag = False,
    goal_options: GoalGroup = None,
    model_options: ModelGroup = None,
    column_options: ColumnGroup = None,
    read_options: ReadGroup = None,
) -> None:
    """Cross-validate the members and methods on a table, and test whether selection helps.

    Parameters
    ----------
    data
        A table, or - for standard input. Several tables are ranked together.
    target
        The column to predict: a name, a number from 1, or "last".
    method
        Methods to compare, repeated or with commas; "all" for all.
    metric
        accuracy, balanced_accuracy, r2, rmse, mae, or any scikit-learn scorer. Of several,
        the first is tested.
    against
        MODULE:NAME for a Python list or dict of other models to compare with.
    bootstrap
        Instead of folds, repeat a bootstrap until the scores are this precise.
    report
        Also write this HTML page.
    table
        Also write each data set's mean and deviation to this .md or .tex file.
    json
        Print JSON.
    """
    from competent._cli.commands.evaluate import run_evaluate

    options = TrainingOptions(
        target,
        model_options or ModelOptions(),
        goal_options or GoalOptions(),
        column_options or ColumnOptions(),
        read_options or ReadOptions(),
    )
    run_evaluate(
        data,
        options,
        methods=method or [],
        metrics=metric or [],
        against=against,
        bootstrap=bootstrap,
        report_path=report,
        table_path=table,
        as_json=json,
    )


@app.command(sort_key=2)
def fit(
    data: str,
    /,
    *,
    target: str,
    output: Annotated[Path, Parameter(alias="-o")],
    method: str = "auto",
    time_limit: float | None = None,
    price: list[str] | None = None,
    budget: float | None = None,
    json: Flag = False,
    goal_options: GoalGroup = None,
    model_options: ModelGroup = None,
    column_options: ColumnGroup = None,
    read_options: ReadGroup = None,
) -> None:
    """Fit a model and save it.

    Parameters
    ----------
    data
        A table, or - for standard input.
    target
        The column to predict: a name, a number from 1, or "last".
    output
        The model file.
    method
        One of those that "competent methods" lists.
    time_limit
        Seconds for fitting, not counting reading and saving. More time tries more members.
    price
        NAME=COST for a member of the pool; others cost their microseconds, or nothing beside a
        remote member with a price. Can be repeated.
    budget
        The maximum mean cost of a row, instead of a tolerance.
    json
        Print JSON.
    """
    from competent._cli.commands.fit import run_fit

    options = TrainingOptions(
        target,
        model_options or ModelOptions(),
        goal_options or GoalOptions(),
        column_options or ColumnOptions(),
        read_options or ReadOptions(),
    )
    run_fit(
        data,
        output,
        options,
        method=method,
        time_limit=time_limit,
        prices=price or [],
        budget=budget,
        as_json=json,
    )


@app.command(sort_key=3)
def predict(
    model: Path,
    data: str,
    /,
    *,
    output: OutputPath = None,
    max_error: list[str] | None = None,
    max_width: float | None = None,
    level: float | None = None,
    carry: list[str] | None = None,
    probabilities: Flag = False,
    explain: Flag = False,
    sets: float | None = None,
    by_class: Flag = False,
    monitor: Path | None = None,
    tolerance: float | None = None,
    budget: float | None = None,
    pool: str | None = None,
    trust: list[str] | None = None,
    jobs: int | None = None,
    json: Flag = False,
    goal_options: GoalGroup = None,
    read_options: ReadGroup = None,
) -> None:
    """Predict each row of a table, with a reliability or a prediction interval.

    Parameters
    ----------
    model
        A model file.
    data
        A table with the model's columns, in any order, or - for standard input. A router that
        "route" has saved takes recorded predictions.
    output
        A .csv, .tsv or .jsonl file, with or without .gz, or an .xlsx or .parquet file. Standard
        output if not given.
    max_error
        Abstain on the least reliable rows, so that the error rate of the rest is at most this.
        LABEL=0.1, repeated, sets a limit for each predicted label.
    max_width
        For regression, abstain on rows whose interval is wider than this.
    level
        The confidence level of the intervals; 0.9 by default.
    carry
        A column to copy into the output; "all" for all. Can be repeated.
    probabilities
        Add each class's probability.
    explain
        Add an explanation of each prediction.
    sets
        Add the conformal prediction set at this confidence level, such as 0.9.
    by_class
        Guarantee that level within each true class.
    monitor
        A file that stores the drift monitor between runs. It is created if it does not exist.
    tolerance
        Use this tolerance instead of the model's.
    budget
        Instead, the maximum mean cost of a row.
    pool
        MODULE:NAME as at fit, for the functions of remote members.
    trust
        A further type that the model file may hold. Can be repeated.
    jobs
        Threads to use; -1 is all.
    json
        Write a line of JSON for each row.
    """
    from competent._cli.commands.predict import run_predict

    options = PredictionOptions(
        max_error=max_error or [],
        max_width=max_width,
        level=level,
        probabilities=probabilities,
        explain=explain,
        sets=sets,
        by_class=by_class,
    )
    run_predict(
        model,
        data,
        options,
        goal_options or GoalOptions(),
        read_options or ReadOptions(),
        output_path=output,
        as_json=json,
        carry=carry or [],
        monitor_path=monitor,
        tolerance=tolerance,
        budget=budget,
        pool=pool,
        trusted=trust or [],
        n_jobs=jobs,
    )


@app.command(sort_key=4)
def route(
    answers: str,
    /,
    *,
    target: str,
    output: OutputPath = None,
    json: Flag = False,
    goal_options: GoalGroup = None,
    route_options: RouteGroup = None,
    read_options: ReadGroup = None,
) -> None:
    """Learn a routing policy among priced models, from a file of their recorded predictions.

    Parameters
    ----------
    answers
        A table with the true classes and each model's labels, or - for standard input.
    target
        The column of true classes.
    output
        Save the router to this file.
    json
        Print JSON.
    """
    from competent._cli.commands.route import run_route

    run_route(
        answers,
        target,
        route_options or RouteOptions(),
        goal_options or GoalOptions(),
        read_options or ReadOptions(),
        output_path=output,
        as_json=json,
    )


@app.command(sort_key=5)
def compare(
    predictions: str,
    /,
    *,
    target: str,
    report: Path | None = None,
    json: Flag = False,
    column_options: ColumnGroup = None,
    read_options: ReadGroup = None,
) -> None:
    """Test whether models differ, and measure their diversity, from a file of predictions.

    Parameters
    ----------
    predictions
        A table with the true classes and one column for each model.
    target
        The column of true classes.
    report
        Also write this HTML page.
    json
        Print JSON.
    """
    from competent._cli.commands.compare import run_compare

    run_compare(
        predictions,
        target,
        column_options or ColumnOptions(),
        read_options or ReadOptions(),
        report_path=report,
        as_json=json,
    )


@app.command(sort_key=6)
def methods(
    *, task: Literal["classification", "regression"] = "classification", json: Flag = False
) -> None:
    """List the methods.

    Parameters
    ----------
    task
        List the methods of this task.
    json
        Print JSON.
    """
    from competent._cli.commands.methods import run_methods

    run_methods(task, as_json=json)


def main(arguments: list[str] | None = None) -> None:
    """Run a command. An error prints one message; COMPETENT_DEBUG=1 shows the traceback."""
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")
    # SIGTERM raises KeyboardInterrupt, so that context managers remove incomplete files.
    previous_handler = signal.signal(signal.SIGTERM, signal.default_int_handler)
    if arguments is None:  # the process runs this command only, so global settings are safe
        gc.set_threshold(_GC_THRESHOLD)
        atexit.register(gc.freeze)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _WarningPrinter()
            app(arguments, result_action="return_none")
        sys.stdout.flush()
    except BrokenPipeError:
        # Python flushes standard output at exit, which would fail again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(_EXIT_BROKEN_PIPE)
    except (Exception, KeyboardInterrupt) as error:
        if os.environ.get("COMPETENT_DEBUG"):
            raise
        if _is_caused_by_interrupt(error):
            print_messages("Interrupted.")
            sys.exit(_EXIT_INTERRUPTED)
        print_messages(f"Error: {_format_error(error)}")
        sys.exit(_EXIT_ERROR)
    finally:
        signal.signal(signal.SIGTERM, previous_handler)


def _is_caused_by_interrupt(error: BaseException | None) -> bool:
    """Search the exception chain, since libraries may wrap a KeyboardInterrupt."""
    while error is not None and not isinstance(error, KeyboardInterrupt):
        error = error.__cause__ or error.__context__
    return error is not None


def _format_error(error: BaseException) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror}."
    if isinstance(error, MemoryError):
        return "Out of memory. Use fewer rows, or --pool fast."
    lines = str(error).split("\n")[:_MAX_MESSAGE_LINES]
    message = " ".join([*lines, *getattr(error, "__notes__", [])])
    if isinstance(error, ValueError | OSError):
        return message
    return f"{type(error).__name__}: {message}"


class _WarningPrinter:
    """A ``warnings.showwarning`` that prints the first line of each distinct message once."""

    def __init__(self) -> None:
        self._printed_lines: set[str] = set()

    def __call__(self, message: object, *args: object, **kwargs: object) -> None:
        first_line = str(message).strip().partition("\n")[0]
        if first_line not in self._printed_lines:
            self._printed_lines.add(first_line)
            print_messages(f"Warning: {first_line}")
