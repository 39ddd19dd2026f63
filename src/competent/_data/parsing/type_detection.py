"""The type of one Arrow column, from its data type or, for strings, from their content.

The thresholds are heuristics. A column of numbers with a few words keeps the type "number", so
that parsing names those words; as categories, its numbers would silently lose their order.
"""

from collections.abc import Sequence
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from competent._data.column_types import ColumnType, has_arrow_type, is_bytes_column, needs_parsing
from competent._data.parsing.dates import are_mostly_dates, are_mostly_durations
from competent._data.parsing.free_text import MIN_UNIQUE_SHARE, SAMPLE_SIZE, is_free_text
from competent._data.parsing.identifiers import is_foreign_key
from competent._data.parsing.numbers import NumberTokens, cast_plain_numbers
from competent._data.parsing.strings import count_matches, mask_missing, parse_booleans, to_strings
from competent._data.parsing.vectors import is_arrow_vector_column

# All counts are of distinct values. A "word" is any string that is not a number.
_MAX_UNIT_COUNT = 6  # more suffixes are parts of codes, as in "12A" and "7F"
_MAX_NUMBERS_AMONG_WORDS = 20  # where most rows are words, so few numbers are categories too
_MAX_PLACEHOLDER_WORDS = 3  # so few words may fill most rows of a number column, as "n.d." does
_MAX_SUFFIXED_CODES = 12  # so few values with mixed suffixes are levels, as "2WD", "4WD", "other"
_MAX_STRAY_WORDS = 20  # more words, if they also exceed this share of the numbers, are no typos
_MAX_STRAY_WORD_SHARE = 0.1
_MAX_ORDINAL_LEVELS = 10  # as in "1", "2", "more", unless numbers fill this share of the rows
_MIN_NUMBER_ROW_SHARE = 0.9
_MAX_VERSION_COUNT = 50
_LONG_INTEGER = r"^\d{17,}$"  # float64 cannot distinguish all integers of 17 digits
_VERSION_NUMBER = r"^\d+\.[1-9]\d?$"


class DetectedType(NamedTuple):
    """``is_mixed`` marks a category column of numbers and words, which the user should check."""

    column_type: ColumnType
    is_mixed: bool = False


def detect_column_type(
    name: str, column: pa.ChunkedArray, missing_markers: Sequence[str]
) -> DetectedType:
    """Return the type of the column ``name``. Identifiers are detected after parsing."""
    if is_arrow_vector_column(column):
        return DetectedType("vector")
    if pa.types.is_nested(column.type):
        return DetectedType("ignore")
    if is_bytes_column(column):  # such as images, unless they repeat
        distinct_count, row_count = pc.count_distinct(column).as_py(), pc.count(column).as_py()
        return DetectedType(
            "ignore" if distinct_count > MIN_UNIQUE_SHARE * row_count else "category"
        )
    if pa.types.is_dictionary(column.type):
        return DetectedType("category")
    if needs_parsing(column):
        strings = mask_missing(to_strings(column), missing_markers).drop_null()
        return _detect_string_type(name, strings)
    if has_arrow_type(column, "timestamp", "date"):
        return DetectedType("date")
    if has_arrow_type(column, "duration", "time"):
        return DetectedType("duration")
    is_key = has_arrow_type(column, "integer", "floating") and is_foreign_key(name, column)
    return DetectedType("category" if is_key else "number")


def _detect_string_type(name: str, strings: pa.Array) -> DetectedType:
    if cast_plain_numbers(strings) is not None:
        are_codes = _are_distinct_only_as_strings(strings) or is_foreign_key(name, strings)
        return DetectedType("category" if are_codes else "number")
    if parse_booleans(strings).null_count == 0:
        return DetectedType("number")
    if are_mostly_durations(strings):
        return DetectedType("duration")
    if are_mostly_dates(strings):
        return DetectedType("date")
    detected = _choose_number_or_category(strings)
    if detected.column_type == "category" and is_free_text(strings):
        return DetectedType("text")
    return detected


def _choose_number_or_category(strings: pa.Array) -> DetectedType:
    distinct, row_counts = strings.value_counts().flatten()
    tokens = NumberTokens.from_strings(distinct)
    is_number = tokens.is_number.to_numpy(zero_copy_only=False)
    number_count = int(is_number.sum())
    word_count = len(distinct) - number_count
    number_row_share = row_counts.to_numpy()[is_number].sum() / len(strings)
    units = tokens.get_distinct_units()

    are_words = number_row_share < 0.5 and (
        number_count <= _MAX_NUMBERS_AMONG_WORDS or word_count > _MAX_PLACEHOLDER_WORDS
    )
    if are_words or len(units) > _MAX_UNIT_COUNT:
        return DetectedType("category")

    has_mixed_suffixes = bool(units - {""}) and (word_count > 0 or len(units) > 1)
    are_suffixed_codes = has_mixed_suffixes and len(distinct) <= _MAX_SUFFIXED_CODES
    has_many_words = word_count > max(_MAX_STRAY_WORDS, _MAX_STRAY_WORD_SHARE * number_count)
    are_levels = number_count <= _MAX_ORDINAL_LEVELS and number_row_share < _MIN_NUMBER_ROW_SHARE
    if are_suffixed_codes or has_many_words or are_levels:
        return DetectedType("category", is_mixed=True)
    return DetectedType("number")


def _are_distinct_only_as_strings(strings: pa.Array) -> bool:
    """Return whether floats would merge values: long identifiers, or versions 1.1 and 1.10."""
    sample = strings[:SAMPLE_SIZE].unique()
    if len(sample) and count_matches(sample, _LONG_INTEGER) == len(sample):
        return True
    versions = sample.filter(pc.match_substring_regex(sample, _VERSION_NUMBER))
    has_equal_versions = len(versions.cast(pa.float64()).unique()) < len(versions)
    return has_equal_versions and len(sample) <= _MAX_VERSION_COUNT
