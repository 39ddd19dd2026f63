"""Reading a training file into a ``Table``, with notes on what was inferred and left out."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa

from competent._cli.readers.column_names import find_column, format_names
from competent._cli.readers.formats import open_source
from competent._cli.readers.options import ColumnOptions, ReadOptions
from competent._cli.readers.row_numbers import SkippedRows
from competent._cli.readers.table_source import TableSource
from competent._cli.readers.target import read_target
from competent._cli.readers.target_leakage import leaks_class_label, leaks_regression_target
from competent._data.column_types import ColumnType
from competent._data.parsing.format_inference import ColumnReader
from competent._data.parsing.options import ParseOptions
from competent._data.parsing.strings import to_strings
from competent._data.parsing.type_inference import FileColumn, infer_column_types
from competent._data.schema import Schema
from competent._data.table import Table
from competent._data.tasks.base import TaskName
from competent._utils.types import Array

_TYPE_HEADINGS = {
    "number": "Numbers",
    "category": "Categories",
    "text": "Text",
    "date": "Dates",
    "duration": "Durations",
    "vector": "Vectors",
}
_LEAKAGE_TESTS = {"classification": leaks_class_label, "regression": leaks_regression_target}


@dataclass
class TrainingFile:
    """The labelled rows of a file.

    ``table.source`` is a frame whose index has the data row numbers, from 1. ``identifiers`` is the
    first column that was left out as an identifier, with that index.
    """

    table: Table
    y: Array
    groups: Array | None
    weights: Array | None
    notes: list[str]
    target: str
    task: TaskName
    identifiers: pd.Series | None
    skipped: SkippedRows


@dataclass(frozen=True)
class _Features:
    """The parsed columns in ``frame``, and the types of those that are used."""

    frame: pd.DataFrame
    column_types: dict[str, ColumnType]
    identifier_names: list[str]
    notes: list[str]


def read_training_file(
    path: str,
    target: str,
    options: ReadOptions,
    columns: ColumnOptions,
    groups: str | None = None,
    time: str | None = None,
    task: TaskName | None = None,
) -> TrainingFile:
    """Read a training file. If ``time`` names a column, the rows are sorted by it."""
    source, table = read_raw_table(path, options, target)
    return parse_training_table(source, table, target, options, columns, groups, time, task)


def read_raw_table(path: str, options: ReadOptions, target: str) -> tuple[TableSource, pa.Table]:
    """Return a file's metadata and all its data rows, unparsed."""
    with open_source(path, options, [target]) as source:
        batches = [batch for batch in source.batches if len(batch)]
    if not batches:
        raise ValueError("The file has column names but no rows.")
    return source, pa.concat_tables(batches)


def parse_training_table(
    source: TableSource,
    table: pa.Table,
    target: str,
    options: ReadOptions,
    columns: ColumnOptions,
    groups: str | None = None,
    time: str | None = None,
    task: TaskName | None = None,
) -> TrainingFile:
    """As ``read_training_file``, for the result of ``read_raw_table``."""
    target, rows, y, task, target_notes = read_target(
        source, table, target, options, columns.labels, task
    )
    group_column = find_column(groups, source.column_names, "--groups") if groups else None
    is_in_row_order = time is None or (time == "rows" and time not in source.column_names)
    time_column = None if is_in_row_order else find_column(str(time), source.column_names, "--time")
    skipped = source.skipped.with_unlabelled(len(table), rows)
    table, row_numbers = table.take(rows), source.skipped.get_row_numbers(rows)

    reader = source.create_column_reader(options, ParseOptions(source.column_names, target))
    reader.row_numbers = row_numbers
    features = _parse_features(source, table, reader, columns, {target, group_column})
    frame, column_types = features.frame.set_axis(row_numbers), features.column_types
    order = slice(None) if time_column is None else _argsort_by_time(frame, time_column)
    if not column_types:
        raise ValueError(
            f"No column is left to learn from besides {target!r}. Check --separator, or use --keep "
            "for a column that was taken for an identifier."
        )
    X = frame[list(column_types)]
    notes = [
        *_describe_columns(X, column_types),
        *target_notes,
        *source.notes,
        *skipped.format_notes(),
        *features.notes,
        *_describe_target_leakage(X, column_types, y, task),
    ]

    X = X.iloc[order]
    schema = Schema.infer(X, dict(column_types.items()), reader.options.select_columns(list(X)))
    group_labels = identifiers = None
    if group_column is not None:
        group_labels = _read_groups(group_column, table[group_column])[order]
    weights = source.get_weights(rows[order])
    if features.identifier_names:
        name = features.identifier_names[0]
        identifiers = pd.Series(to_strings(table[name]), row_numbers, name=name)
    return TrainingFile(
        Table(X, schema), y[order], group_labels, weights, notes, target, task, identifiers, skipped
    )


def _parse_features(
    source: TableSource,
    table: pa.Table,
    reader: ColumnReader,
    options: ColumnOptions,
    excluded_names: set[str | None],
) -> _Features:
    dropped_names = {find_column(name, source.column_names, "--drop") for name in options.drop}
    kept_names = {find_column(name, source.column_names, "--keep") for name in options.keep}
    category_names = {
        find_column(name, source.column_names, "--category") for name in options.category
    }
    columns = [
        FileColumn(
            name,
            table[name],
            declared_type="category"
            if name in category_names or name in source.nominal_names
            else None,
            is_kept=name in kept_names or name in category_names,
            is_index=name in source.index_names,
        )
        for name in source.column_names
        if name not in excluded_names and name not in dropped_names
    ]
    results = infer_column_types(columns, reader, source.column_names[0])

    column_types: dict[str, ColumnType] = {}
    values_by_name, notes = {}, []
    identifier_names, empty_names, unsupported_names = [], [], []
    for column, result in zip(columns, results):
        name = column.name
        if result.is_mixed:
            notes.append(f"{name!r} mixes numbers and words, so it is read as categories.")
        if result.column_type == "ignore":
            unsupported_names.append(name)
            continue
        values_by_name[name] = result.values
        if name not in category_names and pd.isna(result.values).all():
            empty_names.append(name)
        elif result.is_identifier:
            identifier_names.append(name)
        else:
            column_types[name] = result.column_type
    for reason, names in [
        ("identifiers (--keep uses one)", identifier_names),
        ("empty", empty_names),
        ("unique bytes, or nested values other than vectors of one length", unsupported_names),
    ]:
        if names:
            notes.append(f"Left out as {reason}: {format_names(names)}.")
    frame = pd.DataFrame(values_by_name, index=pd.RangeIndex(len(table)))
    return _Features(frame, column_types, identifier_names, notes)


def _argsort_by_time(frame: pd.DataFrame, name: str) -> Array:
    if name not in frame or frame[name].dtype.kind not in "fMm" or frame[name].isna().any():
        raise ValueError(
            f"--time: column {name!r} must hold a date or a number in every row, and not be "
            "dropped. If the rows are in time order already, pass --time rows."
        )
    return np.argsort(frame[name].to_numpy(), kind="stable")


def _read_groups(name: str, column: pa.ChunkedArray) -> Array:
    labels = to_strings(column).to_numpy(zero_copy_only=False)
    if (labels == "").any():
        raise ValueError(f"--groups: column {name!r} has empty cells; give every row a group.")
    return labels


def _describe_columns(X: pd.DataFrame, column_types: dict[str, ColumnType]) -> list[str]:
    notes = [f"Read {len(X):,} rows and {X.shape[1]:,} feature columns."]
    for column_type, heading in _TYPE_HEADINGS.items():
        if names := [name for name in X if column_types[name] == column_type]:
            notes.append(f"{heading} ({len(names)}): {format_names(names)}.")
    if missing_count := int(X.isna().to_numpy().sum()):
        notes.append(f"Empty cells: {missing_count:,}.")
    return notes


def _describe_target_leakage(
    X: pd.DataFrame, column_types: dict[str, ColumnType], y: Array, task: TaskName
) -> list[str]:
    leaks_target = _LEAKAGE_TESTS[task]
    return [
        f"Warning: {name!r} alone gives the target away. If it is not known when you predict, "
        f"pass --drop {name!r}."
        for name in X
        if column_types[name] != "vector" and leaks_target(X[name], y)
    ]
