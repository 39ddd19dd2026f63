"""Serving latency of the default model, of prefit boosters and of trees, against their peers."""

import zlib
from functools import partial

import numpy as np
import pandas as pd
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OrdinalEncoder

from benchmarks.common.definition import Benchmark
from benchmarks.common.metrics import compute_geometric_mean
from benchmarks.common.peers import run_job
from benchmarks.jobs.serving import (
    load_serving_split,
    make_model_path,
    measure_latency,
    split_array_rows,
    split_frame_rows,
)
from competent import DynamicClassifier

BOOSTER_DATASETS = ["adult", "magic", "spambase", "splice"]
# None of these influenced the default pool's design.
DEFAULT_MODEL_DATASETS = {
    "german": "7 numbers, 13 categories",
    "letter": "16 numbers, 26 classes",
    "optdigits": "64 numbers, 10 classes",
    "splice": "60 categories, 3 classes",
}


def format_peer_time(peer_time, our_time, digits=0):
    return f"{peer_time:,.{digits}f} ({peer_time / our_time:.1f}x)"


def time_default_model(run):
    latencies, deployment_costs, row_speedups, batch_speedups = {}, {}, [], []
    for dataset in run.limit_cases(DEFAULT_MODEL_DATASETS, 1):
        measurements = run_job("serving.measure_default_model", run.data_directory, dataset)
        ours = measurements.frame_latency
        peer = run_job(
            "serving.time_autogluon", run.data_directory, dataset, environment="autogluon"
        )
        latencies[f"{dataset}: {DEFAULT_MODEL_DATASETS[dataset]}"] = {
            "One dict": f"{measurements.dict_latency:.0f}",
            "One-row frame": f"{ours.single_row:,.0f}",
            "AutoGluon, one row": format_peer_time(peer.single_row, ours.single_row),
            "Batch": f"{ours.batch:.1f}",
            "AutoGluon, batch": format_peer_time(peer.batch, ours.batch),
        }
        row_speedups.append(peer.single_row / ours.single_row)
        batch_speedups.append(peer.batch / ours.batch)
        cold, warm = run_job("serving.time_predict_command", run.data_directory, dataset)
        deployment_costs[dataset] = {
            "File, MB": measurements.file_megabytes,
            "First `competent predict`, s": cold,
            "Later ones, s": warm,
        }
    latencies["**geometric mean**"] = {
        "AutoGluon, one row": f"({compute_geometric_mean(row_speedups):.1f}x)",
        "AutoGluon, batch": f"({compute_geometric_mean(batch_speedups):.1f}x)",
    }
    run.report("serving-default", pd.DataFrame(latencies).T.rename_axis("µs a row"))
    run.report("serving-sizes", pd.DataFrame(deployment_costs).T.rename_axis("Set"), 2)


def list_categorical_columns(frame):
    return list(frame.select_dtypes(exclude="number"))


def encode_as_arrays(X, queries):
    """Return both frames as contiguous float arrays, with ordinal codes for categories."""
    table = pd.concat([X, queries])
    codes = {name: pd.factorize(table[name])[0] for name in list_categorical_columns(table)}
    return np.split(np.ascontiguousarray(table.assign(**codes).to_numpy(float)), [len(X)])


def fit_boosters(X, y):
    """Fit LightGBM, XGBoost and CatBoost. CatBoost compiles only on numbers, so it gets codes."""
    from catboost import CatBoostClassifier
    from lightgbm import LGBMClassifier
    from xgboost import XGBClassifier

    catboost = CatBoostClassifier(300, thread_count=1, verbose=0, allow_writing_files=False)
    if isinstance(X, pd.DataFrame) and (X.dtypes == "category").any():
        encoder = OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1)
        preprocessor = make_column_transformer(
            (encoder, make_column_selector(dtype_include="category")), remainder="passthrough"
        )
        catboost = make_pipeline(preprocessor, catboost)
    members = [
        LGBMClassifier(n_estimators=300, n_jobs=1, verbose=-1),
        XGBClassifier(n_estimators=300, n_jobs=1, enable_categorical=True),
        catboost,
    ]
    return [member.fit(X, y) for member in members]


def predict_natively(members, X):
    return [member.predict_proba(X) for member in members]


def time_boosters(run):
    records = {}
    for dataset in run.limit_cases(BOOSTER_DATASETS, 1):
        X, y, queries = load_serving_split(run.data_directory, dataset)
        if categorical_columns := list_categorical_columns(X):
            X = X.astype(dict.fromkeys(categorical_columns, "category"))
            queries = queries.astype(X.dtypes)
            input_type, rows = "frames", split_frame_rows(queries)
        else:
            X, queries = encode_as_arrays(X, queries)
            input_type, rows = "arrays", split_array_rows(queries, 100)
        train_size = len(y) * 2 // 3
        members = fit_boosters(X[:train_size], y[:train_size])
        model = DynamicClassifier(members, cv="prefit").fit(X[train_size:], y[train_size:])
        assert model.compilation()["compiled"].all()
        native = measure_latency(partial(predict_natively, members), queries, rows)
        ours = measure_latency(model.predict_proba, queries, rows)
        decide = measure_latency(model.decide, queries, rows)
        records[f"{dataset}, as {input_type}"] = {
            "One row": f"{ours.single_row:,.0f}",
            "Members, one row": format_peer_time(native.single_row, ours.single_row),
            "`decide`, one row": f"{decide.single_row:,.0f}",
            "Batch": f"{ours.batch:.1f}",
            "Members, batch": format_peer_time(native.batch, ours.batch, 1),
        }
    run.report("serving-boosters", pd.DataFrame(records).T.rename_axis("µs a row"))


def time_tree_engines(run):
    """Time one LightGBM model in our compiled form and in three other inference engines."""
    from lightgbm import LGBMClassifier

    records = {}
    for dataset in run.limit_cases(BOOSTER_DATASETS, 1):
        X, y, queries = load_serving_split(run.data_directory, dataset)
        categorical_indices = X.columns.get_indexer(list_categorical_columns(X)).tolist()
        X, queries = encode_as_arrays(X, queries)
        member = LGBMClassifier(n_jobs=1, verbose=-1)
        member.fit(X[::2], y[::2], categorical_feature=categorical_indices)
        model_text = member.booster_.model_to_string()
        # lleaves caches its compiled code by file name, so the name depends on the content.
        path = make_model_path(f"{dataset}.{zlib.crc32(model_text.encode())}.txt")
        path.write_text(model_text)
        model = DynamicClassifier([member], method="mean", cv="prefit").fit(X[1::2], y[1::2])
        rows = split_array_rows(queries)
        ours = measure_latency(model.predict_proba, queries, rows)
        peers = {"LightGBM": measure_latency(member.booster_.predict, queries, rows)}
        for peer, job in [("ONNX Runtime", "time_onnx_runtime"), ("lleaves", "time_lleaves")]:
            peers[peer] = run_job(f"serving.{job}", str(path), queries, environment="engines")
        records[f"{dataset}, batch"] = {"Ours": f"{ours.batch:.2f}"} | {
            peer: format_peer_time(latency.batch, ours.batch, 2) for peer, latency in peers.items()
        }
        records[f"{dataset}, one row"] = {"Ours": f"{ours.single_row:.0f}"} | {
            peer: format_peer_time(latency.single_row, ours.single_row)
            for peer, latency in peers.items()
        }
    run.report("serving-trees", pd.DataFrame(records).T.rename_axis("µs a row"))


BENCHMARK = Benchmark(
    {"default": time_default_model, "boosters": time_boosters, "trees": time_tree_engines},
    thread_limit=1,
)
