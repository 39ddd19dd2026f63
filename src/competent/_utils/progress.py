"""Progress bars on standard error. They are off until ``show_progress`` turns them on."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

_display: ContextVar[Any] = ContextVar("competent_progress", default=None)


@contextmanager
def show_progress() -> Iterator[None]:
    """Show progress bars for everything that competent does inside this ``with`` block.

    The bars go to standard error, and only if that is a terminal or a notebook.

    Yields
    ------
    None

    Examples
    --------
    >>> from competent import evaluate, show_progress
    >>> from sklearn.datasets import load_iris
    >>> with show_progress():
    ...     result = evaluate(*load_iris(return_X_y=True), "fast", methods=["lao"], cv=2)
    """
    from rich import progress
    from rich.console import Console

    console = Console(stderr=True)
    display = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeElapsedColumn(),
        console=console,
        transient=True,
        redirect_stdout=False,
        disable=not (console.is_terminal or console.is_jupyter),
    )
    token = _display.set(display)
    try:
        with display:
            yield
    finally:
        _display.reset(token)


def track_progress[T](
    steps: Iterable[T], description: str, total: int | None = None
) -> Iterator[T]:
    """Yield ``steps``. Inside ``show_progress``, count them on a progress bar."""
    display = _display.get()
    if display is None:
        yield from steps
        return
    task = display.add_task(description, total=total)
    try:
        for step in steps:
            yield step
            display.advance(task)
    finally:
        display.remove_task(task)
