"""The circuit breaker pattern: no more calls to a service that has been found to be down."""

from competent._data.billing import CircuitBreakers
from competent._data.outputs import Outputs
from competent._pool.remote.errors import ErrorKind, Failure

# Fewer would take a short run of bad rows for an outage. With the default concurrency of 4, the
# first round of batches is enough to open the breaker.
_FAILED_BATCH_THRESHOLD = 3


class CircuitBreaker:
    """Counts one service's consecutive failed batches. It lasts for one prediction or fit.

    While it is closed, batches are retried. While it is half-open, each batch is sent only if a
    probe with one of its rows succeeds. Once it is open, nothing more is sent.

    Attributes
    ----------
    open_cause : BaseException or None
        The error that opened it; None until then.
    has_succeeded : bool
        Whether any call has succeeded.
    stalled_seconds : float
        The time that earlier jobs have waited since the last successful call.
    backoff_count : int
        The pauses since the last successful call that had no ``Retry-After``.
    backoff_end : float
        The monotonic time at which the latest of those ends.
    """

    def __init__(self) -> None:
        self.open_cause: BaseException | None = None
        self.has_succeeded = False
        self.stalled_seconds = 0.0
        self.backoff_count = 0
        self.backoff_end = 0.0
        self._failed_batch_count = 0

    @property
    def is_half_open(self) -> bool:
        return self._failed_batch_count >= _FAILED_BATCH_THRESHOLD

    def open(self, cause: BaseException) -> None:
        self.open_cause = self.open_cause or cause

    def record_success(self) -> None:
        self.has_succeeded = True
        self._failed_batch_count = self.backoff_count = 0

    def record_failed_batch(self, failure: Failure) -> None:
        self._failed_batch_count += 1
        # Probing a slow or overloaded service costs time. That is worth it after a success, when
        # a rate limit is the likely cause; before any, this is an outage.
        is_slow = failure.kind in (ErrorKind.OVERLOADED, ErrorKind.TIMEOUT)
        is_outage = is_slow and not self.has_succeeded
        if self.is_half_open and (is_outage or failure.kind is ErrorKind.PERMANENT_SERVICE):
            self.open(failure.error)


class SharedCircuitBreakers:
    """The breakers of one prediction, shared by its chunks so that an outage is detected once."""

    def __init__(self) -> None:
        self._breakers: CircuitBreakers = {}

    def attach(self, outputs: Outputs) -> Outputs:
        """Make the remote calls of a chunk's ``outputs`` use these breakers, and return them."""
        if outputs.ledger is not None:
            outputs.ledger.account.circuit_breakers = self._breakers
        return outputs
