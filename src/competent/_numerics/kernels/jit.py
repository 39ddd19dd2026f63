"""The decorators that compile and cache every kernel of this package."""

import zlib
from collections.abc import Callable
from functools import cache, partial, wraps
from pathlib import Path
from types import ModuleType
from typing import Any

import numba

from competent._compat import NUMBA_NO_RUNTIME, enable_kernel_cache, get_python_function

type Kernel = Callable[..., Any]

_IS_JIT_DISABLED = bool(numba.config.DISABLE_JIT)  # type: ignore[attr-defined]
_COMMON_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}


def kernel(function: Kernel) -> Kernel:
    """Compile on the first call, release the GIL, and cache if a directory is writable."""
    return _compile(function, needs_runtime=True)


def noalloc_kernel(function: Kernel) -> Kernel:
    """A ``kernel`` that allocates no array. It compiles faster, and loads faster from the cache."""
    return _compile(function, needs_runtime=False)


def inline_kernel(function: Kernel) -> Kernel:
    """A ``noalloc_kernel`` that is inlined into its callers. Only kernels can call it."""
    return _compile(function, needs_runtime=False, forceinline=True, no_cpython_wrapper=True)


def require_jit() -> None:
    """Raise if Numba's compiler is off. The SIMD intrinsics have no Python implementation."""
    if _IS_JIT_DISABLED:
        raise RuntimeError(
            "NUMBA_DISABLE_JIT is set, but competent's kernels run only when compiled. Unset it "
            "or set NUMBA_DISABLE_JIT=0 before Python starts."
        )


def _compile(function: Kernel, needs_runtime: bool, **options: Any) -> Kernel:
    if _IS_JIT_DISABLED:
        return wraps(function)(lambda *arguments, **keywords: require_jit())
    if not needs_runtime:
        options |= NUMBA_NO_RUNTIME
    dispatcher = numba.njit(function, **_COMMON_OPTIONS, **options)
    enable_kernel_cache(dispatcher, partial(_compute_source_checksums, function), needs_runtime)
    return dispatcher


def _compute_source_checksums(function: Kernel) -> tuple[int, ...]:
    """Numba watches only a kernel's own file, and would miss an edit of a callee in another."""
    return tuple(map(_compute_checksum, sorted(_find_source_files(function))))


def _find_source_files(function: Kernel) -> set[str]:
    """Return the files of ``function`` and of the kernels and intrinsics that it calls."""
    names = function.__code__.co_names
    referenced = [function.__globals__.get(name) for name in names]
    for value in list(referenced):
        if isinstance(value, ModuleType) and value.__name__.startswith("competent."):
            referenced += [vars(value).get(name) for name in names]  # as in simd.load
    callees = filter(None, map(get_python_function, referenced))
    return {function.__code__.co_filename}.union(*map(_find_source_files, callees))


@cache
def _compute_checksum(path: str) -> int:
    return zlib.crc32(Path(path).read_bytes())
