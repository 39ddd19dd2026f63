"""Operations that read the matrices of a preset pool's ``FeatureEncoder``.

At prediction they encode the input table, once for all members. During training the encoded table
exists already, and ``predict_encoded`` evaluates a graph on some of its rows.
"""

from abc import abstractmethod
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter
from typing import Any, Literal, NamedTuple

import numpy as np

from competent._data.features.encoder import EncodedTable, FeatureEncoder
from competent._data.features.target_encoding import TargetEncoder
from competent._data.table import Table
from competent._inference.graph import (
    InferenceGraph,
    Operation,
    SourceOperation,
    sort_topologically,
)
from competent._numerics.kernels.jit import noalloc_kernel
from competent._numerics.kernels.linear import SparseRows
from competent._utils.array_specs import Dimensions, require
from competent._utils.parallel import map_chunks
from competent._utils.types import Array

type MatrixName = Literal["dense", "unclipped", "sparse", "one_hot", "max_abs"]

_NO_FEATURES = np.empty((0, 0))


class _MatrixSpec(NamedTuple):
    get_matrix: Callable[[EncodedTable], Any]
    width_name: str  # a key of FeatureEncoder.widths
    is_sparse: bool


_MATRIX_SPECS: dict[MatrixName, _MatrixSpec] = {
    "dense": _MatrixSpec(attrgetter("dense"), "dense", is_sparse=False),
    "unclipped": _MatrixSpec(attrgetter("unclipped"), "dense", is_sparse=False),
    "sparse": _MatrixSpec(attrgetter("sparse_rows"), "sparse", is_sparse=True),
    "one_hot": _MatrixSpec(attrgetter("one_hot_features"), "one_hot", is_sparse=False),
    "max_abs": _MatrixSpec(attrgetter("max_abs_features"), "max_abs", is_sparse=True),
}


class EncoderSource(SourceOperation):
    """A matrix that is taken or assembled from the output of ``encoder``."""

    encoder: FeatureEncoder

    @abstractmethod
    def select_rows(self, encoded: EncodedTable, rows: Array) -> Array | SparseRows:
        """Return the result for the row indices ``rows`` of ``encoded``."""

    def _compute(self, table: Table) -> Array | SparseRows:
        if table.schema is not self.encoder.schema:
            table = Table.from_schema(table, self.encoder.schema)
        encoded = self.encoder.transform(table)
        return self.select_rows(encoded, encoded.all_rows)


@dataclass(eq=False, repr=False)
class EncodedFeatures(EncoderSource, type_name="EncodedFeatures"):
    """The matrix ``name`` of an ``EncodedTable``."""

    encoder: FeatureEncoder
    name: MatrixName

    @property
    def width(self) -> int:
        return self.encoder.widths[_MATRIX_SPECS[self.name].width_name]

    @property
    def _is_sparse(self) -> bool:
        return _MATRIX_SPECS[self.name].is_sparse

    def select_rows(self, encoded: EncodedTable, rows: Array) -> Array | SparseRows:
        matrix = _MATRIX_SPECS[self.name].get_matrix(encoded)
        if rows is encoded.all_rows:
            return matrix
        return _take_sparse_rows(matrix, rows) if self._is_sparse else matrix[rows]


@dataclass(eq=False, repr=False)
class TreeFeatures(EncoderSource, type_name="TreeFeatures"):
    """The input of trees: tree features, PCA features if ``uses_pca``, and target encodings."""

    encoder: FeatureEncoder
    target_encoder: TargetEncoder
    uses_pca: bool

    @cached_property
    def width(self) -> int:
        widths = self.encoder.widths
        pca_width = widths["pca"] if self.uses_pca else 0
        # A tree cannot be fitted without columns, so it then gets one column of zeros.
        return max(widths["tree"] + pca_width + self.target_encoder.width, 1)

    def select_rows(self, encoded: EncodedTable, rows: Array) -> Array:
        matrix = self._copy_numeric_features(encoded, rows, np.float64)
        if self.target_encoder.tables:
            codes = encoded.level_codes if rows is encoded.all_rows else encoded.level_codes[rows]
            self.target_encoder.write_features(codes, matrix)
        return matrix

    def build_training_matrix(
        self, encoded: EncodedTable, rows: Array, target_encodings: Sequence[Array]
    ) -> Array:
        """Return the float32 matrix for ``rows``, with their out-of-fold ``target_encodings``."""
        matrix = self._copy_numeric_features(encoded, rows, np.float32)
        if target_encodings:
            matrix[:, -self.target_encoder.width :] = np.hstack(target_encodings)
        return matrix

    def _copy_numeric_features(self, encoded: EncodedTable, rows: Array, dtype: type) -> Array:
        matrix: Array = np.zeros((len(rows), self.width), dtype)
        pca_features = encoded.pca_features if self.uses_pca else _NO_FEATURES
        _copy_features(encoded.tree_features, pca_features, rows, matrix)
        return matrix

    def _validate_state(self, dimensions: Dimensions) -> None:
        level_counts = self.encoder.level_counts
        require(
            self.target_encoder.matches_level_counts(level_counts),
            f"target_encoder must have tables for the encoder's level counts {level_counts}",
        )


def predict_encoded(operation: Operation, encoded: EncodedTable, rows: Array) -> Array:
    """Evaluate ``operation`` on the row indices ``rows`` of ``encoded``.

    Every source of the graph must be an ``EncoderSource``. The shape is (len(rows), width).
    """
    graph = InferenceGraph.from_operation(operation)
    sources = [node for node in sort_topologically([operation]) if isinstance(node, EncoderSource)]

    def predict_chunk(chunk: slice) -> Array:
        cache: dict[Hashable, Any] = {
            source: source.select_rows(encoded, rows[chunk]) for source in sources
        }
        return graph.schedule.run(None, cache)[0]

    return map_chunks(predict_chunk, len(rows), graph.chunk_size)


def _take_sparse_rows(matrix: SparseRows, rows: Array) -> SparseRows:
    starts = matrix.indptr[rows]
    entry_counts = matrix.indptr[rows + 1] - starts
    indptr = np.zeros(len(rows) + 1, np.int32)
    np.cumsum(entry_counts, out=indptr[1:])
    entries = np.repeat(starts - indptr[:-1], entry_counts) + np.arange(indptr[-1])
    return SparseRows(matrix.data[entries], matrix.indices[entries], indptr)


@noalloc_kernel
def _copy_features(tree_features: Array, pca_features: Array, rows: Array, out: Array) -> None:
    tree_width = tree_features.shape[1]
    for index in range(len(rows)):
        for column in range(tree_width):
            out[index, column] = tree_features[rows[index], column]
        for column in range(pca_features.shape[1]):
            # Rounded as in the training matrix, so that a row takes the same branches.
            value = np.float32(pca_features[rows[index], column])
            out[index, np.uint64(tree_width + column)] = value
