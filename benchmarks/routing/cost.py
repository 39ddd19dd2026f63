"""Calls that a ``tolerance`` saves, and the time of ``auto`` and ``evaluate``."""

from functools import partial

import numpy as np
import pandas as pd
from sklearn.ensemble import StackingClassifier

from benchmarks.common.classification_protocol import DATASETS, iter_numeric_splits, make_pool
from benchmarks.common.definition import Benchmark
from benchmarks.common.metrics import compute_geometric_mean
from benchmarks.common.timing import measure_best_time, time_call
from competent import METHODS, DynamicClassifier, evaluate

EXPENSIVE_MEMBERS = ["neighbors", "forest", "boosting"]
TOLERANCE = 0.005
TWENTY_METHODS = [
    "auto",
    *list(METHODS)[1:9],
    *"cs cwm knora-e knora-u knop des-p des-knn meta-des dews-u mean greedy".split(),
]


def measure_tolerance_savings(run):
    """On the large data sets, compare ``auto`` with stacking and with itself under a tolerance."""
    pool = make_pool("strong")
    costs = {name: 100 if name in EXPENSIVE_MEMBERS else 1 for name, _ in pool}
    warm_up = next(iter_numeric_splits(run.data_directory, "bupa"))
    DynamicClassifier(pool).fit(warm_up.X_train, warm_up.y_train)  # loads the kernels
    savings, time_ratios = {}, {}
    for dataset in run.limit_cases(DATASETS, 2):
        splits = list(iter_numeric_splits(run.data_directory, dataset))
        if len(splits) > 1:  # a small data set
            continue
        X, y, X_test, y_test = splits[0]
        model, fit_seconds = time_call(DynamicClassifier(pool, costs=costs).fit, X, y)
        stacking, stacking_fit_seconds = time_call(StackingClassifier(pool).fit, X, y)
        predict_seconds = measure_best_time(model.predict, X_test)
        time_ratios[dataset] = {
            "Fit": fit_seconds / stacking_fit_seconds,
            "Predict": predict_seconds / measure_best_time(stacking.predict, X_test),
        }
        is_correct = model.predict(X_test) == y_test
        decision = model.set_tolerance(TOLERANCE).decide(X_test)
        losses = is_correct.astype(float) - (decision.label == y_test)
        is_expensive = np.isin(model.members_, EXPENSIVE_MEMBERS)
        savings[dataset] = {
            "Costly calls, %": 100 * decision.called[:, is_expensive].mean(),
            "Loss, points": 100 * losses.mean(),
            "Its standard error": 100 * losses.std() / len(losses) ** 0.5,
            "Times faster": predict_seconds / measure_best_time(model.predict, X_test),
        }
    table = pd.DataFrame(savings).T
    table = pd.concat([table, table.agg(["median", "mean"]).rename("**{}**".format)])
    run.report("tolerance", table.rename_axis("Set"), 2)
    summary = pd.DataFrame(time_ratios).T.agg([compute_geometric_mean, "max"])
    summary = summary.set_axis(["Geometric mean", "Worst set"])
    run.report("auto-time", summary.rename_axis("`auto` / `StackingClassifier`"), 2)


def time_evaluation(run):
    method_lists = {"`lao`": ["lao"], "`auto`": ["auto"], "20 methods": TWENTY_METHODS}
    times = {}
    for dataset in run.limit_cases(["pima", "phoneme", "satimage"], 1):
        X, y, _, _ = next(iter_numeric_splits(run.data_directory, dataset))
        times[dataset] = {
            title: time_call(partial(evaluate, methods=methods), X, y, make_pool("strong"))[1]
            for title, methods in method_lists.items()
        }
    run.report("many-methods", pd.DataFrame(times).T.rename_axis("Seconds to evaluate"), 1)


BENCHMARK = Benchmark(
    {"tolerance": measure_tolerance_savings, "evaluate": time_evaluation}, thread_limit=1
)
