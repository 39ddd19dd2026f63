"""One call of a remote function, plain or async, isolated from the code that waits for it."""

import asyncio
import concurrent.futures
import inspect
import os
import threading
from collections.abc import Awaitable, Callable
from functools import cache
from typing import Any

from competent._pool.remote.errors import Failure, classify_error

_loop_lock = threading.Lock()


def get_event_loop(name: str) -> asyncio.AbstractEventLoop:
    """Return the loop called ``name``, which runs on a daemon thread until the process ends."""
    with _loop_lock:
        return _start_event_loop(name, os.getpid())


@cache
def _start_event_loop(name: str, process_id: int) -> asyncio.AbstractEventLoop:
    """``process_id`` is part of the cache key because threads do not survive a fork."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name=f"competent-{name}", daemon=True).start()
    return loop


class Invocation:
    """Runs ``parse(function())`` on a daemon thread, so that a call that hangs blocks nothing.

    An awaitable result is awaited on one shared loop, so that an async client can be reused. That
    is not the scheduler's loop: a coroutine that blocks, or ignores cancellation, cannot delay a
    timeout.

    Attributes
    ----------
    outcome : Future
        Its result is the parsed predictions, or a ``Failure`` for any exception.
    """

    def __init__(self, function: Callable[[], Any], parse: Callable[[Any], list[Any]]) -> None:
        self._function, self._parse = function, parse
        self._is_cancelled = False
        self._task: concurrent.futures.Future[None] | None = None
        self.outcome = concurrent.futures.Future[list[Any] | Failure]()
        self.outcome.set_running_or_notify_cancel()  # a late result can then still be set
        threading.Thread(target=self._call, daemon=True).start()

    def cancel(self) -> None:
        """Cancel an async function. A plain function cannot be interrupted, and runs on."""
        self._is_cancelled = True
        if self._task is not None:
            self._task.cancel()

    def _call(self) -> None:
        try:
            response = self._function()
            if not inspect.isawaitable(response):
                self.outcome.set_result(self._parse(response))
                return
        except BaseException as error:
            self.outcome.set_result(classify_error(error))
            return
        loop = get_event_loop("functions")
        self._task = asyncio.run_coroutine_threadsafe(self._await_response(response), loop)
        if self._is_cancelled:
            self._task.cancel()

    async def _await_response(self, response: Awaitable[Any]) -> None:
        try:
            self.outcome.set_result(self._parse(await response))
        except BaseException as error:  # KeyboardInterrupt and SystemExit would stop the loop
            self.outcome.set_result(classify_error(error))


def is_interrupt(error: BaseException) -> bool:
    """Return whether ``error`` must stop the caller. A task cancelled in the function must not."""
    if isinstance(error, BaseExceptionGroup):
        return any(map(is_interrupt, error.exceptions))
    return not isinstance(error, Exception | asyncio.CancelledError)
