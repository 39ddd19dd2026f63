"""A call sees one model, whatever another thread does to it meanwhile."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from competent import DynamicClassifier, DynamicRegressor, Remote
from competent.goals import Recall

X = np.random.default_rng(0).normal(size=(900, 3))
SCORE = 2 * X[:, 0] + X[:, 1] - 1 + np.random.default_rng(1).logistic(size=900)
UPDATES = {
    "drop_members": lambda model, y: model.drop_members("tree"),
    "recalibrate": lambda model, y: model.recalibrate(X[400:600], y[600:400:-1]),
    "fit": lambda model, y: model.fit(X[:200], y[200:0:-1]),
}


def check_update_during_call(estimator_class, pool, y, update, read):
    """The update runs inside a remote member's call, between the chunks of one prediction."""
    pending_updates = []

    def call_service(rows):
        while pending_updates:
            pending_updates.pop()(model, y)
        return (rows[:, 0] > 0.5).astype(y.dtype)

    pool = pool | {"service": Remote(call_service, timeout=None)}
    model = estimator_class(pool, method="mean", chunk_size=100).fit(X[:400], y[:400])
    expected = read(model)
    pending_updates.append(update)
    assert_array_equal(read(model), expected)
    assert not np.array_equal(read(model), expected)


@pytest.mark.filterwarnings("ignore:max_error")
@pytest.mark.parametrize("update", [*UPDATES, "set_goal"])
@pytest.mark.parametrize("method", ["predict", "decide"])
def test_classifier_call_is_isolated_from_update(update, method):
    def read(model):
        if method == "predict":
            return model.predict(X[600:])
        return model.decide(X[600:], 0.15).to_frame().iloc[:, 1:3].to_numpy()

    updates = UPDATES | {"set_goal": lambda model, y: model.set_goal(Recall(1, at_least=0.95))}
    pool = {"linear": LogisticRegression(), "tree": DecisionTreeClassifier(random_state=0)}
    check_update_during_call(DynamicClassifier, pool, (SCORE > 0) * 1, updates[update], read)


@pytest.mark.parametrize("update", UPDATES)
def test_regressor_call_is_isolated_from_update(update):
    pool = {"linear": Ridge(), "tree": DecisionTreeRegressor(random_state=0)}
    check_update_during_call(
        DynamicRegressor, pool, SCORE, UPDATES[update], lambda model: model.decide(X[600:]).interval
    )
