"""``FeatureEncoder``: from a table to the feature matrices that preset members read.

The encoder is fitted once, on all training rows, and shared by all folds and members. That is safe
because it stores no statistic of the labels; they only help to decide which columns are codes.

To add a feature matrix, give ``EncodedTable`` a cached property and ``FeatureEncoder.widths`` an
entry. ``_inference/encoded.py`` exposes the matrices to the inference graph.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Self

import numpy as np
from scipy import sparse

from competent._data.coordinates import MAX_ONE_HOT_CATEGORIES, SparseScaler
from competent._data.features.categorical import CategoryLevels, LevelEncoder, has_integer_codes
from competent._data.features.dates import (
    CALENDAR_FIELDS_PER_DATE,
    PHASES_PER_DATE,
    append_calendar_features,
)
from competent._data.features.numeric import NumericScaler
from competent._data.features.sparse import SparseFeatureBuilder
from competent._data.features.text import TextEncoder, has_informative_spelling
from competent._data.schema import Schema
from competent._data.table import Table
from competent._numerics.kernels.jit import noalloc_kernel
from competent._numerics.kernels.linear import SparseRows, add_sparse_product
from competent._utils.array_specs import Dimensions, index_array, require
from competent._utils.serializable import Serializable
from competent._utils.types import Array, Matrix, require_not_none

# Bounds on time and memory. The total is shared equally by the discrete columns.
_TOTAL_LEVELS, _MIN_LEVELS, _MAX_LEVELS = 100_000, 50, 20_000
_CODE_DETECTION_ROWS = 50_000

_HARD_CLIP_BOUND = 12  # in standard deviations; a value beyond it is more likely a data error


class _ColumnLayout:
    """Indices into a table's dense values, extended by ``append_calendar_features``."""

    def __init__(self, schema: Schema) -> None:
        # A sparse table has no dense values, and so no such columns.
        column_types = [] if schema.is_sparse else schema.column_types
        numeric_columns = [] if schema.is_sparse else schema.numeric_columns
        self.dates = np.flatnonzero([column_type == "date" for column_type in column_types])
        self.phases = len(column_types) + np.arange(PHASES_PER_DATE * len(self.dates))
        first_field = len(column_types) + len(self.phases)
        self.calendar_fields = first_field + np.arange(CALENDAR_FIELDS_PER_DATE * len(self.dates))
        self.numeric = np.r_[np.array(numeric_columns, np.int64), self.phases]

    def extend_values(self, table: Table) -> Array:
        if not table.schema.is_sparse:
            return append_calendar_features(table.dense_values, self.dates)
        # The table holds 0 in place of NaN, and sparse features have no missing-value indicator.
        if table.is_sparse_input and np.isnan(table.source.data).any():
            raise ValueError(
                "The sparse matrix X contains NaN, which the preset pools do not accept. Impute "
                "the missing values, or replace them by 0."
            )
        return np.empty((table.row_count, 0))


@dataclass(eq=False, repr=False)
class FeatureEncoder(Serializable, type_name="FeatureEncoder"):
    """The fitted preprocessing of tables with one ``schema``.

    Attributes
    ----------
    discrete_columns : array
        The table's categories, texts and integer codes.
    level_column_indices : array
        The column of each entry of ``levels``, as an index into ``discrete_columns`` followed by
        the calendar fields. A column without a repeated value has no entry.
    sparse_scaler : SparseScaler or None
        For a sparse table, whose other encoders are empty.
    """

    schema: Schema
    numeric_scaler: NumericScaler
    discrete_columns: Annotated[Array, index_array(None, upper_bound="columns")]
    level_column_indices: Annotated[Array, index_array("level_columns", upper_bound="discrete")]
    levels: list[CategoryLevels]
    text_encoders: list[TextEncoder]
    sparse_scaler: SparseScaler | None

    @classmethod
    def fit(
        cls, table: Table, strata: Array, independent_rows: Array, reinterprets_columns: bool = True
    ) -> Self:
        """Fit the encoders of all columns.

        Parameters
        ----------
        strata : array of shape (row_count,)
            Each row's class, or the bin of its regression target.
        independent_rows : array
            The index of one row from each cluster of duplicates or group.
        reinterprets_columns : bool
            Also encode integer codes as categories, and high-cardinality categories as text.
        """
        schema, layout = table.schema, _ColumnLayout(table.schema)
        values = layout.extend_values(table)
        discrete_columns = [*schema.categories, *schema.text_columns]
        text_columns = list(schema.text_columns)
        if reinterprets_columns and not schema.is_sparse:
            discrete_columns += _find_code_columns(table, strata, independent_rows)
            text_columns += [
                column for column in schema.categories if has_informative_spelling(table, column)
            ]
        discrete = np.array(sorted(discrete_columns), np.int64)

        # A vector is missing as a whole, so its first component's indicator suffices.
        allows_indicator = ~np.isin(layout.numeric, schema.trailing_components)
        level_values = values[:, np.r_[discrete, layout.calendar_fields]].T
        level_limit = np.clip(_TOTAL_LEVELS // max(len(level_values), 1), _MIN_LEVELS, _MAX_LEVELS)
        levels = [CategoryLevels.fit(column, int(level_limit)) for column in level_values]
        return cls(
            schema=schema,
            numeric_scaler=NumericScaler.fit(values[:, layout.numeric], allows_indicator),
            discrete_columns=discrete,
            level_column_indices=np.flatnonzero([len(entry) for entry in levels]),
            levels=[entry for entry in levels if len(entry)],
            text_encoders=[
                TextEncoder.fit(table, column, len(text_columns)) for column in sorted(text_columns)
            ],
            sparse_scaler=SparseScaler(table.values, True) if schema.is_sparse else None,
        )

    def transform(self, table: Table) -> EncodedTable:
        """Encode a table, once for all members that share this encoder."""
        return table.views.get(self) or table.get_view(self, lambda: EncodedTable(self, table))

    @cached_property
    def level_counts(self) -> list[int]:
        return [len(entry) for entry in self.levels]

    @cached_property
    def widths(self) -> Dimensions:
        """The number of columns of each feature matrix of an ``EncodedTable``."""
        numeric_count = self.numeric_scaler.output_count
        term_count = sum(encoder.vectorizer.term_count for encoder in self.text_encoders)
        svd_count = sum(encoder.svd_components.shape[1] for encoder in self.text_encoders)
        one_hot_count = int(self._one_hot_offsets[-1]) + 2 * len(self._layout.phases)
        return {
            "dense": numeric_count,
            "sparse": sum(self.level_counts) + term_count,
            "tree": numeric_count + svd_count,
            "pca": self.numeric_scaler.projection.shape[1],
            "one_hot": max(one_hot_count, 1),  # estimators reject a matrix without columns
            "max_abs": self.schema.column_count if self.schema.is_sparse else 0,
        }

    @cached_property
    def _layout(self) -> _ColumnLayout:
        return _ColumnLayout(self.schema)

    @cached_property
    def _level_encoder(self) -> LevelEncoder:
        columns = np.r_[self.discrete_columns, self._layout.calendar_fields]
        return LevelEncoder(columns[self.level_column_indices], self.levels)

    @cached_property
    def _sparse_builder(self) -> SparseFeatureBuilder:
        return SparseFeatureBuilder(self.schema, self._level_encoder.offsets, self.text_encoders)

    @cached_property
    def _one_hot_offsets(self) -> Array:
        """The first indicator of each entry of ``levels`` in ``one_hot_features``, and the end."""
        indicator_counts = [
            min(level_count, MAX_ONE_HOT_CATEGORIES) if column in self.schema.categories else 0
            for column, level_count in zip(self._level_encoder.columns.tolist(), self.level_counts)
        ]
        return np.cumsum([self.numeric_scaler.output_count, *indicator_counts])

    def _get_dimensions(self) -> Dimensions:
        return {
            "columns": self.schema.column_count,
            "numeric": len(self._layout.numeric),
            "discrete": len(self.discrete_columns) + len(self._layout.calendar_fields),
            "level_columns": len(self.levels),
        }

    def _validate_state(self, dimensions: Dimensions) -> None:
        if self.schema.is_sparse:
            require(self.sparse_scaler is not None, "a sparse `schema` needs a `sparse_scaler`")
            has_dense_encoders = len(self.discrete_columns) or self.text_encoders
            require(not has_dense_encoders, "a sparse `schema` allows no discrete or text columns")


class EncodedTable:
    """The feature matrices of one table. Those that are properties are computed only if read.

    Attributes
    ----------
    level_codes : int32 array of shape (row_count, len(encoder.levels))
        Each row's level in each discrete column, or -1.
    sparse_rows : SparseRows
        An indicator for each level, and a TF-IDF weight for each term.
    tree_features : float32 array of shape (row_count, widths["tree"])
        Standardized numbers, missing-value indicators, and the SVD components of texts.
    """

    def __init__(self, encoder: FeatureEncoder, table: Table) -> None:
        self.encoder = encoder
        self.row_count = table.row_count
        self.all_rows = np.arange(table.row_count)
        layout, builder = encoder._layout, encoder._sparse_builder
        values = layout.extend_values(table)
        # The table caches this object, so a reference to it would be a cycle that delays freeing.
        self._values: Matrix = require_not_none(table.values) if encoder.sparse_scaler else values
        self.level_codes = encoder._level_encoder.transform(values)
        self.sparse_rows = builder.transform(table, values, self.level_codes)
        svd_count = builder.svd_components.shape[1]
        self.tree_features, self._soft_clipped = encoder.numeric_scaler.transform(
            values, layout.numeric, svd_count
        )
        if svd_count:
            svd_features = np.zeros((self.row_count, svd_count), np.float32)
            add_sparse_product(
                *self.sparse_rows, self.all_rows, builder.svd_components, svd_features
            )
            self.tree_features[:, -svd_count:] = svd_features

    @cached_property
    def dense(self) -> Array:
        """Soft-clipped and partially whitened numbers, and missing-value indicators."""
        return self.encoder.numeric_scaler.whiten(self._soft_clipped)

    @cached_property
    def unclipped(self) -> Array:
        """Like ``dense``, but linear in the inputs up to a wide bound, for extrapolation."""
        features = self.tree_features[:, : self.encoder.widths["dense"]].astype(np.float64)
        return np.maximum(np.minimum(features, _HARD_CLIP_BOUND), -_HARD_CLIP_BOUND)

    @cached_property
    def pca_features(self) -> Array:
        """Principal components and differences of correlated pairs, for trees."""
        return self.encoder.numeric_scaler.project(self._soft_clipped)

    @cached_property
    def sparse(self) -> sparse.csr_array:
        """``sparse_rows`` as a SciPy matrix."""
        return self.sparse_rows.to_csr(self.encoder.widths["sparse"])

    @cached_property
    def one_hot_features(self) -> Array:
        """For estimators that take one dense matrix.

        It has the ``unclipped`` numbers, indicators of the most frequent categories, and the sine
        and cosine of each date's phases.
        """
        offsets, phase_columns = self.encoder._one_hot_offsets, self.encoder._layout.phases
        features = np.zeros((self.row_count, self.encoder.widths["one_hot"]))
        _fill_one_hot(self.tree_features, self.level_codes, offsets, features)
        if len(phase_columns):
            angles = 2 * np.pi * self._values[:, phase_columns]
            cyclic_features = np.hstack([np.sin(angles), np.cos(angles)])
            features[:, offsets[-1] :] = np.where(np.isnan(cyclic_features), 0, cyclic_features)
        return features

    @cached_property
    def max_abs_features(self) -> SparseRows:
        """For a sparse table, each column divided by its largest magnitude at fit."""
        rows = SparseRows.from_csr(self._values)
        divisors = require_not_none(self.encoder.sparse_scaler).divisors
        return SparseRows(rows.data / divisors[rows.indices], rows.indices, rows.indptr)


def _find_code_columns(table: Table, strata: Array, independent_rows: Array) -> list[int]:
    rows = independent_rows[:: 1 + len(independent_rows) // _CODE_DETECTION_ROWS]
    values = table.dense_values
    return [
        column
        for column, column_type in enumerate(table.schema.column_types)
        if column_type == "number" and has_integer_codes(values[rows, column], strata[rows])
    ]


@noalloc_kernel
def _fill_one_hot(standardized: Array, level_codes: Array, offsets: Array, out: Array) -> None:
    for row in range(len(out)):
        for column in range(offsets[0]):
            value = standardized[row, column]
            out[row, column] = min(max(value, -_HARD_CLIP_BOUND), _HARD_CLIP_BOUND)
        for index in range(level_codes.shape[1]):
            code = level_codes[row, index]
            if 0 <= code < offsets[index + 1] - offsets[index]:
                out[row, offsets[index] + code] = 1.0
