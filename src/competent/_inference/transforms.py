"""Operations that select, scale and encode columns."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.special import expit

from competent._inference.graph import Operation, Schedule, UnaryOperation, UnsupportedInputError
from competent._inference.inputs import FIRST_CATEGORY_CODE, MISSING_CODE, UNKNOWN_CODE
from competent._numerics.kernels.jit import noalloc_kernel
from competent._numerics.kernels.linear import SparseRows
from competent._numerics.kernels.lookup import binary_search
from competent._numerics.kernels.softmax import softmax
from competent._numerics.scores import encode_one_hot, normalize_with_ties
from competent._utils.array_specs import (
    Dimensions,
    bool_array,
    float_array,
    index_array,
    is_strictly_increasing,
    require,
)
from competent._utils.types import Array

# They give NaN or infinity outside their domain, for which NumPy's warnings are suppressed.
_NUMPY_FUNCTIONS: dict[str, Callable[[Array], Array]] = {
    "absolute": np.absolute,
    "cos": np.cos,
    "exp": np.exp,
    "floor": np.floor,
    "log": np.log,
    "log1p": np.log1p,
    "sin": np.sin,
    "single": lambda values: values.astype(np.float32).astype(np.float64),
    "sqrt": np.sqrt,
    "square": np.square,
    "tanh": np.tanh,
}
_FUNCTIONS: dict[str, Callable[[Array], Array]] = _NUMPY_FUNCTIONS | {
    "gap": lambda values: np.isnan(values).astype(np.float64),
    "logistic": expit,
    "positive": lambda values: np.heaviside(values, 0),
    "relu": lambda values: np.maximum(values, 0),
    "shares": normalize_with_ties,
    "softmax": softmax,
    "vote": lambda scores: encode_one_hot(scores.argmax(axis=1), scores.shape[1]) * 1.0,
}

# The rows of Scale.terms.
CENTER, DIVISOR, FACTOR, OFFSET, LOW, HIGH, FILL_VALUE = range(7)


@dataclass(eq=False, repr=False)
class Take(UnaryOperation, type_name="Take"):
    """The ``columns`` of ``source``. The result is dense even if ``source`` is sparse."""

    source: Operation
    columns: Annotated[Array, index_array(None, upper_bound="inputs")]

    @property
    def width(self) -> int:
        return len(self.columns)

    @property
    def _accepts_sparse(self) -> bool:
        return True

    def _compute(self, values: Array | SparseRows) -> Array:
        if isinstance(values, SparseRows):
            return values.to_csr(self.source.width)[:, self.columns].toarray(order="C")
        return values.take(self.columns, axis=1)


@dataclass(eq=False, repr=False)
class Join(Operation, type_name="Join"):
    """The results of several operations, concatenated along the columns.

    Parameters
    ----------
    sources : list of Operation
        The operations, from left to right.
    """

    sources: list[Operation]

    @property
    def width(self) -> int:
        """The number of columns in the result."""
        return sum(source.width for source in self.sources)

    @property
    def _inputs(self) -> Sequence[Operation]:
        return self.sources

    def _emit(self, schedule: Schedule) -> int:
        slots = [schedule.get_slot(source) for source in self.sources]
        return schedule.add_step(self, _concatenate_columns, slots)

    def _validate_state(self, dimensions: Dimensions) -> None:
        has_sparse_source = any(source._is_sparse for source in self.sources)
        require(not has_sparse_source, "sources must be dense; got a sparse one")


def _concatenate_columns(*matrices: Array) -> Array:
    return np.concatenate(matrices, axis=1)


class Scale(UnaryOperation, type_name="Scale"):
    """``(x - centre) / divisor * factor + offset``, clipped to ``[low, high]``.

    Parameters
    ----------
    source : Operation
        The operation that gives ``x``.
    centre, divisor, factor, offset, low, high : float or array of shape (width,)
        Applied in this order, so that a converter can reproduce its estimator's rounding.
    gap : float or array of shape (width,)
        The fill value: the result where ``x`` is missing (NaN).
    """

    terms: Annotated[Array, float_array(7, "inputs", finite=False)]

    def __init__(
        self,
        source: Operation,
        centre: ArrayLike = 0.0,
        divisor: ArrayLike = 1.0,
        factor: ArrayLike = 1.0,
        offset: ArrayLike = 0.0,
        low: ArrayLike = -np.inf,
        high: ArrayLike = np.inf,
        gap: ArrayLike = np.nan,
    ) -> None:
        terms = centre, divisor, factor, offset, low, high, gap
        self.source = source
        self.terms = np.empty((len(terms), source.width))
        for index, term in enumerate(terms):
            self.terms[index] = term

    @property
    def _is_affine(self) -> bool:
        """Whether it neither clips nor fills."""
        is_unbounded = np.isinf(self.terms[LOW : HIGH + 1]).all()
        return bool(is_unbounded and np.isnan(self.terms[FILL_VALUE]).all())

    @cached_property
    def _is_sparse(self) -> bool:
        return self.source._is_sparse and self._is_affine and not self.terms[[CENTER, OFFSET]].any()

    def _compute(self, values: Array | SparseRows) -> Array | SparseRows:
        if isinstance(values, SparseRows):
            divisors, factors = self.terms[DIVISOR : FACTOR + 1].take(values.indices, axis=1)
            return values._replace(data=values.data / divisors * factors)
        result = np.empty(values.shape)
        _scale_columns(values, self.terms, result)
        return result


@dataclass(eq=False, repr=False)
class MaskRange(UnaryOperation, type_name="MaskRange"):
    """NaN in place of each value in ``[low, high]``. A column whose bounds are NaN is unchanged."""

    source: Operation
    low: Annotated[Array, float_array("inputs", finite=False)]
    high: Annotated[Array, float_array("inputs", finite=False)]

    def _compute(self, values: Array) -> Array:
        return np.where((self.low <= values) & (values <= self.high), np.nan, values)


@dataclass(eq=False, repr=False)
class Apply(UnaryOperation, type_name="Apply"):
    """An elementwise function, or a function from each row's scores to probabilities.

    Parameters
    ----------
    source : Operation
        The operation that gives the values.
    function : str
        Elementwise: "absolute", "cos", "exp", "floor", "log", "log1p", "logistic", "relu", "sin",
        "sqrt", "square", "tanh", "single" (round to float32), "gap" (1 where a value is missing)
        or "positive" (1 where a value is above 0). By row: "softmax", "shares" (divide by the
        sum) or "vote" (the one-hot encoding of the first maximum).
    """

    source: Operation
    function: str

    @cached_property
    def _is_sparse(self) -> bool:
        return self.function == "positive" and self.source._is_sparse

    def _emit(self, schedule: Schedule) -> int:
        if self.function == "softmax":
            fused_slot = self.source._emit_with_softmax(schedule, self)
            if fused_slot is not None:
                return fused_slot
        return super()._emit(schedule)

    def _compute(self, values: Array | SparseRows) -> Array | SparseRows:
        function = _FUNCTIONS[self.function]
        if isinstance(values, SparseRows):
            return values._replace(data=function(values.data))
        if self.function in _NUMPY_FUNCTIONS:
            with np.errstate(all="ignore"):
                return function(values)
        return function(values)

    def _validate_state(self, dimensions: Dimensions) -> None:
        super()._validate_state(dimensions)
        require(
            self.function in _FUNCTIONS,
            f"function must be one of {sorted(_FUNCTIONS)}; got {self.function!r}",
        )
        require(self.width > 0, "source must have at least 1 column; got 0")


@dataclass(eq=False, repr=False)
class MatchCategories(UnaryOperation, type_name="MatchCategories"):
    """Numeric columns as category codes. ``categories`` has a sorted array for each column."""

    source: Operation
    categories: list[Annotated[Array, float_array(None)]]

    @cached_property
    def _packed_categories(self) -> tuple[Array, Array]:
        """All categories in one array, and the offset of each column's."""
        return np.concatenate(self.categories), np.cumsum([0, *map(len, self.categories)])

    def _compute(self, values: Array) -> Array:
        categories, column_offsets = self._packed_categories
        codes = np.empty(values.shape)
        _match_categories(values, categories, column_offsets, codes)
        return codes

    def _validate_state(self, dimensions: Dimensions) -> None:
        super()._validate_state(dimensions)
        require(
            len(self.categories) == self.width,
            f"categories must have {self.width} arrays, one for each column; "
            f"got {len(self.categories)}",
        )
        are_sorted = all(map(is_strictly_increasing, self.categories))
        require(are_sorted, "categories must be strictly increasing in each column")


class Lookup(UnaryOperation, type_name="Lookup"):
    """An embedding lookup for each column of category codes, with the results concatenated.

    ``tables[j]`` has one row for each code of column ``j``. ``is_rejected[j]`` marks the codes on
    which the estimator raises an error. The tables are stored as one block-diagonal matrix,
    ``embeddings``, in which those of column ``j`` start at row ``column_offsets[j]``.
    """

    column_offsets: Annotated[Array, index_array(None, upper_bound=None)]
    embeddings: Annotated[sparse.csr_array, float_array("codes", None, finite=False)]
    is_rejected: Annotated[Array, bool_array("codes")]

    def __init__(
        self, source: Operation, tables: Sequence[Any], is_rejected: Sequence[Array]
    ) -> None:
        self.source = source
        self.is_rejected = np.concatenate(is_rejected)
        self.column_offsets = np.cumsum([0, *map(len, is_rejected)])
        blocks = [sparse.coo_array(table) for table in tables]
        self.embeddings = sparse.block_diag(blocks, "csr", np.float64)

    @property
    def width(self) -> int:
        return int(self.embeddings.shape[1])

    @cached_property
    def _embedding_rows(self) -> SparseRows:
        return SparseRows.from_csr(self.embeddings)

    def _compute(self, codes: Array) -> Array:
        result = np.zeros((len(codes), self.embeddings.shape[1]))
        if not _look_up_embeddings(
            codes, self.column_offsets, self.is_rejected, *self._embedding_rows, result
        ):
            raise UnsupportedInputError
        return result

    def _validate_state(self, dimensions: Dimensions) -> None:
        super()._validate_state(dimensions)
        offsets, code_count = self.column_offsets, len(self.is_rejected)
        require(
            len(offsets) == self.source.width + 1
            and is_strictly_increasing(offsets)
            and offsets[-1] == code_count,
            f"column_offsets must be {self.source.width + 1} increasing values that end at "
            f"{code_count}; got {offsets}",
        )


@noalloc_kernel
def _scale_columns(values: Array, terms: Array, out: Array) -> None:
    for row in range(len(values)):
        for column in range(values.shape[1]):
            value = (values[row, column] - terms[CENTER, column]) / terms[DIVISOR, column]
            value = value * terms[FACTOR, column] + terms[OFFSET, column]
            clipped = min(max(value, terms[LOW, column]), terms[HIGH, column])
            is_missing = value != value
            out[row, column] = terms[FILL_VALUE, column] if is_missing else clipped


@noalloc_kernel
def _match_categories(values: Array, categories: Array, column_offsets: Array, out: Array) -> None:
    for row in range(len(values)):
        for column in range(values.shape[1]):
            value, start = values[row, column], column_offsets[column]
            index = binary_search(categories, start, column_offsets[column + 1], value)
            is_missing = value != value
            unmatched_code = MISSING_CODE if is_missing else UNKNOWN_CODE
            out[row, column] = unmatched_code if index < 0 else FIRST_CATEGORY_CODE + index - start


@noalloc_kernel
def _look_up_embeddings(
    codes: Array,
    column_offsets: Array,
    is_rejected: Array,
    data: Array,
    indices: Array,
    indptr: Array,
    out: Array,
) -> bool:
    """Copy rows of a CSR matrix to ``out``. Return False at a rejected or out-of-range code."""
    for row in range(len(codes)):
        for column in range(codes.shape[1]):
            if not 0 <= codes[row, column] < column_offsets[column + 1] - column_offsets[column]:
                return False
            embedding_row = column_offsets[column] + int(codes[row, column])
            if is_rejected[embedding_row]:
                return False
            for entry in range(indptr[embedding_row], indptr[embedding_row + 1]):
                out[row, indices[entry]] = data[entry]
    return True
