"""Inference of the types and formats of a table's columns, for files and in-memory tables alike.

``infer_column_types`` is the one driver. It reads a file's columns as ``FileColumn`` and those of
a frame or an array as ``FrameColumn``; the latter may hold Python objects that Arrow cannot.
"""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pyarrow as pa

from competent._data.column_types import (
    NUMERIC_TYPES,
    STRING_TYPES,
    UNENCODED_TYPES,
    ColumnType,
    needs_parsing,
    to_arrow,
)
from competent._data.containers import get_column_names, iterate_columns, iterate_typed_columns
from competent._data.parsing.column_parser import ColumnParser
from competent._data.parsing.format_inference import ColumnReader
from competent._data.parsing.identifiers import is_identifier, is_index_identifier
from competent._data.parsing.options import ParseOptions
from competent._data.parsing.type_detection import detect_column_type
from competent._data.parsing.vectors import are_composite_keys, count_vector_lengths
from competent._utils.types import RowContainer
from competent._utils.user_warnings import warn_user
from competent._utils.validation import format_values


@dataclass(frozen=True)
class InferredColumn:
    """The result of type inference for one column.

    Attributes
    ----------
    column_type : str
        For an identifier, the type that the column has if it is used anyway.
    is_mixed : bool
        Whether a column of numbers and words became a category.
    vector_lengths : tuple of int
        For a ``FrameColumn`` of vectors, their lengths: several if it is ignored for that reason.
    values : array or Series, or None
        The result of ``RawColumn.parse``.
    is_identifier : bool
    """

    column_type: ColumnType
    is_mixed: bool = False
    vector_lengths: tuple[int, ...] = ()
    values: RowContainer = None
    is_identifier: bool = False


@dataclass(frozen=True)
class RawColumn(ABC):
    """A column before type inference. ``declared_type`` is set by the user or the file format."""

    name: str
    arrow_values: pa.ChunkedArray
    declared_type: ColumnType | None

    def detect_type(self, missing_markers: Sequence[str]) -> InferredColumn:
        if self.declared_type is not None:
            return InferredColumn(self.declared_type)
        column_type, is_mixed = detect_column_type(self.name, self.arrow_values, missing_markers)
        return InferredColumn(column_type, is_mixed)

    def get_format_examples(self) -> pa.ChunkedArray:
        """Return the values from which the number or date format is inferred."""
        return self.arrow_values

    @abstractmethod
    def parse(self, column_type: ColumnType, reader: ColumnReader) -> RowContainer:
        """Return the values under the fitted format. Raise ValueError if one does not match."""

    @abstractmethod
    def is_identifier(self, column_type: ColumnType, values: RowContainer, is_first: bool) -> bool:
        """Return whether the parsed ``values`` only identify rows, and should be left out."""


@dataclass(frozen=True)
class FileColumn(RawColumn):
    """A column of a file.

    ``is_kept`` says that the user has asked to use it, and ``is_index`` that the file marks it as
    a saved frame index.
    """

    is_kept: bool = False
    is_index: bool = False

    def parse(self, column_type: ColumnType, reader: ColumnReader) -> RowContainer:
        if column_type == "ignore":
            return None
        return reader.convert_column(self.name, self.arrow_values, column_type)

    def is_identifier(self, column_type: ColumnType, values: RowContainer, is_first: bool) -> bool:
        if self.is_kept or column_type in UNENCODED_TYPES:
            return False
        test_column = is_index_identifier if self.is_index else is_identifier
        return test_column(self.name, pd.Series(values), is_first)


@dataclass(frozen=True)
class FrameColumn(RawColumn):
    """A column in memory, whose ``raw_values`` are a NumPy or pandas array.

    ``is_named`` is False for a column of an array. Its numbers are never taken for identifiers,
    and values that are neither scalars nor vectors raise the TypeError that scikit-learn expects.
    """

    raw_values: RowContainer
    is_named: bool

    def detect_type(self, missing_markers: Sequence[str]) -> InferredColumn:
        if self.declared_type == "vector":
            return InferredColumn("vector", vector_lengths=(self._find_commonest_length(),))
        inferred = super().detect_type(missing_markers)
        if self.declared_type is None and inferred.column_type in UNENCODED_TYPES:
            return self._detect_nested_type()
        return inferred

    def _detect_nested_type(self) -> InferredColumn:
        """Decide on the Python objects, since Arrow does not tell tuples from lists."""
        values = self.raw_values
        # polars converts a struct column to a matrix, as it does an array column.
        is_struct = pa.types.is_struct(self.arrow_values.type)
        lengths = () if is_struct else tuple(sorted(count_vector_lengths(values)))
        if len(lengths) == 1 and lengths[0] > 0 and not are_composite_keys(values):
            return InferredColumn("vector", vector_lengths=lengths)
        is_hashable = values.ndim == 1 and all(
            isinstance(value, Hashable) for value in values.tolist()
        )
        if is_hashable and (len(lengths) < 2 or are_composite_keys(values)):
            return InferredColumn("category")
        if not self.is_named and not lengths:
            raise TypeError("Each value of the argument must be a string or a number.")
        return InferredColumn("ignore", vector_lengths=lengths)

    def _find_commonest_length(self) -> int:
        """Encoding the column later raises an error for a row that has another length."""
        length_counts: Counter[int] = count_vector_lengths(self.raw_values)
        del length_counts[0]
        if not length_counts:
            raise ValueError(
                f"column_types says that {self.name!r} is a 'vector', but its values are not all "
                "lists, tuples or arrays of numbers. Convert them, or choose another type."
            )
        return length_counts.most_common(1)[0][0]

    def get_format_examples(self) -> pa.ChunkedArray:
        """A typed value among strings says nothing about their format, and is excluded."""
        if not needs_parsing(self.arrow_values):
            return self.arrow_values
        strings = self.raw_values
        if pd.api.types.infer_dtype(strings) != "string":
            objects = np.asarray(strings, object)
            strings = objects[np.fromiter((isinstance(value, str) for value in objects), bool)]
        return to_arrow(strings).cast(pa.string())

    def parse(self, column_type: ColumnType, reader: ColumnReader) -> RowContainer:
        """Return None where inference needs no values, since the schema encodes them later."""
        if column_type not in NUMERIC_TYPES:
            return self.raw_values
        may_become_category = reader.options.is_lenient and needs_parsing(self.arrow_values)
        if not may_become_category and not self._may_be_identifier(column_type):
            return None
        return ColumnParser(self.name, column_type, reader.options).parse_floats(self.raw_values)

    def is_identifier(self, column_type: ColumnType, values: RowContainer, is_first: bool) -> bool:
        return self._may_be_identifier(column_type) and is_identifier(
            self.name, pd.Series(values), is_first
        )

    def _may_be_identifier(self, column_type: ColumnType) -> bool:
        if self.declared_type is not None:
            return False
        return column_type in STRING_TYPES or (column_type == "number" and self.is_named)


def infer_column_types(
    columns: Sequence[RawColumn], reader: ColumnReader, first_column_name: str
) -> list[InferredColumn]:
    """Infer each column's type, add its format to the ``reader``, and detect identifiers.

    ``first_column_name`` names the table's first column, where a row counter is most plausible.
    """
    options = reader.options
    detected_columns = [column.detect_type(options.missing_markers) for column in columns]
    examples = [
        column.get_format_examples() if detected.column_type in NUMERIC_TYPES else None
        for column, detected in zip(columns, detected_columns)
    ]
    reader.infer_table_format(
        {
            column.name: (column_examples, detected.column_type)
            for column, detected, column_examples in zip(columns, detected_columns, examples)
            if column_examples is not None
        }
    )
    results = []
    for column, detected, column_examples in zip(columns, detected_columns, examples):
        column_type = detected.column_type
        try:
            if column_examples is not None:
                reader.fit_format(column.name, column_examples, column_type)
            values = column.parse(column_type, reader)
        except ValueError:
            if not options.is_lenient or column.declared_type is not None:
                raise
            column_type = "category"  # the user's own members parse the strings themselves
            values = column.parse(column_type, reader)
        is_first = column.name == first_column_name
        results.append(
            replace(
                detected,
                column_type=column_type,
                values=values,
                is_identifier=column.is_identifier(column_type, values, is_first),
            )
        )
    return results


def infer_frame_types(
    X: RowContainer,
    display_names: list[str],
    declared_types: dict[int, ColumnType],
    options: ParseOptions,
) -> tuple[list[ColumnType], dict[int, int]]:
    """Return the column types of a table in memory, and its vector lengths by column index.

    The inferred formats are added to ``options``. Each column that is left out gets a warning.
    """
    column_names = get_column_names(X)
    columns = [
        FrameColumn(name, to_arrow(typed), declared_types.get(index), raw, bool(column_names))
        for index, (name, typed, raw) in enumerate(
            zip(display_names, iterate_typed_columns(X), iterate_columns(X))
        )
    ]
    results = infer_column_types(columns, ColumnReader(options), display_names[0])
    # Identifiers are kept if nothing else is left.
    drops_identifiers = any(
        result.column_type != "ignore" and not result.is_identifier for result in results
    )
    column_types: list[ColumnType] = []
    vector_lengths = {}
    for index, result in enumerate(results):
        is_dropped = result.column_type == "ignore" or (result.is_identifier and drops_identifiers)
        column_types.append("ignore" if is_dropped else result.column_type)
        if result.column_type == "vector":
            (vector_lengths[index],) = result.vector_lengths
        if is_dropped and index not in declared_types:
            key = column_names[index] if column_names else index
            explanation = _explain_drop(key, result)
            if options.is_lenient:
                explanation += " Your own members still receive it."
            warn_of_dropped_column(key, explanation)
    return column_types, vector_lengths


def _explain_drop(key: Hashable, result: InferredColumn) -> str:
    if result.is_identifier:
        return (
            "its values look like row identifiers. To use it, pass "
            f"column_types={{{key!r}: {result.column_type!r}}}."
        )
    if len(result.vector_lengths) > 1:
        return (
            f"its vectors have different lengths, {format_values(result.vector_lengths)}. To use "
            "it, give every vector one length, with None for a missing one."
        )
    return (
        "it holds nested values other than numeric vectors. To use it, convert it to strings, or "
        "split it into columns."
    )


def warn_of_dropped_column(key: Hashable, explanation: str) -> None:
    """Warn that the column ``key`` is left out. ``explanation`` has the reason and the remedy."""
    warn_user(
        f"Column {key!r} is left out: {explanation} To leave it out without this warning, pass "
        f"column_types={{{key!r}: 'ignore'}}."
    )
