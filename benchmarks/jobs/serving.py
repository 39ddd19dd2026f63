"""The timed jobs of the ``serving`` benchmark."""

import compileall
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from time import perf_counter
from typing import NamedTuple

import numpy as np

from benchmarks.common.classification_protocol import load_dataset
from benchmarks.common.results import CACHE_DIRECTORY
from benchmarks.common.timing import measure_best_time, time_call
from benchmarks.jobs.default_models import fit_autogluon_predictor

MAX_TRAIN_ROW_COUNT, QUERY_COUNT = 8000, 5000
ROUND_COUNT = 5


class Latency(NamedTuple):
    """Microseconds per row."""

    batch: float
    single_row: float


class DefaultModelMeasurements(NamedTuple):
    frame_latency: Latency
    dict_latency: float
    file_megabytes: float


def make_model_path(file_name):
    """Return a path for a saved model, in a directory that exists."""
    directory = CACHE_DIRECTORY / "serving"
    directory.mkdir(parents=True, exist_ok=True)
    return directory / file_name


def load_serving_split(data_directory, dataset):
    """Return X, y and ``QUERY_COUNT`` queries, which repeat if there are too few other rows."""
    X, y = load_dataset(data_directory, dataset)
    order = np.random.default_rng(0).permutation(len(y))
    train, test = np.split(order, [min(MAX_TRAIN_ROW_COUNT, int(0.7 * len(y)))])
    return X.iloc[train], y[train], X.iloc[np.resize(test, QUERY_COUNT)]


def measure_latency(predict, batch, rows):
    """Return the best time of ``batch``, and the best round's median time over ``rows``."""

    def time_row(row):
        start = perf_counter()
        predict(row)
        return perf_counter() - start

    medians = [np.median([time_row(row) for row in rows]) for _ in range(ROUND_COUNT)]
    batch_seconds = measure_best_time(predict, batch, min_total_seconds=1.5)
    return Latency(batch_seconds / len(batch) * 1e6, min(medians) * 1e6)


def split_frame_rows(frame, row_count=60):
    return [frame.iloc[[index]] for index in range(row_count)]


def split_array_rows(array, row_count=200):
    return np.split(array[:row_count], row_count)


def measure_default_model(data_directory, dataset):
    """Fit, save and load the default model, and time its ``decide``."""
    import competent

    X, y, queries = load_serving_split(data_directory, dataset)
    path = make_model_path(f"{dataset}.competent")
    competent.save(competent.DynamicClassifier().fit(X, y), path)
    model = competent.load(path)
    frame_latency = measure_latency(model.decide, queries, split_frame_rows(queries))
    dict_latency = measure_latency(model.decide, queries[:1], queries[:200].to_dict("records"))
    return DefaultModelMeasurements(
        frame_latency, dict_latency.single_row, path.stat().st_size / 1e6
    )


def time_autogluon(data_directory, dataset):
    """Time AutoGluon with its members persisted in memory, as its manual advises for serving."""
    from autogluon.tabular import TabularPredictor

    X, y, queries = load_serving_split(data_directory, dataset)
    path = make_model_path(f"{dataset}.autogluon")
    if not (path / "done").exists():
        fit_autogluon_predictor(X, y, str(path))
        (path / "done").touch()
    model = TabularPredictor.load(str(path))
    model.persist()
    return measure_latency(model.predict_proba, queries, split_frame_rows(queries, 8))


def time_predict_command(data_directory, dataset):
    """Return the seconds of ``competent predict`` on one row, with a cold and a warm kernel cache.

    It reads the model that ``measure_default_model`` has saved.
    """
    import competent

    compileall.compile_dir(Path(competent.__file__).parent, quiet=1)  # as pip does
    _, _, queries = load_serving_split(data_directory, dataset)
    with tempfile.TemporaryDirectory() as directory:
        input_path, model_path = Path(directory, "row.csv"), make_model_path(f"{dataset}.competent")
        queries[:1].to_csv(input_path, index=False)
        command = [sys.executable, "-m", "competent", "predict", model_path, input_path]
        variables = os.environ | {"NUMBA_CACHE_DIR": directory}

        def run_command():
            subprocess.run(command, env=variables, check=True, capture_output=True)

        cold_seconds, *warm_seconds = [time_call(run_command)[1] for _ in range(4)]
    return cold_seconds, min(warm_seconds)


def time_lleaves(model_path, queries):
    import lleaves

    model = lleaves.Model(model_file=model_path)
    model.compile(cache=f"{model_path}.compiled")
    return measure_latency(lambda X: model.predict(X, n_jobs=1), queries, split_array_rows(queries))


def time_onnx_runtime(model_path, queries):
    import lightgbm
    import onnxmltools
    import onnxruntime
    from onnxmltools.convert.common.data_types import FloatTensorType

    graph = onnxmltools.convert_lightgbm(
        lightgbm.Booster(model_file=model_path),
        initial_types=[("X", FloatTensorType([None, queries.shape[1]]))],
        zipmap=False,
    )
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3  # errors only
    session = onnxruntime.InferenceSession(graph.SerializeToString(), options)
    queries = queries.astype(np.float32)
    return measure_latency(
        lambda X: session.run(["probabilities"], {"X": X}), queries, split_array_rows(queries)
    )
