"""The command line, ``evaluate`` and ``Selector`` infer the same task from a target."""

from contextlib import nullcontext

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.naive_bayes import GaussianNB

from competent import DynamicClassifier, Selector, evaluate, evaluate_many, load, save
from competent._cli.readers.options import ColumnOptions, ReadOptions
from competent._cli.readers.training import read_training_file
from competent._data.tasks.inference import infer_task
from competent.regions import Neighbors

ROW_COUNT = 2000
GENERATOR = np.random.default_rng(0)
X = pd.DataFrame({"x": GENERATOR.normal(size=ROW_COUNT)})
COUNTS = GENERATOR.poisson(np.exp(4 + X["x"]))
ZIPF = 1 / np.arange(1, 61)
TARGETS = {
    "count": (COUNTS, "regression"),
    "small count": (GENERATOR.geometric(0.2, ROW_COUNT), "regression"),
    "dense count": (GENERATOR.permutation(ROW_COUNT) % 478, "regression"),
    "count as floats": (COUNTS.astype(float), "regression"),
    "age": (GENERATOR.integers(18, 66, ROW_COUNT), "regression"),
    "rounded price": (10 * GENERATOR.integers(0, 55, ROW_COUNT), "regression"),
    "fraction": (GENERATOR.random(ROW_COUNT), "regression"),
    "rating": (GENERATOR.integers(1, 11, ROW_COUNT), "classification"),
    "letter": (GENERATOR.integers(0, 26, ROW_COUNT), "classification"),
    "intent": (GENERATOR.integers(1, 151, ROW_COUNT), "classification"),
    "unequal classes": (
        GENERATOR.choice(GENERATOR.permutation(60), ROW_COUNT, p=ZIPF / ZIPF.sum()),
        "classification",
    ),
    "padded code": (np.array([f"{row % 30 * 7:03}" for row in range(ROW_COUNT)]), "classification"),
}


@pytest.mark.parametrize("name", TARGETS)
def test_files_and_arrays_have_the_same_task(tmp_path, name):
    y, expected = TARGETS[name]
    assert infer_task(y) == expected
    X.assign(y=y).to_csv(tmp_path / "t.csv", index=False)
    X.assign(y=y).to_parquet(tmp_path / "t.parquet")
    for path in tmp_path.iterdir():
        data = read_training_file(str(path), "y", ReadOptions(), ColumnOptions())
        assert data.task == expected
        assert data.y.tolist() == pytest.approx(y.tolist())


def test_a_categorical_target_holds_classes():
    assert infer_task(pd.Series(COUNTS, dtype="category")) == "classification"


def test_evaluate_regresses_a_count():
    with pytest.warns(UserWarning, match="taken as a regression target"):
        result = evaluate(X[:300], COUNTS[:300], "fast", methods=["dws"], cv=2)
    assert result.table.loc["dws", "score"] > 0.7


@pytest.mark.parametrize("offset", [0, 0.5])
def test_selector_regresses_a_count(tmp_path, offset):
    y = COUNTS[:300] + offset
    outputs = {"low": y - 1, "high": y + 1}
    with nullcontext() if offset else pytest.warns(UserWarning, match="task='classification'"):
        model = Selector("mean").fit(None, y, outputs)
    save(model, tmp_path / "m")
    assert_allclose(load(tmp_path / "m").predict(None, outputs), y, atol=1e-4)
    labels = np.resize(["p", "q"], 300)
    assert model.fit(None, labels, {"a": labels, "b": labels}).classes_.tolist() == ["p", "q"]


@pytest.mark.filterwarnings("ignore:The target has 30 different numbers")
def test_arguments_for_classes_make_integers_labels():
    codes = np.arange(300) % 30
    y = 100 + 7 * codes
    for model, output in [
        (Selector("mean"), np.eye(30)[codes]),
        (Selector("mean"), (y, np.full(300, 0.9))),
        (Selector("lao"), y),
    ]:
        assert len(model.fit(None, y, {"a": output, "b": output}).classes_) == 30
    result = evaluate(X[:300], y, [GaussianNB()], methods=["lao"], cv=2)
    assert isinstance(result.model, DynamicClassifier)


def test_data_sets_need_the_same_task():
    datasets = {"a": (X[:80], X["x"][:80] > 0), "b": (X[:80], X["x"][:80])}
    with pytest.raises(ValueError, match="'b' implies a different task"):
        evaluate_many(datasets, "fast", methods=["cs"], cv=2)


def test_nested_parameters_can_be_set_without_a_task():
    model = Selector("lao", region=Neighbors(5))
    assert model.set_params(**model.get_params() | {"region__k": 3}).region.k == 3
    assert Selector("dws").set_params(region__k=3).region.k == 3
