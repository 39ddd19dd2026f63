"""Operations that map features to scores: linear maps, trees, networks and kernel expansions.

Each holds the fitted parameters as plain arrays, and packs them for its kernel on first use.
"""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Annotated, Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from competent._data.features.encoder import EncodedTable, FeatureEncoder
from competent._inference.encoded import EncodedFeatures, MatrixName
from competent._inference.graph import Operation, Schedule, UnaryOperation, get_row_indices
from competent._numerics.kernel_ridge import LAPLACE_SMOOTHING
from competent._numerics.kernels import networks as network_kernels
from competent._numerics.kernels.boosted_trees import BoostedTrees, Tree
from competent._numerics.kernels.forest import Forest
from competent._numerics.kernels.jit import noalloc_kernel
from competent._numerics.kernels.landmarks import LandmarkDistances, RadialBasisSum
from competent._numerics.kernels.linear import AffineMap, SparseRows, add_sparse_product
from competent._numerics.kernels.softmax import softmax_inplace
from competent._utils.array_specs import ArraySpec, Dimensions, float32_array, float_array, require
from competent._utils.serializable import Serializable
from competent._utils.types import Array


class Linear(UnaryOperation, type_name="Linear"):
    """The affine map ``x @ slopes + offsets``.

    Parameters
    ----------
    source : Operation
        The operation that gives ``x``.
    slopes : array of shape (source.width, width)
        The coefficients, which must be finite.
    offsets : float or array of shape (width,)
        The intercepts.
    """

    slopes: Annotated[Array, float_array("inputs", "outputs")]
    offsets: Annotated[Array, float_array("outputs", finite=False)]

    def __init__(self, source: Operation, slopes: ArrayLike, offsets: ArrayLike = 0.0) -> None:
        self.source = source
        self.slopes = np.array(slopes, np.float64, order="C")
        self.offsets = np.zeros(self.width) + np.asarray(offsets)

    @property
    def width(self) -> int:
        """The number of columns in the result."""
        return int(self.slopes.shape[1])

    @property
    def _accepts_sparse(self) -> bool:
        return True

    @cached_property
    def _affine_map(self) -> AffineMap:
        return AffineMap(self.slopes, self.offsets)

    def _compute(self, values: Array | SparseRows) -> Array:
        if not isinstance(values, SparseRows):
            return self._affine_map(values)
        row_count = len(values.indptr) - 1
        scores = self.offsets[None].repeat(row_count, axis=0)
        add_sparse_product(*values, np.arange(row_count), np.ascontiguousarray(self.slopes), scores)
        return scores


@dataclass(eq=False, repr=False)
class SquaredDistances(UnaryOperation, type_name="SquaredDistances"):
    """``offsets[k] + sum(weights[:, k] * (x - centers[:, k]) ** 2)`` for each center ``k``."""

    source: Operation
    centers: Annotated[Array, float_array("inputs", "outputs")]
    weights: Annotated[Array, float_array("inputs", "outputs")]
    offsets: Annotated[Array, float_array("outputs", finite=False)]

    @property
    def width(self) -> int:
        return len(self.offsets)

    def _compute(self, values: Array) -> Array:
        scores = self.offsets[None].repeat(len(values), axis=0)
        _add_squared_distances(values, self.centers, self.weights, scores)
        return scores


class Trees(UnaryOperation, type_name="Trees"):
    """The sum of the leaf values that a row reaches. Trees of up to 256 leaves are fastest.

    Parameters
    ----------
    source : Operation
        The operation that gives the columns on which the trees split.
    trees : list of Tree
        The trees, in the order in which their values are added.
    start : array of shape (width,)
        The base scores, before the first tree. If they are float32, so are the sums.
    """

    ensemble: BoostedTrees

    def __init__(self, source: Operation, trees: Sequence[Tree], start: ArrayLike) -> None:
        dtype = np.float32 if getattr(start, "dtype", None) == np.float32 else np.float64
        self.source = source
        self.ensemble = BoostedTrees(trees, np.array(start, dtype))

    @property
    def width(self) -> int:
        """The number of columns in the result."""
        return len(self.ensemble.base_scores)

    def _compute(self, values: Array) -> Array:
        return self.ensemble.predict_scores(values)

    def _compute_softmax(self, values: Array) -> Array:
        return self.ensemble.predict_scores(values, apply_softmax=True)

    def _emit_with_softmax(self, schedule: Schedule, softmax: Operation) -> int:
        return schedule.add_step(softmax, self._compute_softmax, [schedule.get_slot(self.source)])

    def _validate_state(self, dimensions: Dimensions) -> None:
        super()._validate_state(dimensions)
        check_split_columns(self.ensemble.min_column_count, self.source.width)


@dataclass(eq=False, repr=False)
class ForestSum(UnaryOperation, type_name="ForestSum"):
    """The sum of ``leaf_values / divisor`` over the leaves that a row reaches in ``forest``.

    It suits deep trees, whose leaves hold few classes. ``leaf_values`` is float32 or float64.
    """

    source: Operation
    forest: Forest
    leaf_values: Annotated[sparse.csr_array, ArraySpec(None, ("leaves", "outputs"), finite=True)]
    divisor: float = 1.0

    @property
    def width(self) -> int:
        return int(self.leaf_values.shape[1])

    @cached_property
    def _scaled_leaf_values(self) -> SparseRows:
        leaf_values = SparseRows.from_csr(self.leaf_values)
        return leaf_values._replace(data=leaf_values.data.astype(np.float64) / self.divisor)

    def _compute(self, values: Array) -> Array:
        output_count = self.leaf_values.shape[1]
        return self.forest.sum_leaf_values(values, self._scaled_leaf_values, output_count)

    def _get_dimensions(self) -> Dimensions:
        return super()._get_dimensions() | {"leaves": self.forest.leaf_count}

    def _validate_state(self, dimensions: Dimensions) -> None:
        super()._validate_state(dimensions)
        dtype = self.leaf_values.dtype
        require(dtype.kind == "f", f"leaf_values must hold floats; got {dtype}")
        require(0 < self.divisor < np.inf, f"divisor must be finite and > 0; got {self.divisor}")
        check_split_columns(self.forest.min_column_count, self.source.width)


def check_split_columns(min_column_count: int, column_count: int) -> None:
    """Reject trees that would read beyond the ``column_count`` columns of their input."""
    require(
        min_column_count <= column_count,
        f"a tree splits on column {min_column_count - 1}, which is out of range for an input of "
        f"{column_count} columns",
    )


@dataclass(eq=False, repr=False)
class ClassifierSupports(UnaryOperation, type_name="ClassifierSupports"):
    """The supports of a classifier from ``competent.classifiers``, without its input validation."""

    source: Operation
    classifier: Serializable  # its class is defined in a higher layer

    @property
    def _estimator(self) -> Any:
        return self.classifier

    @property
    def width(self) -> int:
        return len(self._estimator.classes_)

    def _compute(self, values: Array) -> Array:
        return np.ascontiguousarray(self._estimator._compute_support(values))

    def _validate_state(self, dimensions: Dimensions) -> None:
        super()._validate_state(dimensions)
        classifier_type = type(self.classifier)
        require(
            hasattr(classifier_type, "_compute_support"),
            f"classifier must be from competent.classifiers; got {classifier_type.__name__}",
        )
        feature_count = self._estimator.n_features_in_
        require(
            feature_count == self.source.width,
            f"classifier must have {self.source.width} features; got {feature_count}",
        )


class _MixedInputModel(Operation):
    """A model whose input is a ``dense`` block of columns beside a ``sparse`` one."""

    dense: Operation
    sparse: Operation

    @property
    def _inputs(self) -> Sequence[Operation]:
        return self.dense, self.sparse

    @abstractmethod
    def _compute(self, dense_values: Array, sparse_values: SparseRows) -> Array: ...

    def _emit(self, schedule: Schedule) -> int:
        slots = [schedule.get_slot(self.dense), schedule.get_slot(self.sparse)]
        return schedule.add_step(self, self._compute, slots)

    def _get_dimensions(self) -> Dimensions:
        return {"dense": self.dense.width, "sparse": self.sparse.width, "outputs": self.width}

    def _validate_state(self, dimensions: Dimensions) -> None:
        require(not self.dense._is_sparse, "dense must be a dense operation; got a sparse one")
        require(self.sparse._is_sparse, "sparse must be a sparse operation; got a dense one")


@dataclass(eq=False, repr=False)
class NetworkWeights(Serializable, type_name="NetworkWeights"):
    """A multilayer perceptron with ReLU activations; with one layer, a linear model.

    ``slopes[i]`` and ``offsets[i]`` are the weights and biases of layer ``i``. ``embedding`` holds
    the first layer's weights for the sparse columns.
    """

    embedding: Annotated[Array, float32_array("sparse", None)]
    slopes: list[Annotated[Array, float32_array(None, None)]]
    offsets: list[Annotated[Array, float32_array(None)]]

    @property
    def layer_widths(self) -> list[int]:
        """The number of outputs of each layer."""
        return [len(biases) for biases in self.offsets]

    def _validate_state(self, dimensions: Dimensions) -> None:
        expected_shapes = list(pairwise([dimensions["dense"], *self.layer_widths]))
        shapes = [weights.shape for weights in self.slopes]
        require(
            shapes == expected_shapes, f"slopes must have shapes {expected_shapes}; got {shapes}"
        )
        require(
            self.embedding.shape[1] == self.layer_widths[0],
            f"embedding must have {self.layer_widths[0]} columns; got {self.embedding.shape[1]}",
        )


@dataclass(eq=False, repr=False)
class NetworkEnsemble(_MixedInputModel, type_name="NetworkEnsemble"):
    """The mean output of ``networks``, which have equal layer widths.

    With ``apply_softmax`` and more than one output, each network's softmax is taken first.
    """

    dense: Operation
    sparse: Operation
    networks: list[NetworkWeights]
    apply_softmax: bool = True

    @classmethod
    def from_encoder(
        cls,
        encoder: FeatureEncoder,
        networks: list[NetworkWeights],
        apply_softmax: bool = True,
        dense_name: MatrixName = "dense",
    ) -> Self:
        """Return the ensemble on the encoder's matrices ``dense_name`` and "sparse"."""
        dense_features = EncodedFeatures(encoder, dense_name)
        return cls(dense_features, EncodedFeatures(encoder, "sparse"), networks, apply_softmax)

    @property
    def width(self) -> int:
        return self.networks[0].layer_widths[-1]

    @cached_property
    def _packed_networks(self) -> network_kernels.PackedNetworks:
        weights = [
            network_kernels.NetworkWeights(network.embedding, network.slopes, network.offsets)
            for network in self.networks
        ]
        return network_kernels.PackedNetworks(weights)

    def _compute(self, dense_values: Array, sparse_values: SparseRows) -> Array:
        rows = get_row_indices(len(dense_values))
        return self._packed_networks(dense_values, sparse_values, rows, self.apply_softmax)

    def _validate_state(self, dimensions: Dimensions) -> None:
        super()._validate_state(dimensions)
        widths = {tuple(network.layer_widths) for network in self.networks}
        require(len(widths) == 1, f"networks must have equal layer widths; got {sorted(widths)}")


@dataclass(eq=False, repr=False)
class Landmarks(Serializable, type_name="Landmarks"):
    """The centers of a kernel expansion.

    ``sparse_cross_terms`` is -2 times the transpose of their sparse columns, so that its product
    with a row is the cross term of their squared distances.
    """

    dense: Annotated[Array, float32_array("landmarks", "dense")]
    sparse_cross_terms: Annotated[sparse.csr_array, float32_array("sparse", "landmarks")]

    @classmethod
    def from_rows(cls, encoded: EncodedTable, rows: Array) -> Self:
        """Return the row indices ``rows`` of ``encoded`` as landmarks."""
        return cls(encoded.dense[rows].astype(np.float32), -2 * encoded.sparse[rows].T.tocsr())

    @cached_property
    def distances(self) -> LandmarkDistances:
        return LandmarkDistances(self.dense, self.sparse_cross_terms)


@dataclass(eq=False, repr=False)
class RadialBasisExpansion(_MixedInputModel, type_name="RadialBasisExpansion"):
    """``K(x, landmarks) @ coefficients + offsets``, with a Gaussian or smoothed Laplace kernel."""

    dense: Operation
    sparse: Operation
    landmarks: Landmarks
    bandwidth: float
    is_gaussian: bool
    coefficients: Annotated[Array, float32_array("landmarks", "outputs")]
    offsets: Annotated[Array, float_array("outputs")]

    @property
    def width(self) -> int:
        return len(self.offsets)

    @cached_property
    def _basis_sum(self) -> RadialBasisSum:
        return RadialBasisSum(
            self.landmarks.distances,
            self.coefficients,
            self.offsets,
            gamma=self.bandwidth**-2,
            smoothing=LAPLACE_SMOOTHING,
            is_laplacian=not self.is_gaussian,
        )

    def _compute(self, dense_values: Array, sparse_values: SparseRows) -> Array:
        return self._basis_sum(dense_values, sparse_values, get_row_indices(len(dense_values)))

    def _compute_softmax(self, dense_values: Array, sparse_values: SparseRows) -> Array:
        scores = self._compute(dense_values, sparse_values)
        softmax_inplace(scores)
        return scores

    def _emit_with_softmax(self, schedule: Schedule, softmax: Operation) -> int:
        slots = [schedule.get_slot(operation) for operation in self._inputs]
        return schedule.add_step(softmax, self._compute_softmax, slots)

    def _get_dimensions(self) -> Dimensions:
        return super()._get_dimensions() | {"landmarks": len(self.coefficients)}

    def _validate_state(self, dimensions: Dimensions) -> None:
        super()._validate_state(dimensions)
        require(
            0 < self.bandwidth < np.inf, f"bandwidth must be finite and > 0; got {self.bandwidth}"
        )


@noalloc_kernel
def _add_squared_distances(values: Array, centers: Array, weights: Array, out: Array) -> None:
    for row in range(len(values)):
        for column in range(values.shape[1]):
            for center in range(out.shape[1]):
                difference = values[row, column] - centers[column, center]
                out[row, center] += weights[column, center] * difference * difference
