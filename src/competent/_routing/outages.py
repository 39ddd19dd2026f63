"""Guarantees for rows on which members failed, or might have.

A threshold that was calibrated with every member present does not hold when one is down. So the
outage is replayed on the held-out rows, and a row gets the strictest of up to three calibrations:

1. The normal one, which covers failures as frequent as in the evidence.
2. That of all held-out rows, with every member down that is not known to be up for this row. A row
   that never called a remote member cannot tell whether it is down, and its errors are then no
   longer offset by that member's correct answers.
3. If a member failed on the row, that of the held-out rows which call the member (Mondrian
   conformal prediction, Vovk and others 2005), since those are usually the harder ones.

Each guarantee is linear in the mixture of rows, so it also holds at any rate of random failures.
"""

from collections.abc import Callable, Iterator
from enum import IntEnum
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from competent._data.outputs import Outputs
from competent._routing.calls import CallTrace
from competent._routing.policy_learner import PolicyLearner
from competent._routing.routing_policy import RoutingPolicy
from competent._uncertainty.calibration_set import CalibrationSet
from competent._uncertainty.held_out import HeldOutPredictions
from competent._utils.types import Array

_CACHED_PATTERN_COUNT = 256  # all patterns of 8 members


class Availability(IntEnum):
    """What is known about one member for one row."""

    AVAILABLE = 0
    UNVERIFIED = 1
    """It was not called, and is remote or lacks a precomputed output."""
    FAILED = 2
    """It was needed, and failed or could not be paid for."""
    MISSING = 3
    """It lacks a precomputed output, which rerouted the row whether it was needed or not."""


def get_availability(calls: CallTrace, outputs: Outputs, is_routed: bool) -> Array:
    """Return an ``Availability`` for each row and member."""
    remote_members = [] if outputs.source is None else outputs.source.remote_members
    # Precomputed outputs show their missing values even where no row needed them.
    availability = outputs.failed.view(np.uint8)
    if remote_members:
        _mark_uncalled(availability, calls.called, remote_members)
    if np.count_nonzero(calls.failed):
        is_unmet = (calls.steps > 0) & (calls.failed | ~calls.called)
        calls_on_demand = is_routed or bool(remote_members)
        availability[is_unmet] = Availability.FAILED if calls_on_demand else Availability.MISSING
    return availability


def _mark_uncalled(availability: Array, called: Array, remote_members: list[int]) -> None:
    is_called = called[:, remote_members]
    availability[:, remote_members] = np.where(
        is_called, Availability.AVAILABLE, Availability.UNVERIFIED
    )


class OutageSimulator:
    """Replays patterns of unavailable members on the calibration rows of one ensemble.

    ``held_out`` has those rows' results under ``policy`` while all members are up.
    """

    def __init__(self, learner: PolicyLearner, policy: RoutingPolicy | None) -> None:
        self.split, self.held_out = learner.split, learner.get_held_out(policy)
        self._learner, self._policy = learner, policy

    @cached_property
    def _normal_calls(self) -> Array:
        """Which members each calibration row calls; all of them where that is not known."""
        split, policy = self.split, self._policy
        calls = np.ones((len(self.held_out), split.evidence.n_members), bool)
        if policy is not None:
            calls[policy.validation_rows] = policy.replay_calls()
        elif split.can_use_method and split.method.parts.global_answer is None:
            calls[split.is_method_row] = split.find_method_calls(self._learner.calibrator)
        return calls

    def get_normal_availability(self, remote_members: list[int]) -> Array:
        """Return the ``Availability`` that the calibration rows have while no member fails."""
        availability = np.zeros((len(self.held_out), self.split.evidence.n_members), np.uint8)
        if remote_members:
            _mark_uncalled(availability, self._normal_calls, remote_members)
        return availability

    def simulate(
        self, is_down: Array, only_affected: bool, affects_all: bool
    ) -> tuple[HeldOutPredictions, CalibrationSet] | None:
        """Return the rows that get an answer in the outage, with their results; None if none does.

        A row is affected if it normally calls a member that ``is_down``, or if ``affects_all``.
        """
        policy = self._policy or self._learner.get_fallback_policy()
        rows = policy.validation_rows
        outage_results, has_answer = policy.simulate_outage(is_down, self.split.evidence.task)
        is_affected = affects_all | self._normal_calls[rows][:, is_down].any(axis=1)
        results = self.held_out.take(rows[~is_affected]).interleave(
            outage_results.take(is_affected), is_affected
        )
        # Rows without any answer abstain, so no guarantee is applied to them.
        kept = np.flatnonzero(np.where(is_affected, has_answer, not only_affected))
        if not len(kept):
            return None
        return results.take(kept), self.split.calibration_set.get_subset(rows[kept])


class OutageCalibrations[Calibration]:
    """Builds and caches one calibration for each pattern of unavailable members.

    ``build`` makes a calibration from held-out results and their rows.
    """

    def __init__(
        self, simulator: OutageSimulator, build: Callable[[Any, CalibrationSet], Calibration]
    ) -> None:
        self._simulator, self._build = simulator, build
        self._get_calibration = lru_cache(_CACHED_PATTERN_COUNT)(self._calibrate_pattern)

    def iterate_groups(
        self, availability: Array, includes_unverified: bool = True
    ) -> Iterator[tuple[Array, Calibration | None]]:
        """Yield groups of rows with each further calibration that applies to them.

        It is None if no held-out row gets an answer under their pattern.
        """
        min_level = Availability.UNVERIFIED if includes_unverified else Availability.FAILED
        rows = np.flatnonzero((availability >= min_level).any(axis=1))
        patterns, inverse = np.unique(availability[rows], axis=0, return_inverse=True)
        groups = np.split(rows[np.argsort(inverse, kind="stable")], np.bincount(inverse).cumsum())
        for pattern, group in zip(patterns, groups):
            is_rerouted = bool((pattern == Availability.MISSING).any())
            if includes_unverified and not is_rerouted:
                yield group, self._get_calibration((pattern > 0).tobytes(), False, False)
            if (has_failed := pattern >= Availability.FAILED).any():
                yield group, self._get_calibration(has_failed.tobytes(), True, is_rerouted)

    def _calibrate_pattern(
        self, packed_pattern: bytes, only_affected: bool, affects_all: bool
    ) -> Calibration | None:
        is_down = np.frombuffer(packed_pattern, bool)
        simulation = self._simulator.simulate(is_down, only_affected, affects_all)
        return None if simulation is None else self._build(*simulation)
