"""The columns that a model was fitted on, and the encoding of its input as a float matrix."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any, Self, get_args

import numpy as np
from scipy import sparse

from competent._data.categories import (
    MAX_SCALAR_PATH_ROWS,
    UNSEEN_CATEGORY,
    Category,
    CategoryEncoder,
)
from competent._data.column_types import (
    NUMERIC_TYPES,
    UNENCODED_TYPES,
    ColumnType,
    ColumnTypes,
    ParseError,
)
from competent._data.containers import (
    Records,
    check_container,
    convert_records,
    count_rows,
    get_column,
    get_column_names,
    is_documents,
    is_records,
    iterate_columns,
    to_numpy,
)
from competent._data.input_dtypes import InputDtypes
from competent._data.parsing.column_parser import ColumnParser
from competent._data.parsing.options import ParseOptions
from competent._data.parsing.type_inference import infer_frame_types
from competent._data.parsing.vectors import write_vectors
from competent._data.record_encoder import RecordEncoder
from competent._data.vocabulary import Vocabulary
from competent._numerics.kernels.nonfinite import find_infinite_column
from competent._utils.array_specs import Dimensions, require
from competent._utils.serializable import Serializable
from competent._utils.types import Array, Matrix, RowContainer
from competent._utils.validation import check_choice, format_suggestion, format_values

# A sparse matrix with at most this many columns is made dense, at up to 1 KiB for each row.
_MAX_DENSIFIED_COLUMNS = 128


@dataclass(eq=False)
class Schema(Serializable, type_name="Schema"):
    """Encodes the input as a float matrix of shape (row_count, column_count).

    The first ``input_count`` encoded columns correspond to the input's columns. Numbers stay as
    they are, dates and durations become seconds, a category becomes its index, a text its hash, and
    a missing value NaN. An ignored column is NaN, and so is a vector column: its components are
    appended after the input's columns.

    Attributes
    ----------
    column_count : int
        The number of encoded columns; 0 for input that is not tabular, such as images.
    is_sparse : bool
        Whether the encoded matrix is sparse. ``column_types`` is then empty.
    names : list or None
        The input's column names, if it was a data frame.
    column_types : list of str
        The type of each encoded column.
    categories : dict
        The categories of each category column, by column index.
    input_dtypes : InputDtypes or None
        The representation of the input, if it was a data frame.
    parse_options : ParseOptions
        The formats of numbers and dates that are passed as strings.
    vocabularies : dict
        The vocabulary of each text column, by column index.
    is_documents : bool
        Whether the input is a list of strings, which counts as one text column.
    vector_lengths : dict
        The number of components of each vector column, by column index.
    """

    column_count: int
    is_sparse: bool
    names: list[Any] | None
    column_types: list[ColumnType]
    categories: dict[int, list[Category]]
    input_dtypes: InputDtypes | None
    parse_options: ParseOptions
    vocabularies: dict[int, Vocabulary] = field(default_factory=dict)
    is_documents: bool = False
    vector_lengths: dict[int, int] = field(default_factory=dict)

    @classmethod
    def infer(
        cls,
        X: RowContainer,
        column_types: ColumnTypes = None,
        parse_options: ParseOptions | None = None,
    ) -> Self:
        """Return the schema of ``X``, inferring the types that ``column_types`` does not declare.

        The inferred number and date formats are added to ``parse_options``.
        """
        names, input_count = get_column_names(X), _count_columns(X)
        parse_options = parse_options or ParseOptions()
        is_sparse = sparse.issparse(X) and input_count > _MAX_DENSIFIED_COLUMNS
        untyped = cls(input_count, is_sparse, names, [], {}, None, parse_options)
        declared_types = untyped._resolve_declared_types(column_types or {})
        if is_sparse or not input_count:
            return untyped

        is_numeric = sparse.issparse(X) or (isinstance(X, np.ndarray) and X.dtype.kind in "biuf")
        vector_lengths: dict[int, int] = {}
        if is_numeric and "vector" not in declared_types.values():
            input_types = [declared_types.get(index, "number") for index in range(input_count)]
        else:
            display_names = [untyped.get_column_name(index) for index in range(input_count)]
            input_types, vector_lengths = infer_frame_types(
                X, display_names, declared_types, parse_options
            )
        if set(input_types) == {"ignore"}:
            raise ValueError("Every column is ignored, so nothing is left to learn from.")

        categories, vocabularies = {}, {}
        if "category" in input_types or "text" in input_types:
            for index, column in enumerate(iterate_columns(X)):
                if input_types[index] == "category":
                    categories[index] = CategoryEncoder([]).extend_categories(column)
                elif input_types[index] == "text":
                    vocabularies[index] = Vocabulary(column)
        component_types: list[ColumnType] = ["number"] * sum(vector_lengths.values())
        return replace(
            untyped,
            column_count=input_count + len(component_types),
            column_types=input_types + component_types,
            categories=categories,
            input_dtypes=None if names is None else InputDtypes.from_frame(X, input_types),
            vocabularies=vocabularies,
            vector_lengths=vector_lengths,
        )

    @classmethod
    def from_documents(cls, documents: RowContainer) -> Self:
        """Return the schema that treats a list of strings as one text column."""
        return cls(
            column_count=1,
            is_sparse=False,
            names=None,
            column_types=["text"],
            categories={},
            input_dtypes=None,
            parse_options=ParseOptions(),
            vocabularies={0: Vocabulary(_to_document_column(documents))},
            is_documents=True,
        )

    def _resolve_declared_types(
        self, column_types: Mapping[Any, ColumnType]
    ) -> dict[int, ColumnType]:
        """Validate the ``column_types`` parameter, and return it by column index."""
        if not isinstance(column_types, Mapping):
            raise ValueError(f"column_types={column_types!r}; use a dict from column to type.")
        if not column_types:
            return {}
        indices = range(0 if self.is_sparse else self.column_count)
        display_names = [self.get_column_name(index) for index in indices]
        index_by_key: dict[Any, int] = {}
        for keys in (indices, display_names, self.names or ()):  # a name overrides an equal index
            index_by_key.update(zip(keys, indices))
        for key, column_type in column_types.items():
            if key not in index_by_key:
                raise ValueError(
                    f"column_types names {key!r}, but the columns are "
                    f"{format_values(display_names)}.{format_suggestion(str(key), display_names)}"
                )
            check_choice(f"column_types[{key!r}]", column_type, get_args(ColumnType.__value__))
        return {index_by_key[key]: column_type for key, column_type in column_types.items()}

    def extend_categories(self, X: RowContainer) -> Self:
        """Return this schema with the new categories of ``X`` appended to the existing ones."""
        if not self.categories:
            return self
        categories = {
            index: self._category_encoders[index].extend_categories(column)
            for index, column in enumerate(iterate_columns(X))
            if index in self.categories
        }
        return replace(self, categories=categories)

    def is_extension_of(self, other: Schema) -> bool:
        """Return whether this schema equals ``other`` but for appended categories."""
        return (
            self.names == other.names
            and self.column_types == other.column_types
            and self.vector_lengths == other.vector_lengths
            and all(
                self.categories[index][: len(categories)] == categories
                for index, categories in other.categories.items()
            )
        )

    # The layout of the columns

    @cached_property
    def input_count(self) -> int:
        """The number of columns in the user's input."""
        return self.column_count - sum(self.vector_lengths.values())

    @cached_property
    def input_keys(self) -> list[Any]:
        """The names of the input columns, or their indices if they have no names."""
        return list(self.names or range(self.input_count))

    @cached_property
    def input_indices(self) -> Array:
        """For each encoded column, the index of the input column that it comes from."""
        vector_columns = np.array(list(self.vector_lengths), np.int64)
        component_sources = vector_columns.repeat(list(self.vector_lengths.values()))
        return np.concatenate([np.arange(self.input_count), component_sources])

    @cached_property
    def vector_slices(self) -> dict[int, slice]:
        """For each vector column, the encoded columns that hold its components."""
        offsets = accumulate(self.vector_lengths.values(), initial=self.input_count)
        return {
            index: slice(start, stop)
            for index, (start, stop) in zip(self.vector_lengths, pairwise(offsets))
        }

    @cached_property
    def trailing_components(self) -> list[int]:
        """Each vector's components but the first, whose missing indicator suffices for all."""
        return [
            index
            for components in self.vector_slices.values()
            for index in range(components.start + 1, components.stop)
        ]

    @cached_property
    def is_table(self) -> bool:
        return self.column_count > 0

    @cached_property
    def is_all_numeric(self) -> bool:
        """Whether every column has the type "number"."""
        return self.is_table and set(self.column_types) <= {"number"}

    @cached_property
    def has_distance_features(self) -> bool:
        """Whether any column is numeric or a category, and so contributes to distances."""
        return self.is_sparse or bool(self.numeric_columns or self.categories)

    @cached_property
    def numeric_columns(self) -> list[int]:
        """The indices of the encoded columns of numbers, dates and durations."""
        return self._find_columns(*NUMERIC_TYPES)

    @cached_property
    def text_columns(self) -> list[int]:
        return self._find_columns("text")

    def _find_columns(self, *column_types: str) -> list[int]:
        return [
            index
            for index, column_type in enumerate(self.column_types)
            if column_type in column_types
        ]

    def get_column_name(self, index: int) -> str:
        """Return the name of an encoded column: ``x3`` without names, ``v[0]`` for a component."""
        if self.vector_lengths and index >= self.input_count:
            vector_column = int(self.input_indices[index])
            component = index - self.vector_slices[vector_column].start
            return f"{self.get_column_name(vector_column)}[{component}]"
        return str(self.names[index]) if self.names else f"x{index}"

    # Checking and converting new input

    def convert_input(self, X: RowContainer) -> RowContainer:
        """As ``check_container``, but dicts become a table with the columns of fit."""
        if type(X) is np.ndarray:
            return X
        if self.is_table and is_records(X):
            return convert_records(X, self.names, self.vector_lengths)
        return check_container(X)

    def matches_columns(self, X: RowContainer) -> bool:
        """Return whether ``X`` certainly has the columns of fit; if not, see ``check_columns``."""
        if self.is_documents:
            return is_documents(X)
        if type(X) is np.ndarray and self.is_table:
            return self.names is None and X.ndim == 2 and X.shape[1] == self.input_count
        return self.names is not None and get_column_names(X) == self.names

    def check_columns(self, X: RowContainer) -> RowContainer:
        """Return ``X``, or raise ValueError if its columns differ from those of fit."""
        if self.matches_columns(X):
            return X
        if X is None:
            raise ValueError("X is None, but the model was fitted with X; pass the same columns.")
        if self.is_documents:
            raise ValueError("The model was fitted on a list of texts; pass a list of texts.")
        shape: tuple[int, ...] = getattr(X, "shape", (count_rows(X),))
        if self.is_table and len(shape) != 2:
            raise ValueError(
                f"X has shape {shape} but a table was seen at fit. Reshape your data with "
                "X.reshape(1, -1) if it is one row, or take a frame's row as X.iloc[[i]]."
            )
        names = get_column_names(X)
        if names is not None and self.names is not None:
            missing_names = [name for name in self.names if name not in names]
            extra_names = [name for name in names if name not in self.names]
            problem = "is in another order"
            if missing_names or extra_names:
                problem = f"lacks {missing_names} and adds {extra_names}"
            raise ValueError(f"X {problem}; pass the columns seen at fit, in the same order.")
        if self.is_table and shape[1] != self.input_count:
            raise ValueError(f"X has {shape[1]} features, but {self.input_count} were seen at fit.")
        return X

    def iterate_columns(self, X: RowContainer) -> Iterable[RowContainer]:
        """Yield the raw values of each input column."""
        return [_to_document_column(X)] if self.is_documents else iterate_columns(X)

    def restore_input(self, X: RowContainer) -> RowContainer:
        """Return ``X`` in the frame library, dtypes and spellings of fit, for users' members."""
        if isinstance(X, Records):
            X = X.to_frame()
        if self.input_dtypes is None or self.names is None or sparse.issparse(X):
            return X
        return self.input_dtypes.restore_frame(
            X, self.names, self.column_types, self._encode_column
        )

    def restore_value(self, index: int, value: object) -> object:
        """As ``restore_input``, for one value of the column ``index``."""
        if self.input_dtypes is None:
            return value
        return self.input_dtypes.restore_value(
            index, value, self.column_types[index], self._encode_column
        )

    # Encoding

    def encode(self, X: RowContainer, first_row: int = 0) -> Matrix | None:
        """Return a C-ordered float64 array, a CSR array, or None if ``X`` is not tabular.

        If ``X`` is a chunk, ``first_row`` is its offset in the user's input, for error messages.
        """
        if not self.is_table:
            return None
        if self.is_sparse:
            return self._encode_sparse(X)
        try:
            return self._encode_dense(X)
        except ParseError as error:
            error.row += first_row
            raise

    @cached_property
    def _category_encoders(self) -> dict[int, CategoryEncoder]:
        return {index: CategoryEncoder(values) for index, values in self.categories.items()}

    @cached_property
    def _record_encoder(self) -> RecordEncoder:
        return RecordEncoder(self.column_types[: self.input_count], self._category_encoders)

    def _encode_dense(self, X: RowContainer) -> Array:
        values = None  # each fast path returns None for input that it cannot handle
        if type(X) is Records:
            if len(X) <= MAX_SCALAR_PATH_ROWS:
                values = self._record_encoder.encode(X, self._encode_column)
        elif self.is_all_numeric:
            values = _cast_numeric_table(X)
        if values is None:
            values = np.empty((count_rows(X), self.input_count))
            for index, column in enumerate(self.iterate_columns(X)):
                values[:, index] = self._encode_column(index, column)
        if self.vector_lengths:
            values = self._append_components(X, values)
        if (infinite_column := find_infinite_column(values)) >= 0:
            raise self._make_infinity_error(infinite_column)
        return values

    def _encode_column(self, index: int, column: RowContainer) -> Array | list[float] | float:
        """Return the encoded values of an input column, or a scalar to broadcast."""
        column_type = self.column_types[index]
        if column_type in UNENCODED_TYPES:
            return np.nan
        if column_type in NUMERIC_TYPES:
            return self._parse_column(index, column)
        try:
            if column_type == "text":
                return self.vocabularies[index].encode_column(column)
            return self._category_encoders[index].encode_column(column)
        except TypeError as error:
            raise TypeError(
                f"Column {self.get_column_name(index)!r} needs one scalar value per row: {error}."
            ) from None

    def _parse_column(self, index: int, column: RowContainer) -> Array:
        had_strings = self.input_dtypes is not None and self.input_dtypes.is_string_column(index)
        parser = ColumnParser(
            self.get_column_name(index),
            self.column_types[index],
            self.parse_options,
            is_strict=not (had_strings and self.parse_options.is_lenient),
        )
        return parser.parse_floats(column)

    def _append_components(self, X: RowContainer, input_values: Array) -> Array:
        values = np.empty((len(input_values), self.column_count))
        values[:, : self.input_count] = input_values
        for index, components in self.vector_slices.items():
            write_vectors(self.get_column_name(index), get_column(X, index), values[:, components])
        return values

    def _encode_sparse(self, X: RowContainer) -> sparse.csr_array:
        """Return a canonical CSR copy, in which a missing value is 0."""
        values = sparse.csr_array(X, dtype=np.float64, copy=True)
        values.sum_duplicates()
        if (is_infinite := np.isinf(values.data)).any():
            raise self._make_infinity_error(values.indices[is_infinite.argmax()])
        values.data[np.isnan(values.data)] = 0
        values.indices, values.indptr = sparse.safely_cast_index_arrays(values)
        return values

    def _make_infinity_error(self, index: int) -> ValueError:
        return ValueError(
            f"Column {self.get_column_name(index)!r} contains infinity. Replace it by a number, "
            "or by NaN if it is missing."
        )

    # Validation of stored state

    def check_values(self, values: Matrix | None) -> None:
        """Raise StateError for a stored matrix that ``encode`` could not have returned."""
        expected_shape = (self.column_count,) if self.is_table else ()
        row_shape = () if values is None else values.shape[1:]
        require(
            row_shape == expected_shape,
            f"the table's rows must have the schema's shape {expected_shape}; got {row_shape}",
        )
        require(
            sparse.issparse(values) == self.is_sparse,
            f"the table's format must match the schema's is_sparse={self.is_sparse}",
        )
        if values is None:
            return
        if not isinstance(values, np.ndarray):
            require(np.isfinite(values.data).all(), "a sparse table must not hold NaN or infinity")
            return
        require(not np.isinf(values).any(), "the table must not hold infinity")
        for index, categories in self.categories.items():
            codes = values[:, index]
            is_invalid = (codes < UNSEEN_CATEGORY) | (codes >= len(categories)) | (codes % 1 > 0)
            require(
                not is_invalid.any(),
                f"the category codes of column {index} must be integers from {UNSEEN_CATEGORY} to "
                f"{len(categories) - 1}; got {format_values(codes[is_invalid])}",
            )

    def _validate_state(self, dimensions: Dimensions) -> None:
        _require_length(
            "column_types", self.column_types, 0 if self.is_sparse else self.column_count
        )
        if self.names is not None:
            _require_length("names", self.names, self.input_count)
        category_columns = self._find_columns("category")
        _require_keys("categories", sorted(self.categories), category_columns)
        _require_keys("vocabularies", sorted(self.vocabularies), self.text_columns)
        _require_keys("vector_lengths", list(self.vector_lengths), self._find_columns("vector"))
        require(
            all(length > 0 for length in self.vector_lengths.values())
            and self.input_count >= len(self.vector_lengths)
            and set(self.column_types[self.input_count :]) <= {"number"},
            "vector_lengths must be positive and count the trailing number columns; got "
            f"{format_values(self.vector_lengths.values())}",
        )
        require(
            not self.is_documents or self.column_types == ["text"],
            f"column_types must be ['text'] for documents; got {format_values(self.column_types)}",
        )
        if self.input_dtypes is not None:
            _require_length("names", self.names or [], self.input_count)
            _require_length("dtype_names", self.input_dtypes.dtype_names, self.input_count)
            require(
                set(self.input_dtypes.spellings) >= set(category_columns),
                f"spellings must include the category columns {format_values(category_columns)}",
            )
        for index, encoder in self._category_encoders.items():
            require(
                len(encoder.code_by_category) == len(encoder.categories),
                f"categories[{index}] must be distinct; got {format_values(encoder.categories)}",
            )


def _require_length(field_name: str, values: list[Any], expected: int) -> None:
    require(
        len(values) == expected, f"{field_name} must have {expected} entries; got {len(values)}"
    )


def _require_keys(field_name: str, keys: list[int], expected: list[int]) -> None:
    require(
        keys == expected,
        f"{field_name} must have the keys {format_values(expected)}; got {format_values(keys)}",
    )


def _to_document_column(documents: RowContainer) -> Array:
    return np.fromiter(documents, object, count_rows(documents))


def _count_columns(X: RowContainer) -> int:
    """Return 0 for input that is not tabular. The messages are those that scikit-learn expects."""
    shape: tuple[int, ...] = getattr(X, "shape", ())
    if len(shape) == 1 and np.asarray(X).dtype.kind in "biufc":
        raise ValueError(
            "X is one-dimensional. Reshape your data with X.reshape(-1, 1) if it is one "
            "feature, or X.reshape(1, -1) if it is one row."
        )
    if len(shape) == 2 and not shape[1]:
        raise ValueError(f"X has 0 feature(s) (shape={shape}) while a minimum of 1 is required.")
    return shape[1] if len(shape) == 2 else 0


def _cast_numeric_table(X: RowContainer) -> Array | None:
    """Return ``X`` as a float64 array, or None unless all its columns have numeric dtypes."""
    array = X if type(X) is np.ndarray else to_numpy(X)
    if array.dtype.kind not in "biuf":
        return None
    values = np.ascontiguousarray(array, np.float64)
    # Numba would compile every kernel a second time for read-only arrays.
    return values if values.flags.writeable else values.copy()
