"""Matching the column names in options and models against those of a file."""

import unicodedata
from collections.abc import Sequence

from competent._utils.validation import format_suggestion, format_values

MAX_LISTED_NAMES = 30  # a few lines of text


def normalize_name(name: str) -> str:
    """Return the case-folded name without whitespace and underscores."""
    return "".join(unicodedata.normalize("NFKC", name).casefold().replace("_", " ").split())


def match_column(requested_name: str, column_names: Sequence[str]) -> str | None:
    """Return the exact match, or else the only match after ``normalize_name``, or else None."""
    if requested_name in column_names:
        return requested_name
    key = normalize_name(requested_name)
    matches = [name for name in column_names if normalize_name(name) == key]
    if len(matches) > 1:
        raise ValueError(
            f"{requested_name!r} could mean any of the columns {format_values(matches)}; rename "
            "them."
        )
    return matches[0] if matches else None


def find_column(requested_name: str, column_names: Sequence[str], flag: str) -> str:
    """As ``match_column``, but accept "first", "last" or a number from 1, and raise on no match."""
    if (match := match_column(requested_name, column_names)) is not None:
        return match
    indices = {str(index + 1): index for index in range(len(column_names))}
    indices |= {"first": 0, "last": -1}
    if requested_name in indices:
        return column_names[indices[requested_name]]
    if "," in requested_name:
        hint = " Repeat the flag for each column."
    else:
        hint = format_suggestion(requested_name, column_names)
    raise ValueError(
        f"{flag}: there is no column {requested_name!r}.{hint} The columns are "
        f"{format_values(column_names, MAX_LISTED_NAMES)}; a number from 1, or 'last', also works."
    )


def format_names(names: Sequence[str]) -> str:
    """Join the first ``MAX_LISTED_NAMES`` names without quotes, and count the rest."""
    omitted_count = len(names) - MAX_LISTED_NAMES
    suffix = f" and {omitted_count} more" if omitted_count > 0 else ""
    return ", ".join(names[:MAX_LISTED_NAMES]) + suffix
