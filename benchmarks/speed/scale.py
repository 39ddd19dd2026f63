"""Growth of time and memory with the input size, and start-up time. Requires Linux."""

import os
import subprocess
import sys
import tempfile
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import csv
from sklearn.ensemble import RandomForestClassifier

from benchmarks.common.definition import Benchmark, DataRequirement
from benchmarks.common.timing import measure_best_time, time_call
from competent import METHODS, DynamicClassifier, diversity, load

# A child's peak memory starts at its parent's size, so commands are launched from a small process.
LAUNCHER_SCRIPT = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True, capture_output=True)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024)
"""
FIRST_CALL_SCRIPT = """
from sklearn.datasets import load_wine
from competent import DynamicClassifier
from sklearn.ensemble import RandomForestClassifier
X, y = load_wine(return_X_y=True)
DynamicClassifier(RandomForestClassifier(10), method={method!r}).fit(X, y).predict(X)
"""
BASE_SIZES = {"evidence": 10_000, "queries": 100_000, "features": 8, "members": 10, "classes": 2}
SIZE_CHANGES = [
    {},
    {"evidence": 100_000},
    {"evidence": 1_000_000},
    {"queries": 1_000_000},
    {"features": 80},
    {"members": 100},
    {"members": 100, "queries": 1_000_000},
    {"classes": 20},
    {"evidence": 1_000_000, "queries": 10_000_000},
]
REPEAT_COUNT = 5


def make_data(row_count, feature_count=8, class_count=2, seed=0):
    """Return rows whose classes are quantile bins of a noisy nonlinear score."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(row_count, feature_count))
    score = np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2] + rng.normal(0, 0.3, row_count)
    return X, np.digitize(score, np.quantile(score, np.arange(1, class_count) / class_count))


def make_queries(row_count, feature_count=8):
    return make_data(row_count, feature_count, seed=2)[0]


def fit_forest(tree_count, feature_count=8, class_count=2):
    X, y = make_data(3000, feature_count, class_count, seed=1)
    return RandomForestClassifier(tree_count, max_depth=8, random_state=0).fit(X, y)


def profile_call(function, *arguments):
    """Return the seconds, and the peak traced memory in MB excluding the returned array."""
    tracemalloc.start()
    result, seconds = time_call(function, *arguments)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return seconds, (peak_bytes - getattr(result, "nbytes", 0)) / 2**20


def measure_growth(run):
    records = []
    for method in ("lao", "auto"):
        X, y = make_data(300)  # loads the kernels
        DynamicClassifier(fit_forest(3), method=method, cv="prefit").fit(X, y).predict(X)
        for change in run.limit_cases(SIZE_CHANGES, 1):
            sizes = BASE_SIZES | change
            forest = fit_forest(sizes["members"], sizes["features"], sizes["classes"])
            model = DynamicClassifier(forest, method=method, cv="prefit")
            X, y = make_data(sizes["evidence"], sizes["features"], sizes["classes"])
            queries = make_queries(sizes["queries"], sizes["features"])
            fit_seconds, fit_megabytes = profile_call(model.fit, X, y)
            predict_seconds, predict_megabytes = profile_call(model.predict, queries)
            title = ", ".join(f"{size:,} {name}" for name, size in change.items())
            records.append(
                {
                    "Method": method,
                    "Change": title or "none",
                    "Fit, s": fit_seconds,
                    "Fit, MB": round(fit_megabytes),
                    "Predict, s": predict_seconds,
                    "Predict, MB": round(predict_megabytes),
                }
            )
    run.report("growth", pd.DataFrame(records), 2)


def measure_method_memory(run):
    forest, (X, y), queries = fit_forest(100), make_data(2000), make_queries(100_000)
    peaks = {}
    for method in run.limit_cases(METHODS, 2):
        model = DynamicClassifier(forest, method=method, cv="prefit").fit(X, y)
        model.predict(queries[:50])  # loads the kernels
        _, peaks[method] = profile_call(model.predict, queries)
    worst_method = max(peaks, key=peaks.get)
    run.report(
        "memory",
        f"For 100,000 queries on 100 trees, the median method needs "
        f"{np.median(list(peaks.values())):.0f} MB "
        f"and the hungriest, `{worst_method}`, {peaks[worst_method]:.0f} MB.",
    )


def measure_thread_speedup(run):
    cases = []
    for method, tree_count in [("lao", 10), ("lao", 100), ("auto", 10)]:
        model = DynamicClassifier(fit_forest(tree_count), method=method, cv="prefit")
        cases.append((f"`{method}`, {tree_count} trees", model, 20_000))
    cases.append(("The default model", DynamicClassifier(), 3000))
    speedups, queries = {}, make_queries(100_000)
    for title, model, row_count in run.limit_cases(cases, 1):
        model.fit(*make_data(row_count))
        one_thread = measure_best_time(model.set_params(n_jobs=1).predict, queries)
        two_threads = measure_best_time(model.set_params(n_jobs=2).predict, queries)
        speedups[title] = one_thread / two_threads
    index = pd.Index(["Gain from a second thread"], name="")
    run.report("threads", pd.DataFrame([speedups], index), 2)


def profile_python(*arguments, **variables):
    """Return the seconds and the peak resident MB of a new Python process."""
    command = [sys.executable, "-c", LAUNCHER_SCRIPT, sys.executable, *map(str, arguments)]
    seconds, megabytes = subprocess.check_output(command, env=os.environ | variables).split()
    return float(seconds), float(megabytes)


def profile_cli(*arguments, repeat_count=1):
    """Return the seconds and the peak resident MB of the fastest run of ``competent``."""
    return min(profile_python("-m", "competent", *arguments) for _ in range(repeat_count))


def write_csv(path, row_count):
    """Write labelled rows, and return their feature columns by name."""
    X, y = make_data(row_count)
    columns = {f"c{index}": column.round(4) for index, column in enumerate(X.T)}
    csv.write_csv(pa.table(columns | {"class": y}), path)
    return columns


def profile_commands(run):
    records = {}
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        for method in run.limit_cases(["lao", "auto"], 1):
            script, kernel_cache = FIRST_CALL_SCRIPT.format(method=method), str(directory / method)
            for state in ("empty", "filled"):
                title = f"Import, fit and predict `{method}`, kernel cache {state}"
                records[title] = profile_python("-c", script, NUMBA_CACHE_DIR=kernel_cache)
        records["`competent --help`"] = profile_cli("--help", repeat_count=REPEAT_COUNT)

        model_path, input_path = directory / "model", directory / "input.csv"
        write_csv(input_path, 5000)
        options = "--target class --pool fast --method lao".split()
        profile_cli("fit", input_path, *options, "-o", model_path)
        predict = ["predict", model_path, input_path, "--output", directory / "output.csv"]
        write_csv(input_path, 1)
        records["`competent predict`, one row, fast pool, `lao`"] = profile_cli(
            *predict, repeat_count=REPEAT_COUNT
        )
        if not run.is_quick:
            columns = write_csv(input_path, 10_000_000)
            records["`competent predict`, ten million rows, the same"] = profile_cli(*predict)
            seconds = measure_best_time(load(model_path).decide, pd.DataFrame(columns))
            records["`decide` on those rows in memory"] = seconds, np.nan
    run.report("commands", pd.DataFrame(records, ["Seconds", "Peak MB"]).T.rename_axis("Job"), 2)


def time_pairwise_diversity(run):
    row_count = 1000 if run.is_quick else 100_000
    is_correct = np.random.default_rng(0).integers(0, 4, (row_count, 1000), np.uint8) > 0
    seconds = measure_best_time(diversity.pairwise, is_correct, "q")
    run.report("pairs", f"All pairs of 1,000 members on {row_count:,} rows take {seconds:.2f} s.")


BENCHMARK = Benchmark(
    {
        "threads": measure_thread_speedup,
        "commands": profile_commands,
        "pairs": time_pairwise_diversity,
        "growth": measure_growth,
        "memory": measure_method_memory,
    },
    DataRequirement.UNUSED,
    thread_limit=1,
)
