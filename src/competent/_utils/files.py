"""Atomic file output: write a temporary file beside the target, and rename it."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


@contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Yield a stream whose content replaces ``path`` only if the block raises no exception."""
    target = check_destination(path)
    if target.exists() and not target.is_file():  # a device or a pipe cannot be replaced
        with target.open("wb") as stream:
            yield stream
        return
    temporary = target.with_name(f".{uuid.uuid4().hex}.part")
    try:
        with temporary.open("xb") as stream:
            if target.exists():
                shutil.copymode(target, temporary)
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        temporary.replace(target)
    except OSError as error:
        if error.errno is None or error.filename not in (None, str(temporary)):
            raise
        # Name the user's path in place of the temporary one.
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        temporary.unlink(missing_ok=True)


def check_destination(path: str | os.PathLike[str]) -> Path:
    """Return the file to write. A symbolic link is resolved, so that the rename keeps it."""
    requested = Path(path)
    target = requested.resolve() if requested.is_file() or not requested.exists() else requested
    if target.is_dir():
        raise IsADirectoryError(f"{path} is a directory; give a file name.")
    if not target.parent.is_dir():
        raise FileNotFoundError(
            f"Cannot write {path}: the directory {requested.parent} does not exist."
        )
    return target
