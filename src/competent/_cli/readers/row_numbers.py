"""Reporting skipped rows by number. Rows are numbered from 1, starting below the header."""

from collections.abc import Iterable
from copy import deepcopy

import numpy as np

from competent._utils.types import Array

# About a screen of text. Beyond it the list would hide the other messages.
_MAX_RANGES = 200


class SkippedRows:
    """The numbers of the input rows that are not used, by reason."""

    def __init__(self) -> None:
        self.by_reason: dict[str, list[int]] = {}
        self._sorted_numbers = np.empty(0, np.int64)

    def add(self, reason: str, row_numbers: Iterable[int]) -> None:
        if numbers := [int(number) for number in row_numbers]:
            self.by_reason.setdefault(reason, []).extend(numbers)
            self._sorted_numbers = np.sort(np.append(self._sorted_numbers, numbers), kind="stable")

    def get_row_numbers(self, indices: Array) -> Array:
        """Return the row numbers in the file for ``indices`` among the rows not skipped."""
        skipped = self._sorted_numbers
        kept_before = skipped - 1 - np.arange(len(skipped))  # for each skipped row
        return indices + 1 + np.searchsorted(kept_before, indices, side="right")

    def with_unlabelled(self, row_count: int, labelled_indices: Array) -> SkippedRows:
        """Return a copy that adds those of the ``row_count`` remaining rows that have no target."""
        result = deepcopy(self)
        unlabelled_indices = np.delete(np.arange(row_count), labelled_indices)
        result.add("no target", self.get_row_numbers(unlabelled_indices))
        return result

    def format_notes(self) -> list[str]:
        return [
            f"Skipped {format_number_ranges('row', numbers)}: {reason}."
            for reason, numbers in self.by_reason.items()
        ]


def format_number_ranges(noun: str, numbers: list[int]) -> str:
    """Format increasing numbers as "row 7" or "4 rows (2, 7-9)"."""
    if len(numbers) == 1:
        return f"{noun} {numbers[0]}"
    breaks = np.flatnonzero(np.diff(numbers) != 1) + 1
    *runs, remainder = np.split(np.array(numbers), breaks[:_MAX_RANGES])
    is_truncated = len(breaks) >= _MAX_RANGES
    if not is_truncated:
        runs.append(remainder)
    ranges = ", ".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)
    ending = f" and {len(remainder):,} more" if is_truncated else ""
    return f"{len(numbers):,} {noun}s ({ranges}{ending})"
