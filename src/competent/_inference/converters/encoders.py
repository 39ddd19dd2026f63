"""Converters for imputers and category encoders.

An encoder is not reimplemented. It is called on each of its categories and on an unseen value, and
its outputs become lookup tables.
"""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from competent._inference.converters.columns import (
    MAX_ENCODED_COLUMNS,
    CategoryTable,
    NotCompilable,
    TracedColumns,
)
from competent._inference.converters.registry import converts
from competent._inference.transforms import Apply, MaskRange, Scale
from competent._utils.types import Array, Estimator

_UNSEEN_STRING = "\0unseen"


@converts("SimpleImputer")
def _convert_simple_imputer(imputer: Estimator, columns: TracedColumns) -> TracedColumns:
    masked = _mask_missing_marker(columns, imputer.missing_values)
    statistics = imputer.statistics_
    if columns.is_float32:  # they are assigned into the float32 array
        statistics = statistics.astype(np.float32)
    if masked.is_all_numeric:
        imputed = masked.with_operation(Scale(masked.numbers(), gap=statistics.astype(float)))
    elif masked.is_table_column.all():  # an earlier imputer's values take precedence
        is_unfilled = pd.isna(masked.fill_values)
        fill_values = np.where(is_unfilled, statistics.astype(object), masked.fill_values)
        imputed = replace(masked, fill_values=fill_values)
    else:
        raise NotCompilable("its SimpleImputer gets both non-numeric and transformed columns")
    # The imputer drops a column that was empty at fit.
    parts = [imputed.select(np.flatnonzero(pd.notna(statistics)))]
    if imputer.add_indicator and len(indicated_columns := imputer.indicator_.features_):
        parts.append(_build_missing_indicators(masked.select(indicated_columns)))
    return columns.with_concatenation(parts)


def _mask_missing_marker(columns: TracedColumns, marker: Any) -> TracedColumns:
    """Return the columns with NaN wherever they hold ``marker``."""
    raw_columns = [column for column in range(len(columns)) if not columns.is_numeric(column)]
    if any(columns.uses_none(column) != (marker is None) for column in raw_columns):
        raise NotCompilable(
            f"its SimpleImputer has missing_values={marker!r}, but X marks them differently"
        )
    if pd.isna(marker) and (marker is not None or len(raw_columns) == len(columns)):
        return columns
    if not isinstance(marker, int | float):
        raise NotCompilable(f"its SimpleImputer has the non-numeric missing_values={marker!r}")
    bounds = np.full(len(columns), columns.round_operand(marker))
    return columns.with_operation(MaskRange(columns.numbers(gaps=False), bounds, bounds))


def _build_missing_indicators(columns: TracedColumns) -> TracedColumns:
    if columns.is_all_numeric:
        return columns.with_operation(Apply(columns.numbers(), "gap"))
    if len(columns) == 1:  # without categories, a value is either missing or unknown
        return columns.look_up([CategoryTable.from_embeddings([], np.array([[1.0], [0.0]]))])
    parts = [_build_missing_indicators(columns.select([column])) for column in range(len(columns))]
    return columns.with_concatenation(parts)


@converts("OneHotEncoder")
def _convert_one_hot_encoder(encoder: Estimator, columns: TracedColumns) -> TracedColumns:
    widths = np.array([len(categories) for categories in encoder.categories_])
    for column, infrequent in enumerate(getattr(encoder, "infrequent_categories_", ())):
        if infrequent is not None:  # they share one output
            widths[column] -= len(infrequent) - 1
    if encoder.drop_idx_ is not None:
        widths -= pd.notna(encoder.drop_idx_)
    return columns.look_up(_tabulate_encoder(encoder, columns, widths))


@converts("OrdinalEncoder", "TargetEncoder")
def _convert_numeric_encoder(encoder: Estimator, columns: TracedColumns) -> TracedColumns:
    is_multiclass = getattr(encoder, "target_type_", None) == "multiclass"
    widths = np.full(len(columns), len(encoder.classes_) if is_multiclass else 1)
    return columns.look_up(_tabulate_encoder(encoder, columns, widths))


def _tabulate_encoder(
    encoder: Estimator, columns: TracedColumns, widths: Array
) -> list[CategoryTable]:
    """Return each column's table. ``widths`` has the number of outputs for each column."""
    if widths.sum() > MAX_ENCODED_COLUMNS:
        class_name = type(encoder).__name__
        raise NotCompilable(f"its {class_name} outputs more than {MAX_ENCODED_COLUMNS:,} columns")
    # Row i encodes category i of every column; a column with fewer categories repeats them.
    row_count = max(map(len, encoder.categories_))
    encoded = _transform_columns(
        encoder, [np.resize(categories, row_count) for categories in encoder.categories_]
    )
    try:
        unseen = _transform_columns(encoder, list(map(_make_unseen_category, encoder.categories_)))
        rejects_unseen = False
    except ValueError:
        unseen, rejects_unseen = encoded[:1], True  # a placeholder that is never read
    encoded, unseen_row = sparse.vstack([encoded, unseen], "csr"), row_count

    tables = []
    for column, (categories, stop) in enumerate(zip(encoder.categories_, widths.cumsum())):
        is_missing = pd.isna(categories)
        # None and NaN are distinct categories, and only the column's marker can occur.
        marker_rows = (
            row
            for row in np.flatnonzero(is_missing)
            if (categories[row] is None) == columns.uses_none(column)
        )
        rows = np.r_[next(marker_rows, unseen_row), unseen_row, np.flatnonzero(~is_missing)]
        embeddings = encoded[rows][:, stop - widths[column] : stop]
        is_rejected = (rows == unseen_row) & rejects_unseen
        tables.append(CategoryTable(categories[~is_missing], embeddings, is_rejected))
    return tables


def _make_unseen_category(categories: Array) -> Array:
    """Return one value that is not in ``categories``, in a dtype wide enough to hold it."""
    if categories.dtype.kind not in "biuf":
        return np.array([_UNSEEN_STRING], object)
    return np.setdiff1d(np.arange(len(categories) + 1), categories)[:1]


def _transform_columns(encoder: Estimator, columns: list[Array]) -> sparse.csr_array:
    names = getattr(encoder, "feature_names_in_", range(len(columns)))
    X = pd.DataFrame(
        {name: pd.Series(values, dtype=values.dtype) for name, values in zip(names, columns)}
    )
    with warnings.catch_warnings(action="ignore"):
        encoded = encoder.transform(X)
    return sparse.csr_array(
        encoded if sparse.issparse(encoded) else np.asarray(encoded), dtype=float
    )
