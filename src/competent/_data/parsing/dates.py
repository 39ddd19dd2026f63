"""Detection and parsing of dates and durations.

Dates are rewritten to ISO 8601 under a fixed order of day and month before pandas parses them,
because pandas would otherwise guess the order for each string separately.
"""

import re
from datetime import UTC, date, datetime
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from competent._data.parsing.options import DateOrder
from competent._data.parsing.strings import count_matches, sample_evenly

_OPTIONAL_TIME = r"([ T,]+\d{1,2}:\d\d.*)?$"
_YEAR_FIRST = r"^(\d{4})[-/.年](\d{1,2})[-/.月](\d{1,2})日?"  # 2024/11/02
_YEAR_LAST = r"^(?P<first>\d{1,2})[-/.] ?(?P<second>\d{1,2})[-/.] ?(?P<year>\d{4}|\d\d)"  # 2.11.24
_SHORT_YEAR_FIRST = r"^(\d\d)[-/.](\d\d?)[-/.](\d\d?)\b"  # 24-11-02
_YEAR_AND_MONTH = r"^\d{4}-(0[1-9]|1[0-2])$"
_MONTH_NAME = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DAY = r"\d{1,2}(st|nd|rd|th)?"
# "Sat, 2 Nov " or "November 2nd, ": all that precedes the year. It has four capturing groups.
_DAY_AND_MONTH_NAME = rf"(?:[a-z]+,? )?(?:{_DAY}[ -]{_MONTH_NAME}|{_MONTH_NAME} {_DAY}),?[ -]"
_WITH_MONTH_NAME = rf"^{_DAY_AND_MONTH_NAME}\d{{2,4}}"
_ANY_DATE = (
    rf"(?i)(({_YEAR_FIRST}|{_YEAR_LAST}|{_WITH_MONTH_NAME}){_OPTIONAL_TIME})|{_YEAR_AND_MONTH}"
)
# A date with a year, and with a month that is named or in its ISO position.
_UNAMBIGUOUS_DATE = (
    r"(?i)^\d{4}-(0?[1-9]|1[0-2])-\d\d?[ T,]+\d\d?(:| ?[ap]m)"
    rf"|{_WITH_MONTH_NAME}($|[^\d:])|{_MONTH_NAME}.*\d{{4}}|\d{{4}}.*{_MONTH_NAME}"
)
_SPREADSHEET_SERIAL = r"[1-7]\d{4}(\.\d+)?"  # days since _SPREADSHEET_EPOCH, from 1927 to 2119
_SPREADSHEET_EPOCH = "1899-12-30"
_CENTURY_BY_DECADES = {"[0-5]": "20", "[6-9]": "19"}  # two-digit years mean 1960 to 2059
_ISO_TIMESTAMP = re.compile(
    r"[12]\d{3}-\d\d-\d\d([T ][0-2]\d:\d\d(:\d\d(\.\d{1,6})?)?(Z|[+-]\d\d:[03]0)?)?"
)

_CLOCK_TIME = r"\d+:[0-5]\d(:[0-5]\d(\.\d+)?)?"
# "7:35", "2 days, 7:35:00", or ISO 8601's "P2DT7H35M".
_DURATION = rf"^-?(\d+ days?,? \+?)?{_CLOCK_TIME}$|^-?P(\d+D)?T(\d+H)?(\d+M)?[\d.]+[HMS]$"
_SECONDS = r"^-?\d+(\.\d+)?$"

_MONTH_COUNT = 12
_MAX_DAY = 31
# Heuristics. With a few invalid values a column keeps its type, so that an error can name them.
_SAMPLE_SIZE = 1000
_MIN_MATCHING_SHARE = 0.8


def are_mostly_dates(strings: pa.Array) -> bool:
    return _mostly_match(strings, _ANY_DATE)


def are_mostly_durations(strings: pa.Array) -> bool:
    return _mostly_match(strings, _DURATION)


def _mostly_match(strings: pa.Array, pattern: str) -> bool:
    sample = sample_evenly(strings.drop_null(), _SAMPLE_SIZE)
    return count_matches(sample, pattern) > _MIN_MATCHING_SHARE * len(sample)


def detect_date_order(strings: pa.Array) -> DateOrder | None:
    """Return the order of day and month if the strings reveal it, and otherwise None."""
    first, second, _ = _extract_fields(strings)
    if pc.any(pc.greater(second, _MONTH_COUNT)).as_py():
        return "month-first"
    if _may_start_with_year(strings):
        return None
    has_dots = count_matches(strings, r"^\d{1,2}\. ?\d{1,2}\.") > 0  # a day-first convention
    return "day-first" if has_dots or pc.any(pc.greater(first, _MONTH_COUNT)).as_py() else None


def needs_date_order(strings: pa.Array) -> bool:
    """Return whether the value of any string depends on the date order."""
    return _may_start_with_year(strings) or _find_order_dependent(strings).true_count > 0


def _extract_fields(strings: pa.Array) -> list[pa.Array]:
    """Return the three numbers of dates like ``02/11/2024``, with null for other strings."""
    return [field.cast(pa.int64()) for field in pc.extract_regex(strings, _YEAR_LAST).flatten()]


def _may_start_with_year(strings: pa.Array) -> bool:
    """Dates like ``23-05-01`` may, unless the first number varies more, as a day does."""
    first, _, last = (field.drop_null().to_numpy() for field in _extract_fields(strings))
    if not len(first) or count_matches(strings, _SHORT_YEAR_FIRST) < len(first):
        return False
    last_may_be_day = 1 <= last.min() <= last.max() <= _MAX_DAY
    return last_may_be_day and (first.max() > _MAX_DAY or len(set(last)) >= len(set(first)))


def _find_order_dependent(strings: pa.Array) -> pa.Array:
    """Return which strings start with two different numbers that could be day and month."""
    first, second, _ = _extract_fields(strings)
    return pc.not_equal(first, second).fill_null(False)


def parse_dates(strings: pa.Array, order: DateOrder | None) -> pd.Series:
    """Return naive timestamps in UTC, with NaT for a string that is not a date under ``order``.

    If ``order`` is None, a string that starts with day and month is parsed only if both are equal.
    """
    encoded = strings.dictionary_encode()
    normalized = _expand_years(_reorder_to_iso(encoded.dictionary, order))
    # One string with nanoseconds would narrow the range of years that pandas accepts for all.
    normalized = pc.replace_substring_regex(normalized, r"(:\d\d\.\d{6})\d+", r"\1")
    # pandas would parse "today" and "now" as the current time.
    series = pc.if_else(pc.match_substring_regex(normalized, r"\d"), normalized, None).to_pandas()
    timestamps = pd.to_datetime(series, format="ISO8601", errors="coerce", utc=True)
    timestamps = timestamps.dt.as_unit("us").copy()

    # The general parser swaps day and month to make a date valid, and takes omitted fields from
    # the current date, so it gets only unambiguous strings.
    is_unambiguous = pc.match_substring_regex(normalized, _UNAMBIGUOUS_DATE).fill_null(False)
    is_pending = timestamps.isna() & is_unambiguous.to_numpy(zero_copy_only=False)
    timestamps[is_pending] = pd.to_datetime(
        series[is_pending], format="mixed", errors="coerce", utc=True
    )

    is_serial = series.str.fullmatch(_SPREADSHEET_SERIAL)
    timestamps[is_serial] = pd.to_datetime(
        series[is_serial].astype(float), unit="D", origin=_SPREADSHEET_EPOCH, utc=True
    ).dt.round("s")
    return pa.array(timestamps.dt.tz_localize(None)).take(encoded.indices).to_pandas()


def _reorder_to_iso(strings: pa.Array, order: DateOrder | None) -> pa.Array:
    """Rewrite numeric dates as year-month-day. Those that need an unknown order become null."""
    strings = pc.replace_substring_regex(strings, _YEAR_FIRST, r"\1-\2-\3")
    if order == "year-first":
        return pc.replace_substring_regex(strings, _SHORT_YEAR_FIRST, r"\1-\2-\3")
    if order is None:
        strings = pc.if_else(_find_order_dependent(strings), None, strings)
    replacement = r"\3-\1-\2\4" if order == "month-first" else r"\3-\2-\1\4"
    return pc.replace_substring_regex(strings, _YEAR_LAST + r"($|\D)", replacement)


def _expand_years(strings: pa.Array) -> pa.Array:
    """Add the century to two-digit years, in year-month-day order or after a month name."""
    for decades, century in _CENTURY_BY_DECADES.items():
        leading_year = rf"^({decades}\d-\d\d?-\d\d?(\D|$))"
        strings = pc.replace_substring_regex(strings, leading_year, century + r"\1")
        trailing_year = rf"(?i)^({_DAY_AND_MONTH_NAME})({decades}\d)($|[^\d:])"
        strings = pc.replace_substring_regex(strings, trailing_year, rf"\1{century}\6\7")
    return strings


def parse_iso_timestamp(value: object) -> float | None:
    """Return the Unix time of a date object or a common ISO 8601 string, and otherwise None.

    This is the fast path for one value. A time without a zone is taken as UTC.
    """
    timestamp: Any = value
    if type(value) is date or (type(value) is str and _ISO_TIMESTAMP.fullmatch(value)):
        try:
            timestamp = datetime.fromisoformat(str(value))
        except ValueError:
            return None
    if type(timestamp) not in (datetime, pd.Timestamp) or getattr(timestamp, "nanosecond", None):
        return None
    return (timestamp if timestamp.tzinfo else timestamp.replace(tzinfo=UTC)).timestamp()


def parse_durations(strings: pa.Array) -> pa.Array:
    """Return seconds for durations and plain numbers, and null for other strings."""
    normalized = pc.replace_substring_regex(strings, r"^(-?\d+:\d\d)$", r"\1:00")  # hours:minutes
    normalized = pc.replace_substring_regex(normalized, _SECONDS, r"\0s")
    is_valid = pc.match_substring_regex(strings, f"{_DURATION}|{_SECONDS}")
    durations = pd.to_timedelta(pc.if_else(is_valid, normalized, None).to_pandas(), errors="coerce")
    return pa.array(durations / pd.Timedelta(1, "s"), pa.float64(), from_pandas=True)
