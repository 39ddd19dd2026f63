"""Cache keys depend on a row's values alone, and the journals of earlier releases are read."""

import datetime
import shutil
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from journal_tables import JOURNALED_ROW_COUNT, count_requested_rows, create_tables
from scipy import sparse

from competent._data.hashing import compute_row_keys, find_distinct_rows


def compute_value_keys(X):
    return [key.values for key in compute_row_keys(X)]


def test_numeric_keys_ignore_layout_dtype_container_and_index():
    numbers = np.random.default_rng(0).integers(-2, 3, size=(30, 4))
    frame = pd.DataFrame(numbers, columns=list("abcd"), index=np.arange(30)[::-1])
    unsorted = sparse.csr_array(numbers[:, ::-1])[:, ::-1]
    variants = [
        *(numbers.astype(dtype) for dtype in ("i1", "f2", "f4", ">f8", object)),
        -(-numbers * 1.0) * 1.0,
        np.asfortranarray(numbers),
        np.repeat(numbers, 2, axis=1)[:, ::2],
        numbers.tolist(),
        unsorted,
        frame,
        frame.astype({"a": "Int8", "b": "float32", "c": "category", "d": "int64[pyarrow]"}),
        pl.from_pandas(frame),
        pa.table(frame.reset_index(drop=True)),
    ]
    for variant in variants:
        assert compute_value_keys(variant) == compute_value_keys(numbers)


def test_mixed_keys_ignore_the_container():
    frame = pd.DataFrame(
        {
            "text": ["a", None, "é"],
            "count": [1, None, 3],
            "time": pd.to_datetime(["2024-01-02", None, "2024-03-04"]),
            "duration": pd.to_timedelta([1, None, 3], "h"),
            "vector": [np.array([1, 2], np.float32), np.array([0, 1], np.float32), None],
        }
    )
    retyped = frame.astype({"text": "category", "count": "Int16", "time": "datetime64[ns]"})
    for variant in (retyped, pa.table(frame), pl.from_pandas(frame), frame.to_numpy()):
        assert compute_value_keys(variant) == compute_value_keys(frame)
    assert compute_row_keys(pa.table(frame)) == compute_row_keys(frame)
    times = frame[["time"]]
    assert compute_value_keys(times.to_numpy("datetime64[ns]")) == compute_value_keys(times)
    assert compute_value_keys(["a", None, "é"]) == compute_value_keys(frame[["text"]])
    images = np.arange(24, dtype=np.uint8).reshape(2, 3, 4)
    assert compute_value_keys(images) == compute_value_keys(images.tolist())


VALUES = st.recursive(
    st.sampled_from([None, 0, -0.0, 1, 1.0, 0.1, Decimal("0.1"), 2**60, 2**60 + 1, 10**400])
    | st.sampled_from(["", "1", "a", "ab", "b", b"a", datetime.date(2024, 1, 1)]),
    lambda values: st.lists(values, max_size=2) | st.dictionaries(st.sampled_from("ab"), values),
    max_leaves=3,
)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(st.lists(VALUES, min_size=1, max_size=2), min_size=2, max_size=25))
def test_rows_share_a_key_exactly_if_they_are_equal(rows):
    first_indices, inverse = find_distinct_rows(rows)
    assert first_indices[inverse].tolist() == [rows.index(row) for row in rows]


def test_key_encoding_is_frozen():
    """Existing journals would be billed again if these changed."""
    frame = pd.DataFrame({"a": [1.5, 0], "b": ["x", None], "c": [pd.Timestamp("2024-01-02"), None]})
    assert [tuple(key) for key in compute_row_keys(frame)] == [
        ("b79205dfcab3ac7fdd78d7226eaefd6f", "8c9e2207a1ed4eb147851866001b1110"),
        ("62be37a50a1ae829cbe35bbc05c2b067", "8c9e2207a1ed4eb147851866001b1110"),
    ]


def test_column_names_count_only_if_both_tables_have_them(tmp_path):
    path, numbers = tmp_path / "journal", create_tables(12)["array"]
    frame = pd.DataFrame(numbers, columns=list("abc"))
    assert count_requested_rows("service", frame, path) == 12
    assert count_requested_rows("service", numbers, path) == 0
    assert count_requested_rows("service", frame.set_axis(list("bac"), axis=1), path) == 12
    assert count_requested_rows("other service", frame, path) == 12


@pytest.mark.parametrize("name", create_tables(1))
@pytest.mark.parametrize("appended_count", [0, 6])
def test_unversioned_journal_entries_are_not_requested_again(name, appended_count, tmp_path):
    path = shutil.copy(Path(__file__).with_name("journal-unversioned.sqlite"), tmp_path)
    X = create_tables(JOURNALED_ROW_COUNT + appended_count)[name]
    assert count_requested_rows(name, X, path) == appended_count
    assert count_requested_rows(name, create_tables(20)[name], path) == 8 - appended_count
