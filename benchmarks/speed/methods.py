"""Speed of the methods against DESlib and deskit, including the members' time."""

import os
from copy import deepcopy
from time import perf_counter

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from benchmarks.common.definition import Benchmark
from benchmarks.common.deskit_adapter import (
    DESKIT_CLASS_NAMES,
    DESKIT_PRESETS,
    LITERATURE_METHODS,
    make_deskit_classifier,
    predict_deskit_inputs,
)
from benchmarks.common.metrics import compute_geometric_mean
from benchmarks.common.peers import run_deslib_job
from benchmarks.common.speed_protocol import (
    DATA_SHAPES,
    MAGIC_SHAPE,
    PEER_LATENCY_ROW_COUNT,
    POOL_NAMES,
    QUERY_COUNT,
    SMALLEST_SHAPE,
    Timings,
    load_workload,
    predict_member_probabilities,
)
from benchmarks.common.timing import measure_best_time, measure_row_latency
from competent import METHODS, DynamicClassifier, Selector

# The slowest peers take minutes per workload, so the literature's methods get 4 of the 24.
LITERATURE_WORKLOADS = [
    (SMALLEST_SHAPE, "10 trees"),
    (SMALLEST_SHAPE, "100 trees"),
    (MAGIC_SHAPE, "mixed"),
    (MAGIC_SHAPE, "50 linear"),
]
MAX_NARROW_FEATURE_COUNT = 32


def time_deskit(method, preset, workload):
    members, X, y, queries = workload
    start = perf_counter()
    model = make_deskit_classifier(method, preset)
    model.fit(X, y, predict_deskit_inputs(method, members, X))
    fit_seconds = perf_counter() - start

    def predict(rows):
        return model.predict(rows, predict_deskit_inputs(method, members, rows))

    return Timings(
        fit=fit_seconds,
        batch_row=measure_best_time(predict, queries) / len(queries),
        single_row=measure_row_latency(predict, queries, PEER_LATENCY_ROW_COUNT),
    )


def time_method(method, workload, thread_count=1):
    members, X, y, queries = workload
    model = DynamicClassifier(members, method=method, cv="prefit", n_jobs=thread_count)
    return Timings(
        fit=measure_best_time(model.fit, X, y, max_run_count=3),
        batch_row=measure_best_time(model.predict, queries) / len(queries),
        single_row=measure_row_latency(model.predict, queries),
    )


def compute_speedups(ours, peer_timings):
    """Return our speedups over whichever peer configuration is fastest in each measurement."""

    def compute_total(timings):
        return timings.fit + timings.batch_row * QUERY_COUNT

    best = Timings(*np.min(peer_timings, axis=0))
    return {
        "fit": best.fit / ours.fit,
        "batch": best.batch_row / ours.batch_row,
        "single": best.single_row / ours.single_row,
        "total": min(map(compute_total, peer_timings)) / compute_total(ours),
        "peer single us": best.single_row * 1e6,
    }


def time_workloads(data_directory, workloads, methods, thread_count=1):
    """Return one row per (shape, pool name) and method, with our times and our speedups."""
    records = []
    for shape, pool_name in workloads:
        workload = load_workload(data_directory, shape, pool_name)
        deslib_timings = run_deslib_job(
            "time_methods", data_directory, shape, pool_name, methods, thread_count
        )
        with threadpool_limits(thread_count):
            for method in methods:
                peer_timings = deslib_timings.get(method, [])
                if method in DESKIT_CLASS_NAMES:
                    peer_timings += [
                        time_deskit(method, preset, workload) for preset in DESKIT_PRESETS
                    ]
                ours = time_method(method, workload, thread_count)
                record = {
                    "data": f"{shape.dataset} {shape.evidence_row_count:,} x {shape.feature_count}",
                    "features": shape.feature_count,
                    "pool": pool_name,
                    "method": method,
                    "us": ours.batch_row * 1e6,
                    "single us": ours.single_row * 1e6,
                }
                if peer_timings:
                    record |= compute_speedups(ours, peer_timings)
                records.append(record)
                print(record, flush=True)
    return pd.DataFrame(records)


def format_speedups(speedups):
    """Format the geometric mean and the minimum, or nothing if a quick run had no such case."""
    if speedups.empty:
        return ""
    return f"{compute_geometric_mean(speedups):.1f} ({min(speedups):.1f})"


def summarize_speedups(table):
    is_narrow, is_mixed = table["features"] <= MAX_NARROW_FEATURE_COUNT, table["pool"] == "mixed"
    return {
        "Batch, up to 32 features": format_speedups(table["batch"][is_narrow]),
        "Batch, 200 features": format_speedups(table["batch"][~is_narrow]),
        "Single row, trees or linear": format_speedups(table["single"][~is_mixed]),
        "Single row, mixed pool": format_speedups(table["single"][is_mixed]),
    }


def time_core_methods(run):
    workloads = [(shape, pool_name) for shape in DATA_SHAPES for pool_name in POOL_NAMES]
    methods = ["lao", "lca", "las", "cs", "cwm", "auto"]
    table = time_workloads(run.data_directory, run.limit_cases(workloads, 1), methods)
    # No peer has an equivalent of auto, so it is compared with their fastest method, lao.
    is_lao, is_auto = table["method"] == "lao", table["method"] == "auto"
    for speedup_column, time_column in [("batch", "us"), ("single", "single us")]:
        peer_times = (table[speedup_column] * table[time_column])[is_lao].to_numpy()
        table.loc[is_auto, speedup_column] = peer_times / table[time_column][is_auto]
    run.save_measurements("core", table)
    records = [
        {"Method": method, **summarize_speedups(rows)}
        for method, rows in table.dropna(subset="batch").groupby("method", sort=False)
    ]
    run.report("speed", pd.DataFrame(records))

    lao = table[is_lao].set_index(["data", "pool"])
    entries = lao["us"].map("{:.1f} µs".format) + lao["batch"].map(", {:.1f}x".format)
    run.report("speed-cells", entries.unstack(sort=False).rename_axis(index="Evidence"))

    narrow = table[table["features"] <= MAX_NARROW_FEATURE_COUNT]
    times = narrow.pivot(index=["data", "pool"], columns="method", values="us")
    ratios = times.div(times["lao"], axis=0).drop(columns=["lao", "lca", "auto"])
    summary = {"Geometric mean": ratios.apply(compute_geometric_mean), "Worst cell": ratios.max()}
    run.report("speed-relative", pd.DataFrame(summary).rename_axis("Batch time / lao's"), 2)


def time_on_all_cores(run):
    workloads = [
        (shape, pool_name)
        for shape in DATA_SHAPES
        if shape.feature_count <= MAX_NARROW_FEATURE_COUNT
        for pool_name in ("10 trees", "100 trees")
    ]
    workloads = run.limit_cases(workloads, 1)
    table = time_workloads(run.data_directory, workloads, ["lao", "lca"], os.cpu_count())
    speedups = table.groupby("method")["batch"].agg(format_speedups).rename_axis("Method")
    run.report("speed-all-cores", speedups.to_frame("Batch, all cores"))


def time_literature_methods(run):
    methods = run.limit_cases(["lao+mcb", *LITERATURE_METHODS], 3)
    table = time_workloads(run.data_directory, run.limit_cases(LITERATURE_WORKLOADS, 1), methods)
    run.save_measurements("literature", table)
    titles = {"batch": "Batch", "single": "Single row", "fit": "Fit", "total": "Fit and predict"}
    speedups = table.groupby("method", sort=False)[list(titles)].agg(format_speedups)
    run.report("speed-literature", speedups.rename(columns=titles).rename_axis("Method"))


def time_single_row_calls(method, workload):
    """Return the microseconds for one row through each interface."""
    members, X, y, queries = workload
    columns = [f"c{index}" for index in range(X.shape[1])]
    frame_members = deepcopy(members)
    for member in frame_members:
        member.feature_names_in_ = np.array(columns, object)
    array_model = DynamicClassifier(members, method=method, cv="prefit").fit(X, y)
    frame_model = DynamicClassifier(frame_members, method=method, cv="prefit")
    frame_model.fit(pd.DataFrame(X, columns=columns), y)
    selector = Selector(method).fit(X, y, predict_member_probabilities(members, X))
    row = queries[:1]
    outputs = predict_member_probabilities(members, row)
    return {
        "Array": 1e6 * measure_best_time(array_model.predict, row),
        "Frame": 1e6 * measure_best_time(frame_model.predict, pd.DataFrame(row, columns=columns)),
        "`decide`": 1e6 * measure_best_time(array_model.decide, row),
        "`Selector`": 1e6 * measure_best_time(selector.predict, row, outputs),
    }


def time_interfaces(run):
    """Report one row through each interface, and the fastest peer's ``lao`` on an array."""
    records = []
    for pool_name in run.limit_cases(["10 trees", "100 trees", "50 linear"], 1):
        workload = load_workload(run.data_directory, MAGIC_SHAPE, pool_name)
        lao_timings = time_workloads(run.data_directory, [(MAGIC_SHAPE, pool_name)], ["lao"])
        peer_latency = lao_timings["peer single us"][0]
        for method in ("lao", "auto"):
            latencies = time_single_row_calls(method, workload)
            records.append(
                {"Pool": pool_name, "Method": method, **latencies, "Fastest peer": peer_latency}
            )
    run.report("single-rows", pd.DataFrame(records), 0)


def time_all_methods(run):
    workload = load_workload(run.data_directory, MAGIC_SHAPE, "10 trees")
    with threadpool_limits(1):
        batch_times = {
            method: 1e6 * time_method(method, workload).batch_row
            for method in run.limit_cases(METHODS, 3)
        }
    run.report_figures("time", batch_times)


BENCHMARK = Benchmark(
    {
        "core": time_core_methods,
        "all-cores": time_on_all_cores,
        "literature": time_literature_methods,
        "interfaces": time_interfaces,
        "all-methods": time_all_methods,
    },
    uses_peer_libraries=True,
)
