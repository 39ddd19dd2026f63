"""The rows on which Shapley values are evaluated: part query row, part background row."""

from functools import cached_property

import numpy as np
import pandas as pd

from competent._data.schema import Schema
from competent._data.table import Table
from competent._utils.types import Array, RowContainer, RowIndexer

_EPOCH = pd.Timestamp(0, tz="UTC").as_unit("us")


class CoalitionTable(Table):
    """A table that is built from encoded values, and decodes them for members that need raw input.

    Encoding loses texts, ignored columns and unseen categories. These are copied from the query
    where the column is in the coalition, and are otherwise empty.

    Parameters
    ----------
    schema : Schema
    values : array of shape (row_count, schema.column_count)
    query : Table or None
        The user's rows, or None if ``values`` come from the evidence alone.
    query_rows : array of shape (row_count,)
        The row of ``query`` that each row derives from.
    is_in_coalition : boolean array of shape (row_count, schema.input_count)
    """

    def __init__(
        self,
        schema: Schema,
        values: Array,
        query: Table | None,
        query_rows: Array,
        is_in_coalition: Array,
    ) -> None:
        self.schema, self.values, self.row_count = schema, values, len(values)
        self.views, self._parsed_input = {}, None
        self._query, self._query_rows, self._is_in_coalition = query, query_rows, is_in_coalition

    @cached_property
    def source(self) -> RowContainer:
        schema = self.schema
        if schema.names is None and schema.is_all_numeric:
            return self.values
        frame = pd.DataFrame({i: self.get_raw_column(i) for i in range(schema.input_count)})
        if schema.names is None:
            return frame.to_numpy(object)
        return schema.restore_input(frame.infer_objects().set_axis(schema.names, axis=1))

    @property
    def is_sparse_input(self) -> bool:
        return False

    def take(self, rows: RowIndexer) -> CoalitionTable:
        return CoalitionTable(
            self.schema,
            self.dense_values[rows],
            self._query,
            self._query_rows[rows],
            self._is_in_coalition[rows],
        )

    def get_raw_column(self, index: int) -> RowContainer:
        column_type, values = self.schema.column_types[index], self.dense_values[:, index]
        if column_type == "number":
            return values
        if column_type == "vector":
            vectors = self.dense_values[:, self.schema.vector_slices[index]]
            return np.fromiter((None if np.isnan(row).all() else row for row in vectors), object)
        if column_type in ("date", "duration"):
            durations = pd.to_timedelta((values * 1e6).round(), unit="us")  # values are seconds
            return (durations if column_type == "duration" else durations + _EPOCH).array

        raw_values = np.full(self.row_count, "" if column_type == "text" else np.nan, object)
        if column_type == "category":
            categories, is_known = np.fromiter(self.schema.categories[index], object), values >= 0
            raw_values[is_known] = categories[values[is_known].astype(int)]
        if self._query is not None:
            query_values = np.asarray(self._query.get_raw_column(index), object)
            is_from_query = self._is_in_coalition[:, index]
            raw_values[is_from_query] = query_values[self._query_rows[is_from_query]]
        return raw_values
