"""Quantization of a tree ensemble's input, which turns every split into a test of one byte.

A value's bin is the number of its column's bin edges below it; NaN has a last bin of its own. A
*byte feature* maps each bin of one column to an int8, and a row goes right at a split where
``byte & mask > threshold``. This one test covers numeric splits, categorical splits and missing
values, and SIMD applies it to 64 rows at once.
"""

from typing import NamedTuple

import numpy as np

from competent._numerics.kernels import simd
from competent._numerics.kernels.jit import noalloc_kernel
from competent._utils.array_specs import require
from competent._utils.types import Array

MAX_BLOCK_SIZE = 2 * simd.VECTOR_BYTES
"""The number of rows that ``compute_byte_features`` can take."""

_EDGES_PER_BYTE = 255  # the 256 values of a byte distinguish this many edges
_SETS_PER_BYTE = 7  # one bit for each category set; the sign bit would break the signed comparison
_MAX_LOOKUP_BYTES = 200_000_000  # bounds the memory that a model file can make us allocate
# The fields of a row of ``FeatureBins.layout``.
_COLUMN, _FIRST_EDGE, _FIRST_SEARCH_STEP, _FIRST_BYTE, _BIN_COUNT, _FEATURE_COUNT = range(6)


class FeatureBins(NamedTuple):
    edges: Array  # of all columns; those of each are padded with infinity to 2**n - 1 entries
    bin_bytes: Array  # the lookup tables of all byte features, concatenated
    layout: Array  # a row for each input column that a split reads
    split_tests: Array  # (splits, 3): the byte feature, the mask and the threshold

    @property
    def feature_count(self) -> int:
        return int(self.layout[:, _FEATURE_COUNT].sum())


class _EncodedSplits(NamedTuple):
    """Some splits of one column."""

    bin_bytes: Array  # (byte features, bins)
    features: Array  # for each split, a row of ``bin_bytes``
    masks: Array | int
    thresholds: Array | int


def build_feature_bins(
    columns: Array, thresholds: Array, missing_go_left: Array, categories: Array
) -> FeatureBins:
    """The first three arguments have shape (splits,); a NaN threshold marks a categorical split.

    Each row of ``categories`` holds a split and a category code that goes left there.
    """
    split_tests = np.empty((len(columns), 3), np.int64)
    layout, all_edges, all_bytes = [], [np.empty(0)], [np.empty(0, np.int8)]
    edge_count = byte_count = feature_count = 0
    category_rows = _group_indices(columns[categories[:, 0]])
    for column, splits in _group_indices(columns).items():
        code_splits, codes = categories[category_rows.get(column, [])].T
        is_categorical = np.isnan(thresholds[splits])
        numeric, categorical = splits[~is_categorical], splits[is_categorical]
        edges = np.unique(np.concatenate([thresholds[numeric], _compute_code_edges(codes)]))
        bin_count = len(edges) + 2
        max_feature_count = len(categorical) + 2 * (bin_count // _EDGES_PER_BYTE + 1)
        require(
            byte_count + bin_count * max_feature_count <= _MAX_LOOKUP_BYTES,
            f"the distinct splits of the trees need over {_MAX_LOOKUP_BYTES:,} bytes of tables",
        )

        groups = [(numeric, _encode_numeric(edges, thresholds[numeric], missing_go_left[numeric]))]
        if len(categorical):
            code_sets = categorical.searchsorted(code_splits)
            encoded = _encode_categorical(edges, code_sets, codes, missing_go_left[categorical])
            groups.append((categorical, encoded))
        first_feature = feature_count
        for group, encoded in groups:
            split_tests[group, 0] = feature_count + encoded.features
            split_tests[group, 1], split_tests[group, 2] = encoded.masks, encoded.thresholds
            all_bytes.append(encoded.bin_bytes.astype(np.int8).ravel())
            feature_count += len(encoded.bin_bytes)

        search_size = 1 << len(edges).bit_length()
        all_edges += [edges, np.full(search_size - 1 - len(edges), np.inf)]
        added_count = feature_count - first_feature
        layout.append([column, edge_count, search_size // 2, byte_count, bin_count, added_count])
        edge_count += search_size - 1
        byte_count += bin_count * added_count
    layout_matrix = np.array(layout, np.int64).reshape(-1, _FEATURE_COUNT + 1)
    return FeatureBins(
        np.concatenate(all_edges), np.concatenate(all_bytes), layout_matrix, split_tests
    )


@noalloc_kernel
def compute_byte_features(
    block: Array, edges: Array, bin_bytes: Array, layout: Array, out: Array
) -> None:
    """Fill ``out``, of shape (byte features, rows), from the arrays of ``FeatureBins``."""
    values = simd.allocate_on_stack(block, 1, MAX_BLOCK_SIZE)
    bins = simd.allocate_on_stack(np.uint32, 1, MAX_BLOCK_SIZE)
    feature = 0
    for entry in range(len(layout)):
        column, bin_count = np.uint64(layout[entry, _COLUMN]), layout[entry, _BIN_COUNT]
        for row in range(len(block)):
            values[0, row], bins[0, row] = block[row, column], 0
        # A binary search without branches, in which all rows take each step together.
        column_edges, step = edges[layout[entry, _FIRST_EDGE] :], layout[entry, _FIRST_SEARCH_STEP]
        while step:
            for row in range(len(block)):
                is_above = values[0, row] > column_edges[np.uint32(bins[0, row] + step - 1)]
                bins[0, row] += step * is_above
            step //= 2
        for row in range(len(block)):
            is_present = values[0, row] == values[0, row]
            bins[0, row] = bins[0, row] if is_present else bin_count - 1
        for index in range(layout[entry, _FEATURE_COUNT]):
            lookup_table = bin_bytes[layout[entry, _FIRST_BYTE] + index * bin_count :]
            for row in range(len(block)):
                out[feature, row] = lookup_table[bins[0, row]]
            feature += 1


def _group_indices(values: Array) -> dict[int, Array]:
    """Return the indices at which each distinct value occurs."""
    order = np.argsort(values, kind="stable")
    distinct, starts = np.unique(values[order], return_index=True)
    return dict(zip(distinct.tolist(), np.split(order, starts[1:])))


def _compute_code_edges(codes: Array) -> Array:
    """Return the lower and then the upper edges of the values that truncate to these codes."""
    lower_edges = np.where(codes == 0, -1.0, np.nextafter(codes, -np.inf))
    return np.concatenate([lower_edges, np.nextafter(codes + 1, -np.inf)])


def _encode_numeric(edges: Array, thresholds: Array, missing_go_left: Array) -> _EncodedSplits:
    """One byte feature serves a page of 255 edges and one direction for missing values."""
    pages, ranks = np.divmod(edges.searchsorted(thresholds), _EDGES_PER_BYTE)
    feature_keys, features = np.unique(2 * pages + missing_go_left, return_inverse=True)
    feature_pages, sends_missing_left = np.divmod(feature_keys, 2)
    bin_bytes = np.arange(len(edges) + 2) - _EDGES_PER_BYTE * feature_pages[:, None]
    bin_bytes = bin_bytes.clip(0, _EDGES_PER_BYTE)
    bin_bytes[:, -1] = np.where(sends_missing_left, 0, _EDGES_PER_BYTE)
    int8_min = np.iinfo(np.int8).min  # the kernels compare signed bytes
    return _EncodedSplits(bin_bytes + int8_min, features, masks=-1, thresholds=ranks + int8_min)


def _encode_categorical(
    edges: Array, code_sets: Array, codes: Array, missing_go_left: Array
) -> _EncodedSplits:
    """Split ``code_sets[i]`` sends ``codes[i]`` left. Each distinct split gets one bit."""
    bin_count = len(edges) + 2
    goes_right = np.ones((len(missing_go_left), bin_count), bool)
    # A code spans several bins if a numeric split of the same column falls inside it.
    lower_edges, upper_edges = edges.searchsorted(_compute_code_edges(codes)).reshape(2, -1)
    for step in range(1, (upper_edges - lower_edges).max(initial=0) + 1):
        goes_right[code_sets, np.minimum(lower_edges + step, upper_edges)] = False
    goes_right[:, -1] = ~missing_go_left

    bit_by_pattern: dict[bytes, int] = {}
    bits = np.array(
        [bit_by_pattern.setdefault(row.tobytes(), len(bit_by_pattern)) for row in goes_right]
    )
    patterns = goes_right[np.unique(bits, return_index=True)[1]]
    patterns = np.pad(patterns, ((0, -len(patterns) % _SETS_PER_BYTE), (0, 0)))
    packed = np.packbits(patterns.reshape(-1, _SETS_PER_BYTE, bin_count), axis=1, bitorder="little")
    features, bits_in_byte = np.divmod(bits, _SETS_PER_BYTE)
    return _EncodedSplits(packed[:, 0], features, masks=1 << bits_in_byte, thresholds=0)
