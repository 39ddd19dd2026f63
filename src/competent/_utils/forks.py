"""Protection of forked processes from the OpenMP threads of their parent."""

import os
from functools import cache

from threadpoolctl import threadpool_limits


@cache
def register_fork_handler() -> None:
    """Limit OpenMP to one thread in every child. Repeated calls register nothing more.

    A child does not inherit its parent's threads, and GNU OpenMP would wait for them forever.
    """
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=lambda: threadpool_limits(1, "openmp"))
