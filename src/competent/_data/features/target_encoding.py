"""Cross-fitted target encoding (Micci-Barreca 2001), which turns levels into numbers for trees.

A level is encoded by its mean centered target, shrunk toward 0. Training rows are encoded without
the labels of their own fold, or a tree would learn to read each row's label from its encoding.
"""

from functools import cached_property
from typing import Annotated, NamedTuple

import numpy as np

from competent._numerics.kernels.jit import noalloc_kernel
from competent._utils.array_specs import ArraySpec
from competent._utils.serializable import Serializable
from competent._utils.types import Array

_MAX_ONE_HOT_LEVELS = 8  # up to here a column is one-hot encoded instead, without labels
_MAX_ORDINAL_LEVELS = 30  # up to here a level's code is a feature; beyond it, its log frequency
_PRIOR_WEIGHT = 8  # in rows
_MAX_CLASS_SCORES = 6  # bounds the width of an encoding when there are many classes
_SVD_LEVEL_COUNT = 200


class _PackedTables(NamedTuple):
    """All tables in one flat array, for the kernel."""

    values: Array
    offsets: Array
    unknown_rows: Array
    widths: Array


class TargetEncoder(Serializable, type_name="TargetEncoder"):
    """``tables[i]`` has a row for each level of column ``i``, and a last one for unknown values."""

    tables: list[Annotated[Array, ArraySpec(np.float32, (None, None), finite=True)]]

    def fit_transform(
        self, level_codes: Array, level_counts: list[int], y: Array, weights: Array, folds: Array
    ) -> list[Array]:
        """Fit on all rows, and return each column's out-of-fold encoding of them.

        ``level_codes`` has shape (row_count, column_count), with -1 for an unknown value. ``y``
        holds class indices, or regression targets as floats.
        """
        self.tables, encodings = [], []
        for codes, level_count in zip(level_codes.T, level_counts):
            if level_count <= _MAX_ONE_HOT_LEVELS:
                # Two levels get two indicators too, or an unknown value would equal one of them.
                table = np.eye(level_count + 1, level_count)
                encoding = table[codes]
            else:
                table_rows = np.where(codes < 0, level_count, codes)
                table, encoding = _cross_fit_column(table_rows, level_count, y, weights, folds)
            self.tables.append(table.astype(np.float32))
            encodings.append(encoding.astype(np.float32))
        return encodings

    def write_features(self, level_codes: Array, out: Array) -> None:
        """Write the encodings into the last ``width`` columns of ``out``."""
        _write_encodings(level_codes, *self._packed_tables, out, out.shape[1] - self.width)

    def matches_level_counts(self, level_counts: list[int]) -> bool:
        return [len(table) - 1 for table in self.tables] == level_counts

    @cached_property
    def width(self) -> int:
        """The number of features of all columns together."""
        return sum(table.shape[1] for table in self.tables)

    @cached_property
    def _packed_tables(self) -> _PackedTables:
        flat_tables = [table.ravel() for table in self.tables]
        return _PackedTables(
            values=np.concatenate([np.empty(0, np.float32), *flat_tables]),
            offsets=np.cumsum([0, *map(len, flat_tables)]),
            unknown_rows=np.array([len(table) - 1 for table in self.tables], np.int64),
            widths=np.array([table.shape[1] for table in self.tables], np.int64),
        )


def _cross_fit_column(
    codes: Array, level_count: int, y: Array, weights: Array, folds: Array
) -> tuple[Array, Array]:
    """Return the table and the out-of-fold encoding. The code ``level_count`` means unknown."""
    scores = _compute_target_scores(codes, y, weights)
    scores = scores - np.average(scores, axis=0, weights=weights)
    fold_count, code_count = folds.max() + 1, level_count + 1
    bins = folds * code_count + codes
    # Shape (fold_count, code_count, score_count + 1): weighted sums, and then the total weight.
    fold_sums = np.stack(
        [np.bincount(bins, weights * score, fold_count * code_count) for score in (*scores.T, 1.0)],
        axis=1,
    ).reshape(fold_count, code_count, -1)
    fold_sums[:, level_count] = 0
    total_sums = fold_sums.sum(axis=0)

    def encode_sums(sums: Array, levels: Array) -> Array:
        # Rounded, so that equal levels stay equal after the subtraction of a fold.
        level_weights = sums[:, -1:].clip(0).round(6)
        shrunk_means = (sums[:, :-1] / (level_weights + _PRIOR_WEIGHT)).round(9)
        if level_count > _MAX_ORDINAL_LEVELS:
            return np.hstack([shrunk_means, np.log1p(level_weights)])
        return np.hstack([shrunk_means, levels[:, None]])

    table = encode_sums(total_sums, np.arange(code_count))
    return table, encode_sums(total_sums[codes] - fold_sums[folds, codes], codes)


def _compute_target_scores(codes: Array, y: Array, weights: Array) -> Array:
    """Return the targets to average, of shape (row_count, score_count).

    Many classes are projected on the directions in which the most frequent levels differ most.
    """
    if y.dtype.kind == "f":
        return y[:, None]
    class_count = y.max() + 1
    if class_count == 2:
        return np.eye(2)[y, 1:]
    if class_count <= _MAX_CLASS_SCORES + 1:
        return np.eye(class_count)[y]
    is_frequent = codes < _SVD_LEVEL_COUNT
    bins = codes[is_frequent] * class_count + y[is_frequent]
    counts: Array = np.bincount(bins, weights[is_frequent], _SVD_LEVEL_COUNT * class_count)
    counts = counts.reshape(-1, class_count)
    level_weights = counts.sum(axis=1, keepdims=True)
    expected_counts = level_weights * np.bincount(y, weights) / weights.sum()
    deviations = (counts - expected_counts) / (level_weights + _PRIOR_WEIGHT)
    directions = np.linalg.svd(deviations * np.sqrt(level_weights), full_matrices=False).Vh
    return directions[:_MAX_CLASS_SCORES].T[y]


@noalloc_kernel
def _write_encodings(
    level_codes: Array, table_values: Array, table_offsets: Array, unknown_rows: Array,
    widths: Array, out: Array, first_column: int,
) -> None:  # fmt: skip
    for row in range(len(level_codes)):
        column = first_column
        for index in range(len(widths)):
            code, width = level_codes[row, index], widths[index]
            start = table_offsets[index] + width * (unknown_rows[index] if code < 0 else code)
            for offset in range(width):  # unsigned indices skip Numba's check for negative ones
                out[row, np.uint64(column + offset)] = table_values[np.uint64(start + offset)]
            column += width
