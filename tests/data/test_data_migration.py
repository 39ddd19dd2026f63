"""Format 2's parse options and vocabularies are migrated to equivalent objects."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from competent._data.hashing import hash_strings
from competent._data.parsing.options import ColumnFormat
from competent._data.table import Table
from competent._data.vocabulary import Vocabulary
from competent._persistence.contents import Contents
from competent._persistence.migrations.format_2.data import (
    RENAMES,
    add_boilerplate_fields,
    add_column_formats,
)

AMOUNTS = np.random.default_rng(0).uniform(0, 3000, 60).round(2)
SWAPPED_MARKS = str.maketrans(",.", ".,")
TRAINING_COLUMNS = {
    "point": [f"{amount:,.2f}" for amount in AMOUNTS],
    "comma": [f"{amount:,.2f}".translate(SWAPPED_MARKS) for amount in AMOUNTS],
    "ungrouped_comma": [f"{amount:.2f}".translate(SWAPPED_MARKS) for amount in AMOUNTS],
    "day_first": pd.date_range("2024-01-01", periods=60, freq="6D").strftime("%d/%m/%Y"),
}


def serialize_dict(mapping):
    return {"dict": [list(pair) for pair in mapping.items()]}


def migrate_formats(schema, date_order=None):
    """Return the formats that the migration gives ``schema`` as format 2 would have stored it."""
    contents, carrier = Contents(), None
    options = {
        "units": serialize_dict(schema.parse_options.units),
        "separator": None,
        "decimal": schema.parse_options.decimal_mark,
        "dates": date_order,
        "clock_unit": 1.0,
    }
    if schema.input_dtypes is not None:
        spellings = serialize_dict(schema.input_dtypes.spellings)
        carrier = contents.add_object("Carrier", {"spellings": spellings})
    notation = contents.add_object("Notation", options)
    state = {"names": schema.names, "kinds": schema.column_types}
    contents.add_object("Schema", state | {"carrier": carrier, "notation": notation})
    add_column_formats(contents)
    return {
        name: ColumnFormat(**contents.objects[reference["object"]]["state"])
        for name, reference in options["formats"]["dict"]
    }


def test_formats_are_recovered_from_the_stored_training_strings():
    schema = Table.from_input(pd.DataFrame(TRAINING_COLUMNS)).schema
    formats = migrate_formats(schema, "day-first")
    assert list(formats) == list(TRAINING_COLUMNS)
    assert (
        formats.pop("day_first").date_order == schema.parse_options.formats["day_first"].date_order
    )
    for name, actual in formats.items():
        expected = schema.parse_options.formats[name]
        assert actual.decimal_mark == expected.decimal_mark
        assert actual.has_thousands_separator == expected.has_thousands_separator
        assert not actual.accepts_both_marks


def test_both_decimal_marks_are_accepted_without_stored_training_strings():
    X = np.array([TRAINING_COLUMNS["point"], TRAINING_COLUMNS["comma"]], object).T
    schema = Table.from_input(X).schema
    schema.parse_options.formats = migrate_formats(schema)
    assert_allclose(schema.encode(X), np.c_[AMOUNTS, AMOUNTS])
    with pytest.raises(ValueError, match="'2,500' is not a finite number with a decimal point or"):
        schema.encode(np.array([["1.5", "2,500"]], object))


def test_letters_of_unspaced_scripts_become_known_words():
    clauses = np.sort(hash_strings(["请问我的订单", "谢谢"]))
    contents = Contents()
    state = {"words": contents.add_array(clauses), "letters": "请问我的订单谢", "usual": 0.8}
    contents.add_object("Lexicon", state)
    add_boilerplate_fields(contents)
    vocabulary = Vocabulary.__new__(Vocabulary)
    for name, value in state.items():
        field_value = contents.arrays[value["array"]] if type(value) is dict else value
        setattr(vocabulary, RENAMES["Lexicon"].fields.get(name, name), field_value)
    encoded = vocabulary.encode_column(np.array(["请问我的订单，谢谢", "где мой заказ"], object))
    assert np.sign(encoded).tolist() == [1, -1]
