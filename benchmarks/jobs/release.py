"""The worker of the ``release`` benchmark, which times the ``competent`` on its ``PYTHONPATH``.

It uses only public names, so that it runs on both commits. For each line on stdin it times one
round of a job, and writes a pickled (job name, case name, seconds) to stdout.
"""

import pickle
import sys
import tempfile
from functools import partial
from pathlib import Path

import competent
from benchmarks.common.classification_protocol import load_dataset
from benchmarks.common.speed_protocol import (
    DATA_SHAPES,
    POOL_NAMES,
    SMALLEST_SHAPE,
    load_workload,
    predict_member_probabilities,
)
from benchmarks.common.timing import measure_best_time
from competent import DynamicClassifier, Selector

METHODS = ["lao", "lca", "las", "cs", "cwm", "knora-u", "meta-des", "dews-i", "auto"]
QUICK_POOL_NAMES = ["10 trees", "mixed"]
ROUND_COUNT = 3
# For the last four members of the mixed pool. The budget affords few calls to the expensive two.
MEMBER_COSTS, BUDGET = [1, 2, 20, 10], 8
BATCH_SIZE = 5000


def fit_and_decide(model, X, y):
    """Fit and make one decision, which includes any work that ``fit`` defers."""
    return model.fit(X, y).decide(X[:1])


def iter_method_jobs(data_directory, is_quick):
    """Yield (job name, case name, function) for the workloads of the speed protocol.

    Like the other generators, it relies on each job being run before the next one is requested:
    the "Fit" job fits the model that the following jobs use.
    """
    for shape in [SMALLEST_SHAPE] if is_quick else DATA_SHAPES:
        is_smallest = shape == SMALLEST_SHAPE
        for pool_name in QUICK_POOL_NAMES if is_quick else POOL_NAMES:
            members, X, y, queries = load_workload(data_directory, shape, pool_name)
            row = queries[:1]
            for method in METHODS if is_smallest else ["lao"]:
                case = f"{method}, {pool_name}, {shape.dataset} {len(X)} x {shape.feature_count}"
                model = DynamicClassifier(members, method=method, cv="prefit")
                yield "Fit", case, partial(model.fit, X, y)
                yield "Batch", case, partial(model.predict, queries)
                yield "One row", case, partial(model.predict, row)
                if method == "auto":
                    yield "`auto`: fit, first `decide`", case, partial(fit_and_decide, model, X, y)
                if method in ("lao", "auto") and is_smallest:
                    yield "`decide`, one row", case, partial(model.decide, row)
                    selector = Selector(method).fit(X, y, predict_member_probabilities(members, X))
                    outputs = predict_member_probabilities(members, row)
                    yield "`Selector`, one row", case, partial(selector.predict, row, outputs)


def iter_budget_jobs(data_directory, is_quick):
    members, X, y, queries = load_workload(data_directory, SMALLEST_SHAPE, "mixed")
    members = members[-len(MEMBER_COSTS) :]
    outputs = predict_member_probabilities(members, X)
    selector = Selector(costs=dict(zip(outputs, MEMBER_COSTS)), budget=BUDGET)
    case = "auto, mixed"
    yield "`Selector` under a budget: fit", case, partial(selector.fit, X, y, outputs)
    for title, rows in [("batch", queries), ("one row", queries[:1])]:
        decide = partial(selector.decide, rows, predict_member_probabilities(members, rows))
        yield f"`Selector` under a budget: {title}", case, decide


def iter_default_model_jobs(data_directory, is_quick):
    table, labels = load_dataset(data_directory, "adult")
    row_count = 2000 if is_quick else 8000
    X, y, batch = table[:row_count], labels[:row_count], table[row_count:][:BATCH_SIZE]
    model = DynamicClassifier()
    with tempfile.TemporaryDirectory() as directory:
        model_path = Path(directory, "model")
        jobs = {
            "fit": partial(model.fit, X, y),
            "fit, first `decide`": partial(fit_and_decide, model, X, y),
            "`decide`, one dict": partial(model.decide, batch[:1].to_dict("records")[0]),
            "`decide`, batch": partial(model.decide, batch),
            "`save`": partial(competent.save, model, model_path),
            "`load`": partial(competent.load, model_path),
            "`evaluate`, fast pool": partial(competent.evaluate, X[:2000], y[:2000], "fast", cv=2),
        }
        for title, function in jobs.items():
            yield f"Default model: {title}", "adult", function


def serve_timings(data_directory, is_quick):
    for iter_jobs in (iter_method_jobs, iter_budget_jobs, iter_default_model_jobs):
        for job_name, case, function in iter_jobs(data_directory, is_quick):
            for _ in range(ROUND_COUNT):
                if not sys.stdin.readline():  # the parent has stopped
                    return
                seconds = measure_best_time(function, min_total_seconds=0.03)
                pickle.dump((job_name, case, seconds), sys.stdout.buffer)
                sys.stdout.flush()


if __name__ == "__main__":
    serve_timings(Path(sys.argv[1]), is_quick="--quick" in sys.argv[2:])
