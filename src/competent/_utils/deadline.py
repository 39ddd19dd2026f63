"""The deadline that ``time_limit`` sets, and its division among the steps of a fit."""

from dataclasses import dataclass
from math import inf
from time import perf_counter
from typing import Self


class DeadlineExceededError(Exception):
    """A step that cannot be interrupted would end after the deadline."""


@dataclass(frozen=True)
class Deadline:
    """A time on the ``perf_counter`` clock. The default never expires, so no result depends on it.

    A deadline that is not strict shortens iterative steps, but never cancels one.
    """

    expires_at: float = inf
    is_strict: bool = True

    @classmethod
    def from_seconds(cls, seconds: float | None) -> Self:
        return cls(inf if seconds is None else perf_counter() + seconds)

    @property
    def is_set(self) -> bool:
        return self.expires_at < inf

    @property
    def remaining_seconds(self) -> float:
        return self.expires_at - perf_counter()

    @property
    def is_expired(self) -> bool:
        return self.remaining_seconds <= 0

    def allot_fraction(self, fraction: float, strict: bool = True) -> Self:
        """Return the deadline that expires after ``fraction`` of the remaining time."""
        expires_at = perf_counter() + fraction * self.remaining_seconds
        return type(self)(expires_at, strict and self.is_strict)

    def require_seconds(self, seconds: float) -> None:
        """Raise ``DeadlineExceededError`` if a strict deadline leaves less than ``seconds``."""
        if self.is_strict and seconds > self.remaining_seconds:
            raise DeadlineExceededError


NO_DEADLINE = Deadline()
