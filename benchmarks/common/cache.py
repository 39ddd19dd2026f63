"""The disk cache for peers' results and simulated fits, from which an interrupted run resumes."""

from joblib import Memory

from benchmarks.common.results import CACHE_DIRECTORY


def cache_on_disk(namespace, ignore=None):
    """Return a decorator that memoizes a function under ``.cache/<namespace>``.

    The key is the function's arguments, except those named in ``ignore``. An edit to the function
    invalidates its entries; an edit to a function that it calls does not.
    """
    return Memory(CACHE_DIRECTORY / namespace, verbose=0).cache(ignore=ignore)
