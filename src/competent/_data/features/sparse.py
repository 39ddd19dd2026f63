"""The sparse feature matrix: an indicator for each level, then each text column's TF-IDF.

An output row concatenates one *segment* for each discrete column and each text column. The
segments of levels and of known category names are precomputed; other texts are vectorized on
demand, once for each distinct text.
"""

import numpy as np
from scipy import linalg

from competent._data.features.text import TextEncoder, factorize_column_texts
from competent._data.schema import Schema
from competent._data.table import Table
from competent._numerics.kernels.jit import noalloc_kernel
from competent._numerics.kernels.linear import SparseRows
from competent._utils.types import Array

_INDICATOR_VALUE = 0.7  # about 1 / sqrt(2): two different levels are one standard deviation apart
_MAX_PRECOMPUTED_NAMES = 5000  # bounds the latency of the first prediction
_NO_SEGMENT, _PENDING_SEGMENT = -1, -2


class SparseFeatureBuilder:
    """Assembles the sparse features of a table.

    Attributes
    ----------
    svd_components : array of shape (feature_count, component_count)
        Maps the sparse features to the SVD components of all text columns.
    """

    def __init__(
        self, schema: Schema, level_offsets: Array, text_encoders: list[TextEncoder]
    ) -> None:
        self._level_offsets, self._text_encoders = level_offsets, text_encoders
        level_count = int(level_offsets[-1])
        term_counts = [encoder.vectorizer.term_count for encoder in text_encoders]
        self._term_offsets = np.cumsum([level_count, *term_counts]).tolist()

        indptr = np.arange(level_count + 1, dtype=np.int32)
        indicators = np.full(level_count, _INDICATOR_VALUE, np.float32)
        blocks = [SparseRows(indicators, indptr[:-1], indptr)]
        for text_index, encoder in enumerate(text_encoders):
            names = schema.categories.get(encoder.column, [])
            names = names if len(names) <= _MAX_PRECOMPUTED_NAMES else []
            blocks.append(self._vectorize_texts(text_index, [str(name) for name in names]))
        self._segments = SparseRows.vstack(blocks)
        self._text_columns = np.array([encoder.column for encoder in text_encoders], np.int64)
        # The names of text column i are the segments from _name_offsets[i] to _name_offsets[i + 1].
        self._name_offsets = np.cumsum([len(block.indptr) - 1 for block in blocks])

        components = [encoder.svd_components for encoder in text_encoders]
        block_diagonal = linalg.block_diag(np.empty((level_count, 0)), *components)
        self.svd_components = np.ascontiguousarray(block_diagonal, np.float32)

    def transform(self, table: Table, values: Array, level_codes: Array) -> SparseRows:
        """Return float32 features. ``values`` are the table's, with calendar features."""
        row_count, discrete_count = level_codes.shape
        indptr = np.zeros(row_count + 1, np.int32)
        if not discrete_count and not self._text_encoders:
            return SparseRows(self._segments.data, self._segments.indices, indptr)
        segment_ids = np.empty((row_count, discrete_count + len(self._text_encoders)), np.int64)
        entry_count, pending_count = _select_segments(
            values, level_codes, self._level_offsets, self._text_columns, self._name_offsets,
            self._segments.indptr, segment_ids,
        )  # fmt: skip
        new_segments = self._segments  # a placeholder of the right type, which is not read
        if pending_count:
            text_segment_ids = segment_ids[:, discrete_count:]
            new_segments, new_entry_count = self._resolve_pending(table, text_segment_ids)
            entry_count += new_entry_count
        data, indices = np.empty(entry_count, np.float32), np.empty(entry_count, np.int32)
        _concatenate_segments(segment_ids, *self._segments, *new_segments, data, indices, indptr)
        return SparseRows(data, indices, indptr)

    def _resolve_pending(self, table: Table, segment_ids: Array) -> tuple[SparseRows, int]:
        """Vectorize the pending texts, and number their segments after the precomputed ones.

        Updates ``segment_ids``. Returns the new segments, and how many entries they add to rows.
        """
        blocks, next_id, entry_count = [], self._name_offsets[-1], 0
        for text_index, encoder in enumerate(self._text_encoders):
            rows = (segment_ids[:, text_index] == _PENDING_SEGMENT).nonzero()[0]
            if not len(rows):
                continue
            pending = table if len(rows) == table.row_count else table.take(rows)
            text_indices, texts = factorize_column_texts(pending, encoder.column)
            block = self._vectorize_texts(text_index, texts)
            blocks.append(block)
            segment_ids[rows, text_index] = next_id + text_indices
            next_id += len(texts)
            entry_count += (block.indptr[1:] - block.indptr[:-1])[text_indices].sum()
        return SparseRows.vstack(blocks), entry_count

    def _vectorize_texts(self, text_index: int, texts: list[str]) -> SparseRows:
        data, indices, indptr = self._text_encoders[text_index].vectorizer.transform(texts)
        return SparseRows(data, indices + self._term_offsets[text_index], indptr)


@noalloc_kernel
def _select_segments(
    values: Array, level_codes: Array, level_offsets: Array, text_columns: Array,
    name_offsets: Array, segment_indptr: Array, segment_ids: Array,
) -> tuple[int, int]:  # fmt: skip
    """Fill ``segment_ids``; return the count of precomputed entries, and that of pending texts."""
    entry_count = pending_count = 0
    discrete_count = level_codes.shape[1]
    for row in range(len(values)):
        for index in range(discrete_count):
            level = level_codes[row, index]
            segment_ids[row, index] = _NO_SEGMENT if level < 0 else level_offsets[index] + level
            entry_count += level >= 0
        for index in range(len(text_columns)):
            code, segment = values[row, text_columns[index]], _NO_SEGMENT
            if 0 <= code < name_offsets[index + 1] - name_offsets[index]:
                segment = name_offsets[index] + int(code)
                entry_count += segment_indptr[segment + 1] - segment_indptr[segment]
            elif not np.isnan(code):
                segment = _PENDING_SEGMENT
                pending_count += 1
            segment_ids[row, discrete_count + index] = segment
    return entry_count, pending_count


@noalloc_kernel
def _concatenate_segments(
    segment_ids: Array, stored_data: Array, stored_indices: Array, stored_indptr: Array,
    new_data: Array, new_indices: Array, new_indptr: Array, data: Array, indices: Array,
    indptr: Array,
) -> None:  # fmt: skip
    entry_count, stored_count = np.int64(0), len(stored_indptr) - 1
    for row in range(len(segment_ids)):
        for index in range(segment_ids.shape[1]):
            segment = segment_ids[row, index]
            if segment >= stored_count:
                segment -= stored_count
                entry_count = _copy_segment(
                    new_data, new_indices, new_indptr, segment, data, indices, entry_count
                )
            elif segment >= 0:
                entry_count = _copy_segment(
                    stored_data, stored_indices, stored_indptr, segment, data, indices, entry_count
                )
        indptr[row + 1] = entry_count


@noalloc_kernel
def _copy_segment(
    source_data: Array, source_indices: Array, source_indptr: Array, segment: int, data: Array,
    indices: Array, offset: int,
) -> int:  # fmt: skip
    """Copy one CSR row to ``offset``, and return the offset after it."""
    entry = np.int64(source_indptr[segment])
    while entry < source_indptr[segment + 1]:
        data[offset], indices[offset] = source_data[entry], source_indices[entry]
        entry += 1
        offset += 1
    return offset
