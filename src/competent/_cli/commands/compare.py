"""``competent compare``: test for differences between models, from a file of their labels."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from competent._cli.console import print_messages, print_result, write_report
from competent._cli.paths import check_output_path, prefix_errors_with_path
from competent._cli.readers.column_names import MAX_LISTED_NAMES, find_column
from competent._cli.readers.labels import read_labels
from competent._cli.readers.options import ColumnOptions, ReadOptions
from competent._cli.readers.row_numbers import SkippedRows
from competent._cli.readers.training import read_raw_table
from competent._cli.value_format import format_column
from competent._data.parsing.strings import get_spelling_key
from competent._utils.types import Array
from competent._utils.validation import format_values
from competent.evaluation import compare

_MAX_SAMPLED_ROWS = 2000  # bounds the time that it takes to classify a column


def run_compare(
    data_path: str,
    target: str,
    column_options: ColumnOptions,
    read_options: ReadOptions,
    *,
    report_path: Path | None,
    as_json: bool,
) -> None:
    check_output_path(report_path, [data_path])
    with prefix_errors_with_path(data_path):
        source, table = read_raw_table(data_path, read_options, target)
        target = find_column(target, source.column_names, "--target")
        model_names, ignored_names = _select_model_columns(table, target, column_options)
        y, *label_columns = read_labels(
            [table[name] for name in [target, *model_names]],
            read_options.missing,
            column_options.labels,
            source.has_nulls,
        )
        rows = np.flatnonzero(pd.notna(y))
        predictions = {name: labels[rows] for name, labels in zip(model_names, label_columns)}

        notes = [
            f"Read {len(rows):,} rows and {len(predictions)} models.",
            *source.notes,
            *source.skipped.with_unlabelled(len(y), rows).format_notes(),
        ]
        if ignored_names:
            names = format_values(ignored_names, MAX_LISTED_NAMES)
            notes.append(f"Left out, as they hold no class labels (--keep uses one): {names}.")
        print_messages(*notes)
        if len(predictions) < 2:
            raise ValueError(
                f"A comparison needs the columns of at least two models; got {model_names}. "
                "Check --separator, --drop and --keep."
            )
        _check_no_missing_labels(predictions, rows, source.skipped)
        result = compare(y[rows], predictions)
    print_result(result, notes, as_json)
    if report_path is not None:
        write_report(result, report_path, f"Models in {Path(data_path).name}", notes)


def _select_model_columns(
    table: pa.Table, target: str, options: ColumnOptions
) -> tuple[list[str], list[str]]:
    """Return the names of the columns that hold predictions, and of those that do not."""
    dropped_names = {find_column(name, table.column_names, "--drop") for name in options.drop}
    kept_names = {find_column(name, table.column_names, "--keep") for name in options.keep}
    class_keys = set(_sample_label_keys(table[target]))
    model_names, ignored_names = [], []
    for name in table.column_names:
        if name == target or name in dropped_names:
            continue
        if name in kept_names or _has_class_labels(table[name], class_keys):
            model_names.append(name)
        else:
            ignored_names.append(name)
    return model_names, ignored_names


def _sample_label_keys(column: pa.ChunkedArray) -> list[str]:
    """Return the normalized text of evenly spaced values, without the missing ones."""
    step = 1 + len(column) // _MAX_SAMPLED_ROWS
    return [get_spelling_key(text) for text in format_column(column[::step]).to_pylist() if text]


def _has_class_labels(column: pa.ChunkedArray, class_keys: set[str]) -> bool:
    """Whether most values are classes, which excludes identifiers and probabilities."""
    keys = _sample_label_keys(column)
    return sum(key in class_keys for key in keys) > len(keys) / 2


def _check_no_missing_labels(
    predictions: dict[str, Array], rows: Array, skipped: SkippedRows
) -> None:
    for name, labels in predictions.items():
        if (is_missing := pd.isna(labels)).any():
            row_number = skipped.get_row_numbers(rows[is_missing])[0]
            raise ValueError(
                f"Model {name!r} has a missing label in data row {row_number}. "
                f"Fill it in, remove that row, or pass --drop {name!r}."
            )
