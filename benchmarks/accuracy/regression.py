"""Error, intervals and speed in regression, against deskit, MAPIE and AutoGluon."""

from functools import partial
from importlib import import_module
from time import process_time
from timeit import Timer

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import LinearRegression, RidgeCV
from sklearn.model_selection import KFold, cross_val_predict

from benchmarks.common.cache import cache_on_disk
from benchmarks.common.definition import Benchmark
from benchmarks.common.metrics import (
    compute_coverage,
    compute_geometric_mean,
    compute_interval_score,
    compute_rmse,
    format_worst_ratio,
)
from benchmarks.common.peers import run_job
from benchmarks.common.regression_protocol import (
    DATASETS,
    load_numeric_split,
    load_raw_split,
    make_pool,
)
from competent import REGRESSION_METHODS, DynamicRegressor, Neighbors, Selector

DESKIT_METHODS = "dews-u dews-i dews-v dews-iv dews-t lwse-u lwse-i".split()
FOLDS = KFold(5, shuffle=True, random_state=0)
UNSCALED_REGION = Neighbors(scale=False)  # as in deskit
TIMED_DATASETS = ["power-plant", "wine-quality", "seoul-bike"]
INTERVAL_LEVEL = 0.9
INTERVAL_TITLES = {
    "ours": "`auto`",
    "mapie": "MAPIE's quantile regression",
    "constant": "Constant width",
}


@cache_on_disk("regression", ignore=["data_directory"])
def compute_member_outputs(data_directory, dataset):
    """Return each member's out-of-fold predictions, and its predictions on the test rows."""
    X, y, X_test, _ = load_numeric_split(data_directory, dataset)
    out_of_fold = {name: cross_val_predict(member, X, y, cv=FOLDS) for name, member in make_pool()}
    return out_of_fold, {name: member.fit(X, y).predict(X_test) for name, member in make_pool()}


def make_deskit_regressor(method):
    module_name = method.replace("-", "")
    return getattr(import_module(f"deskit.des.{module_name}"), module_name.upper())("regression")


def predict_with_stacking(y, train_outputs, test_outputs):
    """Return the better of two linear stackers' predictions, and constant-width intervals."""
    train_features = np.column_stack(list(train_outputs.values()))
    test_features = np.column_stack(list(test_outputs.values()))
    stackers = [RidgeCV(), LinearRegression(positive=True)]
    residuals = [
        abs(y - cross_val_predict(stacker, train_features, y, cv=FOLDS)) for stacker in stackers
    ]
    best_index = np.argmin([np.mean(values**2) for values in residuals])
    predictions = stackers[best_index].fit(train_features, y).predict(test_features)
    conformal_level = INTERVAL_LEVEL * (1 + 1 / len(y))
    half_width = np.quantile(residuals[best_index], conformal_level, method="higher")
    return predictions, predictions[:, None] + [-half_width, half_width]


def predict_mapie_intervals(X, y, X_test):
    from mapie.regression import ConformalizedQuantileRegressor

    train_size = len(y) * 3 // 4
    booster = HistGradientBoostingRegressor(loss="quantile", random_state=0)
    model = ConformalizedQuantileRegressor(booster, confidence_level=INTERVAL_LEVEL)
    model.fit(X[:train_size], y[:train_size]).conformalize(X[train_size:], y[train_size:])
    return model.predict_interval(X_test)[1][:, :, 0]


def score_intervals(y, intervals):
    return compute_interval_score(y, intervals, INTERVAL_LEVEL), compute_coverage(y, intervals)


@cache_on_disk("regression", ignore=["data_directory"])
def score_peers(data_directory, dataset):
    """Return the test RMSE by peer, and (interval score, coverage) by interval method."""
    X, y, X_test, y_test = load_numeric_split(data_directory, dataset)
    train_outputs, test_outputs = compute_member_outputs(data_directory, dataset)
    best_member = min(train_outputs, key=lambda name: compute_rmse(y, train_outputs[name]))
    predictions = {"best member": test_outputs[best_member]}
    for method in DESKIT_METHODS:
        model = make_deskit_regressor(method)
        model.fit(X, y, train_outputs)
        predictions[method] = model.predict(X_test, test_outputs)
    predictions["stacking"], intervals = predict_with_stacking(y, train_outputs, test_outputs)
    interval_scores = {
        "constant": score_intervals(y_test, intervals),
        "mapie": score_intervals(y_test, predict_mapie_intervals(X, y, X_test)),
    }
    errors = {peer: compute_rmse(y_test, values) for peer, values in predictions.items()}
    return errors, interval_scores


@cache_on_disk("tables", ignore=["data_directory"])
def run_autogluon(data_directory, dataset):
    """Return AutoGluon's test predictions and the CPU seconds of its fit on one thread."""
    predictions, seconds = run_job(
        "default_models.run_autogluon_regressor", data_directory, dataset, environment="autogluon"
    )
    return np.array(predictions), seconds


def list_datasets(run):
    """Return (group, data set) pairs."""
    return [(group, name) for group in DATASETS for name in run.limit_cases(DATASETS[group], 2)]


def split_by_group(records):
    """Turn records keyed by (group, data set) into one frame per group, and lastly one of all."""
    table = pd.DataFrame(records).T
    frames = {f"{len(table.loc[group])} {group}": table.loc[group] for group in DATASETS}
    return frames | {f"all {len(table)}": table.droplevel(0)}


def score_dataset(data_directory, dataset):
    """Return RMSEs relative to the best member's, and interval scores relative to a constant's."""
    X, y, X_test, y_test = load_numeric_split(data_directory, dataset)
    peer_errors, interval_scores = score_peers(data_directory, dataset)
    # All methods share one cross-fit of the pool.
    pool_evidence = DynamicRegressor(make_pool())._cross_fit(X, y, None, None)
    errors = {}
    for method in REGRESSION_METHODS:
        model = DynamicRegressor(make_pool(), method=method)._fit_ensemble(pool_evidence)
        errors[method] = compute_rmse(y_test, model.predict(X_test))
        if method == "auto":
            interval_scores["ours"] = score_intervals(y_test, model.predict_interval(X_test))
    errors["scikit-learn's stacking"] = peer_errors["stacking"]
    errors["deskit's best on each set"] = min(peer_errors[method] for method in DESKIT_METHODS)
    constant_score, _ = interval_scores["constant"]
    interval_record = {}
    for name, (score, coverage) in interval_scores.items():
        interval_record[name, "score"] = score / constant_score
        interval_record[name, "coverage"] = coverage
    return pd.Series(errors) / peer_errors["best member"], interval_record


def report_errors(run, errors):
    groups = split_by_group(errors)
    *_, all_errors = groups.values()
    table = pd.DataFrame(
        {title: frame.apply(compute_geometric_mean) for title, frame in groups.items()}
    )
    table["Worst set"] = all_errors.apply(format_worst_ratio)
    table["Sets where `auto` leads"] = all_errors.gt(all_errors["auto"], axis=0).sum()
    run.report("regression-methods", table.rename_axis("Method"))


def report_intervals(run, intervals):
    records = [
        {
            "Sets": group,
            "Intervals": title,
            "Score": compute_geometric_mean(frame[name, "score"]),
            "Worst set": format_worst_ratio(frame[name, "score"]),
            "Coverage": frame[name, "coverage"].mean(),
            "Least": frame[name, "coverage"].min(),
        }
        for group, frame in split_by_group(intervals).items()
        for name, title in INTERVAL_TITLES.items()
    ]
    run.report("regression-intervals", pd.DataFrame(records))
    held_out = pd.DataFrame(intervals).T.loc["kept out"]
    ratios = held_out["ours", "score"] / held_out["mapie", "score"]
    run.report(
        "regression-mapie",
        f"On the kept-out sets the score is {compute_geometric_mean(ratios):.2f} of MAPIE's, "
        f"and {format_worst_ratio(ratios)} at worst.",
    )


def compare_methods(run):
    errors, intervals = {}, {}
    for group, dataset in list_datasets(run):
        error_ratios, interval_record = score_dataset(run.data_directory, dataset)
        errors[group, dataset], intervals[group, dataset] = error_ratios, interval_record
        print(dataset, f"{error_ratios['auto']:.3f}", interval_record["ours", "score"], flush=True)
    report_errors(run, errors)
    report_intervals(run, intervals)


def compare_default_model(run):
    warm_up = load_raw_split(run.data_directory, "forest-fires")
    DynamicRegressor().fit(warm_up.X_train, warm_up.y_train)  # compiles the kernels
    scores = {}
    for group, dataset in list_datasets(run):
        X, y, X_test, y_test = load_raw_split(run.data_directory, dataset)
        start = process_time()
        model = DynamicRegressor().fit(X, y)
        seconds = process_time() - start
        peer_predictions, peer_seconds = run_autogluon(run.data_directory, dataset)
        error = compute_rmse(y_test, model.predict(X_test))
        scores[group, dataset] = {
            "error_ratio": error / compute_rmse(y_test, peer_predictions),
            "time_ratio": seconds / peer_seconds,
            "seconds": seconds,
            "coverage": compute_coverage(y_test, model.predict_interval(X_test)),
        }
        print(dataset, scores[group, dataset], flush=True)
    records = [
        {
            "Sets": group,
            "RMSE": compute_geometric_mean(frame["error_ratio"]),
            "Worst set": format_worst_ratio(frame["error_ratio"]),
            "CPU time": compute_geometric_mean(frame["time_ratio"]),
            "CPU seconds": f"{compute_geometric_mean(frame['seconds']):.1f}",
            "90% intervals cover": frame["coverage"].mean(),
        }
        for group, frame in split_by_group(scores).items()
    ]
    run.report("regression-default", pd.DataFrame(records))


def measure_loop_time(function, *arguments):
    """Return the seconds per call in the best of five loops of about 50 ms."""
    function(*arguments)
    timer = Timer(partial(function, *arguments))
    call_count = max(int(0.05 / timer.timeit(1)), 1)
    return min(timer.repeat(5, call_count)) / call_count


def measure_deskit_speedups(method, data_directory, dataset):
    """Return our speedups over deskit, with precomputed outputs and with the members' time."""
    X, y, X_test, _ = load_numeric_split(data_directory, dataset)
    train_outputs, test_outputs = compute_member_outputs(data_directory, dataset)
    selector = Selector(method, task="regression", region=UNSCALED_REGION).fit(X, y, train_outputs)
    peer_selector = make_deskit_regressor(method)
    peer_selector.fit(X, y, train_outputs)

    members = [
        (name, member.fit(X[::2], y[::2])) for name, member in make_pool() if name != "neighbors"
    ]
    model = DynamicRegressor(members, method=method, region=UNSCALED_REGION, cv="prefit")
    model.fit(X[1::2], y[1::2])
    peer_model = make_deskit_regressor(method)
    peer_model.fit(X[1::2], y[1::2], {name: member.predict(X[1::2]) for name, member in members})

    def predict_with_peer(queries):
        outputs = {name: member.predict(queries) for name, member in members}
        return peer_model.predict(queries, outputs)

    ours, peer = selector.predict(X_test, test_outputs), peer_selector.predict(X_test, test_outputs)
    record = {"Rows that agree": np.mean(abs(ours - peer) < 1e-4 * y.std())}
    for title, rows in [("Batch", slice(None)), ("One row", slice(1))]:
        queries = X_test[rows]
        outputs = {name: predictions[rows] for name, predictions in test_outputs.items()}
        peer_seconds = measure_loop_time(peer_selector.predict, queries, outputs)
        seconds = measure_loop_time(selector.predict, queries, outputs)
        record[f"{title}, predictions given"] = peer_seconds / seconds
        peer_seconds = measure_loop_time(predict_with_peer, queries)
        record[f"{title}, with members"] = peer_seconds / measure_loop_time(model.predict, queries)
    return record


def compare_speed(run):
    records = {}
    for method in run.limit_cases(DESKIT_METHODS, 1):
        speedups = [
            measure_deskit_speedups(method, run.data_directory, dataset)
            for dataset in TIMED_DATASETS
        ]
        records[f"`{method}`"] = pd.DataFrame(speedups).apply(compute_geometric_mean)
    run.report("regression-speed", pd.DataFrame(records).T.rename_axis("Method"), 2)


BENCHMARK = Benchmark(
    {"methods": compare_methods, "default": compare_default_model, "speed": compare_speed},
    thread_limit=1,
    uses_peer_libraries=True,
)
