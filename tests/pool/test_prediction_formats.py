"""Member predictions are parsed equally in every spelling and container, or raise."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import LinearRegression, LogisticRegression

from competent import DynamicClassifier, DynamicRegressor, Remote, Selector
from competent._pool.prediction_parser import create_parser, split_response

CODES = np.arange(90) % 3
X = np.random.default_rng(0).normal(size=(90, 2)) + 4 * CODES[:, None]
PROBABILITIES = 0.7 * np.eye(3)[CODES] + 0.1
ANIMALS = np.array(["cat", "dog", "eel"])


def parse_rows(rows, prediction_format, classes):
    return create_parser("member", prediction_format, classes).parse_rows(rows)


@pytest.mark.parametrize(
    ("classes", "predictions", "expected"),
    [
        (["negative", "positive"], [" positive\n", "Negative.", "ＰＯＳＩＴＩＶＥ"], [1, 0, 1]),
        (["negative", "positive"], ["not positive", "", None, ["positive", 1]], [-1] * 4),
        (["US", "us"], ["us ", "US\n", "Us"], [1, 0, -1]),
        (["NA", "None"], [" NA\n", "none.", None], [0, 1, -1]),
        ([0, 1], ["1", " 0\n", "1.", "1.0", 1.0, True, "2", 0.5], [1, 0, 1, 1, 1, 1, -1, -1]),
        ([0.0, 1.0], ["1", "0.0"], [1, 0]),
        (["0", "1"], [1, 0.0], [1, 0]),
        ([False, True], ["true", "FALSE.", 1], [1, 0, 1]),
    ],
)
def test_label_spelling_is_independent_of_the_batch(classes, predictions, expected):
    def parse_class_indices(rows):
        supports = parse_rows(rows, "labels", np.array(classes))
        return np.where(np.isnan(supports[:, 0]), -1, supports.argmax(axis=1)).tolist()

    assert parse_class_indices(predictions) == expected
    assert [parse_class_indices([prediction])[0] for prediction in predictions] == expected


def test_spelling_applies_to_every_format():
    pairs = parse_rows([["Dog.", 0.7]], "confidences", ANIMALS)
    assert_allclose(pairs, [[0.1, 0.8, 0.1]])
    predictions = [{"Dog": 0.5, " dog": 0.2, "CAT": 0.3}, {"dog": 0.5, "fox": 0.5}, {}]
    expected = [[0.3, 0.7, 0], [np.nan] * 3, [np.nan] * 3]
    assert_allclose(parse_rows(predictions, "probabilities", ANIMALS), expected)
    numbers = parse_rows([" 3.5\n", "42.", "3.5.", "1,200", "many"], "numbers", None)
    assert_allclose(numbers[:, 0], [3.5, 42, 3.5, np.nan, np.nan])


def test_precomputed_labels_are_matched_by_spelling():
    y = ANIMALS[CODES]
    predictions = [
        f"{label.title()}.\n" if row % 2 else label for row, label in enumerate(y.tolist())
    ]
    selector = Selector("mean").fit(None, y, {"member": predictions})
    assert_array_equal(selector.classes_, ANIMALS)
    assert_array_equal(selector.predict(None, {"member": predictions}), y)


@pytest.mark.parametrize("to_frame", [pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize("classes", [[2, 0, 1], [0, 1, 2]])
def test_default_column_names_are_positions(to_frame, classes):
    array = PROBABILITIES[:, classes]
    for training in (array, to_frame(array)):
        selector = Selector("mean", classes=classes).fit(X, CODES, {"member": training})
        for output in (array, to_frame(array), lambda rows: to_frame(array)):
            assert_allclose(selector.predict_proba(X, {"member": output}), PROBABILITIES)


def test_ambiguous_column_order_raises():
    selector = Selector("mean", classes=[2, 0, 1]).fit(None, CODES, {"member": PROBABILITIES})
    with pytest.raises(ValueError, match="classes or positions"):
        selector.predict(None, {"member": pd.DataFrame(PROBABILITIES, columns=[0, 1, 2])})
    reversed_frame = pd.DataFrame(PROBABILITIES, columns=ANIMALS).iloc[:, ::-1]
    selector = Selector("mean").fit(None, ANIMALS[CODES], {"member": reversed_frame})
    with pytest.raises(ValueError, match="order of its unnamed columns is ambiguous"):
        selector.predict(None, {"member": PROBABILITIES})
    with pytest.raises(ValueError, match="Name one column after each"):
        selector.predict(None, {"member": reversed_frame.rename(columns={"dog": "fox"})})


def test_named_columns_are_matched_by_name():
    selector = Selector("mean").fit(None, ANIMALS[CODES], {"member": PROBABILITIES})
    frame = pd.DataFrame(PROBABILITIES[:, ::-1], columns=["Eel", "Dog", "Cat"])
    assert_allclose(selector.predict_proba(None, {"member": frame}), PROBABILITIES)
    top_classes = [{"eel": 0.75, "cat": 0.25}]
    assert_allclose(selector.predict_proba(None, {"member": top_classes}), [[0.25, 0, 0.75]])


def test_one_named_column_is_the_probability_of_that_class():
    y, frame = np.where(CODES == 0, "no", "yes"), pd.DataFrame({"no": PROBABILITIES[:, 0]})
    selector = Selector("mean").fit(None, y, {"member": frame})
    assert_array_equal(selector.predict(None, {"member": frame}), y)
    assert selector.predict(None, {"member": [{"no": 0.9}]}).tolist() == ["no"]


@pytest.mark.parametrize("name", ["no", "yes"])
def test_function_column_name_selects_the_class(name):
    y = np.where(CODES == 0, "no", "yes")
    probabilities = np.where(y == name, 0.9, 0.2)

    def predict(rows):
        return pd.DataFrame({name: probabilities[rows[:, 0].astype(int)]})

    rows = np.arange(90.0)[:, None]
    expected = Selector("mean").fit(rows, y, {"member": predict(rows)})
    expected = expected.predict_proba(rows, {"member": predict(rows)})
    for training in (predict(rows), predict):
        selector = Selector("mean").fit(rows, y, {"member": training})
        assert_allclose(selector.predict_proba(rows, {"member": predict}), expected)
    model = DynamicClassifier({"member": Remote(predict)}, method="mean").fit(rows, y)
    assert_array_equal(model.predict(rows), y)


@pytest.mark.parametrize(
    ("y", "predictions", "task"),
    [
        (CODES.astype(str), CODES, "classification"),
        (CODES, [f" {code}." for code in CODES], "classification"),
        (X[:, 0], [f"{value:.2f}." for value in X[:, 0]], "regression"),
    ],
)
def test_precomputed_and_remote_values_are_converted_equally(y, predictions, task):
    rows = np.arange(90.0)[:, None]
    precomputed, remote = (
        Selector("mean", task=task).fit(rows, y, outputs).predict(rows, outputs)
        for outputs in (
            {"member": predictions},
            {"member": lambda rows: [predictions[int(row)] for row in rows[:, 0]]},
        )
    )
    assert_array_equal(precomputed, remote)


@pytest.mark.parametrize(
    ("training", "squeezed"),
    [
        (PROBABILITIES, np.array([0.1, 0.1, 0.8])),
        (PROBABILITIES, [0.1, 0.1, 0.8]),
        (PROBABILITIES, pd.Series({"eel": 0.8, "cat": 0.1, "dog": 0.1})),
        (PROBABILITIES, {"eel": 0.8, "cat": 0.1, "dog": 0.1}),
        (ANIMALS[CODES], "eel"),
        (ANIMALS[CODES], np.array("eel")),
        ((ANIMALS[CODES], PROBABILITIES.max(axis=1)), ("eel", 0.8)),
    ],
)
def test_selector_accepts_a_squeezed_row(training, squeezed):
    selector = Selector("mean").fit(None, ANIMALS[CODES], {"member": training})
    assert selector.predict(None, {"member": squeezed}).tolist() == ["eel"]
    assert selector.predict(X[:1], {"member": Remote(lambda rows: squeezed)}).tolist() == ["eel"]


def test_two_numbers_are_one_row_only_if_there_is_one_row():
    y, positive = CODES > 0, 1 - PROBABILITIES[:, 0]
    selector = Selector("mean").fit(None, y, {"member": positive})
    outputs = {"member": np.array([0.2, 0.8])}
    assert selector.predict(None, outputs).tolist() == [False, True]
    assert selector.predict(X[:1], outputs).tolist() == [True]
    with pytest.raises(ValueError, match="2 predictions for 1 rows"):
        split_response(["cat", "dog"], 1)


class SqueezingRegressor:
    def __init__(self, model):
        self.model = model

    def predict(self, X):
        return np.squeeze(self.model.predict(X))


class SqueezingClassifier(SqueezingRegressor):
    def predict_proba(self, X):
        return np.squeeze(self.model.predict_proba(X))


class SqueezingFrameClassifier(SqueezingRegressor):
    def predict_proba(self, X):
        frame = pd.DataFrame(self.model.predict_proba(X), columns=self.model.classes_)
        return frame.iloc[:, ::-1].squeeze()


@pytest.mark.parametrize(
    "wrapper", [SqueezingRegressor, SqueezingClassifier, SqueezingFrameClassifier]
)
def test_local_member_may_squeeze_one_row(wrapper):
    pool = {"member": wrapper(LogisticRegression().fit(X + 0.1, ANIMALS[CODES]))}
    model = DynamicClassifier(pool, method="mean", cv="prefit").fit(X, ANIMALS[CODES])
    assert_allclose(model.predict_proba(X[:1]), model.predict_proba(X[:2])[:1])


def test_local_regressor_may_squeeze_one_row():
    target = X[:, 0] + X[:, 1] ** 2
    pool = {"member": SqueezingRegressor(LinearRegression().fit(X + 0.1, target))}
    model = DynamicRegressor(pool, method="mean", cv="prefit").fit(X, target)
    assert_allclose(model.predict(X[:1]), model.predict(X[:2])[:1])
