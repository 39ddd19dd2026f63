"""Scheduling of remote calls: batching, concurrency, timeouts, and retries with backoff.

A ``Job`` sends one member's rows in batches. Backoff is exponential, with jitter for transient
errors, unless the service sends ``Retry-After`` (RFC 9110, section 10.2.3). The jobs of all
threads run on one event loop, so their shared state needs no locks.
"""

import asyncio
import math
import os
import random
from collections.abc import Callable, Iterator
from concurrent.futures import wait
from functools import cache
from time import monotonic
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from competent._data.billing import RetryAllowance
from competent._data.containers import count_rows, take_rows
from competent._pool.prediction_formats import RowPrediction
from competent._pool.prediction_parser import split_response
from competent._pool.remote.circuit_breaker import CircuitBreaker
from competent._pool.remote.errors import ErrorKind, Failure
from competent._pool.remote.function import Remote
from competent._pool.remote.invocation import Invocation, get_event_loop, is_interrupt
from competent._utils.types import Array, RowContainer, require_not_none

type ResponseCallback = Callable[[Array, list[RowPrediction], float], None]
"""Receives the indices of some rows, their predictions, and the call's duration in seconds."""
_POLL_SECONDS = 0.1  # how soon a wait notices an interrupt
_RATE_WINDOW_SECONDS = 60.0  # providers count their rate limits per minute
_FIRST_OVERLOAD_SECONDS = 1.0  # doubles with each consecutive overload
_TRANSIENT_BACKOFF_RATIO = 0.1  # other errors are retried ten times sooner
_SHORT_TIMEOUT_UNITS = 8  # the three default retries pause for 1 + 2 + 4 backoff units
_MAX_BACKOFF_EXPONENT = 32  # far beyond any timeout; it only prevents an overflow
_jitter = random.Random()  # the global generator belongs to the user


class _Service:
    """The state that all jobs of one ``Remote`` share, across predictions and threads."""

    def __init__(self, concurrency: int) -> None:
        self.call_slots = asyncio.Semaphore(concurrency)
        self.last_success_time = -math.inf
        # The latest Retry-After: the monotonic times at which it ends and was received.
        self.retry_time = self.retry_received_time = -math.inf


class Job:
    """Requests one function's predictions for the rows of ``X``.

    Parameters
    ----------
    on_response : callable or None
        Passed at fit, to store predictions as they arrive. A fit waits out a rate limit even if
        ``timeout`` is shorter, since missing evidence would harm every later prediction.
    classes : array or None
        The member's classes, for ``split_response``.
    allowance, member_index : RetryAllowance or None, int
        The limit on the cost of retries, and this member's index in it.

    Attributes
    ----------
    predictions : list
        One for each row; None where the function failed.
    call_counts : array of shape (n_rows,)
        The number of billed calls for each row.
    interrupt : BaseException or None
        An exception that stops the job and must be raised to its caller.
    """

    def __init__(
        self,
        remote: Remote,
        X: RowContainer,
        breaker: CircuitBreaker,
        on_response: ResponseCallback | None = None,
        *,
        classes: Array | None = None,
        allowance: RetryAllowance | None = None,
        member_index: int = 0,
    ) -> None:
        self.remote, self.X, self.breaker, self.on_response = remote, X, breaker, on_response
        self.classes, self.allowance, self.member_index = classes, allowance, member_index
        self.predictions: list[RowPrediction] = [None] * count_rows(X)
        self.call_counts = np.zeros(len(self.predictions), np.int32)
        self.interrupt: BaseException | None = None
        self._last_error: BaseException | None = None
        self._max_pause_seconds = remote.timeout or _RATE_WINDOW_SECONDS
        if on_response is not None:
            self._max_pause_seconds = max(self._max_pause_seconds, _RATE_WINDOW_SECONDS)
        self._backoff_unit_seconds = min(
            _FIRST_OVERLOAD_SECONDS, self._max_pause_seconds / _SHORT_TIMEOUT_UNITS
        )

    @property
    def error(self) -> BaseException | None:
        """The latest error, or the reason why nothing was sent."""
        return self._last_error or self.breaker.open_cause

    @property
    def _is_stopped(self) -> bool:
        return self.interrupt is not None or self.breaker.open_cause is not None

    @property
    def _max_stall_seconds(self) -> float:
        """The longest wait without a success: one timeout for a call, and one for its retry.

        After a success it is three timeouts, so that one row that hangs does not end the job.
        """
        if self.remote.timeout is None:
            return math.inf
        return self._max_pause_seconds * (3 if self.breaker.has_succeeded else 2)

    async def run(self, service: _Service) -> None:
        """Process all batches, unless no call succeeds for ``_max_stall_seconds`` seconds."""
        self._service = service
        batch_size, row_count = self.remote.batch_size, len(self.predictions)
        starts = range(0, row_count, batch_size)
        # The workers share this iterator, so each takes the next batch when it is free.
        batches = (np.arange(start, min(start + batch_size, row_count)) for start in starts)
        worker_count = min(self.remote.concurrency, len(starts))
        workers = asyncio.gather(*(self._process_batches(batches) for _ in range(worker_count)))
        stall_start = monotonic() - self.breaker.stalled_seconds
        while not workers.done():
            remaining_seconds = stall_start + self._max_stall_seconds - monotonic()
            if remaining_seconds <= 0:
                stall_error = TimeoutError(f"no response for {self._max_stall_seconds:g} s")
                self.breaker.open(self._last_error or stall_error)
                workers.cancel()
                await asyncio.gather(workers, return_exceptions=True)
                return
            timeout = None if remaining_seconds == math.inf else remaining_seconds
            await asyncio.wait([workers], timeout=timeout)
            stall_start = max(stall_start, service.last_success_time)
        self.breaker.stalled_seconds = monotonic() - stall_start
        workers.result()

    async def _process_batches(self, batches: Iterator[Array]) -> None:
        for rows in batches:
            if self._is_stopped:
                return
            if self.breaker.is_half_open:
                # Probe with the middle row, to tell an outage from a run of bad rows.
                middle = len(rows) // 2
                failure = await self._request(rows[[middle]], retries=0)
                if failure is None and len(rows) > 1:
                    await self._request(np.delete(rows, middle), self.remote.retries)
            else:
                failure = await self._request(rows, self.remote.retries)
            if failure is not None:
                self.breaker.record_failed_batch(failure)

    async def _request(self, rows: Array, retries: int, attempt: int = 0) -> Failure | None:
        """Call with up to ``retries`` more attempts. Returns a failure if no call succeeded."""
        failure = await self._call(rows)
        if failure is None or not retries or self._is_stopped:
            return failure
        kind = failure.kind
        is_row_rejected = kind is ErrorKind.PERMANENT_REQUEST and len(rows) == 1
        if is_row_rejected or kind is ErrorKind.PERMANENT_SERVICE:
            return failure
        # A call that timed out is billed and slow, so it is repeated only once.
        retries = 0 if kind is ErrorKind.TIMEOUT else retries - 1
        if kind in (ErrorKind.TRANSIENT, ErrorKind.UNREACHABLE):
            delay = self._compute_backoff(attempt) * _TRANSIENT_BACKOFF_RATIO
            await self._sleep_until(monotonic() + delay * _jitter.uniform(1, 2))
        # Rows are sent separately where one of them, or their number, may be the cause.
        is_split = kind is ErrorKind.PERMANENT_REQUEST or (
            not retries and kind in (ErrorKind.TRANSIENT, ErrorKind.TIMEOUT)
        )
        parts = np.split(rows, len(rows) if is_split else 1)
        failures = await asyncio.gather(
            *(self._request(part, retries, attempt + 1) for part in parts)
        )
        return None if None in failures else failures[0]

    async def _call(self, rows: Array) -> Failure | None:
        """Make one attempt, and account for it."""
        async with self._service.call_slots:
            await self._wait_for_service()
            repeated_count = int(np.count_nonzero(self.call_counts[rows]))
            if self._is_stopped or not self._try_reserve(repeated_count):
                # Nothing is sent, and the kind ends the retries of these rows.
                error = self.error or RuntimeError()
                return Failure(error, ErrorKind.PERMANENT_REQUEST, is_billed=False)
            self.call_counts[rows] += 1
            outcome = await self._invoke(rows)
        if isinstance(outcome, Failure):
            self._record_failure(outcome)
            if not outcome.is_billed:
                self.call_counts[rows] -= 1
                if self.allowance is not None:
                    self.allowance.refund(self.member_index, repeated_count)
            return outcome
        for row, prediction in zip(rows.tolist(), outcome):
            self.predictions[row] = prediction
        self._service.last_success_time = monotonic()
        self.breaker.record_success()
        return None

    def _try_reserve(self, row_count: int) -> bool:
        return self.allowance is None or self.allowance.try_reserve(self.member_index, row_count)

    async def _invoke(self, rows: Array) -> list[RowPrediction] | Failure:
        start_time, timeout = monotonic(), self.remote.timeout

        def parse_response(response: Any) -> list[RowPrediction]:
            predictions = split_response(response, len(rows), self.classes)
            try:
                if self.on_response is not None:
                    self.on_response(rows, predictions, monotonic() - start_time)
            except Exception as error:  # stop paying for predictions that cannot be stored
                self.interrupt = error
            return predictions

        function = require_not_none(self.remote.function)
        invocation = Invocation(lambda: function(take_rows(self.X, rows)), parse_response)
        try:
            async with asyncio.timeout(timeout):
                return await asyncio.wrap_future(invocation.outcome)
        except TimeoutError:
            return Failure(TimeoutError(f"no response within timeout={timeout}"), ErrorKind.TIMEOUT)
        finally:
            if not invocation.outcome.done():
                invocation.cancel()

    def _record_failure(self, failure: Failure) -> None:
        if is_interrupt(failure.error):
            self.interrupt = self.interrupt or failure.error
            return
        self._last_error = failure.error
        service, breaker, now = self._service, self.breaker, monotonic()
        if failure.retry_after is not None:
            is_current = now - service.retry_received_time < _RATE_WINDOW_SECONDS
            if not is_current or now + failure.retry_after > service.retry_time:
                service.retry_time = now + failure.retry_after
                service.retry_received_time = now
        elif failure.kind is ErrorKind.OVERLOADED and now >= breaker.backoff_end:
            # Concurrent rejections share one pause.
            breaker.backoff_end = now + self._compute_backoff(breaker.backoff_count)
            breaker.backoff_count += 1

    def _compute_backoff(self, attempt: int) -> float:
        return min(
            math.ldexp(self._backoff_unit_seconds, min(attempt, _MAX_BACKOFF_EXPONENT)),
            self._max_pause_seconds,
        )

    async def _wait_for_service(self) -> None:
        """Wait for the end of an overload, or open the breaker if that is too far away."""
        service = self._service
        while not self._is_stopped:
            now, end_time = monotonic(), self.breaker.backoff_end
            if service.retry_time - now <= self._max_pause_seconds:
                end_time = max(end_time, service.retry_time)
            elif now - service.retry_received_time < _RATE_WINDOW_SECONDS:
                # After that window one job tries again, so a wrong header does no lasting harm.
                delay = f"{service.retry_time - now:.0f} s"
                self.breaker.open(TimeoutError(f"Retry-After of {delay} exceeds the timeout"))
            if end_time <= now:
                return
            await self._sleep_until(end_time)

    async def _sleep_until(self, end_time: float) -> None:
        while (remaining_seconds := end_time - monotonic()) > 0 and not self._is_stopped:
            await asyncio.sleep(min(remaining_seconds, _POLL_SECONDS))


@cache
def _get_services(process_id: int) -> WeakKeyDictionary[Remote, _Service]:
    """Return the state of each service, for the scheduler's thread only. A fork has none."""
    return WeakKeyDictionary()


def run_jobs(jobs: list[Job]) -> None:
    """Run the jobs concurrently. An interrupt waits for the calls in flight, which are billed."""

    async def run_all() -> None:
        services = _get_services(os.getpid())
        for job in jobs:
            if job.remote not in services:
                services[job.remote] = _Service(job.remote.concurrency)
        await asyncio.gather(*(job.run(services[job.remote]) for job in jobs))

    future = asyncio.run_coroutine_threadsafe(run_all(), get_event_loop("scheduler"))
    try:
        while not future.done() and not any(job.interrupt for job in jobs):
            wait([future], _POLL_SECONDS)
        for job in jobs:
            if job.interrupt is not None:
                raise job.interrupt
        future.result()
    except BaseException as error:
        for job in jobs:
            job.interrupt = job.interrupt or error
        wait([future])
        raise
