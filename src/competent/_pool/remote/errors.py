"""Classification of the exceptions that remote functions raise.

No client library is imported. Each exception is reduced to an HTTP status, headers and text by
duck typing, which covers requests, httpx, aiohttp, urllib, openai, anthropic, google-genai,
google-api-core, botocore, grpc, litellm and huggingface_hub.
"""

import math
import re
import socket
import ssl
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from email.utils import mktime_tz, parsedate_tz
from enum import Enum, auto
from typing import Any, NamedTuple


class ErrorKind(Enum):
    """The category of a failed call, which determines whether and how it is retried."""

    TRANSIENT = auto()
    """The same request may succeed; one of its rows may be the cause."""
    TIMEOUT = auto()
    """The call exceeded ``Remote.timeout``."""
    UNREACHABLE = auto()
    """Transient, and independent of the rows: no connection was established."""
    OVERLOADED = auto()
    """The service asks for fewer requests."""
    PERMANENT_REQUEST = auto()
    """The service will never accept this request, but may accept some of its rows."""
    PERMANENT_SERVICE = auto()
    """The service will accept no request: credentials, quota or address are wrong."""


class Failure(NamedTuple):
    """A classified exception.

    ``is_billed`` is true unless the request is known to have been rejected unprocessed.
    ``retry_after`` is the delay in seconds that the service has requested, if any.
    """

    error: BaseException
    kind: ErrorKind
    is_billed: bool = True
    retry_after: float | None = None


# RFC 9110 section 15. 529 is Anthropic's "overloaded"; 424 is SageMaker's model error; 499 means
# that the client disconnected.
_OVERLOADED_STATUSES = {429, 503, 529}
_SERVICE_STATUSES = {401, 402, 403, 404, 405, 407, 410, 426, 501, 505, 511}
_TRANSIENT_CLIENT_STATUSES = {408, 409, 423, 424, 425, 499}
# The HTTP mapping in google/rpc/code.proto. Other gRPC codes correspond to 500.
_GRPC_STATUSES = {
    "INVALID_ARGUMENT": 400, "FAILED_PRECONDITION": 400, "OUT_OF_RANGE": 400,
    "UNAUTHENTICATED": 401, "PERMISSION_DENIED": 403, "NOT_FOUND": 404,
    "RESOURCE_EXHAUSTED": 429, "UNIMPLEMENTED": 501, "UNAVAILABLE": 503,
}  # fmt: skip
# Providers' error codes that override the status, which is often 400, 403 or 429 for all of them.
# The first match counts.
_KIND_PATTERNS = {
    ErrorKind.PERMANENT_SERVICE: re.compile(
        r"insufficient_quota|billing_hard_limit_reached|billing_not_active"  # OpenAI
        r"|credit balance is too low|specified (workspace )?API usage limits"  # Anthropic
        r"|API_KEY_INVALID|PerDayPer(Project|User)|dailyLimitExceeded"  # Google
        r"|\b(AccessDenied|ExpiredToken|InvalidSignature|UnrecognizedClient)Exception"  # AWS
        r"|Budget has been exceeded"  # LiteLLM
    ),
    ErrorKind.OVERLOADED: re.compile(
        r"overloaded_error|rate_limit_error"  # Anthropic, also inside a stream with status 200
        r"|\b(rate|userRate)LimitExceeded"  # Google
        r"|\b([Tt]hrottling|Throttled|RequestThrottled|TooManyRequests|LimitExceeded"  # AWS
        r"|ProvisionedThroughputExceeded|ServiceQuotaExceeded)Exception"
        r"|\((Throttling|RequestThrottled|RequestLimitExceeded)\)"
    ),
    ErrorKind.PERMANENT_REQUEST: re.compile(
        r"Request too large for"  # OpenAI: one request exceeds the tokens per minute
        r"|message larger than max"  # gRPC
    ),
}
# Exceptions without a status, by the name of their class or of a base class.
_KINDS_BY_CLASS_NAME = dict.fromkeys(
    [
        "ConnectError", "ConnectTimeout", "PoolTimeout",  # httpx, requests
        "ConnectTimeoutError", "EndpointConnectionError",  # urllib3, botocore
        "ClientConnectorError", "ConnectionTimeoutError",  # aiohttp
    ],
    ErrorKind.UNREACHABLE,
) | dict.fromkeys(
    [
        "InvalidSchema", "InvalidURL", "MissingSchema", "UnsupportedProtocol",
        "CredentialsError", "DefaultCredentialsError", "NoCredentialsError",
    ],
    ErrorKind.PERMANENT_SERVICE,
)  # fmt: skip
_EXHAUSTED_RETRIES = re.compile(r"too many (\d{3}) error responses")  # urllib3.Retry
# google.rpc.RetryInfo, as JSON or in the protobuf text format.
_RETRY_INFO = re.compile(r"""(?:retryDelay['"]: *['"]|retry_delay \{\s*seconds: )(\d+\.?\d*)""")
_MAX_TEXT_LENGTH = 10_000  # error bodies are far shorter; this bounds the search in an HTML page


def classify_error(error: BaseException) -> Failure:
    """Classify ``error`` by the outermost exception in its chain that is recognized.

    An unrecognized exception is transient, and counts as billed.
    """
    with suppress(Exception):  # an exception's attributes may be of any type
        return _classify_chain(error, list(_iterate_chain(error)))
    return Failure(error, ErrorKind.TRANSIENT)


def _classify_chain(error: BaseException, chain: list[BaseException]) -> Failure:
    for position, link in enumerate(chain):
        causes = chain[position:]
        if (status := _get_status(link)) is not None:
            return _classify_response(error, status, causes)
        if _classify_connection_error([link]) is not None:
            kind = _classify_connection_error(causes) or ErrorKind.UNREACHABLE
            return Failure(error, kind, is_billed=False)
        if isinstance(link, TimeoutError | ConnectionResetError):
            break  # any earlier response in the chain belongs to another request
    if (matched_kind := _match_error_code(_get_text(error))) is not None:
        return Failure(error, matched_kind, is_billed=False)
    return Failure(error, ErrorKind.TRANSIENT)


def _iterate_chain(error: BaseException) -> Iterator[BaseException]:
    """Yield ``error`` and the exceptions that it wraps, depth first."""
    stack, visited = list[object]([error]), set[int]()
    while stack:
        if isinstance(link := stack.pop(), BaseException) and id(link) not in visited:
            visited.add(id(link))
            yield link
            stack += [link.__cause__ or link.__context__, _get_attribute(link, "reason")]
            stack += reversed(
                link.exceptions if isinstance(link, BaseExceptionGroup) else link.args
            )


def _get_attribute(owner: object, name: str) -> Any:
    """Return None if it is missing or raises, as ``httpx.Response.text`` can."""
    with suppress(Exception):
        return getattr(owner, name)
    return None


def _get_botocore_metadata(error: BaseException) -> Mapping[str, Any]:
    response = _get_attribute(error, "response")
    metadata = response.get("ResponseMetadata") if isinstance(response, Mapping) else None
    return metadata if isinstance(metadata, Mapping) else {}


def _get_status(error: BaseException) -> int | None:
    response = _get_attribute(error, "response")
    if (status := _get_botocore_metadata(error).get("HTTPStatusCode")) is not None:
        return int(status)
    for name in ("status_code", "status", "http_status", "code"):
        for owner in (error, response):
            status = _get_attribute(owner, name)
            if isinstance(status, int) and 200 <= status < 600:
                # LiteLLM reports 500 for causes such as status 529 and a refused connection.
                is_placeholder = status == 500 and type(error).__module__.startswith("litellm")
                return None if is_placeholder else int(status)
            if name == "code" and callable(status):  # grpc.RpcError
                with suppress(Exception):
                    return _GRPC_STATUSES.get(status().name, 500)
    exhausted = _EXHAUSTED_RETRIES.search(_get_text(error))
    return int(exhausted[1]) if exhausted else None


def _classify_connection_error(chain: list[BaseException]) -> ErrorKind | None:
    """Return the kind of an error that occurred before any request was sent, or None."""
    names = {base.__name__ for link in chain for base in type(link).__mro__}
    kinds = {_KINDS_BY_CLASS_NAME[name] for name in names & _KINDS_BY_CLASS_NAME.keys()}
    if any(isinstance(link, ssl.SSLCertVerificationError) for link in chain):
        kinds.add(ErrorKind.PERMANENT_SERVICE)
    if any(isinstance(link, ConnectionRefusedError | socket.gaierror) for link in chain):
        kinds.add(ErrorKind.UNREACHABLE)
    if ErrorKind.PERMANENT_SERVICE in kinds:
        return ErrorKind.PERMANENT_SERVICE
    return ErrorKind.UNREACHABLE if kinds else None


def _classify_response(error: BaseException, status: int, chain: list[BaseException]) -> Failure:
    """``chain`` starts at the exception with the ``status``; its causes may hold more detail."""
    text = "\n".join(map(_get_text, chain))
    headers = next(filter(None, map(_get_headers, chain)), {})
    retry_after = _parse_retry_after(headers, text)
    kind = _match_error_code(text) or _classify_status(status, retry_after is not None)
    # Providers do not bill a rejection. After any other error the model may have run.
    is_billed = kind is ErrorKind.TRANSIENT or status < 300
    if headers.get("x-should-retry") == "false":  # sent by OpenAI and Anthropic
        if kind is ErrorKind.TRANSIENT:
            kind = ErrorKind.PERMANENT_REQUEST
        elif kind is ErrorKind.OVERLOADED:
            kind = ErrorKind.PERMANENT_SERVICE
    is_retryable = kind in (ErrorKind.OVERLOADED, ErrorKind.TRANSIENT)
    return Failure(error, kind, is_billed, retry_after if is_retryable else None)


def _match_error_code(text: str) -> ErrorKind | None:
    return next((kind for kind, pattern in _KIND_PATTERNS.items() if pattern.search(text)), None)


def _classify_status(status: int, has_retry_after: bool) -> ErrorKind:
    if status in _OVERLOADED_STATUSES or (status == 403 and has_retry_after):
        return ErrorKind.OVERLOADED
    if status in _SERVICE_STATUSES or 300 <= status < 400:
        return ErrorKind.PERMANENT_SERVICE
    if 400 <= status < 500 and status not in _TRANSIENT_CLIENT_STATUSES:
        return ErrorKind.PERMANENT_REQUEST
    return ErrorKind.TRANSIENT


def _get_text(error: BaseException) -> str:
    """Return the message, error code and response body, wherever the client keeps them."""
    response = _get_attribute(error, "response")
    parts = [error, *(_get_attribute(error, name) for name in ("code", "body", "details"))]
    parts.append(response if isinstance(response, Mapping) else _get_attribute(response, "text"))
    with suppress(Exception):
        parts.append(_get_attribute(error, "fp").peek())  # urllib; the body stays readable
    texts = []
    for part in parts:
        with suppress(Exception):
            texts.append(str(part)[:_MAX_TEXT_LENGTH])
    return "\n".join(texts)


def _get_headers(error: BaseException) -> dict[str, str]:
    """Return the response headers, with lower-case names."""
    response = _get_attribute(error, "response")
    candidates = [_get_attribute(response, "headers"), _get_attribute(error, "headers")]
    candidates.append(_get_botocore_metadata(error).get("HTTPHeaders"))
    with suppress(Exception):
        candidates.append(dict(_get_attribute(error, "trailing_metadata")()))  # gRPC
    for headers in candidates:
        if headers and hasattr(headers, "items"):
            return {str(name).lower(): str(value) for name, value in headers.items()}
    return {}


def _parse_retry_after(headers: dict[str, str], text: str) -> float | None:
    """Return the requested delay in seconds; None if there is no valid one."""
    retry_info = _RETRY_INFO.search(text)
    for value, seconds_per_unit in [
        (headers.get("retry-after-ms"), 0.001),
        (headers.get("x-ms-retry-after-ms"), 0.001),
        (headers.get("grpc-retry-pushback-ms"), 0.001),
        (headers.get("retry-after"), 1.0),
        (retry_info and retry_info[1], 1.0),
    ]:
        with suppress(ValueError):
            if value and 0 <= (seconds := float(value) * seconds_per_unit) < math.inf:
                return seconds
    if (retry_time := _parse_http_date(headers.get("retry-after", ""))) is None:
        return None
    # The Date header is on the same clock as Retry-After, which ours may not be.
    return max(retry_time - (_parse_http_date(headers.get("date", "")) or time.time()), 0.0)


def _parse_http_date(value: str) -> float | None:
    with suppress(ValueError, OverflowError):
        if (fields := parsedate_tz(value)) is not None:
            return mktime_tz(fields)
    return None
