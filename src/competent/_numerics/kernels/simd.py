"""Portable SIMD vectors for kernels. This is the only module that emits LLVM instructions.

A vector has 64 bytes unless it comes from a ``*_wide`` function; LLVM splits it into the registers
of the host processor. Explicit vectors keep sums in registers and fix the order of additions,
whereas an auto-vectorized loop may add in another order for a short batch than for a long one.

The functions up to ``count_trailing_zeros`` can be called only in kernels. Elementwise functions
broadcast scalar arguments. A ``like`` argument is an array that supplies the element type.
"""

from collections.abc import Callable
from math import factorial, log
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.extending import models, register_model
from numpy.typing import DTypeLike

from competent._compat import get_llvm_value, import_numba_cgutils
from competent._utils.types import Array

VECTOR_BYTES = 64
"""One cache line, and one AVX-512 register."""

_cgutils = import_numba_cgutils()
_intrinsic: Any = extending.intrinsic  # kernels call the result without the typing context
_INT32 = ir.IntType(32)
# ln 2 as a sum. The first term has few significant bits, so its integer multiples are exact.
_LN_2_TERMS = 0.693145751953125, 1.4286068203094173e-06


class _Vector(types.Type):
    def __init__(self, dtype: Any, lane_count: int | None = None) -> None:
        self.dtype = dtype
        self.lane_count = lane_count or 8 * VECTOR_BYTES // dtype.bitwidth
        super().__init__(f"Vector({dtype} x {self.lane_count})")


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector_type: _Vector) -> None:
        element_type = manager.lookup(vector_type.dtype).get_value_type()
        super().__init__(manager, vector_type, ir.VectorType(element_type, vector_type.lane_count))


# Memory


@_intrinsic
def load(_: object, matrix: Any, row: Any, column: Any) -> Any:
    """Load the vector that starts at ``matrix[row, column]``. The matrix must be in C order."""
    signature = _Vector(matrix.dtype)(matrix, types.intp, types.intp)
    return (signature, _emit_load) if matrix.layout == "C" else None


@_intrinsic(prefer_literal=True)
def load_wide(_: object, matrix: Any, row: Any, column: Any, lane_count: Any) -> Any:
    """Like ``load``, for a constant number of lanes."""
    if matrix.layout != "C" or not isinstance(lane_count, types.IntegerLiteral):
        return None
    vector_type = _Vector(matrix.dtype, lane_count.literal_value)
    return vector_type(matrix, types.intp, types.intp, lane_count), _emit_load


@_intrinsic
def store(_: object, matrix: Any, row: Any, column: Any, vector: Any) -> Any:
    """Store a vector from ``matrix[row, column]`` on. The matrix must be in C order."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer = _emit_pointer(context, builder, matrix, vector, *arguments[:3])
        builder.store(arguments[3], pointer, align=1)

    if matrix.layout != "C" or vector.dtype != matrix.dtype:
        return None
    return types.void(matrix, types.intp, types.intp, vector), generate


@_intrinsic
def zeros(_: object, like: Any) -> Any:
    return _Vector(like.dtype)(like), _emit_zeros


@_intrinsic(prefer_literal=True)
def zeros_wide(_: object, like: Any, lane_count: Any) -> Any:
    if not isinstance(lane_count, types.IntegerLiteral):
        return None
    return _Vector(like.dtype, lane_count.literal_value)(like, lane_count), _emit_zeros


@_intrinsic
def get_lane_count(_: object, like: Any) -> Any:
    """Return the number of elements in 64 bytes, as a compile-time constant."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return context.get_constant(types.intp, _Vector(like.dtype).lane_count)

    return types.intp(like), generate


@_intrinsic(prefer_literal=True)
def allocate_on_stack(_: object, like: Any, row_count: Any, column_count: Any) -> Any:
    """Return an uninitialized matrix of a constant shape. ``like`` may also be a scalar type."""
    if not isinstance(row_count, types.Literal) or not isinstance(column_count, types.Literal):
        return None
    matrix_type, item_size = types.Array(like.dtype, 2, "C"), like.dtype.bitwidth // 8
    height, width = row_count.literal_value, column_count.literal_value

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = _cgutils.alloca_once(builder, context.get_data_type(like.dtype), height * width)
        data.align = VECTOR_BYTES
        shape = [context.get_constant(types.intp, size) for size in (height, width)]
        strides = [context.get_constant(types.intp, size * item_size) for size in (width, 1)]
        matrix = context.make_array(matrix_type)(context, builder)
        context.populate_array(
            matrix, data=data, shape=shape, strides=strides, itemsize=item_size, meminfo=None
        )
        return get_llvm_value(matrix)

    return matrix_type(like, row_count, column_count), generate


def _emit_load(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    matrix_type, vector_type = signature.args[0], signature.return_type
    pointer = _emit_pointer(context, builder, matrix_type, vector_type, *arguments[:3])
    return builder.load(pointer, align=1)


def _emit_zeros(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return context.get_value_type(signature.return_type)(None)


def _emit_pointer(
    context: Any, builder: Any, matrix_type: Any, vector_type: _Vector,
    matrix: Any, row: Any, column: Any,
) -> Any:  # fmt: skip
    fields = context.make_array(matrix_type)(context, builder, matrix)
    height, width = _cgutils.unpack_tuple(builder, fields.shape)
    if context.enable_boundscheck:
        last_column = builder.add(column, column.type(vector_type.lane_count - 1))
        _cgutils.do_boundscheck(context, builder, row, height)
        _cgutils.do_boundscheck(context, builder, last_column, width)
    first_element = builder.gep(fields.data, [builder.add(builder.mul(row, width), column)])
    return builder.bitcast(first_element, context.get_value_type(vector_type).as_pointer())


# Elementwise operations. Each decorated function emits the instructions for LLVM vectors.


def _elementwise(emit: Callable[..., Any]) -> Any:
    """Make an intrinsic whose arguments and result all have the type of its first vector."""

    def resolve_types(_: object, *argument_types: Any) -> Any:
        vector_type = next(item for item in argument_types if isinstance(item, _Vector))

        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            values = _cgutils.unpack_tuple(builder, arguments[0])
            vectors = [
                _emit_broadcast(context, builder, value, value_type, vector_type)
                for value, value_type in zip(values, argument_types)
            ]
            return emit(builder, *vectors)

        return vector_type(types.StarArgTuple.from_types(argument_types)), generate

    return _intrinsic(resolve_types)


def _emit_broadcast(
    context: Any, builder: Any, value: Any, value_type: Any, vector_type: _Vector
) -> Any:
    if value_type == vector_type:
        return value
    scalar = context.cast(builder, value, value_type, vector_type.dtype)
    vector = builder.insert_element(context.get_value_type(vector_type)(None), scalar, _INT32(0))
    all_from_lane_0 = ir.VectorType(_INT32, vector_type.lane_count)(None)
    return builder.shuffle_vector(vector, vector, all_from_lane_0)


def _emit_llvm_call(builder: Any, name: str, *vectors: Any) -> Any:
    vector_type = vectors[0].type
    full_name = f"llvm.{name}.v{vector_type.count}{vector_type.element.intrinsic_name}"
    signature = ir.FunctionType(vector_type, [vector_type] * len(vectors))
    function = _cgutils.get_or_insert_function(builder.module, signature, full_name)
    return builder.call(function, vectors)


def _emit_minimum(builder: Any, left: Any, right: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", left, right), right, left)


@_elementwise
def add(builder: Any, left: Any, right: Any) -> Any:
    is_integer = isinstance(left.type.element, ir.IntType)
    return builder.add(left, right) if is_integer else builder.fadd(left, right)


subtract = _elementwise(ir.IRBuilder.fsub)
multiply = _elementwise(ir.IRBuilder.fmul)
minimum = _elementwise(_emit_minimum)
bitwise_and = _elementwise(ir.IRBuilder.and_)


@_elementwise
def maximum(builder: Any, left: Any, right: Any) -> Any:
    """A NaN in ``left`` is kept, and a NaN in ``right`` is ignored."""
    return builder.select(builder.fcmp_ordered("<", left, right), right, left)


@_elementwise
def multiply_add(builder: Any, left: Any, right: Any, addend: Any) -> Any:
    """``left * right + addend``, fused where the processor can."""
    return _emit_llvm_call(builder, "fmuladd", left, right, addend)


@_elementwise
def absolute(builder: Any, vector: Any) -> Any:
    return _emit_llvm_call(builder, "fabs", vector)


@_elementwise
def sqrt(builder: Any, vector: Any) -> Any:
    return _emit_llvm_call(builder, "sqrt", vector)


@_elementwise
def exp(builder: Any, x: Any) -> Any:
    """``exp(x)`` for x <= 0, as ``2**n * exp(r)`` with a Taylor series for ``|r| <= ln(2) / 2``.

    This is Cody and Waite's range reduction. Results near the underflow limit become 0.
    """
    is_float32 = x.type.element == ir.FloatType()
    limits = np.finfo(np.float32 if is_float32 else np.float64)
    integer_type = ir.VectorType(ir.IntType(limits.bits), x.type.count)

    def make_constant(value: float, vector_type: Any = x.type) -> Any:
        return vector_type([value] * vector_type.count)

    # Adding this constant rounds to an integer, and leaves the biased exponent n in the low bits.
    rounding_constant = make_constant(1.5 * 2.0**limits.nmant + limits.maxexp - 1)
    shifted = _emit_llvm_call(builder, "fmuladd", x, make_constant(1 / log(2)), rounding_constant)
    exponent, remainder = builder.fsub(shifted, rounding_constant), x
    for term in _LN_2_TERMS:
        remainder = _emit_llvm_call(builder, "fmuladd", exponent, make_constant(-term), remainder)

    degree = 6 if is_float32 else 12  # the first omitted term is about the machine epsilon
    series = make_constant(1 / factorial(degree))
    for power in reversed(range(degree)):
        coefficient = make_constant(1 / factorial(power))
        series = _emit_llvm_call(builder, "fmuladd", series, remainder, coefficient)

    mantissa_bits = make_constant(int(limits.nmant), integer_type)
    scale_bits = builder.shl(builder.bitcast(shifted, integer_type), mantissa_bits)
    underflows = builder.fcmp_ordered("<", x, make_constant(0.9 * log(limits.tiny)))
    scale = builder.select(underflows, make_constant(0.0), builder.bitcast(scale_bits, x.type))
    return builder.fmul(builder.select(underflows, make_constant(0.0), series), scale)


@_elementwise
def equal(builder: Any, left: Any, right: Any) -> Any:
    """For integers: all bits set in the lanes where ``left == right``, and 0 in the others."""
    return builder.sext(builder.icmp_signed("==", left, right), left.type)


@_elementwise
def greater(builder: Any, left: Any, right: Any) -> Any:
    """Like ``equal``, for ``left > right`` between signed integers."""
    return builder.sext(builder.icmp_signed(">", left, right), left.type)


@_elementwise
def multiply_add_pairs(builder: Any, left: Any, right: Any, addend: Any) -> Any:
    """Read each int32 lane as two int16, and add both products to ``addend`` (``pmaddwd``)."""
    count = 2 * addend.type.count
    narrow_type, wide_type = ir.VectorType(ir.IntType(16), count), ir.VectorType(_INT32, count)
    products = builder.mul(
        builder.sext(builder.bitcast(left, narrow_type), wide_type),
        builder.sext(builder.bitcast(right, narrow_type), wide_type),
    )
    even = builder.shuffle_vector(products, products, addend.type([*range(0, count, 2)]))
    odd = builder.shuffle_vector(products, products, addend.type([*range(1, count, 2)]))
    return builder.add(addend, builder.add(even, odd))


@_intrinsic
def to_float32(_: object, vector: Any) -> Any:
    """Convert a vector of int32."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.sitofp(arguments[0], context.get_value_type(signature.return_type))

    return _Vector(types.float32, vector.lane_count)(vector), generate


# From vectors to scalars


def _reduction(emit: Callable[..., Any]) -> Any:
    """Make an intrinsic that combines the two halves of a vector until one lane is left."""

    def resolve_types(_: object, vector: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            value, count = arguments[0], vector.lane_count
            while count := count // 2:
                index_type = ir.VectorType(_INT32, count)
                low = builder.shuffle_vector(value, value, index_type([*range(count)]))
                high = builder.shuffle_vector(value, value, index_type([*range(count, 2 * count)]))
                value = emit(builder, low, high)
            return builder.extract_element(value, _INT32(0))

        return vector.dtype(vector), generate

    return _intrinsic(resolve_types)


reduce_sum = _reduction(ir.IRBuilder.fadd)
reduce_min = _reduction(_emit_minimum)


@_intrinsic
def mask_at_most(_: object, vector: Any, limit: Any) -> Any:
    """Return an int64 whose bit ``i`` is set if ``vector[i] <= limit``."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        limits = _emit_broadcast(context, builder, arguments[1], limit, vector)
        is_within = builder.fcmp_ordered("<=", arguments[0], limits)
        mask = builder.bitcast(is_within, ir.IntType(vector.lane_count))
        return builder.zext(mask, ir.IntType(64))

    return types.int64(vector, limit), generate


@_intrinsic
def count_trailing_zeros(_: object, mask: Any) -> Any:
    """Return the index of the lowest set bit of an integer, in that integer's type."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], ir.IntType(1)(0))

    return mask(mask), generate


# Preparing arrays in Python


def pad_width(width: int, dtype: DTypeLike) -> int:
    """Round a number of elements up to whole vectors."""
    return width + -width % (VECTOR_BYTES // np.dtype(dtype).itemsize)


def copy_aligned(array: Array) -> Array:
    """Return a copy in C order that starts on a cache line."""
    buffer = np.empty(array.nbytes + VECTOR_BYTES, np.uint8)
    start = -buffer.ctypes.data % VECTOR_BYTES
    aligned = buffer[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    aligned[...] = array
    return aligned
