"""Lossless storage of an array in the narrowest dtype that holds its values.

An entry is one ``.npy`` record. If the array was narrowed, an empty array of the original dtype
follows as a second record.
"""

import io
from typing import IO

import numpy as np

from competent._utils.array_specs import require
from competent._utils.types import Array

_NARROW_DTYPES = {"i": ("i1", "u1", "i2", "u2", "i4"), "f": ("f2", "f4")}  # by dtype kind
_MIN_NARROWED_SIZE = 1000  # a smaller array saves too little to pay for a second header


def write_array(stream: IO[bytes], array: Array) -> None:
    narrow_dtype = _find_narrow_dtype(array)
    if narrow_dtype is None:
        np.save(stream, array, allow_pickle=False)
    else:
        np.save(stream, array.astype(narrow_dtype))
        np.save(stream, np.empty(0, array.dtype))


def read_array(data: bytes) -> Array:
    stream = io.BytesIO(data)
    array = np.lib.format.read_array(stream, allow_pickle=False)
    if stream.tell() == len(data):
        return array
    dtype = np.lib.format.read_array(stream, allow_pickle=False).dtype
    require(dtype.kind in _NARROW_DTYPES, f"a narrowed array must be int or float; got {dtype}")
    return array.astype(dtype, casting="safe")


def _find_narrow_dtype(array: Array) -> str | None:
    if array.size < _MIN_NARROWED_SIZE:
        return None
    head = array.flat[:_MIN_NARROWED_SIZE]  # rules most dtypes out without a full pass
    for dtype in _NARROW_DTYPES.get(array.dtype.kind, ()):
        is_narrower = np.dtype(dtype).itemsize < array.itemsize
        if is_narrower and _is_representable(head, dtype) and _is_representable(array, dtype):
            return dtype
    return None


def _is_representable(values: Array, dtype: str) -> bool:
    with np.errstate(all="ignore"):
        return np.array_equal(values.astype(dtype), values, equal_nan=True)
