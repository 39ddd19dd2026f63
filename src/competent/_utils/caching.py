"""Memoization of a method's latest call."""

from collections.abc import Callable
from functools import wraps


def cache_last_call[Instance, *Arguments, T](
    method: Callable[[Instance, *Arguments], T],
) -> Callable[[Instance, *Arguments], T]:
    """Keep the result for the latest positional arguments, on the instance.

    Unlike ``functools.lru_cache`` on a method, this keeps no instance alive.
    """
    attribute = f"_last_{method.__name__}"

    @wraps(method)
    def call_cached(instance: Instance, *arguments: *Arguments) -> T:
        entry = vars(instance).get(attribute)  # read once, since another thread may replace it
        if entry is None or entry[0] != arguments:
            entry = vars(instance)[attribute] = arguments, method(instance, *arguments)
        return entry[1]

    return call_cached
