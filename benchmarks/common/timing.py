"""Wall-clock timers. Each takes a function and the arguments to call it with."""

from time import perf_counter

import numpy as np

MIN_RUN_COUNT = 3
SINGLE_RUN_SECONDS = 2


def time_call(function, *arguments):
    """Return the result of one call and its duration in seconds."""
    start = perf_counter()
    result = function(*arguments)
    return result, perf_counter() - start


def measure_best_time(function, *arguments, min_total_seconds=0.3, max_run_count=200):
    """Return the shortest duration, in seconds, of repeated calls.

    Calls repeat at least ``MIN_RUN_COUNT`` times and for ``min_total_seconds``, up to
    ``max_run_count`` times. A first call of ``SINGLE_RUN_SECONDS`` or more is not repeated.
    """
    durations = []
    while len(durations) < max_run_count:
        start = perf_counter()
        function(*arguments)
        durations.append(perf_counter() - start)
        has_enough_runs = len(durations) >= MIN_RUN_COUNT and sum(durations) >= min_total_seconds
        if has_enough_runs or durations[0] >= SINGLE_RUN_SECONDS:
            break
    return min(durations)


def measure_row_latency(predict, queries, row_count=20):
    """Return the median, over the first ``row_count`` queries, of the best time for one row."""

    def predict_row(index):
        return predict(queries[index : index + 1])

    durations = [
        measure_best_time(predict_row, index, min_total_seconds=0.002) for index in range(row_count)
    ]
    return float(np.median(durations))
