"""Format 2's schemas, parse options, vocabularies, tasks and member outputs."""

import re

import numpy as np
import pyarrow as pa

from competent._data.hashing import hash_strings
from competent._data.parsing.free_text import UNSPACED_LETTERS
from competent._data.parsing.numbers import OTHER_MARK, NumberTokens
from competent._data.parsing.options import DecimalMark
from competent._data.parsing.strings import mask_missing
from competent._persistence.contents import Contents, Json
from competent._persistence.migrations.renaming import Rename

_MAX_TEXT_LENGTH = 300  # a constant in format 2

RENAMES: dict[str, Rename] = {
    "Carrier": Rename("InputDtypes", {"nones": "none_columns", "types": "dtype_names"}),
    "Coordinates": Rename(
        "DenseScaler",
        {
            "axes": "category_axes",
            "categories": "category_columns",
            "n_axes": "axis_count",
            "numbers": "numeric_columns",
            "offsets": "category_offsets",
            "origins": "centers",
            "spreads": "scales",
        },
    ),
    "Divisors": Rename("SparseScaler"),
    "Kinship": Rename(
        "DependenceGroups",
        {"block_rows": "time_block_size", "contents": "content_keys", "groups": "group_keys"},
    ),
    "Lexicon": Rename(
        "Vocabulary",
        {
            "boilerplate": "boilerplate_hashes",
            "read_length": "max_text_length",
            "usual": "known_word_share",
            "words": "word_hashes",
        },
    ),
    "Notation": Rename(
        "ParseOptions",
        {
            "dates": "date_order",
            "decimal": "decimal_mark",
            "forgives": "is_lenient",
            "missing": "missing_markers",
            "names": "file_column_names",
            "percent": "percent_scale",
            "target": "target_name",
        },
    ),
    "Outputs": Rename(
        "Outputs",
        {
            "all_labels": "has_all_labels",
            "all_supports": "has_all_supports",
            "label_store": "label_buffer",
            "support_store": "support_buffer",
            "width": "output_count",
        },
    ),
    "Regression": Rename("Regression", {"centre": "center", "knots": "stratum_edges"}),
    "Schema": Rename(
        "Schema",
        {
            "carrier": "input_dtypes",
            "kinds": "column_types",
            "lexicons": "vocabularies",
            "n_columns": "column_count",
            "notation": "parse_options",
        },
    ),
}


def restructure(contents: Contents) -> None:
    migrate_target_limits(contents)
    add_column_formats(contents)
    add_boilerplate_fields(contents)
    for schema in contents.get_states("Schema"):
        schema["vector_lengths"] = {"dict": []}


def migrate_target_limits(contents: Contents) -> None:
    """Drop the regression task's outlier bounds and limits, but keep clipping at 0 in the parts."""
    for parts in contents.get_states("Parts"):
        parts["lower_bound"] = None
    for engine in contents.get_states("Engine"):
        parts = _get_state(contents, engine["parts"])
        task = _get_state(contents, _get_state(contents, engine["evidence"])["task"])
        # After `recalibrate`, the limit that fit derived may no longer hold.
        is_clipped = "ends" in task and parts["global_answer"] and not parts["shift"]
        if is_clipped and contents.arrays[task["ends"]["array"]][0] >= 0:
            parts["lower_bound"] = -task["centre"] / task["scale"]
    for task in contents.get_states("Regression"):
        for name in ("fences", "stand_ins", "ends"):
            task.pop(name, None)


def add_column_formats(contents: Contents) -> None:
    """Give each number and date column the format under which its training values were parsed.

    Format 2 had one decimal mark and one date order for a table.
    """
    duration_units = {}
    for options in contents.get_states("Notation"):
        duration_units[id(options)] = options.pop("clock_unit", 1.0)
        options["formats"] = {"dict": []}
    for schema in contents.get_states("Schema"):
        options = _get_state(contents, schema["notation"])
        spellings = {}
        if schema["carrier"]:
            spellings = dict(_get_state(contents, schema["carrier"])["spellings"]["dict"])
        units = dict(options["units"]["dict"])
        formats = dict(options["formats"]["dict"])  # several schemas may share their options
        for index, (name, column_type) in enumerate(
            zip(_get_column_names(schema), schema["kinds"])
        ):
            if column_type not in ("number", "date") or name in formats:
                continue
            strings = [value for value in spellings.get(index, ()) if isinstance(value, str)]
            state = _recover_number_format(options, strings, units.get(name)) | {
                "date_order": options["dates"],
                "accepts_booleans": True,
                "duration_unit": 1.0 if name in units else duration_units[id(options)],
            }
            formats[name] = contents.add_object("ColumnFormat", state)
        options["formats"] = {"dict": [list(pair) for pair in formats.items()]}


def _recover_number_format(
    options: dict[str, Json], strings: list[str], unit: str | None
) -> dict[str, Json]:
    """Return the fields of ``ColumnFormat`` that concern the decimal mark.

    ``strings`` are the training values, which format 2 kept for frames with up to 5,000 distinct
    ones. It recorded a ``unit``, possibly empty, for each column that it parsed as numbers.
    """
    mark: DecimalMark = options["decimal"] or "point"
    accepts_both_marks = False
    if strings:
        tokens = NumberTokens.from_strings(mask_missing(pa.array(strings, pa.string()), ()))
        mark = tokens.detect_decimal_mark() or mark
        has_separator = tokens.count_with_mark(OTHER_MARK[mark]) > 0
    elif unit is None or options["decimal"]:
        has_separator = unit is not None
    else:
        # No column revealed a mark, or two revealed different ones. Format 2 then accepted both,
        # and took 1,234 for an integer only in comma-separated files and with these currencies.
        accepts_both_marks = True
        has_separator = options["separator"] == "," or unit in ("$", "£", "¥")
    return {
        "decimal_mark": mark,
        "accepts_both_marks": accepts_both_marks,
        "has_thousands_separator": has_separator,
    }


def add_boilerplate_fields(contents: Contents) -> None:
    """Give each vocabulary the new fields, with values under which it judges texts as before."""
    for vocabulary in contents.get_states("Lexicon"):
        vocabulary.update(
            boilerplate=contents.add_array(np.empty(0, np.uint64)),
            read_length=_MAX_TEXT_LENGTH,
            allows_only_boilerplate=False,
        )
        # In a script without spaces, format 2 took a whole clause for a word. Now each letter is.
        if letters := re.findall(f"[{UNSPACED_LETTERS}]", vocabulary["letters"]):
            word_hashes = contents.arrays[vocabulary["words"]["array"]]
            vocabulary["words"] = contents.add_array(np.union1d(word_hashes, hash_strings(letters)))


def _get_state(contents: Contents, reference: Json) -> dict[str, Json]:
    return contents.objects[reference["object"]]["state"]


def _get_column_names(schema: dict[str, Json]) -> list[str]:
    """Return ``Schema.get_column_name`` of each column."""
    if schema["names"] is None:
        return [f"x{index}" for index in range(len(schema["kinds"]))]
    return [str(_decode_name(name)) for name in schema["names"]]


def _decode_name(name: Json) -> object:
    if isinstance(name, dict) and "tuple" in name:
        return tuple(map(_decode_name, name["tuple"]))
    return name["scalar"][1] if isinstance(name, dict) and "scalar" in name else name
