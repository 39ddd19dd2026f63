"""Remote members, and the requests for their predictions.

There are two kinds of request. Those for labelled rows (evidence) go through the response cache,
since a later fit needs the same rows again. Those for new rows do not, but are limited by the
circuit breaker and the retry allowance of the prediction that makes them.
"""

import logging
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, override

import numpy as np

from competent._data.billing import RetryAllowance
from competent._data.containers import take_rows
from competent._data.hashing import RowKey, compute_row_keys, find_distinct_rows
from competent._data.outputs import Outputs
from competent._data.tasks.base import MemberOutput, Task
from competent._pool.member import Member
from competent._pool.prediction_formats import PredictionFormat, RowPrediction, infer_format
from competent._pool.prediction_parser import PredictionParser, create_parser
from competent._pool.remote.circuit_breaker import CircuitBreaker
from competent._pool.remote.function import Remote
from competent._pool.remote.response_cache import CacheEntry
from competent._utils.array_specs import Dimensions, require
from competent._utils.types import Array, Estimator, RowContainer, require_not_none
from competent._utils.validation import format_values

if TYPE_CHECKING:
    from competent._pool.remote.scheduler import Job

_logger = logging.getLogger("competent")
# The rows that are sent first at fit. A round figure: it bounds the bill of a function that cannot
# work, and one that fails on some rows only is unlikely to fail on all of them.
_TRIAL_ROW_COUNT = 100


class RemoteMember(Member, type_name="RemoteMember"):
    """A member whose ``estimator`` is a ``Remote``.

    Its predictions are parsed in the ``prediction_format`` that they had at fit. ``classes`` is
    the order of unnamed probabilities, and None in regression.
    """

    prediction_format: PredictionFormat

    def __init__(
        self, name: str, remote: Remote, classes: Array | None, prediction_format: PredictionFormat
    ) -> None:
        super().__init__(name, remote)
        self.classes = classes
        self.prediction_format = prediction_format
        self.has_probabilities = prediction_format != "labels"
        self.fallback_reason = "it is remote"

    @property
    def parser(self) -> PredictionParser:
        return create_parser(self.name, self.prediction_format, self.classes)

    @override
    def _validate_state(self, dimensions: Dimensions) -> None:
        require(
            isinstance(self.estimator, Remote) and self.operation is None,
            f"needs a Remote estimator and no operation; got {type(self.estimator).__name__}",
        )
        require(
            (self.classes is None) == (self.prediction_format == "numbers"),
            "needs classes exactly if its prediction_format is not 'numbers'; got "
            f"{self.prediction_format!r}",
        )


class RemoteCall(NamedTuple):
    """A member to call on ``X``, which is the input of the rows ``row_indices`` of the outputs."""

    member_index: int
    row_indices: Array
    member: RemoteMember
    X: RowContainer


class RemoteEvidence(NamedTuple):
    """A remote member and its supports, of shape (n_rows, n_outputs), with NaN for failures."""

    member: RemoteMember
    supports: Array
    microseconds_per_row: float


def call_remote_members(
    calls: Sequence[RemoteCall],
    task: Task,
    outputs: Outputs,
    is_evidence: bool,
) -> None:
    """Make the calls concurrently, and record their predictions and billing in ``outputs``.

    Equal rows are sent once. With ``is_evidence``, the response cache is read and written.
    """
    from competent._pool.remote.scheduler import run_jobs

    ledger = require_not_none(outputs.ledger)
    requests: list[_PredictionRequest | _EvidenceRequest] = []
    for member_index, _, member, X in calls:
        _require_function(member.name, member.estimator)
        if is_evidence:
            requests.append(
                _EvidenceRequest(
                    member.name, member.estimator, X, member.classes, member.prediction_format
                )
            )
        else:
            breaker = ledger.account.circuit_breakers.setdefault(member.name, CircuitBreaker())
            requests.append(
                _PredictionRequest(member, X, breaker, outputs.retry_allowance, member_index)
            )

    run_jobs([request.create_job() for request in requests])

    for (member_index, row_indices, member, _), request in zip(calls, requests):
        supports = _parse_and_log_failures(member, request.predictions, request.error)
        output = MemberOutput(supports, None, member.classes)
        task.record_output(outputs, member_index, row_indices, output)
        ledger.add_calls(member_index, row_indices, request.call_counts)


def fetch_evidence(
    remotes: Mapping[str, Remote], X: RowContainer, classes: Array | None
) -> dict[str, RemoteEvidence]:
    """Request every member's predictions for the labelled rows ``X``, and infer their formats.

    A sample of the rows goes first. A member without one valid prediction for it raises
    ``ValueError``, before the other rows are billed.
    """
    if not remotes:
        return {}
    from competent._pool.remote.scheduler import run_jobs

    for name, remote in remotes.items():
        _require_function(name, remote)
    requests = [_EvidenceRequest(name, remote, X, classes) for name, remote in remotes.items()]

    unproven_requests = [request for request in requests if not request.find_valid_rows().any()]
    run_jobs([request.create_job(_TRIAL_ROW_COUNT) for request in unproven_requests])
    for request in unproven_requests:
        if not request.find_valid_rows().any():
            cause = _describe_failure(request.create_member(), request.predictions, request.error)
            raise ValueError(
                f"Member {request.name!r} returned no valid prediction for any row: {cause}. Fix "
                "its function or remove it from the pool."
            ) from request.error

    run_jobs([request.create_job() for request in requests])
    evidence_by_name = {}
    for request in requests:
        member = request.create_member()
        supports = _parse_and_log_failures(member, request.predictions, request.error)
        evidence_by_name[request.name] = RemoteEvidence(
            member, supports, request.microseconds_per_row
        )
    return evidence_by_name


class _PredictionRequest:
    """One member's predictions for new rows. The first of several equal rows is billed for all."""

    def __init__(
        self,
        member: RemoteMember,
        X: RowContainer,
        breaker: CircuitBreaker,
        allowance: RetryAllowance | None,
        member_index: int,
    ) -> None:
        from competent._pool.remote.scheduler import Job

        self._first_indices, self._inverse = find_distinct_rows(X)
        if len(self._first_indices) < len(self._inverse):
            X = take_rows(X, self._first_indices)
        self._job = Job(
            member.estimator,
            X,
            breaker,
            classes=member.classes,
            allowance=allowance,
            member_index=member_index,
        )

    def create_job(self) -> Job:
        return self._job

    @property
    def predictions(self) -> list[RowPrediction]:
        return [self._job.predictions[index] for index in self._inverse.tolist()]

    @property
    def call_counts(self) -> Array:
        call_counts = np.zeros(len(self._inverse), np.int32)
        call_counts[self._first_indices] = self._job.call_counts
        return call_counts

    @property
    def error(self) -> BaseException | None:
        return self._job.error


class _EvidenceRequest:
    """One member's predictions for labelled rows: from its cache, and the rest through jobs.

    Without a ``prediction_format``, it is inferred from the predictions so far.
    """

    def __init__(
        self,
        name: str,
        remote: Remote,
        X: RowContainer,
        classes: Array | None,
        prediction_format: PredictionFormat | None = None,
    ) -> None:
        self.name = name
        self._remote, self._X, self._classes = remote, X, classes
        self._format: PredictionFormat | None = "numbers" if classes is None else prediction_format
        self._keys = compute_row_keys(X)
        self._requested_keys: set[RowKey] = set()
        self._breaker = CircuitBreaker()
        self._jobs: list[tuple[Array, Job]] = []  # each with the indices of its rows
        self._cache = remote._cache
        self._cache.load(name, X, self._keys)

    @property
    def predictions(self) -> list[RowPrediction]:
        entries = map(self._cache.get_entry, self._keys)
        return [None if entry is None else entry.prediction for entry in entries]

    @property
    def microseconds_per_row(self) -> float:
        entries = map(self._cache.get_entry, self._keys)
        return 1e6 * float(np.mean([entry.seconds for entry in entries if entry is not None]))

    @property
    def call_counts(self) -> Array:
        call_counts = np.zeros(len(self._keys), np.int32)
        for row_indices, job in self._jobs:
            call_counts[row_indices] += job.call_counts
        return call_counts

    @property
    def error(self) -> BaseException | None:
        return next((job.error for _, job in self._jobs if job.error is not None), None)

    def create_member(self) -> RemoteMember:
        prediction_format = self._format or infer_format(self.predictions)
        return RemoteMember(self.name, self._remote, self._classes, prediction_format)

    def find_valid_rows(self) -> Array:
        """Return the boolean mask of the rows that have a valid prediction."""
        return ~np.isnan(self.create_member().parser.parse_rows(self.predictions)[:, 0])

    def create_job(self, max_row_count: int = sys.maxsize) -> Job:
        """Return a job for evenly spaced rows that lack a valid prediction and were not sent."""
        from competent._pool.remote.scheduler import Job

        invalid_rows = np.flatnonzero(~self.find_valid_rows()).tolist()
        row_by_key = {self._keys[row]: row for row in invalid_rows}  # equal rows are sent once
        keys = [key for key in row_by_key if key not in self._requested_keys]
        keys = keys[:: 1 + len(keys) // max_row_count]
        self._requested_keys.update(keys)

        def store_predictions(
            key_indices: Array, predictions: list[RowPrediction], seconds: float
        ) -> None:
            entries = {
                keys[key_index]: CacheEntry(prediction, seconds / len(key_indices))
                for key_index, prediction in zip(key_indices.tolist(), predictions)
                if prediction is not None
            }
            self._cache.write(self.name, entries)

        row_indices = np.array([row_by_key[key] for key in keys], np.int64)
        X = take_rows(self._X, row_indices)
        job = Job(self._remote, X, self._breaker, store_predictions, classes=self._classes)
        self._jobs.append((row_indices, job))
        return job


def find_remotes(named_members: list[tuple[str, Estimator]]) -> dict[str, Remote]:
    return {name: member for name, member in named_members if isinstance(member, Remote)}


def attach_functions(
    members: list[Member], functions: Mapping[str, Remote | Callable[[Any], Any]]
) -> None:
    """Set the functions of a loaded model's remote members, since files do not hold them."""
    remotes = {
        member.name: member.estimator for member in members if isinstance(member, RemoteMember)
    }
    for name, function in functions.items():
        if name not in remotes:
            raise ValueError(
                f"functions names {name!r}, but the remote members are {format_values(remotes)}."
            )
        remotes[name]._attach(function)


def _require_function(member_name: str, remote: Remote) -> None:
    if remote.function is None:
        raise ValueError(
            f"Member {member_name!r} is remote, and its function is not saved. Pass functions="
            f"{{{member_name!r}: ...}} to load (on the command line, --pool)."
        )


def _parse_and_log_failures(
    member: RemoteMember, predictions: list[RowPrediction], error: BaseException | None
) -> Array:
    """Return the supports. Failures are logged, since a filter can turn a warning into an error."""
    supports = member.parser.parse_rows(predictions)
    failed_rows = np.flatnonzero(np.isnan(supports[:, 0]))
    if len(failed_rows):
        _logger.warning(
            "Member %r failed on %d of %d rows: %s.",
            member.name,
            len(failed_rows),
            len(predictions),
            _describe_failure(member, [predictions[row] for row in failed_rows], error),
        )
    return supports


def _describe_failure(
    member: RemoteMember, invalid_predictions: list[RowPrediction], error: BaseException | None
) -> str:
    """Return the first invalid prediction, or else the error, as a clause for a message."""
    example = next((row for row in invalid_predictions if row is not None), None)
    if example is None and error is not None:
        return f"{type(error).__name__} {error!s:.200}".strip().rstrip(".")
    return f"it returned {example!r:.80} instead of {member.parser.description}"
