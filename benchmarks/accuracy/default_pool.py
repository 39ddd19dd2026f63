"""``DynamicClassifier()`` on raw tables, against AutoGluon, skrub and a sparse linear model."""

import numpy as np
import pandas as pd

from benchmarks.common.cache import cache_on_disk
from benchmarks.common.classification_protocol import (
    MIXED_DATASETS,
    PLAIN_DATASETS,
    load_raw_split,
)
from benchmarks.common.definition import Benchmark
from benchmarks.common.metrics import (
    compute_error_ratio,
    compute_geometric_mean,
    compute_log_losses,
    format_worst_ratio,
    get_base_name,
)
from benchmarks.common.peers import run_job
from benchmarks.jobs.default_models import run_classifier

RESULT_SUFFIXES = {"kept out": "", "design": "-design"}
TIME_LIMITS = 2, 5, 15, 45
TIME_LIMIT_DATASETS = ["adult", "satimage", "text/trec6"]
# Row, column and class counts, in pairs that differ tenfold in one of them.
TABLE_SHAPES = [
    (1_000_000, 30, 2),
    (100_000, 30, 2),
    (5000, 30, 500),
    (5000, 30, 50),
    (5000, 3000, 2),
    (5000, 300, 2),
]
QUICK_TABLE_SHAPES = [(5000, 30, 50), (5000, 300, 2)]


@cache_on_disk("tables", ignore=["data_directory"])
def run_peer(peer, data_directory, dataset):
    """Return a peer's test probabilities and the CPU seconds of its fit on one thread."""
    probabilities, seconds = run_job(
        "default_models.run_classifier", peer, data_directory, dataset, environment="autogluon"
    )
    return np.array(probabilities), seconds


def score_result(result, y_test):
    """Score the (probabilities, seconds) that a contender returned."""
    probabilities, seconds = np.array(result[0]), result[1]
    return {
        "error": (probabilities.argmax(axis=1) != y_test).mean(),
        "loss": compute_log_losses(y_test, probabilities).mean(),
        "time": seconds,
    }


def score_contenders(run, datasets, peers):
    """Return one row per data set, with (contender, metric) columns."""
    records = {}
    for dataset in run.limit_cases(datasets, 2):
        results = {peer: run_peer(peer, run.data_directory, dataset) for peer in peers}
        results["ours"] = run_classifier("ours", run.data_directory, dataset)
        y_test = load_raw_split(run.data_directory, dataset).y_test
        record = records[dataset] = {
            (contender, metric): value
            for contender, result in results.items()
            for metric, value in score_result(result, y_test).items()
        }
        print(dataset, *(f"{name} {record[name, 'error']:.4f}" for name in results), flush=True)
    return pd.DataFrame(records).T


def summarize_ratios(ours, peer):
    error_ratios = compute_error_ratio(ours["error"], peer["error"])
    return {
        "Error": compute_geometric_mean(error_ratios),
        "Worst set": format_worst_ratio(error_ratios),
        "Log loss": compute_geometric_mean(ours["loss"] / peer["loss"]),
        "CPU time": compute_geometric_mean(ours["time"] / peer["time"]),
    }


def compare_on_plain_tables(run, group="kept out"):
    scores = score_contenders(run, PLAIN_DATASETS[group], ["autogluon"])
    record = {
        "Sets": f"{len(scores)} {group}",
        **summarize_ratios(scores["ours"], scores["autogluon"]),
        "CPU seconds": f"{compute_geometric_mean(scores['ours']['time']):.1f}",
    }
    run.report("plain-tables" + RESULT_SUFFIXES[group], pd.DataFrame([record]))


def compare_on_mixed_tables(run, group="kept out"):
    scores = score_contenders(run, MIXED_DATASETS[group], ["skrub", "sparse_logistic", "autogluon"])
    best_simple_peer = np.minimum(scores["skrub"], scores["sparse_logistic"])
    baselines = {
        "The better of skrub and the regression": best_simple_peer,
        "AutoGluon": scores["autogluon"],
    }
    records = [
        {"Sets": f"{len(scores)} {group}", "Relative to": title}
        | summarize_ratios(scores["ours"], baseline)
        for title, baseline in baselines.items()
    ]
    run.report("mixed-tables" + RESULT_SUFFIXES[group], pd.DataFrame(records))


def compare_on_design_tables(run):
    """Run the data sets on which to evaluate a change. The manual does not quote them."""
    compare_on_plain_tables(run, "design")
    compare_on_mixed_tables(run, "design")


def vary_time_limit(run):
    records = []
    for dataset in run.limit_cases(TIME_LIMIT_DATASETS, 1):
        y_test = load_raw_split(run.data_directory, dataset).y_test
        record = {"Set": get_base_name(dataset)}
        for time_limit in run.limit_cases(TIME_LIMITS, 2):
            result = run_classifier("ours", run.data_directory, dataset, time_limit=time_limit)
            scores = score_result(result, y_test)
            record[f"{time_limit} s"] = f"{scores['time']:.1f} s, {scores['loss']:.3f}"
        records.append(record)
    run.report("time-limits", pd.DataFrame(records))


def vary_table_size(run):
    """Fit each synthetic table in a new process, so that peak memory is per table."""
    cases = [("mixed", shape) for shape in (QUICK_TABLE_SHAPES if run.is_quick else TABLE_SHAPES)]
    cases.append(("categorical", (300, 100, 2)))
    records = [
        run_job("default_models.measure_table_size", table_type, *shape)
        for table_type, shape in cases
    ]
    run.report("table-sizes", pd.DataFrame(records), 1)


BENCHMARK = Benchmark(
    {
        "plain": compare_on_plain_tables,
        "mixed": compare_on_mixed_tables,
        "limits": vary_time_limit,
        "sizes": vary_table_size,
        "design": compare_on_design_tables,
    },
    thread_limit=1,
)
