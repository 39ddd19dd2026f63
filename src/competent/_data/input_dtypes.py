"""Restores the frame library, dtypes and spellings of the training data in new input.

The schema accepts ``"2139"`` for the category ``"02139"``, or a dict for a polars frame. A user's
own member does not, and may silently take such a value for an unknown category.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, Self

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
import pyarrow as pa

from competent._data.categories import Category, CategoryEncoder, to_category
from competent._data.column_types import NUMERIC_TYPES, UNENCODED_TYPES, ColumnType
from competent._data.containers import (
    get_frame_library,
    get_row_index,
    get_series_values,
    iterate_typed_columns,
)
from competent._utils.serializable import Serializable
from competent._utils.types import Array, RowContainer

type ColumnEncoder = Callable[[int, RowContainer], Any]
"""A function from a column's index and its raw values to the encoded values."""

# Stored dtype names for cases in which pandas has several names, or only "object".
_STRING_DTYPE = "text"
_CATEGORICAL_DTYPE = "category"
_ORDERED_DTYPE = "ordered"
_DATE_DTYPE = "date"
_CATEGORICAL_DTYPES = _CATEGORICAL_DTYPE, _ORDERED_DTYPE
_PASSTHROUGH_TYPES = *UNENCODED_TYPES, "text"
# A member is unlikely to one-hot encode numbers or dates with more distinct strings, and storing
# them would enlarge the model file.
_MAX_STORED_SPELLINGS = 5000


@dataclass(eq=False)
class InputDtypes(Serializable, type_name="InputDtypes"):
    """The representation of the data frame that was passed to ``fit``.

    Attributes
    ----------
    library : str
        The frame's library, such as "pandas", "polars" or "pyarrow".
    dtype_names : list of str
        Each column's dtype, as ``_get_dtype_name`` returns it. An empty name means unknown.
    spellings : dict
        By column index, the distinct raw values of a category column, or of a column of numbers
        or dates that were strings. For a categorical dtype they are its categories, in order.
    none_columns : list of int
        The columns whose missing values were None. scikit-learn's encoders treat None and NaN as
        different categories.
    """

    library: str
    dtype_names: list[str]
    spellings: dict[int, list[Category]]
    none_columns: list[int]

    @classmethod
    def from_frame(cls, frame: RowContainer, column_types: Sequence[ColumnType]) -> Self:
        library = get_frame_library(frame) or "pandas"
        dtype_names, spellings, none_columns = [], {}, []
        for index, column in enumerate(_to_pandas_columns(frame)):
            dtype_name, column_type = _get_dtype_name(column), column_types[index]
            dtype_names.append(dtype_name)
            # Other libraries convert null strings to None when a member asks for an array.
            has_null_strings = library != "pandas" and (
                dtype_name == _STRING_DTYPE or dtype_name in _CATEGORICAL_DTYPES
            )
            if has_null_strings or any(value is None for value in _get_missing_objects(column)[:1]):
                none_columns.append(index)
            if dtype_name in _CATEGORICAL_DTYPES:
                spellings[index] = [to_category(value) for value in column.dtype.categories]
            elif column_type == "category":
                spellings[index] = _get_distinct_values(column)
            elif column_type in NUMERIC_TYPES and dtype_name == _STRING_DTYPE:
                distinct = _get_distinct_values(column)
                if len(distinct) <= _MAX_STORED_SPELLINGS:
                    spellings[index] = distinct
        return cls(library, dtype_names, spellings, none_columns)

    @cached_property
    def _spelling_encoders(self) -> dict[int, CategoryEncoder]:
        return {index: CategoryEncoder(values) for index, values in self.spellings.items()}

    def is_string_column(self, index: int) -> bool:
        return self.dtype_names[index] == _STRING_DTYPE

    def restore_frame(
        self,
        X: RowContainer,
        column_names: list[Any],
        column_types: list[ColumnType],
        encode_column: ColumnEncoder,
    ) -> RowContainer:
        """Return ``X`` in the representation of fit: ``X`` itself if it has that already."""
        library, original_columns = get_frame_library(X), _to_pandas_columns(X)
        columns = []
        for index, (original, column_type) in enumerate(zip(original_columns, column_types)):
            column = self._restore_column(index, original, column_type, encode_column)
            if self.library == "pandas":
                column = self._restore_missing_values(index, column, column_type)
            columns.append(column)
        is_unchanged = all(
            column is original for column, original in zip(columns, original_columns)
        )
        if is_unchanged and library == self.library:
            return X
        # Positions as keys allow duplicate column names.
        frame = pd.DataFrame(dict(enumerate(columns))).set_axis(column_names, axis=1)
        if self.library == "polars":
            return self._convert_frame(frame, "polars")
        if self.library == "pyarrow":
            return self._convert_frame(frame, "pyarrow")
        return frame.set_axis(get_row_index(X)) if library == "pandas" else frame

    def restore_value(
        self, index: int, value: object, column_type: ColumnType, encode_column: ColumnEncoder
    ) -> object:
        """As ``restore_frame``, for one value of a column that a member treats as categorical."""
        if column_type == "category" or self.dtype_names[index] in _CATEGORICAL_DTYPES:
            return self._restore_spelling(index, value)
        if column_type not in NUMERIC_TYPES or pd.isna(value):
            return value
        return self._restore_column(
            index, np.fromiter([value], object), column_type, encode_column
        )[0]

    def mask_unseen_categories(self, X: RowContainer) -> RowContainer:
        """Return a restored frame whose categorical dtypes have only the categories of fit."""
        if not isinstance(X, pd.DataFrame):
            return X
        for index, categories in self.spellings.items():
            column = X.iloc[:, index]
            if column.dtype == "category" and len(column.cat.categories) > len(categories):
                fitted_categories = column.cat.categories[: len(categories)]
                X = X.copy(deep=False)
                X.isetitem(index, column.cat.set_categories(fitted_categories))
        return X

    def _convert_frame(
        self, frame: pd.DataFrame, library: Literal["polars", "pyarrow"]
    ) -> RowContainer:
        table = pa.Table.from_pandas(frame, preserve_index=False)
        for index, field in enumerate(table.schema):
            # Arrow cannot infer the type of a column in which every value is missing.
            if pa.types.is_null(field.type) and self.is_string_column(index):
                table = table.set_column(index, field.name, table[index].cast(pa.string()))
        return nw.from_arrow(table, backend=library).to_native()

    def _restore_column(
        self,
        index: int,
        column: RowContainer,
        column_type: ColumnType,
        encode_column: ColumnEncoder,
    ) -> RowContainer:
        """Return ``column`` in the dtype and spellings of fit; the same object if it has them."""
        fitted_dtype = self.dtype_names[index]
        has_fitted_dtype = _get_dtype_name(column) == fitted_dtype
        if fitted_dtype in _CATEGORICAL_DTYPES:
            return self._restore_categorical(index, column, has_fitted_dtype)
        if not fitted_dtype or column_type in _PASSTHROUGH_TYPES:
            return column
        if fitted_dtype == _STRING_DTYPE:
            if column_type in NUMERIC_TYPES:
                return self._restore_numeric_strings(index, column, encode_column)
            restored = self._restore_spellings(index, column)
            return column if has_fitted_dtype and _are_equal(restored, column) else restored
        if has_fitted_dtype:
            return column
        if column_type == "number":
            return _restore_numbers(column, encode_column(index, column), fitted_dtype)
        if column_type == "duration":
            return _to_timedeltas(encode_column(index, column))
        if column_type == "date":
            return _restore_dates(column, encode_column(index, column), fitted_dtype)
        restored = self._restore_spellings(index, column)
        if fitted_dtype in ("object", _DATE_DTYPE):
            return restored
        return _cast_losslessly(restored.infer_objects(), fitted_dtype)

    def _restore_missing_values(
        self, index: int, column: RowContainer, column_type: ColumnType
    ) -> RowContainer:
        """Write missing values as None in ``none_columns``, and as NaN in other categories."""
        if column_type in _PASSTHROUGH_TYPES or not self.dtype_names[index]:
            return column
        uses_none = index in self.none_columns
        if uses_none:
            is_consistent = all(
                value is None for value in np.asarray(column, object)[pd.isna(column)]
            )
        else:
            is_consistent = column_type != "category" or not any(
                value is None for value in _get_missing_objects(column)
            )
        if is_consistent:
            return column
        missing_value = np.array(None if uses_none else np.nan, object)
        return pd.Series(np.where(pd.isna(column), missing_value, column), dtype=object)

    def _restore_numeric_strings(
        self, index: int, column: RowContainer, encode_column: ColumnEncoder
    ) -> RowContainer:
        """Replace each number or date by the training string that has the same parsed value."""
        if index not in self.spellings:
            return column
        fitted_strings = self._spelling_encoders[index].code_by_category
        inverse, distinct = pd.factorize(column)
        if all(value in fitted_strings for value in distinct.tolist()):
            return column
        spellings = self.spellings[index]
        fitted_numbers = encode_column(index, np.array(spellings, object)).tolist()
        spelling_by_number = dict(zip(fitted_numbers, spellings))
        numbers = encode_column(index, np.asarray(distinct, object)).tolist()
        restored = [
            value if value in fitted_strings else spelling_by_number.get(number, str(value))
            for value, number in zip(distinct.tolist(), numbers)
        ]
        return _expand_distinct(restored, inverse)

    def _restore_spellings(self, index: int, column: RowContainer) -> pd.Series:
        inverse, distinct = pd.factorize(column)
        restored = [self._restore_spelling(index, value) for value in distinct.tolist()]
        return _expand_distinct(restored, inverse)

    def _restore_spelling(self, index: int, value: object) -> object:
        """Return the matching training value, None if it is missing, or else ``value``."""
        if not isinstance(value, str | int | float):  # such as an interval
            return value
        encoder = self._spelling_encoders[index]
        category = encoder.match_category(value)
        return category if category is None or category in encoder.code_by_category else value

    def _restore_categorical(
        self, index: int, column: RowContainer, has_fitted_dtype: bool
    ) -> RowContainer:
        """The categories of fit keep their codes, and new categories follow them."""
        fitted_categories = self.spellings[index]
        if has_fitted_dtype:
            leading_categories = column.categories[: len(fitted_categories)]
            if [to_category(value) for value in leading_categories] == fitted_categories:
                return column
        values = self._restore_spellings(index, column)
        # An object such as an interval is stored as a string, and replaces that string here.
        categories: dict[Category, object] = {value: value for value in fitted_categories}
        categories |= {to_category(value): value for value in values.dropna().unique()}
        is_ordered = self.dtype_names[index] == _ORDERED_DTYPE
        return pd.Categorical(values.to_numpy(), list(categories.values()), ordered=is_ordered)


def _to_pandas_columns(X: RowContainer) -> list[RowContainer]:
    return [
        get_series_values(column.to_pandas()) if isinstance(column, pa.ChunkedArray) else column
        for column in iterate_typed_columns(X)
    ]


def _get_dtype_name(column: RowContainer) -> str:
    """Return one of this module's dtype names if it applies, and otherwise pandas' name."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return _ORDERED_DTYPE if column.dtype.ordered else _CATEGORICAL_DTYPE
    object_dtype = pd.api.types.infer_dtype(column) if column.dtype.kind in "OU" else None
    if object_dtype in ("string", "mixed", "mixed-integer"):
        return _STRING_DTYPE
    return _DATE_DTYPE if object_dtype == "date" else str(column.dtype)


def _get_distinct_values(column: RowContainer) -> list[Category]:
    _, distinct = pd.factorize(column)
    return [to_category(value) for value in sorted(distinct.tolist(), key=str)]


def _get_missing_objects(column: RowContainer) -> Array:
    """Return the objects, such as None or NaN, that mark missing values in an object column."""
    return np.asarray(column)[pd.isna(column)] if column.dtype == object else np.empty(0)


def _expand_distinct(distinct: list[Any], inverse: Array) -> pd.Series:
    """Undo ``pd.factorize``. None, and the index -1 of a missing value, become NaN."""
    choices = [np.nan if value is None else value for value in [*distinct, None]]
    return pd.Series(np.fromiter(choices, object, len(choices))[inverse], dtype=object)


def _are_equal(restored: pd.Series, column: RowContainer) -> bool:
    """Compare the values, counting all kinds of missing value as equal."""
    return restored.equals(pd.Series(column, dtype=object).where(pd.notna(column), np.nan))


def _restore_numbers(column: RowContainer, parsed_values: Array, dtype_name: str) -> pd.Series:
    series = pd.Series(column).infer_objects()
    if series.dtype.kind not in "iu":  # integers stay as they are, since floats round large ones
        series = pd.Series(parsed_values)
    return _cast_losslessly(series, dtype_name)


def _to_timedeltas(seconds: Array) -> pd.Series:
    return pd.to_timedelta(pd.Series((seconds * 1e6).round()), unit="us")


def _restore_dates(column: RowContainer, utc_seconds: Array, dtype_name: str) -> pd.Series:
    timestamps = _to_timedeltas(utc_seconds) + pd.Timestamp("1970-01-01")
    if dtype_name == _DATE_DTYPE:
        return timestamps.dt.date
    fitted_zone = None
    if "datetime" in dtype_name:
        fitted_zone = getattr(pd.api.types.pandas_dtype(dtype_name), "tz", None)
    series = pd.Series(column).infer_objects()
    if series.dtype.kind == "M" and None in (fitted_zone, getattr(series.dtype, "tz", None)):
        # Unless both have a time zone, the wall-clock time is kept and not the instant.
        timestamps = series.dt.tz_localize(None).dt.tz_localize(
            fitted_zone, ambiguous=np.ones(len(series), bool), nonexistent="shift_forward"
        )
    elif fitted_zone is not None:
        timestamps = timestamps.dt.tz_localize("UTC")
    return _cast_losslessly(timestamps, dtype_name)


def _cast_losslessly(series: pd.Series, dtype_name: str) -> pd.Series:
    """Cast ``series``, or return it unchanged if that fails or alters an integer or a boolean."""
    try:
        cast = series.astype(dtype_name)
    except TypeError, ValueError, OverflowError:
        return series
    may_alter = cast.dtype.kind == "b" or (cast.dtype.kind in "iu" and series.dtype.kind in "iuf")
    if not may_alter:
        return cast
    is_missing = series.isna()
    is_exact = cast.isna().equals(is_missing) and (cast[~is_missing] == series[~is_missing]).all()
    return cast if is_exact else series
