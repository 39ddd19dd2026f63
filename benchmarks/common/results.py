"""Storage of results as Markdown, which ``python -m benchmarks publish`` copies into the manual."""

import json
import math
from pathlib import Path

REPOSITORY_ROOT = Path(__file__).resolve().parents[2]
CACHE_DIRECTORY = REPOSITORY_ROOT / ".cache"
RESULTS_DIRECTORY = CACHE_DIRECTORY / "results"


def format_markdown(frame, digits=3):
    """Return a frame as a Markdown table. A named index becomes the first columns."""

    def format_value(value):
        if isinstance(value, float):
            return "" if math.isnan(value) else f"{value:,.{digits}f}"
        return f"{value:,}" if type(value) is int else str(value)

    if frame.index.names != [None]:
        frame = frame.reset_index()
    rows = [list(map(str, frame.columns)), ["---"] * frame.shape[1]]
    rows += [list(map(format_value, row)) for row in frame.astype(object).to_numpy().tolist()]
    return "\n".join("| " + " | ".join(row) + " |" for row in rows)


def write_result_file(file_name, text):
    RESULTS_DIRECTORY.mkdir(parents=True, exist_ok=True)
    (RESULTS_DIRECTORY / file_name).write_text(text, "utf-8")


def save_table(name, table, digits=3):
    """Print and store ``table``, which is a frame or a string of Markdown."""
    text = table if isinstance(table, str) else format_markdown(table, digits)
    write_result_file(f"{name}.md", text)
    print(f"\n{name}\n{text}", flush=True)


def load_table(name):
    """Return the stored Markdown, or None if that benchmark has not run."""
    path = RESULTS_DIRECTORY / f"{name}.md"
    return path.read_text("utf-8") if path.exists() else None


def save_figures(name, figures):
    write_result_file(f"{name}.json", json.dumps(figures))


def load_figures(name):
    """Return the stored figures, or None if that benchmark has not run."""
    path = RESULTS_DIRECTORY / f"{name}.json"
    return json.loads(path.read_text("utf-8")) if path.exists() else None
