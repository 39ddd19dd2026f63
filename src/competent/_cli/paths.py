"""Validation of output paths, and input paths in error messages."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from competent._utils.files import check_destination

STANDARD_INPUT = "-"


def check_output_path(output_path: Path | None, input_paths: Iterable[str | Path | None]) -> None:
    """Raise if ``output_path`` cannot be written or would change an input. None is skipped."""
    if output_path is None:
        return
    destination = check_destination(output_path)
    for input_path in filter(None, input_paths):
        path = Path("/dev/stdin" if input_path == STANDARD_INPUT else input_path)
        if path.is_dir() and destination.is_relative_to(path.resolve()):
            raise ValueError(
                f"{output_path} is inside the input directory {path}; choose another path."
            )
        if destination.is_file() and path.exists() and path.samefile(output_path):
            raise ValueError(
                f"{output_path} is also an input, and would be overwritten; choose another path."
            )


@contextmanager
def prefix_errors_with_path(path: str) -> Iterator[None]:
    """Start the message of any ValueError with ``path``."""
    try:
        yield
    except ValueError as error:
        if path == STANDARD_INPUT or str(error).startswith(path):
            raise
        raise ValueError(f"{path}: {error}") from error
