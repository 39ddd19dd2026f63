"""Dense and sparse matrix products in which a row's result does not depend on its batch.

BLAS chooses its order of additions by the shape of the batch. Here the weights are packed into
panels one vector wide, as in Goto and van de Geijn (2008), and every output adds its terms in the
order of the input columns.
"""

from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from competent._numerics.kernels import simd
from competent._numerics.kernels.jit import noalloc_kernel
from competent._utils.types import Array

_SEGMENT_SIZE = 512  # input columns at a time: four rows of them take 16 kB, within the L1 cache
_MAX_LANE_COUNT = simd.VECTOR_BYTES // 4  # of float32


class SparseRows(NamedTuple):
    """The arrays of a CSR matrix. SciPy's constructor takes longer than predicting one row."""

    data: Array
    indices: Array
    indptr: Array

    @classmethod
    def from_csr(cls, matrix: sparse.csr_array) -> Self:
        """Indices become int32, so that each kernel is compiled for one index type."""
        indices = matrix.indices.astype(np.int32, copy=False)
        return cls(matrix.data, indices, matrix.indptr.astype(np.int32, copy=False))

    @classmethod
    def vstack(cls, blocks: list[SparseRows]) -> SparseRows:
        if len(blocks) == 1:
            return blocks[0]
        data, indices, indptrs = zip(*blocks)
        indptr = np.concatenate([[0], *map(np.diff, indptrs)]).cumsum(dtype=np.int32)
        return cls(np.concatenate(data), np.concatenate(indices), indptr)

    def to_csr(self, column_count: int) -> sparse.csr_array:
        return sparse.csr_array(tuple(self), shape=(len(self.indptr) - 1, column_count))


class AffineMap:
    """``inputs @ weights + biases``, in the precision of ``weights``."""

    def __init__(self, weights: Array, biases: Array | float = 0.0) -> None:
        self.input_count, self.output_count = weights.shape
        self.packed_weights = pack_weights(weights, biases)

    def __call__(self, inputs: Array) -> Array:
        out = np.empty((len(inputs), self.output_count), self.packed_weights.dtype)
        apply_packed_weights(inputs, self.input_count, self.packed_weights, out)
        return out


def pack_weights(weights: Array, biases: Array | float) -> Array:
    """Pack weights of shape (inputs, outputs) into shape (panels * (inputs + 1), lanes).

    A panel covers one vector of outputs: a row for each input, and then a row of biases.
    """
    input_count, output_count = weights.shape
    lane_count = simd.pad_width(1, weights.dtype)
    padded = np.zeros((input_count + 1, simd.pad_width(output_count, weights.dtype)), weights.dtype)
    padded[:-1, :output_count] = weights
    padded[-1, :output_count] = biases
    panels = padded.reshape(input_count + 1, -1, lane_count).transpose(1, 0, 2)
    return simd.copy_aligned(panels).reshape(-1, lane_count)


@noalloc_kernel
def apply_packed_weights(inputs: Array, input_count: int, packed: Array, out: Array) -> None:
    """``out = inputs[:, :input_count] @ weights + biases``, for the result of ``pack_weights``.

    Four rows share each load of the weights; a shorter last block repeats its last row. Columns
    that are 0 in all four rows are skipped, which pays for one-hot inputs and after a ReLU.
    """
    lane_count, panel_height = simd.get_lane_count(packed), input_count + 1
    panel_count = len(packed) // panel_height
    full_panel_count = min(out.shape[1] // lane_count, panel_count)
    last_row = len(inputs) - 1
    segment = simd.allocate_on_stack(packed, 4, _SEGMENT_SIZE)
    nonzero_columns = simd.allocate_on_stack(np.uint32, 1, _SEGMENT_SIZE)
    # The sums of the last panel, if it is wider than what is left of ``out``.
    overhang = simd.allocate_on_stack(packed, 4, _MAX_LANE_COUNT)

    for row0 in range(0, len(inputs), 4):
        row1, row2, row3 = min(row0 + 1, last_row), min(row0 + 2, last_row), min(row0 + 3, last_row)
        block_out = out[row0:]
        for start in range(0, max(input_count, 1), _SEGMENT_SIZE):
            # Copy the segment, and list its nonzero columns by way of bit masks, with no branch.
            nonzero_count, segment_size = 0, min(_SEGMENT_SIZE, input_count - start)
            for offset in range(0, segment_size, 64):
                nonzero_mask = np.uint64(0)
                for bit in range(np.uint64(min(64, segment_size - offset))):
                    index, column = np.uint64(offset) + bit, np.uint64(start + offset) + bit
                    x0, x1 = inputs[row0, column], inputs[row1, column]
                    x2, x3 = inputs[row2, column], inputs[row3, column]
                    segment[0, index], segment[1, index] = x0, x1
                    segment[2, index], segment[3, index] = x2, x3
                    nonzero_mask |= np.uint64((x0 != 0) | (x1 != 0) | (x2 != 0) | (x3 != 0)) << bit
                while nonzero_mask:
                    bit = simd.count_trailing_zeros(nonzero_mask)
                    nonzero_columns[0, nonzero_count] = np.uint64(offset) + bit
                    nonzero_count += 1
                    nonzero_mask &= nonzero_mask - np.uint64(1)

            # A block of one row gets its four independent sums from four panels instead.
            next_panel = 0
            while row0 == last_row and next_panel + 4 <= full_panel_count:
                top, output = next_panel * panel_height, next_panel * lane_count
                if start:
                    sum0 = simd.load(block_out, 0, output)
                    sum1 = simd.load(block_out, 0, output + lane_count)
                    sum2 = simd.load(block_out, 0, output + 2 * lane_count)
                    sum3 = simd.load(block_out, 0, output + 3 * lane_count)
                else:
                    bias_row = top + input_count
                    sum0 = simd.load(packed, bias_row, 0)
                    sum1 = simd.load(packed, bias_row + panel_height, 0)
                    sum2 = simd.load(packed, bias_row + 2 * panel_height, 0)
                    sum3 = simd.load(packed, bias_row + 3 * panel_height, 0)
                for position in range(nonzero_count):
                    nonzero = nonzero_columns[0, position]
                    row, x = top + start + nonzero, segment[0, nonzero]
                    sum0 = simd.multiply_add(simd.load(packed, row, 0), x, sum0)
                    sum1 = simd.multiply_add(simd.load(packed, row + panel_height, 0), x, sum1)
                    sum2 = simd.multiply_add(simd.load(packed, row + 2 * panel_height, 0), x, sum2)
                    sum3 = simd.multiply_add(simd.load(packed, row + 3 * panel_height, 0), x, sum3)
                simd.store(block_out, 0, output, sum0)
                simd.store(block_out, 0, output + lane_count, sum1)
                simd.store(block_out, 0, output + 2 * lane_count, sum2)
                simd.store(block_out, 0, output + 3 * lane_count, sum3)
                next_panel += 4

            for panel in range(next_panel, panel_count):
                is_full = panel < full_panel_count
                top, output = panel * panel_height, panel * lane_count * is_full
                sums = block_out if is_full else overhang
                if start:
                    sum0 = simd.load(sums, 0, output)
                    sum1 = simd.load(sums, row1 - row0, output)
                    sum2 = simd.load(sums, row2 - row0, output)
                    sum3 = simd.load(sums, row3 - row0, output)
                else:
                    sum0 = sum1 = sum2 = sum3 = simd.load(packed, top + input_count, 0)
                for position in range(nonzero_count):
                    nonzero = nonzero_columns[0, position]
                    weights = simd.load(packed, top + start + nonzero, 0)
                    sum0 = simd.multiply_add(weights, segment[0, nonzero], sum0)
                    sum1 = simd.multiply_add(weights, segment[1, nonzero], sum1)
                    sum2 = simd.multiply_add(weights, segment[2, nonzero], sum2)
                    sum3 = simd.multiply_add(weights, segment[3, nonzero], sum3)
                simd.store(sums, 0, output, sum0)
                simd.store(sums, row1 - row0, output, sum1)
                simd.store(sums, row2 - row0, output, sum2)
                simd.store(sums, row3 - row0, output, sum3)

        if full_panel_count < panel_count:
            first_output = full_panel_count * lane_count
            for row in range(row3 - row0 + 1):
                for output in range(first_output, out.shape[1]):
                    out[row0 + row, output] = overhang[row, output - first_output]


@noalloc_kernel
def add_scaled_row(factor: float, matrix: Array, row: int, out: Array, out_row: int) -> None:
    """``out[out_row, :width] += factor * matrix[row]``, where ``width`` is that of ``matrix``."""
    width, lane_count = matrix.shape[1], simd.get_lane_count(out)
    for column in range(0, width - lane_count + 1, lane_count):
        values, total = simd.load(matrix, row, column), simd.load(out, out_row, column)
        simd.store(out, out_row, column, simd.multiply_add(values, factor, total))
    column = width - width % lane_count
    while column < width:
        out[out_row, column] += factor * matrix[row, column]
        column += 1


@noalloc_kernel
def add_sparse_product(
    data: Array, indices: Array, indptr: Array, rows: Array, weights: Array, out: Array
) -> None:
    """``out += matrix[rows] @ weights``, for the arrays of a CSR matrix."""
    for out_row in range(len(rows)):
        for entry in range(indptr[rows[out_row]], indptr[rows[out_row] + 1]):
            add_scaled_row(data[entry], weights, np.int64(indices[entry]), out, out_row)
