"""``decision.cost`` equals what a mock service bills, and an allowance limits retries."""

import threading

import numpy as np
import pytest
from sklearn.linear_model import LinearRegression, LogisticRegression

from competent import DynamicClassifier, DynamicRegressor, Remote, Selector
from competent._data.billing import RetryAllowance

X = np.random.default_rng(0).normal(size=(400, 3))
y = (X[:, 0] + X[:, 1] * X[:, 2] > 0).astype(int)
TRAIN, TEST = slice(0, 340), slice(340, None)
COSTS = {"linear": 0, "service": 2}


class StatusError(Exception):
    def __init__(self, status_code):
        self.status_code = status_code


class MockService:
    """Bills every row that it processes. ``fault`` may raise, or change the response."""

    def __init__(self):
        self.billed_row_count, self.fault, self.lock = 0, None, threading.Lock()
        self.rejections = []

    def __call__(self, rows):
        with self.lock:
            if self.rejections:
                raise self.rejections.pop()
            self.billed_row_count += len(rows)
        labels = (rows[:, 0] + rows[:, 1] * rows[:, 2] > 0).astype(int).tolist()
        return labels if self.fault is None else self.fault(labels)


def truncate_batches(labels):
    return labels[:-1] if len(labels) > 1 else labels


def raise_timeout(labels):
    raise TimeoutError


def fit_classifier(retries=1, **options):
    service = MockService()
    pool = {"linear": LogisticRegression(), "service": Remote(service, retries=retries)}
    model = DynamicClassifier(pool, costs=COSTS, **options).fit(X[TRAIN], y[TRAIN])
    service.billed_row_count = 0
    return model, service


@pytest.mark.parametrize(
    "options", [{}, {"method": "ola"}, pytest.param({"tolerance": 0.02}, marks=pytest.mark.slow)]
)
def test_cost_equals_the_bill(options):
    model, service = fit_classifier(**options)
    for service.fault in (None, truncate_batches, raise_timeout):
        service.billed_row_count = 0
        assert model.decide(X[TEST]).cost.sum() == 2 * service.billed_row_count > 0


def test_regression_cost_counts_retries():
    service = MockService()
    pool = {"linear": LinearRegression(), "service": Remote(service, retries=1)}
    model = DynamicRegressor(pool, costs=COSTS).fit(X[TRAIN], y[TRAIN] + X[TRAIN, 0] / 10)
    service.fault = truncate_batches
    assert model.decide(X[TEST]).cost.tolist() == [4] * 60


def test_selector_cost_counts_retries():
    service = MockService()
    outputs = {"linear": (X[:, 0] > 0).astype(int), "service": Remote(service, retries=1)}
    selector = Selector(costs=COSTS).fit(X, y, outputs)
    service.billed_row_count, service.fault = 0, truncate_batches
    assert selector.decide(X, outputs).cost.sum() == 2 * service.billed_row_count == 1600


@pytest.mark.parametrize("error", [StatusError(503), ConnectionRefusedError()])
def test_rejected_request_is_not_billed(error):
    model, service = fit_classifier()
    service.rejections = [error]
    decision = model.decide(X[TEST][:5])
    assert decision.cost.tolist() == [2] * 5 and not decision.failed.any()


def test_equal_rows_are_billed_once():
    model, service = fit_classifier()
    decision = model.decide(X[[350, 351, 350, 350]])
    assert decision.cost.tolist() == [2, 2, 0, 0] and service.billed_row_count == 2
    assert decision.called[:, 1].all()


def test_calls_through_subsets_are_counted_in_the_whole_chunk():
    model, service = fit_classifier()
    service.fault = truncate_batches
    outputs = model._parse_input(X[TEST][:5]).parse_all().outputs
    subset = outputs.take(np.array([4, 1, 2])).select(np.array([1])).take(slice(0, 2))
    subset.get_labels(None)
    assert subset.get_call_counts().tolist() == [[2], [2]]
    assert outputs.get_call_counts()[:, 1].tolist() == [0, 2, 0, 0, 2]


@pytest.mark.parametrize("amount", [0, 13, 200])
def test_allowance_limits_the_cost_of_retries(amount):
    model, service = fit_classifier()
    service.fault = truncate_batches
    outputs = model._parse_input(X[TEST]).parse_all().outputs
    outputs.retry_allowance = allowance = RetryAllowance(amount, np.array([0.0, 2.0]))
    outputs.get_labels(None)
    retried_row_count = min(amount // 2, 60)
    assert service.billed_row_count == 60 + retried_row_count
    assert outputs.succeeded[:, 1].sum() == retried_row_count
    assert allowance.remaining == amount - 2 * retried_row_count
