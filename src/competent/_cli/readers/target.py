"""Reading the target column as class labels or numbers, and inferring the task from it."""

from collections import Counter
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from competent._cli.readers.column_names import find_column, format_names
from competent._cli.readers.labels import read_labels
from competent._cli.readers.options import ReadOptions
from competent._cli.readers.parquet import CANONICAL_INTEGER
from competent._cli.readers.table_source import TableSource
from competent._data.column_types import needs_parsing
from competent._data.parsing.format_inference import ColumnReader
from competent._data.parsing.identifiers import is_identifier
from competent._data.parsing.options import ParseOptions
from competent._data.parsing.strings import mask_missing, to_strings
from competent._data.parsing.type_detection import detect_column_type
from competent._data.tasks.base import TaskName
from competent._data.tasks.inference import are_class_codes, has_many_values
from competent._data.tasks.labels import MAX_CLASSES
from competent._utils.formatting import format_number
from competent._utils.types import Array
from competent._utils.validation import format_values

# A column of few rows may have this many classes, although most then occur only once.
_MIN_CLASS_LIMIT = 10
# With more than this many classes that cannot fill five folds, the target may be continuous.
_MIN_CLASS_ROWS = 5
_MAX_RARE_CLASSES = 5
# If fewer values are plain numbers, the rest have units or separators, which class codes lack.
_MIN_PLAIN_NUMBER_SHARE = 0.9


class Target(NamedTuple):
    """``y`` belongs to the table's ``rows`` (indices) that have a value."""

    name: str
    rows: Array
    y: Array
    task: TaskName
    notes: list[str]


def read_target(
    source: TableSource,
    table: pa.Table,
    name: str,
    options: ReadOptions,
    spelling_mode: str | None,
    task: TaskName | None = None,
) -> Target:
    """Parse the column ``name``. Without ``task``, infer it by the rule of ``infer_task``."""
    candidate_names = source.column_names
    if name == "last":  # pandas stores the index of a Parquet file as its last column
        candidate_names = [other for other in candidate_names if other not in source.index_names]
    name = find_column(name, candidate_names, "--target")
    column, reader = (
        table[name],
        source.create_column_reader(options, ParseOptions(source.column_names, name)),
    )
    reader.row_numbers = source.skipped.get_row_numbers(np.arange(len(table)))
    if pa.types.is_nested(column.type):
        raise ValueError(f"--target: column {name!r} has type {column.type}; use one value a row.")
    cells = mask_missing(to_strings(column), options.missing).drop_null()
    may_be_regression = (
        task is None
        and name not in source.nominal_names
        and detect_column_type(name, column, options.missing).column_type == "number"
    )
    if task == "regression" or (may_be_regression and _is_regression_target(cells)):
        target = _read_numbers(source, table, name, cells, reader)
        if task is None and is_identifier(
            name, pd.Series(target.y), name == source.column_names[0]
        ):
            raise ValueError(
                f"Column {name!r} is an identifier. Choose another column as --target, or pass "
                "--task regression."
            )
        if task is None and not (target.y % 1).any():
            target.notes.append("If its integers are class labels, pass --task classification.")
    else:
        (labels,) = read_labels([column], options.missing, spelling_mode, source.has_nulls)
        target = _build_class_target(name, labels)
        if may_be_regression and (class_count := len(pd.unique(target.y))) > 2:
            target.notes.append(
                f"Target {name!r} holds {class_count} different numbers, each taken as a class. "
                "If it is continuous, pass --task regression."
            )
    return target


def _is_regression_target(cells: pa.Array) -> bool:
    """``cells`` are numbers as text, perhaps with units. Leading zeros indicate labels."""
    distinct = cells.unique()
    if not has_many_values(len(distinct), len(cells)):
        return False
    if pc.match_substring_regex(distinct, r"^0\d+$").true_count:
        return False
    numbers = pd.to_numeric(cells.to_pandas(), errors="coerce").dropna()
    return len(numbers) < _MIN_PLAIN_NUMBER_SHARE * len(cells) or not are_class_codes(
        numbers.to_numpy()
    )


def _read_numbers(
    source: TableSource, table: pa.Table, name: str, cells: pa.Array, reader: ColumnReader
) -> Target:
    column = table[name]
    if needs_parsing(column):
        reader.infer_table_format({name: (column, "number")})
        has_marks = pc.match_substring_regex(cells, "[.,]").true_count > 0
        if has_marks and reader.options.decimal_mark is None:
            _infer_format_from_all_columns(table, reader)
    values = reader.convert_column(name, column, "number")
    rows = np.flatnonzero(~np.isnan(values))
    if not len(rows):
        raise ValueError(f"Column {name!r} holds no numbers; choose another --target or --task.")
    y = values[rows]
    return Target(name, rows, y, "regression", [_describe_numbers(name, y, reader)])


def _infer_format_from_all_columns(table: pa.Table, reader: ColumnReader) -> None:
    """Other columns may show whether the mark in a target such as 1,234 is decimal."""
    markers = reader.options.missing_markers
    typed_columns = {
        name: (column, detect_column_type(name, column, markers).column_type)
        for name, column in zip(table.column_names, table.columns)
    }
    reader.infer_table_format(typed_columns)


def _describe_numbers(name: str, y: Array, reader: ColumnReader) -> str:
    scale = np.ptp(np.quantile(np.unique(y), [0.25, 0.75])) / 2  # sets the printed precision
    minimum, median, maximum = (
        format_number(value, scale) for value in np.quantile(y, [0, 0.5, 1])
    )
    unit = reader.options.units.get(name)
    unit_suffix = f" in {unit!r}" if unit else ""
    return (
        f"Target {name!r} is a quantity{unit_suffix}, from {minimum} to {maximum} with a median of "
        f"{median}."
    )


def _build_class_target(name: str, labels: Array) -> Target:
    rows = np.flatnonzero(pd.notna(labels))
    classes = pd.unique(labels[rows]).tolist()
    if len(classes) > min(MAX_CLASSES, max(len(rows) / 2, _MIN_CLASS_LIMIT)):
        raise ValueError(
            f"Column {name!r} has {len(classes)} different values in {len(rows)} rows, so it is a "
            "measurement or an identifier. Pass --task regression, or choose a column with at "
            f"most {MAX_CLASSES} classes as --target."
        )
    if len(classes) < 2:
        raise ValueError(
            f"Column {name!r} has only one class or none, {format_values(classes)}; two are needed."
        )
    # Integers sort as numbers, as they would in the library, and are written back unchanged.
    are_integers = all(map(CANONICAL_INTEGER.fullmatch, classes))
    y = labels[rows].astype(np.int64) if are_integers else labels[rows]
    return Target(name, rows, y, "classification", _describe_classes(y))


def _describe_classes(y: Array) -> list[str]:
    class_counts, notes = Counter(y.tolist()).most_common(), []
    rare_class_count = sum(row_count < _MIN_CLASS_ROWS for _, row_count in class_counts)
    if rare_class_count > _MAX_RARE_CLASSES:
        notes.append(
            f"Warning: {rare_class_count} classes have under {_MIN_CLASS_ROWS} rows. Is the target "
            "a measurement?"
        )
    entries = [f"{label} ({row_count:,})" for label, row_count in class_counts]
    return [*notes, f"Classes ({len(entries)}): {format_names(entries)}."]
