"""The record of which members each row has called, and why it called no more."""

from enum import IntEnum
from typing import NamedTuple, Self

import numpy as np

from competent._data.outputs import Outputs
from competent._utils.types import Array


class StopReason(IntEnum):
    """Why a row called no further member."""

    NOT_ROUTED = 0
    """The method chose the members."""
    CONFIDENT = 1
    """No further call was worth its cost."""
    ALL_CALLED = 2
    OUT_OF_DISTRIBUTION = 3
    """The row was escalated to all members."""
    NO_ANSWER = 4
    """Every member that was called has failed."""
    OVER_BUDGET = 5
    """A member failed, and the budget did not cover a replacement."""


class CallTrace(NamedTuple):
    """The calls of some rows. Shapes are (row_count, member_count) unless stated.

    Attributes
    ----------
    called, failed : boolean arrays
    steps : array
        The step, from 1, at which each member was requested; 0 if it never was.
    stop_reason : array of shape (row_count,)
        Values of ``StopReason``.
    """

    called: Array
    failed: Array
    steps: Array
    stop_reason: Array

    @classmethod
    def from_outputs(cls, outputs: Outputs) -> Self:
        """Return the trace of rows that were not routed, whose calls all count as one step."""
        called = outputs.called
        stop_reason = np.zeros(len(called), np.int64)  # NOT_ROUTED
        return cls(called, outputs.failed, called.astype(np.int64), stop_reason)
