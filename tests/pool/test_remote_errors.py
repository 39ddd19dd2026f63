"""Errors are classified as clients raise them, and retries and waits follow from the kind."""

import asyncio
import io
import json
import socket
import threading
import time
import urllib.error
from email.message import Message
from email.utils import formatdate
from types import SimpleNamespace

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from competent import DynamicClassifier, Remote, Selector
from competent._pool.remote.circuit_breaker import CircuitBreaker
from competent._pool.remote.errors import ErrorKind, classify_error
from competent._pool.remote.scheduler import Job, run_jobs

X = np.random.default_rng(0).normal(size=(400, 2))
y = (X.sum(axis=1) > 0).astype(int)


def make_error(name="ClientError", message="", module=__name__, **attributes):
    error = type(name, (Exception,), {"__module__": module})(message)
    vars(error).update(attributes)
    return error


def make_httpx_error(status, headers=None, body=""):
    """The shape in requests, httpx, openai, anthropic and huggingface_hub."""
    response = SimpleNamespace(status_code=status, headers=headers or {}, text=body)
    return make_error(response=response)


def make_urllib_error(status, headers=None, body=""):
    message = Message()
    for name, value in (headers or {}).items():
        message[name] = value
    stream = io.BufferedReader(io.BytesIO(body.encode()))
    return urllib.error.HTTPError("http://127.0.0.1", status, "", message, stream)


def make_aiohttp_error(status, headers=None, body=""):
    return make_error(message=body, status=status, headers=headers)


def make_google_error(status, headers=None, body=""):
    response = SimpleNamespace(headers=headers)
    return make_error(code=status, status="TEXT", details=body, response=response)


def make_botocore_error(status, headers=None, body=""):
    metadata = {"HTTPStatusCode": status, "HTTPHeaders": headers}
    return make_error(response={"Error": {"Code": body}, "ResponseMetadata": metadata})


def wrap_error(cause, wrapper=None):
    wrapper = wrapper or RuntimeError("the request failed")
    wrapper.__cause__ = cause
    return wrapper


ERROR_FACTORIES = [
    make_httpx_error,
    make_urllib_error,
    make_aiohttp_error,
    make_google_error,
    make_botocore_error,
    lambda *details: wrap_error(make_httpx_error(*details)),
    lambda *details: ExceptionGroup("task group", [make_aiohttp_error(*details)]),
    lambda *details: wrap_error(
        make_httpx_error(*details), make_error(module="litellm.exceptions", status_code=500)
    ),
]


@pytest.mark.parametrize("create_error", ERROR_FACTORIES)
def test_status_and_error_code_decide_the_kind(create_error):
    expected = {
        ErrorKind.PERMANENT_REQUEST: [400, 413, 422, (429, {}, "Request too large for gpt")],
        ErrorKind.PERMANENT_SERVICE: [
            *(401, 402, 403, 404),
            (429, {}, json.dumps({"error": {"code": "insufficient_quota"}})),
            (429, {}, "GenerateRequestsPerDayPerProjectPerModel"),
            (429, {"x-should-retry": "false"}),
            (400, {}, "Your credit balance is too low"),
            (400, {}, "API_KEY_INVALID"),
        ],
        ErrorKind.OVERLOADED: [
            *(429, 503, 529),
            (400, {}, "ThrottlingException"),
            (403, {"Retry-After": "3"}),
            (429, {}, "You exceeded your current quota: RequestsPerMinutePerProject"),
        ],
        ErrorKind.TRANSIENT: [408, 409, 500, 502, 504],
    }
    for kind, responses in expected.items():
        for response in responses:
            failure = classify_error(create_error(*np.atleast_1d(np.array(response, object))))
            assert (failure.kind, failure.is_billed) == (kind, kind is ErrorKind.TRANSIENT)


@pytest.mark.parametrize("create_error", ERROR_FACTORIES)
def test_retry_after_is_parsed_in_every_notation(create_error):
    for headers, body, expected in [
        ({"Retry-After": "7"}, "", 7),
        ({"retry-after": "1", "retry-after-ms": "250"}, "", 0.25),
        ({"Retry-After": formatdate(1030, usegmt=True), "Date": formatdate(1000)}, "", 30),
        ({"Retry-After": formatdate(1030, usegmt=True)}, "", 0),
        ({}, '{"retryDelay": "34s"}', 34),
        *(({"Retry-After": value}, "", None) for value in ("soon", "nan", "inf", "-1")),
    ]:
        assert classify_error(create_error(429, headers, body)).retry_after == expected


def test_errors_without_a_status():
    def make_grpc_error(name):
        return make_error(code=lambda: SimpleNamespace(name=name))

    cyclic = ValueError()
    cyclic.__cause__ = cyclic
    after_token_refresh = TimeoutError()
    after_token_refresh.__context__ = make_httpx_error(401)
    for error, kind, is_billed in [
        (make_grpc_error("RESOURCE_EXHAUSTED"), ErrorKind.OVERLOADED, False),
        (make_grpc_error("UNAUTHENTICATED"), ErrorKind.PERMANENT_SERVICE, False),
        (make_grpc_error("DEADLINE_EXCEEDED"), ErrorKind.TRANSIENT, True),
        (urllib.error.URLError(socket.gaierror()), ErrorKind.UNREACHABLE, False),
        (wrap_error(TimeoutError(), make_error("ConnectTimeout")), ErrorKind.UNREACHABLE, False),
        (make_error("NoCredentialsError"), ErrorKind.PERMANENT_SERVICE, False),
        (make_error(code="insufficient_quota"), ErrorKind.PERMANENT_SERVICE, False),
        (ConnectionResetError(), ErrorKind.TRANSIENT, True),
        (after_token_refresh, ErrorKind.TRANSIENT, True),
        (cyclic, ErrorKind.TRANSIENT, True),
    ]:
        assert classify_error(error) == (error, kind, is_billed, None)


class MockService:
    """Records each request's rows, and returns them. ``fault`` may raise or block."""

    def __init__(self, fault):
        self.fault, self.requests = fault, []

    def __call__(self, rows):
        self.requests.append(rows.tolist())
        self.fault(rows)
        return rows


def raise_always(error):
    def fault(rows):
        raise error

    return fault


def run_job(remote, row_count):
    job = Job(remote, np.arange(row_count), CircuitBreaker())
    run_jobs([job])
    return job


@pytest.fixture
def hang():
    """Return a fault that blocks until the test ends."""
    released = threading.Event()
    yield lambda rows: released.wait(60)
    released.set()


@pytest.mark.parametrize(
    "error", [make_httpx_error(401), make_httpx_error(429, body="insufficient_quota")]
)
def test_permanent_service_error_ends_the_job(error):
    service = MockService(raise_always(error))
    job = run_job(Remote(service, batch_size=10, concurrency=1), 1000)
    assert service.requests == np.arange(30).reshape(3, 10).tolist()
    assert job.error is error and not job.call_counts.any()


def test_permanent_request_error_isolates_its_row():
    def reject_row(rows):
        if 13 in rows:
            raise make_httpx_error(422)

    service = MockService(reject_row)
    job = run_job(Remote(service, batch_size=10), 30)
    assert job.predictions == [None if row == 13 else row for row in range(30)]
    assert sum(13 in request for request in service.requests) == 2
    assert job.call_counts.tolist() == [row != 13 for row in range(30)]


def test_one_missing_resource_does_not_end_the_job():
    def reject_row(rows):
        if 0 in rows:
            raise make_httpx_error(404)

    job = run_job(Remote(MockService(reject_row), batch_size=1, concurrency=1), 9)
    assert job.predictions == [None, *range(1, 9)]


def test_persistent_overload_opens_the_breaker():
    service = MockService(raise_always(make_httpx_error(529, {"retry-after-ms": "1"})))
    run_job(Remote(service, batch_size=10, concurrency=1), 1000)
    assert [len(request) for request in service.requests] == [10] * 12


def test_rate_limit_after_a_success_does_not_end_the_job():
    def limit_rate(rows):
        if 1 < len(service.requests) <= 6:
            raise make_httpx_error(429, {"retry-after-ms": "1"})

    service = MockService(limit_rate)
    job = run_job(Remote(service, batch_size=10, concurrency=1, retries=0), 100)
    assert job.predictions == [*range(10), *[None] * 50, *range(60, 100)]


def test_unreachable_service_is_probed_with_single_rows():
    service = MockService(raise_always(ConnectionRefusedError()))
    run_job(Remote(service, batch_size=10, concurrency=1, retries=1), 60)
    assert [len(request) for request in service.requests] == [10] * 6 + [1] * 3


def test_no_call_is_made_before_retry_after():
    call_times = []

    def reject_first_call(rows):
        call_times.append(time.monotonic())
        if len(call_times) == 1:
            raise make_httpx_error(429, {"Retry-After": "0.3"})

    assert run_job(Remote(MockService(reject_first_call)), 3).predictions == [0, 1, 2]
    assert call_times[1] - call_times[0] >= 0.3


def test_retry_after_beyond_the_timeout_fails_without_a_call():
    service = MockService(raise_always(make_httpx_error(429, {"Retry-After": "3600"})))
    remote = Remote(service, timeout=30)
    assert run_job(remote, 3).predictions == [None] * 3
    assert "Retry-After" in str(run_job(remote, 3).error)
    assert len(service.requests) == 1


def test_fit_waits_for_a_retry_after_beyond_the_timeout():
    def reject_first_call(rows):
        if len(service.requests) == 1:
            raise make_httpx_error(429, {"Retry-After": "0.8"})

    service = MockService(reject_first_call)
    job = Job(Remote(service, timeout=0.5), np.arange(3), CircuitBreaker(), lambda *_: None)
    run_jobs([job])
    assert job.predictions == [0, 1, 2]


def test_hanging_service_costs_two_timeouts_for_any_row_count(hang):
    service = MockService(hang)
    job = run_job(Remote(service, timeout=0.2, retries=9), 100_000)
    assert len(service.requests) <= 2 * 4
    assert job.call_counts.sum() == sum(map(len, service.requests))


def test_one_hanging_row_does_not_end_the_job(hang):
    service = MockService(lambda rows: 4 in rows and hang(rows))
    job = run_job(Remote(service, batch_size=4, concurrency=1, timeout=0.5), 12)
    assert job.predictions == [None if row == 4 else row for row in range(12)]


def test_timeout_holds_for_a_coroutine_that_blocks_its_loop(hang):
    async def call_blocking_client(rows):
        hang(rows)
        return rows

    assert run_job(Remote(call_blocking_client, timeout=0.1, retries=0), 1).predictions == [None]


@pytest.mark.parametrize("is_async", [True, False])
def test_inner_cancellation_fails_only_its_row(is_async):
    async def call_service(rows):
        request = asyncio.create_task(asyncio.sleep(0))
        if 2 in rows:
            request.cancel()
        await request
        return rows

    function = call_service if is_async else lambda rows: asyncio.run(call_service(rows))
    assert run_job(Remote(function, retries=1), 4).predictions == [0, 1, None, 3]


@pytest.mark.parametrize("is_selector", [False, True])
def test_chunks_of_one_prediction_share_the_breaker(is_selector):
    service = MockService(lambda rows: None)
    remote = Remote(lambda rows: service(rows).sum(axis=1) > 0, concurrency=1)
    if is_selector:
        arguments = X, {"local": (X[:, 0] > 0).astype(int), "service": remote}
        model = Selector("mean", chunk_size=20).fit(X, y, arguments[1])
    else:
        pool, arguments = {"local": LogisticRegression(), "service": remote}, (X,)
        model = DynamicClassifier(pool, method="mean", chunk_size=20).fit(X, y)
    service.fault, service.requests = raise_always(make_httpx_error(401)), []
    assert model.decide(*arguments).failed[:, 1].all()
    assert len(service.requests) == 3
    service.fault = lambda rows: None
    assert not model.decide(*arguments).failed.any()
