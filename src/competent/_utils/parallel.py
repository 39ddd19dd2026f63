"""Running a function over chunks of rows, optionally on threads, and joining its results.

A *row-wise result* is an array with one entry for each row on its first axis, None, or a tuple or
NamedTuple of row-wise results.
"""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from math import ceil
from typing import Any

import numpy as np
from joblib import effective_n_jobs
from sklearn import config_context, get_config
from threadpoolctl import ThreadpoolController

from competent._utils.progress import track_progress
from competent._utils.types import Array, RowIndexer, require_not_none

_CHUNK_VALUE_COUNT = 2**21  # 16 MB in each of a chunk's few working arrays
_MIN_CHUNK_SIZE, _MAX_CHUNK_SIZE = 16, 16384
_MIN_ROWS_PER_THREAD = 256  # a smaller batch is not worth splitting

_blas_limit_lock = threading.Lock()
_get_threadpool_controller = cache(ThreadpoolController)


def get_chunk_size(values_per_row: int) -> int:
    """Return how many rows to process at once if each needs ``values_per_row`` floats."""
    chunk_size = _CHUNK_VALUE_COUNT // max(values_per_row, 1)
    return min(max(chunk_size, _MIN_CHUNK_SIZE), _MAX_CHUNK_SIZE)


def map_arrays(function: Callable[..., Any], result: Any, *others: Any) -> Any:
    """Apply ``function`` to each array of a row-wise result, and its peers in ``others``."""
    if result is None:
        return None
    if not isinstance(result, tuple):
        return function(result, *others)
    fields = [map_arrays(function, *peers) for peers in zip(result, *others)]
    return getattr(type(result), "_make", tuple)(fields)


def take_result_rows[Result](result: Result, rows: RowIndexer) -> Result:
    """Return some rows of a row-wise result."""
    return map_arrays(lambda array: array[rows], result)


class RowCollector[Result]:
    """Assembles one row-wise result from parts of equal structure. Threads may write at once."""

    def __init__(self, row_count: int) -> None:
        self._row_count = row_count
        self._result: Result | None = None
        self._allocation_lock = threading.Lock()

    @property
    def result(self) -> Result:
        return require_not_none(self._result)

    def write(self, rows: RowIndexer, part: Result) -> None:
        """Copy ``part`` into ``rows``. The first part determines the dtypes and shapes."""

        def allocate(array: Array) -> Array:
            return np.empty((self._row_count, *array.shape[1:]), array.dtype)

        with self._allocation_lock:
            if self._result is None:
                self._result = map_arrays(allocate, part)
        map_arrays(lambda target, source: target.__setitem__(rows, source), self._result, part)


def map_chunks[Result](
    function: Callable[[slice], Result], row_count: int, chunk_size: int, n_jobs: int | None = None
) -> Result:
    """Call ``function`` on slices of at most ``chunk_size`` rows, and join its row-wise results."""
    thread_count = _count_threads(n_jobs)
    if thread_count > 1:
        # Equal chunks, at least two for each thread.
        chunks_per_thread = max(ceil(row_count / (chunk_size * thread_count)), 2)
        balanced_size = ceil(row_count / (chunks_per_thread * thread_count))
        chunk_size = min(chunk_size, max(balanced_size, _MIN_ROWS_PER_THREAD))
    if row_count <= chunk_size:
        return function(slice(0, row_count))
    collector = RowCollector[Result](row_count)

    def process_chunk(start: int) -> None:
        rows = slice(start, min(start + chunk_size, row_count))
        collector.write(rows, function(rows))

    starts = range(0, row_count, chunk_size)
    completions = map_threads(process_chunk, starts, thread_count)
    for _ in track_progress(completions, "Scoring rows", len(starts)):
        pass
    return collector.result


def map_threads[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item], n_jobs: int | None
) -> Iterator[Result]:
    """``map`` on threads that exist for this call only, so that forking stays safe."""
    thread_count = _count_threads(n_jobs)
    if thread_count == 1:
        yield from map(function, items)
        return
    sklearn_config = get_config()  # thread-local, so new threads would lose it

    def call_with_config(item: Item) -> Result:
        with config_context(**sklearn_config):
            return function(item)

    with limit_blas_threads(), ThreadPoolExecutor(thread_count) as executor:
        yield from executor.map(call_with_config, items)


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Run BLAS on one thread."""
    # The limit is global, so only the first of several concurrent callers sets and restores it.
    if not _blas_limit_lock.acquire(blocking=False):
        yield
        return
    try:
        with _get_threadpool_controller().limit(limits=1, user_api="blas"):
            yield
    finally:
        _blas_limit_lock.release()


def _count_threads(n_jobs: int | None) -> int:
    return 1 if n_jobs is None else effective_n_jobs(n_jobs)
