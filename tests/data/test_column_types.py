"""A column has the same type and encoding in every container and file format."""

import datetime
from decimal import Decimal

import dask.dataframe as dd
import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import competent.dask
from competent import DynamicClassifier, Selector, load, save
from competent._cli.readers.options import ColumnOptions, ReadOptions
from competent._cli.readers.training import read_training_file
from competent._data.table import Table

COLUMN_TYPES = {
    "price": "number",
    "count": "number",
    "town": "category",
    "member": "number",
    "joined": "date",
    "waited": "duration",
}


def make_orders(seed=0, row_count=90):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "price": rng.integers(-9999, 10**7, row_count) / 10.0 ** rng.integers(1, 3),
            "count": rng.integers(0, 30, row_count),
            "town": rng.choice(["Köln", "New York", "Oslo"], row_count),
            "member": pd.array(rng.random(row_count) < 0.5, "boolean"),
            "joined": pd.Timestamp("2020-01-13")
            + pd.to_timedelta(rng.integers(0, 900, row_count), "D"),
            "waited": pd.to_timedelta(rng.integers(0, 200_000, row_count), "s"),
        }
    )
    y = np.where(X["price"].rank() + 20 * (X["town"] == "Oslo") > 50, "high", "low")
    for name in ("price", "town", "member", "joined", "waited"):
        X[name] = X[name].mask(rng.random(row_count) < 0.1)
    return X, y


def convert_to_strings(X, missing_marker):
    return X.astype(object).map(lambda value: missing_marker if pd.isna(value) else str(value))


def convert_to_decimals(X):
    return X.assign(
        price=[None if np.isnan(price) else Decimal(str(price)) for price in X["price"]]
    )


CONTAINERS = {
    "objects": lambda X: X.astype(object),
    "decimals": convert_to_decimals,
    "nullable": lambda X: X.convert_dtypes(),
    "arrow-backed": lambda X: pa.table(convert_to_decimals(X)).to_pandas(
        types_mapper=pd.ArrowDtype
    ),
    "categorical": lambda X: X.astype({"town": "category"}),
    "one question mark": lambda X: X.assign(price=X["price"].astype(object).fillna("?")),
    "text": lambda X: convert_to_strings(X, "?"),
    "padded text": lambda X: " " + convert_to_strings(X, "NA"),
    "array of text": lambda X: convert_to_strings(X, "").to_numpy().astype(str),
    "array of objects": lambda X: X.to_numpy(object),
    "polars": pl.from_pandas,
    "polars, typed": lambda X: pl.from_pandas(convert_to_decimals(X).astype({"town": "category"})),
    "arrow": pa.table,
    "arrow, typed": lambda X: pa.table(convert_to_decimals(X).astype({"town": "category"})),
    "dask": lambda X: dd.from_pandas(X.astype({"member": object}), 2).compute(),
}
WRITERS = {
    "t.csv": lambda X, path: X.to_csv(path, index=False),
    "t.txt": lambda X, path: X.to_csv(path, sep=";", decimal=",", date_format="%d.%m.%Y"),
    "t.parquet": lambda X, path: (
        convert_to_decimals(X).set_axis(X.index[::-1].tolist()).to_parquet(path)
    ),
    "t.xlsx": lambda X, path: write_workbook(X, path),
}


def write_workbook(X, path):
    import xlsxwriter

    with xlsxwriter.Workbook(path, {"default_date_format": "yyyy-mm-dd"}) as book:
        sheet, duration_format = book.add_worksheet(), book.add_format({"num_format": "[h]:mm:ss"})
        for row, values in enumerate([X.columns, *X.astype(object).to_numpy()]):
            for column, value in enumerate(values):
                if not pd.isna(value):
                    style = [duration_format] if isinstance(value, datetime.timedelta) else []
                    sheet.write(row, column, value, *style)


@settings(max_examples=8)
@given(st.integers(0, 10**6))
@pytest.mark.slow
def test_every_container_and_format_gives_the_same_table(tmp_path_factory, seed):
    X, y = make_orders(seed)
    expected, directory = Table.from_input(X), tmp_path_factory.mktemp("formats")
    assert expected.schema.column_types == list(COLUMN_TYPES.values())
    tables = {name: Table.from_input(convert(X)) for name, convert in CONTAINERS.items()}
    for name, write in WRITERS.items():
        write(X.assign(y=y), directory / name)
        tables[name] = read_training_file(
            str(directory / name), "y", ReadOptions(), ColumnOptions()
        ).table
    for name, table in tables.items():
        assert table.schema.column_types == expected.schema.column_types, name
        assert table.schema.categories == expected.schema.categories, name
        assert_array_equal(table.values, expected.values, name)
        assert_array_equal(table.schema.encode(X), expected.values, name)


@pytest.fixture(scope="module")
def model():
    return DynamicClassifier("fast", method="lao").fit(*make_orders())


@pytest.mark.filterwarnings("ignore:X (has|does not have valid) feature names")
@pytest.mark.parametrize("name", CONTAINERS)
def test_every_container_gives_the_same_predictions(model, name):
    (X, y), X_test, convert = make_orders(), make_orders(1)[0], CONTAINERS[name]
    expected = model.predict_proba(X_test)
    assert_array_equal(model.predict_proba(convert(X_test)), expected)
    assert_allclose(model.predict_proba(convert(X_test)[:1]), expected[:1])
    other = DynamicClassifier("fast", method="lao").fit(convert(X), y)
    assert_array_equal(other.predict_proba(X_test), expected)


def test_dask_accepts_booleans_with_missing_values(model):
    X = make_orders(1)[0].astype({"member": object})
    assert_array_equal(competent.dask.predict(model, dd.from_pandas(X, 3)), model.predict(X))


def test_records_equal_the_frame(model):
    X = make_orders(1)[0]
    expected, records = model.predict_proba(X), X.assign(other=1).iloc[:, ::-1].to_dict("records")
    assert_array_equal(model.predict_proba(records), expected)
    assert_array_equal(model.predict_proba(X.to_dict("list")), expected)
    for row, record in enumerate(convert_to_strings(X, None)[:20].to_dict("records")):
        assert_allclose(model.decide(record).probabilities[0], expected[row])
    with pytest.raises(ValueError, match=r"Record 1 lacks \['town'\]"):
        model.predict([records[0], X.drop(columns="town").iloc[0].to_dict()])
    X, y = make_orders()
    selector = Selector("lao").fit(X, y, {"a": y, "b": y[::-1]})
    assert selector.predict(records[0], {"a": ["low"], "b": ["high"]}).tolist() == ["low"]


def test_column_types_override_and_are_shown_and_saved(model, tmp_path):
    (X, y), declared_types = make_orders(), {"count": "category", "price": "ignore"}
    assert model.column_types_ == COLUMN_TYPES
    other = DynamicClassifier("fast", method="lao", column_types=declared_types).fit(X, y)
    save(other, tmp_path / "model")
    other = load(tmp_path / "model")
    assert other.column_types_ == COLUMN_TYPES | declared_types
    assert_array_equal(other.predict_proba(X.assign(price=0)), other.predict_proba(X))
    selector = Selector("lao", column_types={0: "category"}).fit(
        X[["count"]].to_numpy(), y, {"a": y}
    )
    assert selector.column_types_ == {0: "category"}
    for invalid_types, message in [({"prise": "number"}, "'price'"), ({"price": "real"}, "number")]:
        with pytest.raises(ValueError, match=message):
            DynamicClassifier("fast", column_types=invalid_types).fit(X, y)


@pytest.mark.parametrize(
    "values",
    [
        [*map(str, range(89)), "about 7"],
        ["01/02/2024", "03/04/2024"] * 45,
        [f"{number}k" if number % 9 else str(1000 * number) for number in range(90)],
    ],
)
def test_ambiguous_column_error_names_the_remedy(values):
    X, y = make_orders()
    with pytest.raises(ValueError, match=r"'ambiguous'.*column_types"):
        Table.from_input(X.assign(ambiguous=values))
    assert Table.from_input(X.assign(ambiguous=values), {"ambiguous": "category"}).values.shape == (
        len(y),
        7,
    )


def test_column_of_another_type_raises(model):
    X = make_orders()[0]
    for name, other in [("price", "joined"), ("joined", "price"), ("count", "town")]:
        with pytest.raises(ValueError, match=f"'{name}'"):
            model.predict(X.assign(**{name: X[other]}))


def test_narwhals_frame_and_record_batch_equal_the_frame(model):
    X = make_orders(1)[0]
    expected = model.predict_proba(X)
    assert_array_equal(model.predict_proba(nw.from_native(X)), expected)
    assert_array_equal(model.predict_proba(pa.record_batch(X)), expected)


def test_lazy_frame_raises(model):
    X = make_orders(1)[0]
    for lazy_frame in (pl.from_pandas(X).lazy(), dd.from_pandas(X, 2)):
        with pytest.raises(TypeError, match="data frame in memory"):
            model.predict(lazy_frame)


@pytest.mark.parametrize("convert", [pl.from_pandas, pa.table])
def test_missing_category_of_a_record_keeps_a_string_dtype(convert):
    X = make_orders()[0][["town", "count"]]
    restored = Table.from_schema({"town": None, "count": 3}, Table.from_input(convert(X)).schema)
    assert nw.from_native(restored.source).schema["town"] == nw.String


def test_struct_is_ignored_and_array_is_a_vector():
    X, y = make_orders()
    frame = pl.from_pandas(X).with_columns(
        both=pl.struct("price", "count"), pair=pl.concat_arr("count", "count")
    )
    with pytest.warns(match="'both' is left out"):
        model = DynamicClassifier("fast", method="lao").fit(frame, y)
    assert model.column_types_ == COLUMN_TYPES | {"both": "ignore", "pair": "vector"}
    assert len(model.predict(frame)) == len(y)


class RecordingClassifier(ClassifierMixin, BaseEstimator):
    def fit(self, X, y):
        self.classes_ = np.unique(y)
        return self

    def predict(self, X):
        self.seen_ = X
        return np.repeat(self.classes_[0], len(X))


@pytest.mark.parametrize("name", ["text", "objects", "polars", "decimals", "records"])
def test_members_get_the_types_that_they_were_fitted_on(name):
    X, y = make_orders()
    X["town"] = pd.Categorical(X["town"], ["Oslo", "Köln", "New York"])
    model = DynamicClassifier([RecordingClassifier()], method="majority").fit(X, y)
    uncategorized = X.astype({"town": object})
    model.predict(
        uncategorized.to_dict("records") if name == "records" else CONTAINERS[name](uncategorized)
    )
    pd.testing.assert_frame_equal(model.estimators_[0].seen_, X)


def test_members_get_the_frame_that_they_were_fitted_on():
    X, y = make_orders()
    frame = pl.from_pandas(X)
    model = DynamicClassifier([RecordingClassifier()], method="majority").fit(frame, y)
    model.predict(X.to_dict("records"))
    assert model.estimators_[0].seen_.to_dicts() == frame.to_dicts()


def make_one_hot_pool():
    encoder = make_column_transformer((OneHotEncoder(handle_unknown="ignore"), ["a"]))
    return [make_pipeline(encoder, LogisticRegression())]


CODES = np.arange(120) % 4
DAYS = pd.Series(pd.Timestamp("2020-01-15") + pd.to_timedelta(CODES, "D"))


@pytest.mark.parametrize(
    ("training_values", "convert"),
    [
        (np.array(["02139", "01001", "00501", "04110"])[CODES], lambda column: column.astype(int)),
        (np.where(CODES % 2, "true", "false"), lambda column: column.str.upper()),
        (np.where(CODES % 2, "Oslo", "Bern"), lambda column: column.str.upper()),
        (DAYS.astype(str), lambda column: column + " 00:00:00"),
        (DAYS.dt.date, pd.to_datetime),
        (DAYS.dt.tz_localize("Asia/Tokyo"), lambda column: column.dt.tz_localize(None)),
        (DAYS.dt.tz_localize("Asia/Tokyo"), lambda column: column.dt.tz_convert("UTC")),
        (pd.cut(CODES, 4), lambda column: column.astype(object)),
        (10**18 + CODES, lambda column: column.astype(object)),
    ],
)
def test_members_get_the_spellings_of_fit(training_values, convert):
    X = pd.DataFrame({"a": training_values, "b": np.arange(120) * 7 % 11})
    model = DynamicClassifier(make_one_hot_pool(), method="mean").fit(X, CODES % 2)
    assert model.score(X.assign(a=convert(X["a"])), CODES % 2) == 1


@pytest.mark.parametrize(
    "values",
    [
        [b"a", b"b", b"c", b"d"],
        [(1, 2), (1, 3), (2, 2), (2, 3)],
        ["1.1", "1.10", "1.2", "1.20"],
        [str(10**18 + number) for number in range(4)],
    ],
)
def test_values_that_floats_would_merge_are_categories(values):
    table = Table.from_input(pd.DataFrame({"a": values * 5}))
    assert table.schema.column_types == ["category"]
    assert len(np.unique(table.values)) == 4


def test_unparsable_string_reaches_user_members():
    invoices = [f"{'' if number % 50 else 'C'}{536000 + number}" for number in range(120)]
    X = pd.DataFrame({"a": (2139 + CODES).astype(str), "invoice": invoices})
    model = DynamicClassifier(make_one_hot_pool(), method="lao").fit(X, CODES % 2)
    assert model.column_types_ == {"a": "number", "invoice": "ignore"}
    assert model.decide({"a": "SW1A", "invoice": "1"}).far[0]
