"""``competent predict``: score a file chunk by chunk, in bounded memory."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import pyarrow as pa

from competent._cli.console import print_messages
from competent._cli.drift import DriftCheck
from competent._cli.option_parsing import load_pool, parse_goal
from competent._cli.options import GoalOptions, PredictionOptions
from competent._cli.paths import check_output_path, prefix_errors_with_path
from competent._cli.readers.column_names import find_column
from competent._cli.readers.formats import open_source
from competent._cli.readers.options import ReadOptions
from competent._cli.readers.scoring import create_input_reader
from competent._cli.scorers import create_scorer
from competent._cli.writers.output import select_writer, write_batches
from competent._estimators.monitor import Monitor
from competent._estimators.pool_model import PoolModel
from competent._estimators.selector import Selector
from competent._persistence import load
from competent._pool.member_list import MemberList, name_members
from competent._pool.remote.member import attach_functions, find_remotes
from competent._routing.config import DecisionConfig
from competent._utils.progress import show_progress, track_progress


def run_predict(
    model_path: Path,
    data_path: str,
    options: PredictionOptions,
    goal_options: GoalOptions,
    read_options: ReadOptions,
    *,
    output_path: Path | None,
    as_json: bool,
    carry: list[str],
    monitor_path: Path | None,
    tolerance: float | None,
    budget: float | None,
    pool: str | None,
    trusted: list[str],
    n_jobs: int | None,
) -> None:
    config = DecisionConfig(tolerance, budget, parse_goal(goal_options))
    config.check()
    check_output_path(output_path, [data_path, model_path])
    check_output_path(monitor_path, [data_path, model_path, output_path])
    writer = select_writer(output_path, as_json)

    model = _load_model(model_path, trusted, pool).set_params(n_jobs=n_jobs)
    scorer = create_scorer(model, options, config.goal)
    _override_config(model, config)
    drift_check = DriftCheck(scorer, monitor_path, trusted)
    input_reader = create_input_reader(model, read_options)
    flag_counts: Counter[str] = Counter()

    with (
        prefix_errors_with_path(data_path),
        open_source(data_path, read_options, input_reader.expected_names) as source,
        show_progress(),
    ):
        carried_names = _find_carried_columns(carry, source.column_names)

        def score_chunks() -> Iterator[pa.Table]:
            chunks = input_reader.iterate_chunks(source, scorer.chunk_size)
            for chunk in track_progress(chunks, "Scoring batches"):
                result, columns = scorer.score_chunk(chunk)
                drift_check.add_chunk(chunk, result, source, read_options)
                for name in ("abstained", "far"):
                    flag_counts[name] += columns[name].true_count
                yield _join_carried_columns(chunk.raw_table.select(carried_names), columns)

        row_count = write_batches(score_chunks(), output_path, writer)
    print_messages(
        *source.notes,
        *source.skipped.format_notes(),
        f"Rows scored: {row_count:,}; abstained: {flag_counts['abstained']:,}; "
        f"far from all evidence: {flag_counts['far']:,}.",
        *drift_check.run_tests(),
    )


def _load_model(path: Path, trusted: list[str], pool: str | None) -> PoolModel | Selector:
    """Load a model. ``pool`` supplies the functions of remote members, which are not saved."""
    model = load(path, trusted=trusted)
    if isinstance(model, Monitor):
        raise ValueError(
            f"{path} holds a monitor. Pass the model first, and this file as --monitor."
        )
    if pool is not None and isinstance(model, PoolModel):
        members = load_pool(pool)
        if isinstance(members, MemberList):
            named_members = [
                (name, member) for name, member in name_members(members) if name in model.members_
            ]
            attach_functions(model.pool_.members, find_remotes(named_members))
    return model


def _override_config(model: PoolModel | Selector, config: DecisionConfig) -> None:
    """Apply the fields of ``config`` that are set. A tolerance and a budget replace each other."""
    changes: dict[str, object] = {}
    if config.goal is not None:
        changes["goal"] = config.goal
    if config.tolerance is not None or config.budget is not None:
        changes |= {"tolerance": config.tolerance, "budget": config.budget}
    if changes:
        model._update_config(**changes)


def _find_carried_columns(requested_names: list[str], column_names: Sequence[str]) -> list[str]:
    if requested_names == ["all"] and "all" not in column_names:
        return list(column_names)
    names = (find_column(name, column_names, "--carry") for name in requested_names)
    return list(dict.fromkeys(names))


def _join_carried_columns(carried: pa.Table, results: dict[str, pa.Array]) -> pa.Table:
    """A carried column with a result's name gets the prefix "input_" until its name is unique."""
    used_names, columns = {*carried.column_names, *results}, {}
    for name, column in zip(carried.column_names, carried.columns):
        if name in results:
            while name in used_names:
                name = f"input_{name}"
            used_names.add(name)
        columns[name] = column
    return pa.table(columns | results)
