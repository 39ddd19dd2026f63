"""The forward pass of an ensemble of multilayer perceptrons with equal layer sizes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from competent._numerics.kernels import simd
from competent._numerics.kernels.jit import noalloc_kernel
from competent._numerics.kernels.linear import (
    SparseRows,
    add_sparse_product,
    apply_packed_weights,
    pack_weights,
)
from competent._numerics.kernels.softmax import softmax_row_inplace
from competent._utils.types import Array

_BLOCK_SIZE = 32  # rows that pass through all layers together, so that activations stay in cache


class NetworkWeights(NamedTuple):
    """One network, in float32."""

    sparse_weights: Array  # (sparse inputs, units of the first layer)
    weights: list[Array]  # for each layer: (dense inputs, units)
    biases: list[Array]  # for each layer: (units,)


class PackedNetworks:
    """Networks with ReLU activations. A network of one layer is a linear model."""

    def __init__(self, networks: Sequence[NetworkWeights]) -> None:
        layers = [
            pack_weights(weights, biases)
            for network in networks
            for weights, biases in zip(network.weights, network.biases)
        ]
        self.packed_weights = simd.copy_aligned(np.concatenate(layers))
        self.layer_starts = np.cumsum([0, *map(len, layers)])
        self.layer_sizes = np.array([len(networks[0].weights[0]), *map(len, networks[0].biases)])
        sparse_weights = [np.ascontiguousarray(network.sparse_weights) for network in networks]
        # These can be large, so those of a single network are not copied.
        self.sparse_weights = (
            sparse_weights[0][None] if len(networks) == 1 else np.stack(sparse_weights)
        )
        self.output_count = int(self.layer_sizes[-1])
        self.buffer_width = simd.pad_width(int(self.layer_sizes.max()), np.float32)

    def __call__(
        self, dense: Array, sparse_rows: SparseRows, rows: Array, apply_softmax: bool = True
    ) -> Array:
        """Return the networks' mean output for ``rows`` of both inputs, of shape (rows, outputs).

        A single output is a regression, and gets no softmax.
        """
        out = np.zeros((len(rows), self.output_count))
        buffers = np.empty((2, min(len(rows), _BLOCK_SIZE), self.buffer_width), np.float32)
        _run_networks(
            dense, *sparse_rows, rows, self.sparse_weights, self.packed_weights, self.layer_starts,
            self.layer_sizes, apply_softmax and self.output_count > 1, buffers, out,
        )  # fmt: skip
        return out


@noalloc_kernel
def _run_networks(
    dense: Array, data: Array, indices: Array, indptr: Array, rows: Array, sparse_weights: Array,
    packed_weights: Array, layer_starts: Array, layer_sizes: Array, apply_softmax: bool,
    buffers: Array, out: Array,
) -> None:  # fmt: skip
    network_count, layer_count, output_count = (
        len(sparse_weights),
        len(layer_sizes) - 1,
        out.shape[1],
    )
    for start in range(0, len(rows), _BLOCK_SIZE):
        block = rows[start : start + _BLOCK_SIZE]
        for network in range(network_count):
            inputs, outputs = buffers[0][: len(block)], buffers[1][: len(block)]
            for row in range(len(block)):
                for column in range(layer_sizes[0]):
                    outputs[row, column] = dense[block[row], column]
            for layer in range(layer_count):
                inputs, outputs = outputs, inputs
                index = network * layer_count + layer
                weights = packed_weights[layer_starts[index] : layer_starts[index + 1]]
                apply_packed_weights(inputs, layer_sizes[layer], weights, outputs)
                if layer == 0:
                    add_sparse_product(
                        data, indices, indptr, block, sparse_weights[network], outputs
                    )
                if layer < layer_count - 1:
                    for row in range(len(block)):
                        for unit in range(0, layer_sizes[layer + 1], simd.get_lane_count(buffers)):
                            rectified = simd.maximum(simd.load(outputs, row, unit), 0)
                            simd.store(outputs, row, unit, rectified)
            for row in range(len(block)):
                if apply_softmax:
                    softmax_row_inplace(outputs, row, output_count)
                for output in range(output_count):
                    out[start + row, output] += outputs[row, output] / network_count
