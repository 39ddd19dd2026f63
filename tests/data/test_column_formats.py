"""Number and date formats are fixed at fit, so no parsed value depends on its batch."""

import datetime
import pickle
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

from competent import DynamicClassifier, Selector, load, save
from competent._cli.readers.options import ReadOptions
from competent._cli.readers.scoring import iterate_input_batches
from competent._cli.readers.table_source import TableSource
from competent._data.column_types import ParseError
from competent._data.table import Table

ROW_COUNT = 60
AMOUNTS = np.random.default_rng(0).uniform(0, 3000, ROW_COUNT).round(2)
DAYS = pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(ROW_COUNT) * 6, "D")
SWAPPED_MARKS = str.maketrans(",.", ".,")
TRAINING_COLUMNS = {
    "float": AMOUNTS,
    "point": [f"{amount:,.2f}" for amount in AMOUNTS],
    "comma": [f"{amount:,.2f}".translate(SWAPPED_MARKS) for amount in AMOUNTS],
    "ungrouped_comma": [f"{amount:.2f}".translate(SWAPPED_MARKS) for amount in AMOUNTS],
    "kilograms": [f"{amount} kg" for amount in AMOUNTS],
    "percent": [f"{amount}%" for amount in AMOUNTS],
    "boolean": AMOUNTS > 1000,
    "timestamp": DAYS,
    "iso": DAYS.strftime("%Y-%m-%d"),
    "day_first": DAYS.strftime("%d/%m/%Y"),
    "month_first": DAYS.strftime("%m/%d/%Y"),
    "duration": pd.to_timedelta(AMOUNTS, "s"),
}
NUMBER_STRINGS = (
    "2,500|2.500|3,5|3.5|1,200.00|1.200,00|1 200|7|-0|+4|1e3|.5|5.|(3)|5 kg|5 lb|5k|$5|76%|true|"
    "FALSE|7:35:00|inf|-nan|NaN|1e999||?|n/a| 12 |１２|abc"
).split("|")
DATE_STRINGS = (
    "02/11/2024|13/04/2024|04/13/2024|05/05/2024|02.11.24|24-11-02|2024-11-02|2024-11|9999-12-31|"
    "2024-11-02T10:00:00+02:00|2024-11-02 10:00|2024-11-02 10:00:00.123456789|2 Nov 2024|45000|"
    "13/04/2024 3:00 PM|Nov 2, 2024 10:00 +0100|Sat 02/11/2024|3 PM|today||?|7:35:00"
).split("|")
TYPED_VALUES = [
    *(1.234, 2500, 45000.0, True, None, np.nan, pd.NaT, pd.NA, Decimal("1.234"), np.float32(0.1)),
    *(datetime.date(2024, 11, 2), pd.Timestamp("2024-11-02 10:00", tz="Asia/Tokyo")),
    datetime.timedelta(seconds=5),
]
CONTAINERS = {
    "pandas": lambda values: pd.DataFrame({"value": pd.Series(values, dtype=object)}),
    "records": lambda values: [{"value": value} for value in values],
    "array": lambda values: np.fromiter(values, object)[:, None],
}
STRING_CONTAINERS = {
    "pandas_strings": lambda values: pd.DataFrame({"value": values}),
    "categorical": lambda values: pd.DataFrame({"value": pd.Categorical(values)}),
    "polars": lambda values: pl.DataFrame({"value": values}),
    "arrow": lambda values: pa.table({"value": values}),
}


def fit_schema(column_name):
    return Table.from_input(pd.DataFrame({"value": TRAINING_COLUMNS[column_name]})).schema


def encode_values(schema, values, container="pandas"):
    if container == "file":
        chunks = [
            pa.table({"value": values[start : start + 3]}) for start in range(0, len(values), 3)
        ]
        parsed = iterate_input_batches(
            TableSource(["value"], iter(chunks), separator=","), schema, ReadOptions()
        )
        return np.concatenate([schema.encode(frame)[:, 0] for _, frame in parsed])
    return Table.from_schema((CONTAINERS | STRING_CONTAINERS)[container](values), schema).values[
        :, 0
    ]


@pytest.mark.parametrize("column_name", TRAINING_COLUMNS)
def test_parsing_does_not_depend_on_the_batch(column_name):
    schema, rng = fit_schema(column_name), np.random.default_rng(0)
    strings = DATE_STRINGS if schema.column_types == ["date"] else NUMBER_STRINGS
    values = [*strings, *TYPED_VALUES]
    expected, is_rejected = np.full(len(values), np.nan), np.zeros(len(values), bool)
    for index, value in enumerate(values):
        try:
            (expected[index],) = encode_values(schema, [value])
        except ParseError:
            is_rejected[index] = True
    assert is_rejected.any() and np.isfinite(expected).any()
    for container in [*CONTAINERS, *STRING_CONTAINERS, "file"]:
        candidates = np.arange(len(values) if container in CONTAINERS else len(strings))
        accepted, rejected = (candidates[is_rejected[candidates] == flag] for flag in (False, True))
        for batch_size in (1, 2, 5, 40):  # records take another path above 32 rows
            indices = rng.choice(accepted, batch_size)
            batch = [values[index] for index in indices]
            actual = encode_values(schema, batch, container)
            assert_allclose(actual, expected[indices], 1e-15, err_msg=f"{container}: {batch}")
            row = int(rng.integers(batch_size))
            batch[row] = values[rng.choice(rejected)]
            with pytest.raises(ParseError, match=f"'value', row {row + (container == 'file')}:"):
                encode_values(schema, batch, container)


@pytest.mark.parametrize(
    ("column_name", "value", "expected"),
    [
        ("point", "2,500", 2500),
        ("point", "2.500", 2.5),
        ("comma", "2,500", 2.5),
        ("comma", "2.500", 2500),
        ("comma", 2.501, 2.501),
        ("float", "1,200.50", 1200.5),
        ("float", "76%", 0.76),
        ("kilograms", "5", 5),
        ("boolean", "TRUE", 1),
        ("day_first", "02/11/2024", "2024-11-02"),
        ("day_first", "13/04/2024 3:00 PM", "2024-04-13 15:00"),
        ("month_first", "02/11/2024", "2024-02-11"),
        ("month_first", "2024-11-02", "2024-11-02"),
        ("iso", "2 Nov 2024", "2024-11-02"),
        ("iso", "Sat Nov 02 10:00:00 +0100 2024", "2024-11-02 09:00"),
    ],
)
def test_value_is_parsed_by_the_fitted_format(column_name, value, expected):
    expected = pd.Timestamp(expected).timestamp() if isinstance(expected, str) else expected
    assert encode_values(fit_schema(column_name), [value]).tolist() == [expected]


@pytest.mark.parametrize(
    ("column_name", "value", "expected_format"),
    [
        ("point", "3,5", "decimal point"),
        ("comma", "3.5", "decimal comma"),
        ("float", "2,500", "no thousands separator"),
        ("ungrouped_comma", "2.500", "no thousands separator"),
        ("float", "true", "finite number"),
        ("float", "7:35:00", "finite number"),
        ("float", "5 lb", "without a unit"),
        ("kilograms", "5 lb", "unit 'kg'"),
        ("iso", "02/11/2024", "ISO 8601"),
        ("day_first", "04/13/2024", "day-first"),
        ("month_first", "13/04/2024 3:00 PM", "month-first"),
        ("day_first", "Sat 02/11/2024", "day-first"),
        ("iso", "3 PM", "ISO 8601"),
        ("iso", "Nov 2 10:00", "ISO 8601"),
    ],
)
def test_mismatch_names_column_row_value_and_remedy(column_name, value, expected_format):
    pattern = (
        f"Column 'value', row 1: '{value}' is not .*{expected_format}.*Write it in that format"
    )
    with pytest.raises(ValueError, match=pattern) as error_info:
        encode_values(fit_schema(column_name), [None, value])
    assert str(pickle.loads(pickle.dumps(error_info.value))) == str(error_info.value)


def test_formats_are_saved_per_column(tmp_path):
    names = ["point", "comma", "day_first", "month_first"]
    X = pd.DataFrame({name: TRAINING_COLUMNS[name] for name in names})
    save(Selector("mean").fit(X, AMOUNTS > 1000, {"a": AMOUNTS > 1000}), tmp_path / "model")
    record = dict(zip(names, ["2,500", "2,500", "02/11/2024", "02/11/2024"]))
    dates = [pd.Timestamp(day).timestamp() for day in ("2024-11-02", "2024-02-11")]
    schema = load(tmp_path / "model")._get_input_schema()
    assert Table.from_schema(record, schema).values.tolist() == [[2500, 2.5, *dates]]


@pytest.mark.parametrize("point_count", [10, 30, 50])
def test_column_with_both_decimal_marks_is_parsed(point_count):
    strings = [*map(str, AMOUNTS[:point_count]), *TRAINING_COLUMNS["ungrouped_comma"][point_count:]]
    table = Table.from_input(pd.DataFrame({"value": strings}))
    assert_allclose(table.values[:, 0], AMOUNTS)
    assert encode_values(table.schema, ["3,5", "3.5"]).tolist() == [3.5, 3.5]
    with pytest.raises(ParseError, match="no thousands separator"):
        encode_values(table.schema, ["2,500", "2.500"])


@pytest.mark.parametrize("grouped", ["1,200", "1.200", "1,200.50", "1 200,5"])
def test_both_decimal_marks_are_rejected_beside_digit_groups(grouped):
    with pytest.raises(ValueError, match="'value'"):
        Table.from_input(pd.DataFrame({"value": [*map(str, AMOUNTS), "3,5", grouped]}))


def test_percentage_equals_its_decimal_literal():
    strings = ["76.1%", "1e2%", "0%", "-5.%"]
    assert encode_values(fit_schema("float"), strings).tolist() == [0.761, 1, 0, -0.05]


def test_error_counts_rows_from_the_start_of_the_input():
    X, y = pd.DataFrame({"value": TRAINING_COLUMNS["point"]}), AMOUNTS > 1000
    invalid = X.copy()
    invalid.loc[47, "value"] = "3,5"
    with pytest.raises(ValueError, match="row 47: '3,5'"):
        DynamicClassifier("fast", method="mean", chunk_size=10).fit(X, y).predict(invalid)
    with pytest.raises(ValueError, match="row 47: '3,5'"):
        Selector("lao", chunk_size=10).fit(X, y, {"a": y}).predict(invalid, {"a": y})


def test_command_line_flags_override_the_fitted_formats(run):
    features = pd.DataFrame({"amount": AMOUNTS, "day": DAYS})
    features.assign(label=AMOUNTS > 1000).to_csv("train.csv", index=False)
    features.to_csv("same.csv", index=False)
    features.to_csv("german.csv", index=False, sep=";", decimal=",", date_format="%d.%m.%Y")
    assert run("fit", "train.csv", "--target", "label", "--pool", "fast", "-o", "model")[0] == 0
    status, _, message = run("predict", "model", "german.csv")
    assert (
        status and "'amount', row 1" in message and "--decimal comma" in " ".join(message.split())
    )
    flags = "--decimal", "comma", "--dates", "day-first"
    assert (
        run("predict", "model", "german.csv", *flags)[:2] == run("predict", "model", "same.csv")[:2]
    )
