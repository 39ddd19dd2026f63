"""Serving: single records, threads, other CPUs, and the example web server."""

import datetime
import json
import os
import runpy
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from pathlib import Path
from threading import Thread
from urllib.error import HTTPError
from urllib.request import ProxyHandler, Request, build_opener

import numpy as np
import pandas as pd
import pytest
import stored_models
import uvicorn
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from competent import DynamicClassifier, load, save
from competent._data.table import Table
from examples import make_customers, make_tickets, read_entries

DECISION_FIELDS = "probabilities", "reliability", "far", "weights"


def make_training_data(row_count, seed):
    X, y = make_customers(row_count, seed)
    shop_names = [
        f"shop {first}{second}" for first in "abcdefg" for second in "rstuvwx"[: 6 + seed]
    ]
    shops = np.random.default_rng(seed).choice(shop_names, row_count)
    return X.assign(message=make_tickets(row_count, seed)[0]["message"], shop=shops), y


@pytest.fixture(scope="module")
def model_path(tmp_path_factory):
    """With an explicit ``global_answer``, no member of the default pool is pruned."""
    model = DynamicClassifier(cv=3, global_answer="mean").fit(*make_training_data(300, 0))
    assert len(model.members_) == 8
    save(model, path := tmp_path_factory.mktemp("serving") / "model.competent")
    return path


@pytest.mark.parametrize("pool", [None, "fast", "trees"])
def test_results_are_bitwise_invariant_to_batching_and_threads(pool, model_path):
    model = (
        DynamicClassifier(pool, cv=2).fit(*make_training_data(200, 0)) if pool else load(model_path)
    )
    X_new = make_training_data(600, 1)[0]
    X_new.loc[::17, "income"] *= 30
    batch_decision, records = model.decide(X_new), X_new[:60].to_dict("records")
    with ThreadPoolExecutor(2) as executor:
        single_decisions = list(executor.map(model.decide, records))
    batches = [model.decide(records[:20]), model.decide(records), model.decide(X_new[:1])]
    batches.append(model.set_params(n_jobs=2, chunk_size=131).decide(X_new))
    for name in DECISION_FIELDS:
        expected = getattr(batch_decision, name)
        assert_array_equal(
            np.concatenate([getattr(decision, name) for decision in single_decisions]),
            expected[:60],
        )
        for decision in batches:
            assert_array_equal(getattr(decision, name), expected[: len(decision)])


ZONES = st.sampled_from([None, datetime.UTC, datetime.timezone(datetime.timedelta(hours=5.5))])
TIMES = st.datetimes(datetime.datetime(1900, 1, 1), datetime.datetime(2200, 1, 1), timezones=ZONES)
MISSING_VALUES = st.sampled_from([None, np.nan, pd.NA, "", "n/a"])
NUMBERS = (
    st.floats(-1e9, 1e9) | st.integers(-99, 99) | st.sampled_from(["12.5", Decimal("0.1"), True])
)
SCHEMA = Table.from_input(make_customers()[0]).schema


@given(
    st.fixed_dictionaries(
        {
            "age": NUMBERS | MISSING_VALUES,
            "income": NUMBERS,
            "city": st.sampled_from(["Paris", " PARIS", "Oslo", 7]) | MISSING_VALUES,
            "member": st.booleans() | st.just(np.True_),
            "joined": MISSING_VALUES
            | TIMES
            | TIMES.map(pd.Timestamp)
            | TIMES.map(datetime.datetime.isoformat)
            | TIMES.map(datetime.datetime.date)
            | TIMES.map(lambda time: f"{time:%Y-%m-%d %H:%M}"),
        }
    )
)
def test_record_encoding_matches_frame_encoding(record):
    frame = pd.DataFrame([record] * 2, columns=SCHEMA.names, dtype=object)
    assert_array_equal(Table.from_schema(record, SCHEMA).values[0], SCHEMA.encode(frame)[0])


@pytest.mark.parametrize(
    ("pool", "input_format"),
    [("fast", "frame"), ("trees", "frame"), ("paper-a", "frame"), (None, "sparse")],
)
def test_preset_pool_is_stored_as_arrays(pool, input_format, tmp_path):
    X, y = stored_models.make_rows(input_format, 0, 90)
    X_new, _ = stored_models.make_rows(input_format, 90, 120)
    model = DynamicClassifier(pool, method="mean", cv=2).fit(X, y)
    assert model.compilation()["compiled"].all()
    save(model, tmp_path / "model")
    assert "members.skops" not in read_entries(tmp_path / "model")
    loaded = load(tmp_path / "model")
    assert_array_equal(loaded.decide(X_new).reliability, model.decide(X_new).reliability)
    for loaded_member, member in zip(loaded.estimators_, model.estimators_, strict=True):
        assert_array_equal(loaded_member.predict(X_new), member.predict(X_new))


PREDICT_SCRIPT = """
import sys
from competent._cli import main

main(["predict", *sys.argv[1:], "--probabilities", "-o", "out.csv"])
heavy_modules = {"lightgbm", "skops", "scipy.stats"}
heavy_modules |= {"sklearn.tree", "sklearn.linear_model", "sklearn.ensemble"}
assert not sys.modules.keys() & heavy_modules, sys.modules.keys() & heavy_modules
"""


def predict_in_subprocess(model_path, directory, **environment):
    """Return the probabilities from the command, and those from the library."""
    X_new, _ = make_training_data(40, 1)
    X_new.to_csv(directory / "new.csv", index=False)
    command = [sys.executable, "-c", PREDICT_SCRIPT, model_path, "new.csv"]
    subprocess.run(command, cwd=directory, env=os.environ | environment, check=True)
    actual = pd.read_csv(directory / "out.csv").filter(like="probability")
    return actual, load(model_path).predict_proba(X_new)


def test_predict_command_imports_no_member_library(model_path, tmp_path):
    assert_allclose(*predict_in_subprocess(model_path, tmp_path), atol=1e-8)


@pytest.mark.slow
def test_generic_cpu_with_unwritable_kernel_cache(model_path, tmp_path):
    generic_cpu = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""}
    unwritable_cache = {
        "NUMBA_CACHE_LOCATOR_CLASSES": "UserProvidedCacheLocator",
        "NUMBA_CACHE_DIR": f"{model_path}/x",
    }
    assert_allclose(
        *predict_in_subprocess(model_path, tmp_path, **generic_cpu, **unwritable_cache), atol=1e-3
    )


@pytest.fixture
def post_record(model_path, monkeypatch):
    monkeypatch.setenv("MODEL", str(model_path))
    app = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "serve.py"))["app"]
    server = uvicorn.Server(uvicorn.Config(app, log_level="warning", ws="none"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        (thread := Thread(target=server.run, args=[[listener]])).start()
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/decide"

        def send_record(record):
            request = Request(
                url, json.dumps(record).encode(), {"Content-Type": "application/json"}
            )
            try:
                return json.load(build_opener(ProxyHandler({})).open(request, timeout=60))
            except HTTPError as error:
                return json.load(error) | {"status": error.code}

        yield send_record
        server.should_exit = True
        thread.join()


@pytest.mark.filterwarnings("ignore:max_error")
def test_example_server_returns_decisions_and_input_errors(post_record, model_path):
    X_new = make_training_data(30, 1)[0]
    records = json.loads(X_new.to_json(orient="records", date_format="iso"))
    with ThreadPoolExecutor(4) as executor:
        responses = pd.DataFrame(executor.map(post_record, records))
    expected = load(model_path).decide(X_new, 0.1)
    assert_array_equal(responses["reliability"], expected.reliability)
    assert_array_equal(
        responses["label"].fillna("none"), np.where(expected.abstained, "none", expected.label)
    )
    for record, message in [({"age": 3}, "lacks"), (records[0] | {"age": "old"}, "'age'")]:
        assert (response := post_record(record))["status"] == 422
        assert message in response["detail"]
