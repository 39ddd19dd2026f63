"""Remote members, against a localhost server that can be slow, fail and limit its rate."""

import asyncio
import json
import threading
import time
import urllib.request
import zipfile
from collections import Counter
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import permutations
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression

from competent import DynamicClassifier, Remote, Selector, evaluate, load, save
from examples import parametrize_sample_methods

RNG = np.random.default_rng(0)
ROWS = pd.DataFrame(RNG.normal(size=(900, 2)), columns=["a", "b"])
LABELS = np.where(ROWS["a"] + ROWS["b"] ** 2 + RNG.normal(size=900) / 3 > 1, "yes", "no")
X, Y, X_TEST, Y_TEST = ROWS[:600], LABELS[:600], ROWS[600:], LABELS[600:]
COSTS = {"local": 1, "paid": 100}


def predict_positive(rows):
    return 1 / (1 + np.exp(4 * (1 - rows["a"] - rows["b"] ** 2).to_numpy()))


def predict_labels(rows):
    return np.where(predict_positive(rows) > 0.5, "yes", "no")


def predict_pairs(rows):
    return list(zip(predict_labels(rows).tolist(), abs(2 * predict_positive(rows) - 1)))


def make_model(remote, **settings):
    pool = {"local": LogisticRegression(), "paid": remote}
    return DynamicClassifier(pool, costs=COSTS, **{"method": "stacking"} | settings)


class MockServer(ThreadingHTTPServer):
    """``get_status`` returns the HTTP status for a request's rows, and may block."""

    daemon_threads, request_queue_size = True, 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), RequestHandler)
        self.lock = threading.Lock()
        self.reset(lambda rows: 200)

    def reset(self, get_status):
        self.get_status, self.request_counts, self.success_counts = get_status, Counter(), Counter()
        self.in_flight_count = self.max_in_flight_count = self.max_batch_size = 0

    def handle_error(self, *details):
        """Ignore the broken connection of a client that has timed out."""

    def request_predictions(self, rows):
        url = f"http://127.0.0.1:{self.server_port}"
        request = urllib.request.Request(url, rows.to_json(orient="split").encode())
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
            return json.load(response)


class RequestHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        rows = pd.DataFrame(**json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        server = self.server
        with server.lock:
            server.request_counts.update(rows.index)
            server.in_flight_count += 1
            server.max_in_flight_count = max(server.max_in_flight_count, server.in_flight_count)
            server.max_batch_size = max(server.max_batch_size, len(rows))
        status = server.get_status(rows)
        with server.lock:
            server.in_flight_count -= 1
            server.success_counts.update(rows.index if status == 200 else ())
        self.send_response(status)
        self.send_header("Retry-After", "0.2")
        self.end_headers()
        self.wfile.write(json.dumps(predict_pairs(rows)).encode())

    def log_message(self, *details):
        pass


@pytest.fixture
def service():
    with MockServer() as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("is_async", [False, True])
def test_calls_are_batched_concurrent_and_never_repeated(service, is_async):
    function = (
        partial(asyncio.to_thread, service.request_predictions)
        if is_async
        else service.request_predictions
    )
    service.reset(lambda rows: time.sleep(0.03) or 200)
    model = make_model(Remote(function, batch_size=25, concurrency=3), tolerance=0.02).fit(X, Y)
    assert service.request_counts == Counter(X.index)
    assert (service.max_batch_size, service.max_in_flight_count) == (25, 3)
    for call in (model.decide, lambda rows: model.explain(rows).decision):
        service.reset(lambda rows: 200)
        decision = call(X_TEST)
        assert service.request_counts == Counter(X_TEST.index[decision.called[:, 1]])
    assert 0 < len(service.request_counts) < 0.7 * len(X_TEST)
    assert np.mean(decision.label == Y_TEST) > np.mean(predict_labels(X_TEST) == Y_TEST) - 0.04


@pytest.mark.slow
def test_failure_affects_only_its_row(service, caplog):
    model = make_model(Remote(service.request_predictions, retries=2)).fit(X, Y)
    expected, is_failing = model.decide(X_TEST), X_TEST.index.isin([610, 777])
    service.reset(lambda rows: 500 if rows.index.isin([610, 777]).any() else 200)
    decision = model.decide(X_TEST)
    assert_array_equal(decision.failed, np.c_[np.zeros(len(X_TEST)), is_failing])
    assert_allclose(decision.reliability[~is_failing], expected.reliability[~is_failing])
    assert service.success_counts == Counter(X_TEST.index[~is_failing])
    assert max(service.request_counts.values()) == 3
    assert "'paid' failed on 2 of 300 rows: HTTPError" in caplog.text
    assert "paid (no answer)" in str(model.explain(X_TEST.loc[[610]]))
    assert_array_equal(model.predict_members(X_TEST)["paid"].isna(), is_failing)


@pytest.mark.slow
def test_outage_keeps_reliability_calibrated_and_limits_retries(service):
    model = make_model(Remote(service.request_predictions, batch_size=5, retries=1)).fit(X, Y)
    service.reset(lambda rows: 500)
    decision = model.decide(X_TEST)
    assert decision.failed[:, 1].all()
    assert decision.reliability.mean() == pytest.approx(np.mean(decision.label == Y_TEST), abs=0.06)
    assert service.request_counts.total() < 1.3 * len(X_TEST)


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.slow
def test_hanging_call_times_out(service, is_async):
    function = (
        partial(asyncio.to_thread, service.request_predictions)
        if is_async
        else service.request_predictions
    )
    remote, released = Remote(function, batch_size=50, retries=0), threading.Event()
    model = make_model(remote).fit(X, Y)
    remote.timeout = 1
    service.reset(lambda rows: (600 in rows.index and released.wait(30) and 500) or 200)
    failed = model.decide(X_TEST).failed[:, 1]
    released.set()
    assert_array_equal(failed, np.arange(len(X_TEST)) < 50)


def test_rate_limit_is_observed(service):
    serve_times = []

    def limit_rate(rows):
        with service.lock:
            if sum(time.monotonic() - serve_time < 0.19 for serve_time in serve_times) >= 6:
                return 429
            serve_times.append(time.monotonic())
        return 200

    service.reset(limit_rate)
    make_model(Remote(service.request_predictions, batch_size=20, concurrency=4)).fit(X, Y)
    assert service.success_counts == Counter(X.index)
    assert service.request_counts.total() < 2 * len(X)


@parametrize_sample_methods
def test_unknown_label_is_a_failure(method):
    def predict_some_unknown(rows):
        return [
            ("maybe", 1.0) if a > 1.5 else pair for a, pair in zip(rows["a"], predict_pairs(rows))
        ]

    model = make_model(Remote(predict_some_unknown), method=method).fit(X, Y)
    decision = model.decide(X_TEST)
    assert model.classes_.tolist() == ["no", "yes"]
    assert_array_equal(decision.failed[:, 1], (X_TEST["a"] > 1.5) & decision.called[:, 1])
    assert np.mean(decision.label == Y_TEST) > 0.85


def test_row_without_any_output_abstains():
    partial_remote = Remote(lambda rows: np.where(rows["a"] < 2, predict_labels(rows), None))
    model = DynamicClassifier({"partial": partial_remote}).fit(X, Y)
    decision = model.decide(X_TEST)
    assert_array_equal(decision.abstained, X_TEST["a"] >= 2)
    assert not decision.reliability[decision.abstained].any()
    for call in (model.predict, model.predict_proba):
        with pytest.raises(ValueError, match="No member has answered"):
            call(X_TEST)
    assert model.predict({"a": 1.9, "b": 1.0}).tolist() == ["yes"]


def predict_probabilities(rows):
    return np.c_[1 - predict_positive(rows), predict_positive(rows)]


@pytest.mark.parametrize(
    "functions",
    [
        [
            predict_labels,
            lambda rows: predict_labels(rows).tolist(),
            lambda rows: pd.Series(predict_labels(rows)),
            lambda rows: predict_labels(rows)[:, None],
        ],
        [
            predict_pairs,
            lambda rows: tuple(map(list, zip(*predict_pairs(rows)))),
            lambda rows: tuple(zip(*predict_pairs(rows))),
            lambda rows: tuple(predict_pairs(rows)),
            lambda rows: pd.DataFrame(predict_pairs(rows), columns=["label", "confidence"]),
            lambda rows: [{"label": label, "score": score} for label, score in predict_pairs(rows)],
        ],
        [
            predict_probabilities,
            lambda rows: tuple(map(tuple, predict_probabilities(rows))),
            predict_positive,
            lambda rows: pd.DataFrame(predict_probabilities(rows)[:, ::-1], columns=["yes", "no"]),
            lambda rows: [{"yes": p, "no": 1 - p} for p in predict_positive(rows)],
        ],
    ],
)
@pytest.mark.parametrize("batch_size", [1, 2, 50])
@pytest.mark.slow
def test_containers_of_one_format_are_equivalent(functions, batch_size):
    models = (
        make_model(Remote(function, batch_size=batch_size)).fit(X[:60], Y[:60])
        for function in functions
    )
    first, *others = (model.predict_proba(X_TEST[:21]) for model in models)
    for other in others:
        assert_allclose(other, first)


def test_pairs_that_sum_to_one_are_still_labels_with_confidences():
    def predict_certain(rows):
        return [(int(p > 0.5), round(max(p, 1 - p))) for p in predict_positive(rows)]

    model = DynamicClassifier({"certain": Remote(predict_certain)}, method="mean").fit(
        X, (Y == "yes") * 1
    )
    assert_array_equal(model.predict(X_TEST), predict_labels(X_TEST) == "yes")


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda rows: rows["c"], "KeyError 'c'"),
        (lambda rows: ["yes"] * (len(rows) + 1), "predictions for"),
        (lambda rows: ["maybe"] * len(rows), "'maybe' instead of a label among"),
        (lambda rows: [("yes", 87)] * len(rows), "confidence from 0 to 1"),
    ],
)
def test_function_without_valid_predictions_raises_with_the_cause(function, cause):
    with pytest.raises(ValueError, match=f"'paid' returned no valid prediction.*{cause}"):
        make_model(Remote(function, retries=0)).fit(X, Y)


@pytest.mark.parametrize("is_on_disk", [False, True])
def test_interrupted_fit_keeps_billed_responses(is_on_disk, tmp_path):
    billed_rows, row_limit = [], 250

    def function(rows):
        if len(billed_rows) >= row_limit:
            raise KeyboardInterrupt
        billed_rows.extend(rows.index)
        return predict_pairs(rows)

    remote = Remote(function, journal=tmp_path / "answers" if is_on_disk else None)
    with pytest.raises(KeyboardInterrupt):
        make_model(remote).fit(X, Y)
    assert 250 <= len(billed_rows) < 500
    row_limit = np.inf
    remote = Remote(function, journal=remote.journal) if is_on_disk else remote
    model = clone(make_model(remote)).fit(X[::-1], Y[::-1])
    assert sorted(billed_rows) == X.index.tolist()
    expected = make_model(Remote(predict_pairs)).fit(X[::-1], Y[::-1])
    assert_allclose(model.predict_proba(X_TEST), expected.predict_proba(X_TEST))


def predict_with_key(rows, key):
    return predict_pairs(rows)


def test_saved_model_omits_secrets_and_accepts_functions_on_load(tmp_path):
    remote = Remote(
        partial(predict_with_key, key="s3cr3t"), batch_size=7, journal=tmp_path / "s3cr3t"
    )
    model = make_model(remote, budget=20).fit(X, Y)
    save(model, path := tmp_path / "model")
    with zipfile.ZipFile(path) as archive:
        assert not any(b"s3cr3t" in archive.read(name) for name in archive.namelist())
    assert "s3cr3t" not in repr(model) + model._repr_html_()
    with pytest.raises(ValueError, match=r"Pass functions=\{'paid'"):
        load(path).predict(X_TEST)
    with pytest.raises(ValueError, match=r"the remote members are \['paid'\]"):
        load(path, functions={"local": predict_pairs})
    loaded = load(path, functions={"paid": predict_pairs})
    assert loaded.named_estimators_["paid"].batch_size == 7
    assert_array_equal(loaded.decide(X_TEST).reliability, model.decide(X_TEST).reliability)
    assert_array_equal(clone(loaded).fit(X, Y).predict(X_TEST), model.predict(X_TEST))


@pytest.mark.slow
def test_async_function_works_in_a_running_event_loop_and_on_threads():
    async def function(rows):
        await asyncio.sleep(0)
        return predict_pairs(rows)

    async def serve():
        return model.predict(X_TEST)

    model = make_model(Remote(function), n_jobs=2, chunk_size=40).fit(X, Y)
    assert_array_equal(
        asyncio.run(serve()), make_model(Remote(predict_pairs)).fit(X, Y).predict(X_TEST)
    )


def test_selector_accepts_functions_at_fit():
    expected = Selector("stacking").fit(X, Y, {"a": predict_pairs(X), "b": predict_labels(-X)})
    outputs = {"a": Remote(predict_pairs), "b": lambda rows: predict_labels(-rows)}
    actual = Selector("stacking").fit(X, Y, outputs).predict_proba(X_TEST, outputs)
    assert_allclose(
        actual,
        expected.predict_proba(X_TEST, {"a": predict_pairs(X_TEST), "b": predict_labels(-X_TEST)}),
    )


def test_evaluate_scores_a_member_with_failures():
    partial_remote = Remote(lambda rows: np.where(rows["b"] < 1.5, predict_labels(rows), None))
    result = evaluate(
        X, Y, {"local": LogisticRegression(), "paid": partial_remote}, methods=["auto"], cv=2
    )
    expected_labels = np.where(X["b"] < 1.5, predict_labels(X), "no")
    assert result.scores["paid"].mean() == pytest.approx(np.mean(expected_labels == Y))


@pytest.mark.slow
def test_commands_take_functions_from_the_pool_option(run):
    Path("paid_pool.py").write_text(
        "from test_remote import *\n"
        "pool = {'local': LogisticRegression(), 'paid': Remote(predict_pairs)}"
    )
    X.assign(outcome=Y).to_csv("train.csv", index=False)
    pool, prices = ["--pool", "paid_pool:pool"], ["--price", "local=1", "--price", "paid=100"]
    exit_code, _, stderr = run(
        "fit", "train.csv", "--target", "outcome", "-o", "m", "--budget", 20, *pool, *prices
    )
    assert exit_code == 0, stderr
    assert "--pool" in run("predict", "m", "train.csv", "-o", "out.csv")[2]
    assert run("predict", "m", "train.csv", "-o", "out.csv", *pool)[0] == 0
    assert 1 < pd.read_csv("out.csv")["cost"].mean() < 25


def test_only_rows_without_a_valid_prediction_are_requested_again(tmp_path):
    requested_rows = []

    def function(rows, quota):
        requested_rows.extend(rows.index)
        return predict_labels(rows) if len(requested_rows) <= quota else ["quota"] * len(rows)

    def fit(quota):
        requested_rows.clear()
        remote = Remote(partial(function, quota=quota), concurrency=1, journal=tmp_path / "j")
        return make_model(remote).fit(X, Y)

    with pytest.raises(ValueError, match="no valid prediction"):
        fit(0)
    assert len(requested_rows) <= 100
    failed_count = fit(64).ensemble_.evidence.outputs.failed.sum()
    model = fit(np.inf)
    assert model.score(X_TEST, Y_TEST) > 0.85
    assert len(requested_rows) == failed_count + len(X_TEST) == 536 + len(X_TEST)
    requested_rows.clear()
    model.recalibrate(X_TEST, Y_TEST).add_evidence(X_TEST, Y_TEST).fit(ROWS, LABELS)
    assert sorted(requested_rows) == X_TEST.index.tolist()


def test_consecutive_rejected_rows_are_not_an_outage():
    rejected_rows = X_TEST.index[(X_TEST.index < 624) | (X_TEST.index % 8 == 0)]

    def function(rows):
        assert not rows.index.isin(rejected_rows).any()
        return predict_pairs(rows)

    model = make_model(Remote(function, batch_size=8, concurrency=1, retries=1)).fit(X, Y)
    assert_array_equal(
        model.decide(X_TEST[:56]).failed[:, 1], X_TEST.index[:56].isin(rejected_rows)
    )


def test_local_members_cost_zero_beside_a_priced_remote_member():
    model = make_model(Remote(predict_pairs)).set_params(costs={"paid": 0.002}).fit(X, Y)
    assert model.costs_ == {"local": 0, "paid": 0.002}


def test_function_with_another_format_than_at_fit_is_not_misread():
    def predict_integers(rows):
        return (predict_positive(rows) > 0.5) * 1

    def predict_integer_pairs(rows):
        return [(int(label), 0.99) for label in predict_integers(rows)]

    y, functions = (
        (Y == "yes") * 1,
        [predict_integers, predict_integer_pairs, predict_probabilities],
    )
    for fit_function, predict_function in permutations(functions, 2):
        model = Selector("mean").fit(None, y, {"a": fit_function(X), "b": y})
        decision = model.decide(X_TEST, {"a": predict_function, "b": predict_integers(X_TEST)})
        assert_array_equal(decision.label, predict_integers(X_TEST))
    reversed_frame = pd.DataFrame(predict_probabilities(X)[:, ::-1], columns=["yes", "no"])
    model = Selector("mean").fit(None, Y, {"a": reversed_frame})
    assert_array_equal(model.predict(X_TEST, {"a": predict_probabilities}), predict_labels(X_TEST))


def test_explain_makes_the_same_calls_as_decide():
    model = make_model(Remote(predict_labels), method="lao").fit(X, Y)
    assert_array_equal(model.explain(X_TEST).decision.called, called := model.decide(X_TEST).called)
    assert not called.all()


def test_equal_rows_of_one_call_are_sent_once():
    batch_sizes = []
    model = make_model(
        Remote(lambda rows: batch_sizes.append(len(rows)) or predict_labels(rows))
    ).fit(X, Y)
    expected, rows = model.predict(X_TEST), np.random.default_rng(0).integers(20, size=200)
    batch_sizes.clear()
    assert_array_equal(model.predict(X_TEST.iloc[rows]), expected[rows])
    assert sum(batch_sizes) == 20


def test_large_integers_in_a_column_with_nulls_stay_distinct():
    rows = pa.table({"key": [2**60 + 1, 2**60 + 2, None] * 20})

    def predict_parity(rows):
        return [(key or 0) % 2 for key in rows["key"].to_pylist()]

    model = Selector("single-best").fit(rows, predict_parity(rows), {"paid": predict_parity})
    assert model.predict(rows, {"paid": predict_parity}).tolist() == predict_parity(rows)
