"""Formatting of users' text and numbers for terminals and reports."""

from math import floor, inf, isfinite, log10

# Not printable according to Python, but part of ordinary text: the no-break and ideographic
# spaces, and the zero-width non-joiner and joiner.
_HARMLESS_CHARACTERS = "\xa0\u3000\u200c\u200d"
_MAX_FIXED_DECIMALS = 7  # beyond this many decimals or trailing zeros, use the general format


def escape_control_characters(text: str) -> str:
    """Replace control characters by escapes, so that data cannot send commands to a terminal."""
    return "".join(
        character
        if character.isprintable() or character in _HARMLESS_CHARACTERS
        else ascii(character)[1:-1]
        for character in text
    )


def format_number(value: float, spread: float, sign: str = "") -> str:
    """Round ``value`` to the third significant digit of ``spread``. ``sign`` may be "+"."""
    if not (isfinite(value) and 0 < spread < inf):
        return f"{value:{sign}g}"
    decimals = 2 - floor(log10(spread))
    rounded = round(value, decimals)
    if abs(decimals) > _MAX_FIXED_DECIMALS:
        return f"{rounded:{sign}.15g}"
    return f"{rounded:{sign}z,.{max(decimals, 0)}f}"
