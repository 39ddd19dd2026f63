"""Parsing of numbers with any decimal mark, thousands separator, sign, currency or unit."""

import math
from dataclasses import dataclass
from typing import Self

import pyarrow as pa
import pyarrow.compute as pc

from competent._data.parsing.options import DecimalMark
from competent._data.parsing.strings import count_matches

UNSCALED_UNITS = {
    *"$ € £ ¥ USD EUR GBP CHF JPY ° °C °F g kg lb lbs oz cm km mi ft in m2 l ml km/h mph".split(),
    *"ms s sec min h hrs days months yr yrs years".split(),
}
"""Units that may be omitted, because they do not multiply the number as "k" or "lakh" do."""
OTHER_MARK: dict[DecimalMark, DecimalMark] = {"point": "comma", "comma": "point"}
_MARK_CHARACTERS = {"point": ".", "comma": ","}
_SEPARATOR_PATTERNS = {"point": "[, '’]", "comma": "[. '’]"}  # of thousands, by decimal mark

# Splits "-$1,200.50", "(3)" or "76 %" into parts. Parentheses mean a negative amount.
_TOKEN_PATTERN = (
    r"^(?P<sign>[-+−(]?)(?P<currency>[$€£¥]?) ?(?P<minus>[-−]?)"
    r"(?P<digits>[.,]?\d(?:[\d.,'’ ]*\d)?\.?(?:[eE][-+]?\d+)?) ?"
    r"(?P<unit>(?:[%$€£¥°\pL][\pL/°23]{0,7})?)(?P<end>[-−)]?)$"
)
_POINT_CURRENCIES = {"$", "£", "¥"}  # not written with a decimal comma and three decimals
_MIN_GROUPED_VALUES = 5  # a heuristic: fewer can all have three decimals by chance
_CAST_SAMPLE_SIZE = 20  # enough to reject most columns of other strings at once


def _build_digits_pattern(mark: DecimalMark) -> str:
    """Match unsigned digits, either plain or in groups of three (or two, as in 12,34,567)."""
    decimal, separator = f"[{_MARK_CHARACTERS[mark]}]", _SEPARATOR_PATTERNS[mark]
    plain = rf"(\d+{decimal}?\d*|{decimal}\d+)([eE][-+]?\d+)?"
    grouped = rf"[1-9]\d{{0,2}}({separator}\d{{2,3}})*{separator}\d{{3}}({decimal}\d*)?"
    return f"^({plain}|{grouped})$"


_DIGITS_PATTERNS = {mark: _build_digits_pattern(mark) for mark in OTHER_MARK}


@dataclass(frozen=True)
class NumberTokens:
    """A column of strings, each split into its sign, digits and unit.

    Attributes
    ----------
    is_negative : boolean array
    digits : string array
        The digits with their marks and exponent, or null if the string is not like a number.
    units : string array
        The currency or unit, or an empty string.
    is_valid : dict of boolean arrays
        By decimal mark, which strings are numbers under it. ``1,234`` is one under both.
    """

    is_negative: pa.Array
    digits: pa.Array
    units: pa.Array
    is_valid: dict[DecimalMark, pa.Array]

    @classmethod
    def from_strings(cls, strings: pa.Array) -> Self:
        # Plain numbers skip _TOKEN_PATTERN, which takes milliseconds to compile. Arrow's cast
        # also accepts "inf" and "nan", which contain an "n".
        are_plain = (
            cast_plain_numbers(strings) is not None
            and not pc.match_substring(strings, "n", ignore_case=True).true_count
        )
        if are_plain:
            is_negative, digits = pc.starts_with(strings, "-"), pc.ascii_ltrim(strings, "+-")
            units = pc.utf8_slice_codeunits(strings, 0, 0)
        else:
            is_negative, digits, units = _tokenize(strings)
        is_valid = {
            mark: pc.match_substring_regex(digits, pattern).fill_null(False)
            for mark, pattern in _DIGITS_PATTERNS.items()
        }
        return cls(is_negative, digits, units, is_valid)

    @property
    def is_number(self) -> pa.Array:
        """Which strings are numbers under either decimal mark."""
        return pc.or_(self.is_valid["point"], self.is_valid["comma"])

    def get_distinct_units(self) -> set[str]:
        return set(self.units.filter(self.is_number).unique().to_pylist())

    def count_with_mark(self, mark: DecimalMark) -> int:
        """Return the number of strings whose digits contain a point, or a comma."""
        return self._contains_mark(mark).true_count

    def _contains_mark(self, mark: DecimalMark) -> pa.Array:
        return pc.match_substring(self.digits, _MARK_CHARACTERS[mark])

    def get_example_with_mark(self) -> str:
        return self.digits.filter(pc.match_substring_regex(self.digits, "[.,]"))[0].as_py()

    def find_ambiguous_separators(self, mark: DecimalMark) -> pa.Array:
        """Return which strings have a thousands separator under ``mark`` that could be decimal."""
        is_valid_under_both = pc.and_(self.is_valid["point"], self.is_valid["comma"])
        return pc.and_(self._contains_mark(OTHER_MARK[mark]), is_valid_under_both)

    def detect_decimal_mark(self) -> DecimalMark | None:
        """Return the mark under which more strings are numbers, or None for a tie."""
        point_count, comma_count = (
            self.is_valid["point"].true_count,
            self.is_valid["comma"].true_count,
        )
        if point_count == comma_count:
            return None
        return "point" if point_count > comma_count else "comma"

    def has_both_decimal_marks(self) -> bool:
        """Return whether both marks occur, as in ``3.5`` and ``3,5``, and only as decimal marks."""
        has_digit_groups = count_matches(self.digits, r"[.,'’ ]\d{3}(\D|$)") > 0
        return not has_digit_groups and all(
            self.is_valid[mark].true_count < self.is_number.true_count for mark in OTHER_MARK
        )

    def guess_decimal_mark(self, field_separator: str | None) -> DecimalMark | None:
        """Return the only plausible mark of strings that are valid under both, or None."""
        point_count, comma_count = self.count_with_mark("point"), self.count_with_mark("comma")
        has_unmarked_values = self.is_number.true_count > point_count + comma_count
        if comma_count:
            has_point_currency = not point_count and self.get_distinct_units() & _POINT_CURRENCIES
            # Files with decimal commas use another field separator.
            is_grouped = field_separator == "," and has_unmarked_values
            return "point" if has_point_currency or is_grouped else None
        # Real decimals would not all have three digits while other values have none.
        may_be_grouped = has_unmarked_values and point_count >= _MIN_GROUPED_VALUES
        return None if point_count and (field_separator == ";" or may_be_grouped) else "point"

    def to_floats(self, mark: DecimalMark, percent_scale: float) -> pa.Array:
        """Return the values, or null if invalid under ``mark``. 100% becomes ``percent_scale``."""
        digits = pc.if_else(self.is_valid[mark], self.digits, None)
        digits = pc.replace_substring_regex(digits, _SEPARATOR_PATTERNS[mark], "")
        digits = pc.replace_substring(digits, ",", ".")
        values = digits.cast(pa.float64())
        is_percentage = pc.equal(self.units, "%")
        if is_percentage.true_count:
            values = pc.if_else(is_percentage, _divide_exactly(digits, 100 / percent_scale), values)
        return pc.if_else(self.is_negative, pc.negate(values), values)


def _divide_exactly(digits: pa.Array, power_of_ten: float) -> pa.Array:
    """Divide by appending an exponent: ``76.1e-2`` equals 0.761, but ``76.1 / 100`` may not."""
    exponent = -round(math.log10(power_of_ten))
    values = pc.replace_substring_regex(digits, r"^([^eE]*)$", rf"\1e{exponent}").cast(pa.float64())
    had_exponent = pc.match_substring(digits, "e", ignore_case=True)
    return pc.if_else(had_exponent, pc.divide(values, power_of_ten), values)


def _tokenize(strings: pa.Array) -> tuple[pa.Array, pa.Array, pa.Array]:
    """Return the first three fields of ``NumberTokens``."""
    if not count_matches(strings, r"^[^a-zA-Z]*\d"):  # only words, so skip the expensive pattern
        null_strings = pa.nulls(len(strings), pa.string())
        return pa.nulls(len(strings), pa.bool_()), null_strings, null_strings
    sign, currency, minus, digits, unit, end = pc.extract_regex(strings, _TOKEN_PATTERN).flatten()
    signs = pc.binary_join_element_wise(sign, minus, end, "")
    is_negative = pc.is_in(signs, pa.array(["-", "−", "()"]))
    has_valid_sign = pc.or_(is_negative, pc.is_in(signs, pa.array(["", "+"])))
    units = pc.binary_join_element_wise(currency, unit, "")
    return is_negative, pc.if_else(has_valid_sign, digits, None), units


def cast_plain_numbers(strings: pa.Array) -> pa.Array | None:
    """The fast path: return Arrow's cast to float64, or None if a string does not allow it."""
    try:
        strings[:_CAST_SAMPLE_SIZE].cast(pa.float64())  # a failing cast still scans all its input
        return strings.cast(pa.float64())
    except pa.ArrowInvalid:
        return None
