"""Warnings that point at the user's code, however deep in the library they are raised."""

import os
import warnings
from pathlib import Path

_PACKAGE_PREFIX = str(Path(__file__).parents[1]) + os.sep


def warn_user(message: str) -> None:
    """Issue a ``UserWarning``, attributed to the innermost caller outside this package."""
    warnings.warn(message, skip_file_prefixes=(_PACKAGE_PREFIX,))
