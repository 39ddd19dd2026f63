"""Ordinal encoding of a category column, tolerant of variations in spelling."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pandas as pd

from competent._data.parsing.strings import get_spelling_key, normalize_category
from competent._utils.types import Array, RowContainer

type Category = str | int | float

UNSEEN_CATEGORY = -1
"""The code of a category that did not occur at fit. A missing value is NaN."""
MAX_SCALAR_PATH_ROWS = 32
"""Up to about this many rows, a Python loop is faster than the overhead of vectorized calls."""

# Values whose exact spelling may be the information: short, in mixed case, or with digits.
_CODE_PATTERN = re.compile(r"^\S{1,3}$|^\S*([a-z][A-Z]|\d)\S*$")
_MIN_CATEGORY_ROWS = 5  # the encoders learn nothing from a category with fewer rows
_MAX_TYPO_SHARE = 0.25  # of the commonest spelling's rows; in a small table every category is rare


class CategoryEncoder:
    """Maps values to their indices in ``categories``.

    A value matches a category exactly, after ``normalize_category``, or by ``get_spelling_key`` if
    only one category has that key. ``missing_markers`` are additional strings that mean missing.
    """

    def __init__(self, categories: Sequence[Category], missing_markers: Sequence[str] = ()) -> None:
        self.categories = categories
        self.missing_markers = missing_markers
        self.code_by_category: dict[Category | None, float] = {
            category: code for code, category in enumerate(categories)
        }

    @cached_property
    def _categories_by_spelling_key(self) -> dict[str, list[Category]]:
        groups: dict[str, list[Category]] = {}
        for category in self.categories:
            groups.setdefault(get_spelling_key(str(category)), []).append(category)
        return groups

    def match_category(self, value: object) -> Category | None:
        """Return the matching category, else the normalized value, or None if it is missing."""
        if not isinstance(value, str) and pd.isna(value):
            return None
        category = to_category(value)
        if category in self.code_by_category:
            return category
        normalized: Category | None = category
        if isinstance(category, str):
            normalized = normalize_category(category.strip(), self.missing_markers)
        if normalized is None or normalized in self.code_by_category:
            return normalized
        candidates = self._categories_by_spelling_key.get(get_spelling_key(str(normalized)), [])
        return candidates[0] if len(candidates) == 1 else normalized

    def encode_value(self, value: object) -> float:
        """Return the category's index, ``UNSEEN_CATEGORY``, or NaN for a missing value."""
        if type(value) is str and value in self.code_by_category:
            return self.code_by_category[value]
        category = self.match_category(value)
        return np.nan if category is None else self.code_by_category.get(category, UNSEEN_CATEGORY)

    def encode_column(self, column: RowContainer) -> Array | list[float]:
        """Return ``encode_value`` of each row."""
        if len(column) <= MAX_SCALAR_PATH_ROWS:
            return [self.encode_value(value) for value in column.tolist()]
        inverse, distinct = pd.factorize(column)
        codes = [self.encode_value(value) for value in distinct.tolist()]
        return np.array([*codes, np.nan])[inverse]  # a missing value has the index -1

    def extend_categories(self, column: RowContainer) -> list[Category]:
        """Return ``categories``, followed by the sorted new categories of ``column``.

        New values are grouped by the spelling key that ``match_category`` uses at prediction.
        """
        inverse, distinct = pd.factorize(column)
        row_counts = np.bincount(inverse[inverse >= 0])
        is_categorical = isinstance(column.dtype, pd.CategoricalDtype)
        groups = defaultdict[str, Counter[Category]](Counter)
        for value, row_count in zip(distinct.tolist(), row_counts.tolist()):
            category = self.match_category(value)
            if category is None and is_categorical and value.strip():
                category = value  # the dtype declares it, as "NA" for North America
            if category is not None and category not in self.code_by_category:
                groups[get_spelling_key(str(category))][category] += row_count
        new_categories = [
            category for group in groups.values() for category in _select_spellings(group)
        ]
        return [*self.categories, *sorted(new_categories, key=_get_sort_key)]


def _select_spellings(row_counts: Counter[Category]) -> list[Category]:
    """Return the categories among values with one spelling key: usually only the commonest.

    In codes, such as the genotypes ``AA`` and ``Aa`` or ``01`` and ``1``, the spelling can be the
    information. These stay distinct, unless all but the commonest are rare enough to be typos.
    """
    if len(row_counts) == 1:
        return list(row_counts)
    spellings = sorted(row_counts, key=lambda value: (-row_counts[value], _get_sort_key(value)))
    first_count, second_count = (row_counts[value] for value in spellings[:2])
    are_typos = second_count < min(_MIN_CATEGORY_ROWS, _MAX_TYPO_SHARE * first_count)
    are_codes = any(_CODE_PATTERN.search(str(value)) for value in spellings)
    return spellings if are_codes and not are_typos else spellings[:1]


def _get_sort_key(category: Category) -> tuple[str, str]:
    """Return a key that orders categories of mixed types."""
    return str(category), type(category).__name__


def to_category(value: object) -> Category:
    """Return a built-in scalar, which a model file can store. Other objects become strings."""
    if isinstance(value, np.number | np.bool_ | np.str_):
        value = value.item()
    return value if isinstance(value, str | int | float) else str(value)
