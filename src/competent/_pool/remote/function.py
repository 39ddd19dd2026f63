"""``Remote``: the function of a remote member, and the settings for calling it."""

import os
from collections.abc import Callable
from functools import cached_property
from typing import Any, Self

import numpy as np

from competent._pool.remote.response_cache import ResponseCache
from competent._utils.validation import check_count, check_range

_MIN_TIMEOUT_SECONDS = 1e-6  # any positive value would do; backoff pauses are fractions of it


class Remote:
    """A fitted member that is a function of rows, such as a call to a paid service.

    The function, plain or async, receives some rows of ``X`` in the container type of ``X``. It
    returns one prediction for each row: a label; a label with a confidence from 0 to 1, as a pair
    or as a dict with those two keys; or probabilities, as a list in the order of the sorted classes
    or as a dict by class. Arrays, frames and a tuple ``(labels, confidences)`` are read as such
    rows. None, or a label outside the classes, is a failed prediction; case, whitespace and a final
    period are ignored. In regression it returns a number for each row.

    Parameters
    ----------
    function : callable
        It is called from other threads. It is never saved; pass it to ``load`` again.
    batch_size : int
        The maximum number of rows in one call.
    concurrency : int
        The maximum number of calls in flight, not counting those that have timed out.
    timeout : float or None
        Seconds after which a call fails; a plain function cannot be cancelled, and runs on. A
        prediction does not wait for a ``Retry-After`` that is longer. It stops waiting for a
        service that does not respond for twice this time, or three times after a first response.
    retries : int
        The maximum number of further attempts for a row. A permanent error is not retried, and a
        timeout only once. Where one row may be the cause, the last attempt is made row by row.
    journal : str, path or None
        A response cache on disk: an SQLite file that keeps the predictions received in ``fit``, so
        that later processes are not billed for them again. Delete it when the service changes.

    Examples
    --------
    >>> from competent import DynamicClassifier, Remote
    >>> texts = [f"{word} {n}" for n in range(50) for word in ("good", "bad")]
    >>> service = Remote(lambda rows: [text.startswith("good") for text in rows])
    >>> model = DynamicClassifier({"service": service}).fit(texts, [True, False] * 50)
    >>> model.predict(["good enough"])
    array([ True])
    """

    def __init__(
        self,
        function: Callable[[Any], Any] | None,
        *,
        batch_size: int = 32,
        concurrency: int = 4,
        timeout: float | None = 60.0,
        retries: int = 3,
        journal: str | os.PathLike[str] | None = None,
    ) -> None:
        if function is not None and not callable(function):
            raise TypeError(f"function is a {type(function).__name__}; pass a function of rows.")
        if timeout is not None:
            timeout = check_range("timeout", timeout, _MIN_TIMEOUT_SECONDS, np.inf)
        self.function = function
        self.journal = journal
        self.batch_size = check_count("batch_size", batch_size)
        self.concurrency = check_count("concurrency", concurrency)
        self.timeout = timeout
        self.retries = check_count("retries", retries, 0)

    @property
    def _settings(self) -> dict[str, Any]:
        """The parameters that may be shown and saved. The others can contain credentials."""
        return {
            "batch_size": self.batch_size,
            "concurrency": self.concurrency,
            "timeout": self.timeout,
            "retries": self.retries,
        }

    @cached_property
    def _cache(self) -> ResponseCache:
        # With setdefault, threads that get here at the same time share one cache.
        return vars(self).setdefault("_cache", ResponseCache(self.journal))

    def _attach(self, function: Remote | Callable[[Any], Any]) -> None:
        """Set the function of a loaded member. A ``Remote`` also replaces the saved settings."""
        source = function if isinstance(function, Remote) else Remote(function, **self._settings)
        self.function, self.journal = source.function, source.journal
        self.batch_size, self.concurrency = source.batch_size, source.concurrency
        self.timeout, self.retries = source.timeout, source.retries

    def __repr__(self) -> str:
        arguments = ", ".join(f"{name}={value}" for name, value in self._settings.items())
        return f"Remote({arguments})"

    def __getstate__(self) -> dict[str, Any]:
        # The cache holds a lock, which cannot be pickled.
        return {name: value for name, value in vars(self).items() if name != "_cache"}

    def __sklearn_clone__(self) -> Self:
        """Return this object, so that clones of a model share its response cache."""
        return self

    def __deepcopy__(self, memo: dict[int, object]) -> Self:
        return self
