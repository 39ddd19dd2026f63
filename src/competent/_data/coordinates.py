"""Embedding of encoded rows in a space in which Euclidean distances are meaningful.

Numeric columns are standardized and categories one-hot encoded. A sparse table is only divided by
each column's largest absolute value, which keeps it sparse.
"""

from typing import Annotated

import numpy as np
from scipy import sparse

from competent._data.categories import UNSEEN_CATEGORY
from competent._data.schema import Schema
from competent._numerics.kernels.jit import noalloc_kernel
from competent._utils.array_specs import (
    Dimensions,
    float_array,
    index_array,
    is_strictly_increasing,
    require,
)
from competent._utils.serializable import Serializable, validate_field
from competent._utils.types import Array, Matrix

MAX_ONE_HOT_CATEGORIES = 48
"""The commonest categories of a column that get an axis each. The limit bounds the dimension."""
_NO_AXIS = -1
_MAX_COORDINATE = 1e100  # squared distances stay finite in float64


def fit_scaler(schema: Schema, table: Matrix, scale: bool) -> DenseScaler | SparseScaler:
    """Fit the embedding of the encoded ``table``. Without ``scale``, numbers keep their units."""
    return SparseScaler(table, scale) if schema.is_sparse else DenseScaler(schema, table, scale)


class SparseScaler(Serializable, type_name="SparseScaler"):
    """Max-abs scaling. A column that was all zero gets an infinite divisor, and so stays zero."""

    divisors: Annotated[Array, float_array(None, min_value=0, finite=False)]

    def __init__(self, table: sparse.csr_array, scale: bool) -> None:
        if scale:
            max_magnitudes = abs(table).max(axis=0).toarray().ravel()
            self.divisors = np.where(max_magnitudes > 0, max_magnitudes, np.inf)
        else:
            self.divisors = np.ones(table.shape[1])

    @property
    def output_count(self) -> int:
        return len(self.divisors)

    def transform(self, table: sparse.csr_array) -> sparse.csr_array:
        points = table.copy()
        points.data /= self.divisors[points.indices]
        return points

    def _validate_state(self, dimensions: Dimensions) -> None:
        validate_field(self, "divisors", float_array(dimensions.get("columns"), finite=False))


class DenseScaler(Serializable, type_name="DenseScaler"):
    """Mean imputation and standardization of numbers, followed by one-hot axes for categories.

    A constant column gets no axis. A missing category counts as a category, and a rare or unseen
    one is 0 on all axes of its column.

    Attributes
    ----------
    axis_count : int
    numeric_columns : array of shape (numeric_count,)
        The table column of each of the leading axes.
    means, centers, scales : arrays of shape (numeric_count,)
        The value for NaN, and the offset and the divisor of the standardization.
    category_columns : array of shape (category_column_count,)
    category_offsets : array of shape (category_column_count + 1,)
        The bounds of each category column's segment of ``category_axes``.
    category_axes : array
        In each segment, the axis of a missing value and then of each category, or -1 for none.
    """

    axis_count: int
    numeric_columns: Annotated[Array, index_array("numbers", upper_bound="columns")]
    means: Annotated[Array, float_array("numbers")]
    centers: Annotated[Array, float_array("numbers")]
    scales: Annotated[Array, float_array("numbers", min_value=0)]
    category_columns: Annotated[Array, index_array(None, upper_bound="columns")]
    category_offsets: Annotated[Array, index_array(None, upper_bound=None)]
    category_axes: Annotated[Array, index_array(None, upper_bound=None, min_value=_NO_AXIS)]

    def __init__(self, schema: Schema, table: Array, scale: bool) -> None:
        means, deviations = _compute_moments(table)
        self.numeric_columns = np.array(
            [column for column in schema.numeric_columns if deviations[column] > 0], np.int64
        )
        numeric_count = len(self.numeric_columns)
        self.means = means[self.numeric_columns]
        self.centers = self.means if scale else np.zeros(numeric_count)
        self.scales = deviations[self.numeric_columns] if scale else np.ones(numeric_count)

        self.axis_count = numeric_count
        self.category_columns = np.array(sorted(schema.categories), np.int64)
        segments = []
        for column in self.category_columns:
            slots = _select_common_slots(table[:, column])
            segment = np.full(1 + len(schema.categories[column]), _NO_AXIS)
            segment[slots] = self.axis_count + np.arange(len(slots))
            self.axis_count += len(slots)
            segments.append(segment)
        self.category_offsets = np.cumsum([0, *map(len, segments)])
        self.category_axes = np.concatenate([np.empty(0, np.int64), *segments])

    @property
    def output_count(self) -> int:
        """``axis_count``, or 1 if there is no axis, so that the points are never empty."""
        return max(self.axis_count, 1)

    def transform(self, table: Array) -> Array:
        """Return points of shape (row_count, output_count)."""
        points = np.zeros((len(table), self.axis_count or 1))
        _write_points(
            table,
            self.numeric_columns,
            self.means,
            self.centers,
            self.scales,
            self.category_columns,
            self.category_offsets,
            self.category_axes,
            points,
        )
        return points

    def get_axis_category(self, axis: int) -> tuple[int, int]:
        """Return the table column and the category code, or -1 for missing, of a one-hot axis."""
        position = int(np.flatnonzero(self.category_axes == axis)[0])
        segment = self.category_offsets.searchsorted(position, "right") - 1
        slot = position - int(self.category_offsets[segment])
        return int(self.category_columns[segment]), slot - 1

    def _validate_state(self, dimensions: Dimensions) -> None:
        expected_count = len(self.numeric_columns) + (self.category_axes != _NO_AXIS).sum()
        require(
            self.axis_count == expected_count,
            f"axis_count must be {expected_count}; got {self.axis_count}",
        )
        offsets = self.category_offsets
        offsets_spec = index_array(len(self.category_columns) + 1, upper_bound=None)
        validate_field(self, "category_offsets", offsets_spec)
        require(is_strictly_increasing(offsets), "category_offsets must be strictly increasing")
        axes_spec = index_array(offsets[-1], upper_bound=self.axis_count, min_value=_NO_AXIS)
        validate_field(self, "category_axes", axes_spec)


def _select_common_slots(codes: Array) -> Array:
    """Return the commonest slots, where slot 0 is a missing value and ``code + 1`` a category.

    Ties go to the earlier first occurrence, so that the result does not depend on category names.
    """
    slots = np.nan_to_num(codes, nan=-1).astype(np.int64) + 1
    distinct, first_rows, row_counts = np.unique(slots, return_index=True, return_counts=True)
    if len(distinct) < 2:
        return distinct[:0]
    return distinct[np.lexsort((first_rows, -row_counts))][:MAX_ONE_HOT_CATEGORIES]


def _compute_moments(table: Array) -> tuple[Array, Array]:
    """Return each column's mean and standard deviation, ignoring NaN; NaN if it is constant."""
    column_count = table.shape[1]
    lows, highs = np.full(column_count, np.inf), np.full(column_count, -np.inf)
    counts, sums, squares = np.zeros((3, column_count))
    _accumulate_moments(table, lows, highs, counts, sums, squares)
    with np.errstate(all="ignore"):
        ranges, relative_means = highs - lows, sums / counts
        relative_deviations = np.sqrt(squares / counts - relative_means * relative_means)
        return lows + relative_means * ranges, relative_deviations * ranges


@noalloc_kernel
def _accumulate_moments(
    table: Array, lows: Array, highs: Array, counts: Array, sums: Array, squares: Array
) -> None:
    """Sum the values after min-max scaling, so that neither overflow nor an offset loses them."""
    row_count, column_count = table.shape
    for row in range(row_count):
        for column in range(column_count):
            value = table[row, column]
            lows[column] = value if value < lows[column] else lows[column]
            highs[column] = value if value > highs[column] else highs[column]
    for row in range(row_count):
        for column in range(column_count):
            scaled = (table[row, column] - lows[column]) / (highs[column] - lows[column])
            is_present = scaled == scaled
            counts[column] += is_present
            sums[column] += scaled if is_present else 0.0
            squares[column] += scaled * scaled if is_present else 0.0


@noalloc_kernel
def _write_points(
    table: Array,
    numeric_columns: Array,
    means: Array,
    centers: Array,
    scales: Array,
    category_columns: Array,
    category_offsets: Array,
    category_axes: Array,
    points: Array,
) -> None:
    """The kernel of ``DenseScaler.transform``. ``points`` must be filled with zeros."""
    for row in range(len(table)):
        for axis in range(len(numeric_columns)):
            value = table[row, numeric_columns[axis]]
            imputed = value if value == value else means[axis]
            coordinate = (imputed - centers[axis]) / scales[axis]
            points[row, axis] = min(max(coordinate, -_MAX_COORDINATE), _MAX_COORDINATE)
        for segment in range(len(category_columns)):
            code = table[row, category_columns[segment]]
            start, stop = category_offsets[segment], category_offsets[segment + 1]
            position = start + (int(code) + 1 if code == code else 0)
            # A category that was added to the schema after this fit lies beyond the segment.
            is_fitted = code != UNSEEN_CATEGORY and start <= position < stop
            if is_fitted and category_axes[position] >= 0:
                points[row, category_axes[position]] = 1.0
