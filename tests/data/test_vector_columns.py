"""A column of fixed-length vectors is used as features and reported as one column."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

from competent import DynamicClassifier, DynamicRegressor, load, save
from competent._data.table import Table

LENGTH = 5


def make_items(row_count=300, seed=0, missing_share=0.0):
    """Return a frame, a score that depends on its vectors alone, and the vectors as a matrix."""
    rng = np.random.default_rng(seed)
    vectors = rng.normal(size=(row_count, LENGTH)).astype(np.float32)
    score = vectors[:, 0] + vectors[:, 3]
    vectors[rng.random(row_count) < missing_share] = np.nan
    values = [None if np.isnan(vector[0]) else vector for vector in vectors]
    return pd.DataFrame({"embedding": values, "price": rng.normal(size=row_count)}), score, vectors


def convert_vectors(X, convert):
    return X.assign(embedding=X["embedding"].map(convert, na_action="ignore"))


CONTAINERS = {
    "arrays": lambda X: X,
    "lists": lambda X: convert_vectors(X, np.ndarray.tolist),
    "tuples": lambda X: convert_vectors(X, lambda vector: tuple(vector.tolist())),
    "arrow": pa.table,
    "arrow_fixed_size": lambda X: pa.table(X).cast(
        pa.schema({"embedding": pa.list_(pa.float32(), LENGTH), "price": pa.float64()})
    ),
    "arrow_backed": lambda X: pa.table(X).to_pandas(types_mapper=pd.ArrowDtype),
    "polars_list": lambda X: pl.from_arrow(pa.table(X)),
    "polars_array": lambda X: pl.from_arrow(pa.table(X)).cast(
        {"embedding": pl.Array(pl.Float32, LENGTH)}
    ),
    "object_array": lambda X: X.to_numpy(object),
}


@pytest.fixture(scope="module")
def model():
    X, score, _ = make_items(missing_share=0.1)
    return DynamicClassifier("fast").fit(X, score > 0)


@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
@pytest.mark.parametrize("container", CONTAINERS)
def test_every_container_gives_the_components(container, model):
    X, _, vectors = make_items(60, 1, missing_share=0.2)
    converted = CONTAINERS[container](X)
    table = Table.from_input(converted)
    assert table.schema.column_types[:2] == ["vector", "number"]
    assert_array_equal(table.values[:, table.schema.vector_slices[0]], vectors)
    expected = model.predict_proba(X)
    assert_array_equal(model.predict_proba(converted), expected)
    for row in (0, np.isnan(vectors[:, 0]).argmax()):
        assert_allclose(model.predict_proba(converted[row : row + 1]), expected[[row]])


@pytest.mark.parametrize(
    "preset",
    ["fast", *(pytest.param(name, marks=pytest.mark.slow) for name in (None, "trees", "paper-a"))],
)
def test_presets_learn_from_vectors(preset, tmp_path):
    (X, score, _), (X_test, test_score, _) = make_items(missing_share=0.1), make_items(seed=1)
    model = DynamicClassifier(preset).fit(X, score > 0)
    assert model.column_types_ == {"embedding": "vector", "price": "number"}
    assert model.n_features_in_ == 2
    assert model.score(X_test, test_score > 0) > 0.9
    save(model, tmp_path / "model")
    assert_allclose(load(tmp_path / "model").predict_proba(X), model.predict_proba(X), atol=1e-6)


@pytest.mark.slow
def test_regressor_learns_from_a_single_vector_column():
    X, score, _ = make_items()
    model = DynamicRegressor("fast").fit(X[["embedding"]], score)
    assert_allclose(model.predict({"embedding": [1, 0, 0, 0.5, 0]}), [1.5], atol=0.1)
    columns = {"embedding": [[1, 0, 0, 0.5, 0], [0, 0, 0, -1, 0]]}
    assert_allclose(model.predict(columns), [1.5, -1], atol=0.1)


def test_records_equal_the_frame(model):
    X = make_items(40, 1, missing_share=0.2)[0]
    expected, records = model.predict_proba(X), X.to_dict("records")
    assert_array_equal(model.predict_proba(records), expected)
    assert_array_equal(model.predict_proba(X.to_dict("list")), expected)
    assert_allclose([model.predict_proba(record)[0] for record in records], expected)


def test_reasons_and_monitor_name_the_one_column(model):
    X = make_items(400, 1)[0]
    importance = model.column_importance()
    assert importance.index.tolist() == ["embedding", "price"]
    assert importance["embedding"] > 5 * importance["price"]
    explanation = model.explain(X[:3])
    assert explanation.reasons.columns.tolist() == ["embedding", "price"]
    assert "embedding = a vector of 5 numbers" in str(explanation)
    shifted = convert_vectors(X, lambda vector: vector + np.array([0, 0, 0, 3, 0]))
    drifted = model.monitor().update(shifted).to_frame()["drifted"]
    assert drifted.to_dict() == {"embedding": True, "price": False}


def test_user_members_get_the_column_as_passed():
    X, score, _ = make_items()
    X, received = convert_vectors(X, np.ndarray.tolist), []

    def stack_vectors(column):
        received.append(column)
        return np.stack(column)

    on_vectors = make_column_transformer((FunctionTransformer(stack_vectors), "embedding"))
    on_price = make_column_transformer((StandardScaler(), [-1]))
    members = [make_pipeline(encoder, LogisticRegression()) for encoder in (on_vectors, on_price)]
    model = DynamicClassifier(members, method="lao").fit(X, score > 0)
    assert model.score(X, score > 0) > 0.85
    model.predict_members(X)
    assert received[-1].tolist() == X["embedding"].tolist()
    assert model.column_importance().idxmax() == "embedding"


@pytest.mark.parametrize(
    ("value", "description"),
    [([1, 2], "one of length 2"), ([], "one of length 0"), (0.5, "0.5"), ("[1, 2]", "'.1, 2.'")],
)
def test_invalid_vector_raises(model, value, description):
    records = make_items(3)[0].to_dict("records")
    records[2]["embedding"] = value
    message = f"'embedding', row 2: expected a vector of 5 numbers, got {description}"
    with pytest.raises(ValueError, match=message):
        model.predict(records)


def test_ragged_column_is_reported_at_fit():
    X = make_items(30)[0]
    X.at[7, "embedding"] = np.zeros(4)
    with pytest.warns(match=r"'embedding' is left out: .* different lengths, \[4, 5\]"):
        assert Table.from_input(X).schema.column_types == ["ignore", "number"]
    with pytest.raises(ValueError, match=r"row 7: expected a vector of 5 .* length 4"):
        Table.from_input(X, {"embedding": "vector"})
    with pytest.raises(ValueError, match="'x0' is a 'vector', but"):
        Table.from_input(np.ones((5, 2)), {0: "vector"})


def test_command_line_reads_vectors_from_parquet(run):
    (X, score, _), (X_test, test_score, _) = make_items(missing_share=0.1), make_items(seed=1)
    X.assign(label=(score > 0) * 1).to_parquet("train.parquet")
    X_test.to_parquet("test.parquet")
    status, _, notes = run("fit", "train.parquet", "--target", "label", "--pool", "fast", "-o", "m")
    assert status == 0 and "Vectors (1): embedding." in notes
    assert run("predict", "m", "test.parquet", "-o", "out.csv")[0] == 0
    assert np.mean(pd.read_csv("out.csv")["prediction"] == (test_score > 0)) > 0.9


def test_arrow_tensor_column_is_a_vector():
    vectors = make_items(30)[2]
    table = Table.from_input(
        pa.table({"embedding": pa.FixedShapeTensorArray.from_numpy_ndarray(vectors)})
    )
    assert_array_equal(table.values[:, 1:], vectors)
