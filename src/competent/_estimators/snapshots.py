"""Snapshot isolation, so that one thread may update a model while others predict with it.

Fitted objects are replaced and never changed, so a shallow copy of a model's attributes is a
consistent snapshot. ``dict.copy`` and ``dict.update`` are each atomic.
"""

from collections.abc import Callable
from functools import wraps
from typing import Any, cast


def take_snapshot[Model](model: Model) -> Model:
    """Return a shallow copy, at a tenth of the cost of ``copy.copy``."""
    snapshot = object.__new__(type(model))
    snapshot.__dict__ = model.__dict__.copy()
    return snapshot


def reads_snapshot[Method: Callable[..., Any]](method: Method) -> Method:
    """Run ``method`` on the model as it is when the call starts."""

    @wraps(method)
    def call_on_snapshot(model: Any, /, *args: Any, **kwargs: Any) -> Any:
        return method(take_snapshot(model), *args, **kwargs)

    return cast(Method, call_on_snapshot)


def updates_atomically[Method: Callable[..., Any]](method: Method) -> Method:
    """Run ``method`` on a snapshot, and publish all its changes at once if it succeeds."""

    @wraps(method)
    def call_and_publish(model: Any, /, *args: Any, **kwargs: Any) -> Any:
        method(snapshot := take_snapshot(model), *args, **kwargs)
        model.__dict__.update(snapshot.__dict__)
        return model

    return cast(Method, call_and_publish)
