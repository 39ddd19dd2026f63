"""Normalization of strings, and recognition of the markers of a missing value."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from competent._data.column_types import is_bytes_column

MISSING_MARKERS = {"", "?", "na", "n/a", "#n/a", "<na>", "nan", "null", "<null>", "\\n"}
"""Strings that mean a missing value in any column, in lower case. ``\\N`` is used in SQL dumps."""
_AMBIGUOUS_MARKERS = "- -- – — . .. none nil missing unknown n.a. n.a nat".split()
_SPREADSHEET_ERRORS = "#div/0! #value! #ref! #num! #name? #null!".split()
NUMERIC_MISSING_MARKERS = MISSING_MARKERS | {*_AMBIGUOUS_MARKERS, *_SPREADSHEET_ERRORS}
"""The markers among numbers and dates, which include strings that could be real categories."""
BOOLEAN_VALUES = {"false": 0.0, "true": 1.0}


def to_strings(column: pa.ChunkedArray) -> pa.Array:
    """Cast a column to strings without surrounding whitespace. A null becomes an empty string."""
    if isinstance(column, pa.ChunkedArray):
        column = column.combine_chunks()
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if pa.types.is_boolean(column.type):
        column = pc.if_else(column, "True", "False")  # as Python writes them
    return pc.utf8_trim_whitespace(column.cast(pa.string()).fill_null(""))


def to_category_strings(column: pa.ChunkedArray) -> pa.Array:
    """As ``to_strings``, but bytes become their ``repr``, as they do in a frame's categories."""
    if is_bytes_column(column):
        return map_distinct(column.combine_chunks(), repr).fill_null("")
    return to_strings(column)


def map_distinct(strings: pa.Array, function: Callable[[str], Any]) -> pa.Array:
    """Map each string to a string or None, calling ``function`` once for each distinct one."""
    encoded = strings.dictionary_encode()
    results = [function(value) for value in encoded.dictionary.to_pylist()]
    return pa.array(results, pa.string()).take(encoded.indices)


def mask_missing(strings: pa.Array, extra_markers: Sequence[str]) -> pa.Array:
    """Prepare numbers or dates for parsing: normalize to NFKC, and replace markers by null."""
    if not pc.all(pc.string_is_ascii(strings)).as_py():
        strings = map_distinct(strings, lambda value: unicodedata.normalize("NFKC", value))
    markers = NUMERIC_MISSING_MARKERS | {marker.lower() for marker in extra_markers}
    is_missing = pc.is_in(pc.utf8_lower(strings), pa.array(sorted(markers)))
    return pc.if_else(is_missing, None, strings)


def count_matches(strings: pa.Array, pattern: str) -> int:
    """Return the number of strings that contain a match of the regular expression."""
    return pc.match_substring_regex(strings, pattern).true_count


def parse_booleans(strings: pa.Array) -> pa.Array:
    """Return 0.0 for ``false`` and 1.0 for ``true`` in any case, and null for other strings."""
    return pc.index_in(pc.utf8_lower(strings), pa.array(list(BOOLEAN_VALUES))).cast(pa.float64())


def normalize_category(value: str, extra_markers: Sequence[str]) -> str | None:
    """Return None for a missing value, else ``normalize_string``, with yes and no in lower case."""
    if value.casefold() in MISSING_MARKERS or value in extra_markers:
        return None
    value = normalize_string(value)
    return value.lower() if value.lower() in ("yes", "no") else value


def normalize_string(value: str) -> str:
    """Normalize to NFC, collapse whitespace, and write ``5.0`` as ``5``."""
    return _strip_zero_decimals(" ".join(unicodedata.normalize("NFC", value).split()))


def get_spelling_key(value: str) -> str:
    """Return a key that also ignores case, character width, a final dot and leading zeros."""
    key = " ".join(unicodedata.normalize("NFKC", value).casefold().split())
    key = _strip_zero_decimals(key).removesuffix(".")
    return re.sub(r"^0+(?=\d+$)", "", key)


def _strip_zero_decimals(value: str) -> str:
    """Three zeros are kept, since they may follow a thousands separator."""
    return re.sub(r"^(-?\d+)[.,]0{1,2}$", r"\1", value)


def sample_evenly(values: Any, max_count: int) -> Any:
    """Return at most ``max_count`` items of a sequence, at equal steps."""
    return values[:: 1 + len(values) // max_count]
