"""Reading a file to score, batch by batch, under the column types and formats fixed at fit."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from competent._cli.readers.column_names import match_column
from competent._cli.readers.options import ReadOptions
from competent._cli.readers.prediction_columns import read_predictions, require_prediction_columns
from competent._cli.readers.table_source import TableSource
from competent._data.categories import CategoryEncoder
from competent._data.containers import take_rows
from competent._data.parsing.options import ParseOptions
from competent._data.parsing.strings import map_distinct, to_category_strings
from competent._data.schema import Schema
from competent._estimators.pool_model import PoolModel
from competent._estimators.selector import Selector
from competent._pool.prediction_formats import LABEL_KEY
from competent._utils.types import RowContainer
from competent._utils.validation import format_suggestion, format_values


class ScoringChunk(NamedTuple):
    """Consecutive rows of a file, unparsed in ``raw_table``. Only a Selector has ``outputs``."""

    raw_table: pa.Table
    X: RowContainer
    outputs: dict[Any, RowContainer] | None = None

    def call_model(self, method: Callable[..., Any], **options: Any) -> Any:
        """Call a model's ``decide`` or ``explain`` on these rows."""
        if self.outputs is None:
            return method(self.X, **options)
        return method(self.X, self.outputs, **options)


class _FeatureReader:
    """Reads the input of a model with a pool. ``expected_names`` help to find the header."""

    def __init__(self, model: PoolModel, options: ReadOptions) -> None:
        self._schema, self._options = model._get_input_schema(), options
        self.expected_names = _get_feature_names(self._schema)

    def iterate_chunks(self, source: TableSource, chunk_size: int) -> Iterator[ScoringChunk]:
        for batch, X in iterate_input_batches(source, self._schema, self._options):
            for rows in _slice_rows(len(batch), chunk_size):
                yield ScoringChunk(batch[rows], take_rows(X, rows))


class _SelectorInputReader:
    """Reads the members' recorded predictions, and the features if the Selector has any."""

    def __init__(self, model: Selector, options: ReadOptions) -> None:
        self._schema, self._options = model._get_input_schema(), options
        self._member_names, self._precomputed = model.members_, model.precomputed_
        member_formats = zip(self._precomputed.column_classes, self._precomputed.has_confidences)
        for classes, has_confidences in member_formats:
            if classes is not None and not has_confidences:
                raise ValueError("This Selector was fitted on probabilities; call it from Python.")
        self.expected_names = [
            name + suffix for name in self._member_names for suffix in ("", f"_{LABEL_KEY}")
        ]
        if self._schema.is_table:
            self.expected_names += _get_feature_names(self._schema)

    def iterate_chunks(self, source: TableSource, chunk_size: int) -> Iterator[ScoringChunk]:
        columns_by_member = {
            name: require_prediction_columns(name, has_confidences, source.column_names)
            for name, has_confidences in zip(self._member_names, self._precomputed.has_confidences)
        }
        classes = self._precomputed.task.known_classes
        reader = source.create_column_reader(self._options, ParseOptions())
        if self._schema.is_table:
            batches = iterate_input_batches(source, self._schema, self._options)
        else:
            batches = ((batch, None) for batch in source.batches)
        first_row = 0
        for batch, X in batches:
            row_numbers = source.skipped.get_row_numbers(first_row + np.arange(len(batch)))
            first_row += len(batch)
            for rows in _slice_rows(len(batch), chunk_size):
                reader.row_numbers = row_numbers[rows]
                predictions = read_predictions(batch[rows], columns_by_member, classes, reader)
                outputs = dict(zip(self._precomputed.member_keys, predictions.values()))
                yield ScoringChunk(batch[rows], take_rows(X, rows), outputs)


def create_input_reader(
    model: PoolModel | Selector, options: ReadOptions
) -> _FeatureReader | _SelectorInputReader:
    """Raise ValueError if the model's input cannot come from a file."""
    if isinstance(model, Selector):
        return _SelectorInputReader(model, options)
    return _FeatureReader(model, options)


def _slice_rows(row_count: int, chunk_size: int) -> Iterator[slice]:
    return (slice(start, start + chunk_size) for start in range(0, row_count, chunk_size))


def _get_feature_names(schema: Schema) -> list[str]:
    """Return the names of the model's input columns. Raise ValueError unless it has a table."""
    if not schema.is_table or schema.is_sparse or schema.is_documents:
        raise ValueError("This model was not fitted on a plain table; call it from Python.")
    return [schema.get_column_name(index) for index in range(schema.input_count)]


def iterate_input_batches(
    source: TableSource, schema: Schema, options: ReadOptions
) -> Iterator[tuple[pa.Table, RowContainer]]:
    """Yield each batch unparsed, together with the model's input for it."""
    fitted_names = _get_feature_names(schema)
    file_names = _match_columns(fitted_names, source, schema)
    reader = source.create_column_reader(options, schema.parse_options)
    reader.use_fitted_formats(schema.parse_options, file_names)
    # The user's own members know the categories in their raw spelling at fit.
    spellings = schema.categories | (schema.input_dtypes.spellings if schema.input_dtypes else {})
    category_encoders = {
        index: CategoryEncoder(spellings[index], reader.options.missing_markers)
        for index in schema.categories
    }
    first_row = 0
    for batch in source.batches:
        if not len(batch):
            continue
        reader.row_numbers = source.skipped.get_row_numbers(first_row + np.arange(len(batch)))
        first_row += len(batch)
        columns = [
            match_categories(batch[name], category_encoders[index])
            if index in category_encoders
            else reader.convert_column(name, batch[name], schema.column_types[index])
            for index, name in enumerate(file_names.values())
        ]
        X = pd.DataFrame(dict(zip(schema.names or fitted_names, columns)), copy=False)
        yield batch, X if schema.names else X.to_numpy()


def _match_columns(fitted_names: list[str], source: TableSource, schema: Schema) -> dict[str, str]:
    """Return the file's column name for each of ``fitted_names``, in that order."""
    if not source.has_header or schema.names is None:
        return _match_by_position(fitted_names, source, schema)
    file_names = {}
    for name in fitted_names:
        if (file_name := match_column(name, source.column_names)) is not None:
            file_names[name] = file_name
    if missing_names := [name for name in fitted_names if name not in file_names]:
        unmatched_names = [name for name in source.column_names if name not in file_names.values()]
        raise ValueError(
            f"The file lacks the columns {format_values(missing_names)}, which the model needs."
            + format_suggestion(missing_names[0], unmatched_names)
        )
    if len(set(file_names.values())) < len(file_names):
        raise ValueError("Two of the model's columns differ only in case; the file needs both.")
    return file_names


def _match_by_position(
    fitted_names: list[str], source: TableSource, schema: Schema
) -> dict[str, str]:
    """The file may have all training columns, all but the target, or only the features."""
    training_names = schema.parse_options.file_column_names or fitted_names
    without_target = [name for name in training_names if name != schema.parse_options.target_name]
    for layout in (training_names, without_target, fitted_names):
        if len(layout) == len(source.column_names):
            return {name: source.column_names[layout.index(name)] for name in fitted_names}
    raise ValueError(
        f"The file has {len(source.column_names)} columns and the model needs "
        f"{len(fitted_names)}, and they cannot be matched by name. Give both the same header, or "
        "pass --header."
    )


def match_categories(column: pa.ChunkedArray, encoder: CategoryEncoder) -> pd.Series:
    """Return ``encoder.match_category`` of each value."""
    strings = to_category_strings(column)
    if all(isinstance(category, str) for category in encoder.categories):
        return map_distinct(strings, encoder.match_category).to_pandas()
    matches = {value: encoder.match_category(value) for value in strings.unique().to_pylist()}
    return strings.to_pandas().map(matches)
