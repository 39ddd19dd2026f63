"""The number and date formats of a table's strings, which are fixed at fit."""

from dataclasses import dataclass, field, replace
from typing import Literal, Self

from competent._utils.array_specs import Dimensions, require
from competent._utils.serializable import Serializable

type DecimalMark = Literal["point", "comma"]
type DateOrder = Literal["day-first", "month-first", "year-first"]


@dataclass
class ColumnFormat(Serializable, type_name="ColumnFormat"):
    """How one column's strings are parsed. The defaults suit a column that was typed at fit.

    Attributes
    ----------
    decimal_mark : {"point", "comma"}
    accepts_both_marks : bool
        Whether a string that is a number only under the other decimal mark is parsed under that.
    has_thousands_separator : bool
        If False, a string such as ``2,500``, whose value depends on the decimal mark, is rejected
        unless its mark is ``decimal_mark``.
    date_order : {"day-first", "month-first", "year-first"} or None
        If None, a string such as ``02/11/2024`` is rejected. ISO 8601 dates and dates with a month
        name are parsed under every order.
    accepts_booleans : bool
        Whether ``true`` and ``false`` are 1 and 0.
    duration_unit : float or None
        If a number column accepts durations such as ``7:35``, the seconds that count as 1.
    """

    decimal_mark: DecimalMark = "point"
    accepts_both_marks: bool = False
    has_thousands_separator: bool = False
    date_order: DateOrder | None = None
    accepts_booleans: bool = False
    duration_unit: float | None = None

    def _validate_state(self, dimensions: Dimensions) -> None:
        require(
            self.duration_unit is None or self.duration_unit > 0,
            f"duration_unit must be positive or None; got {self.duration_unit}",
        )


@dataclass
class ParseOptions(Serializable, type_name="ParseOptions"):
    """The parse options of a table.

    Attributes
    ----------
    file_column_names : list of str
        All columns of the training file, by which a file without a header is matched.
    target_name : str
        The target column of the training file.
    units : dict
        By column name, the unit or currency of its numbers.
    missing_markers : list of str
        The user's additional markers of a missing value.
    separator : str or None
        The file's field separator, which hints at the decimal mark.
    decimal_mark, date_order : str or None
        The table-wide settings from which ``formats`` is inferred.
    percent_scale : {1, 100}
        The value of ``100%``.
    is_lenient : bool
        Whether the user's own members parse the strings themselves. A column without a consistent
        format is then a category, and a later string that does not match is a missing value.
    formats : dict
        By column name, its format. A column without an entry has the default format.
    """

    file_column_names: list[str] = field(default_factory=list)
    target_name: str = ""
    units: dict[str, str] = field(default_factory=dict)
    missing_markers: list[str] = field(default_factory=list)
    separator: str | None = None
    decimal_mark: DecimalMark | None = None
    date_order: DateOrder | None = None
    percent_scale: float = 1.0
    is_lenient: bool = False
    formats: dict[str, ColumnFormat] = field(default_factory=dict)

    def copy(self) -> Self:
        """Return a copy to which formats and units can be added without changing this object."""
        return replace(self, units=dict(self.units), formats=dict(self.formats))

    def select_columns(self, names: list[str]) -> Self:
        """Return a copy with the formats and units of the columns ``names`` alone."""
        return replace(
            self,
            units={name: self.units[name] for name in names if name in self.units},
            formats={name: self.formats[name] for name in names if name in self.formats},
        )

    def _validate_state(self, dimensions: Dimensions) -> None:
        require(
            self.percent_scale in (1, 100),
            f"percent_scale must be 1 or 100; got {self.percent_scale}",
        )
