"""Validation of users' parameters. Each message gives the name, the value and what is accepted."""

import difflib
from collections.abc import Collection, Iterable
from itertools import islice
from numbers import Integral, Real

_MAX_REPR_LENGTH = 60


def check_choice(name: str, value: object, choices: Iterable[str]) -> None:
    choices = list(choices)
    if not isinstance(value, str) or value not in choices:
        raise ValueError(
            f"Unknown {name} {value!r}.{format_suggestion(value, choices)} "
            f"Choose from: {', '.join(choices)}."
        )


def check_count(name: str, value: object, min_value: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < min_value:
        raise ValueError(f"{name}={value!r}; use an integer of at least {min_value}.")
    return int(value)


def check_range(name: str, value: object, low: float, high: float) -> float:
    """Both bounds are inclusive."""
    if isinstance(value, bool) or not isinstance(value, Real) or not low <= float(value) <= high:
        raise ValueError(f"{name}={value!r:.40}; use a number from {low} to {high}.")
    return float(value)


def format_suggestion(value: object, choices: Iterable[object]) -> str:
    """Return " Did you mean ...?" for the closest choice, ignoring case; "" if none is close."""
    choice_by_key = {str(choice).casefold(): choice for choice in choices}
    matches = difflib.get_close_matches(str(value).casefold(), choice_by_key, n=1)
    return f" Did you mean {choice_by_key[matches[0]]!r}?" if matches else ""


def format_values(values: Collection[object], limit: int = 8) -> str:
    """Format the first ``limit`` values as a list. NumPy scalars appear as Python scalars."""
    items = [
        repr(value.item() if hasattr(value, "item") else value)[:_MAX_REPR_LENGTH]
        for value in islice(values, limit)
    ]
    if len(values) > limit:
        items.append("...")
    return f"[{', '.join(items)}]"
