"""Run the manual's examples, and rewrite the output block that follows each one."""

import contextlib
import io
import re
import tempfile
import textwrap

from benchmarks.common.definition import Benchmark, DataRequirement
from benchmarks.common.results import REPOSITORY_ROOT

EXAMPLE = re.compile(
    r"(?P<block>```python\n(?P<code>(?:(?!```).)*)```\n)(?P<output>\n```text\n.*?```\n)?", re.DOTALL
)
LINE_WIDTH = 100


def refresh_outputs(markdown):
    """Return a page with current output blocks. Its examples share one namespace."""
    namespace = {}

    def run_example(match):
        with contextlib.redirect_stdout(io.StringIO()) as stdout:
            exec(match["code"], namespace)
        if not match["output"]:
            return match["block"]
        output = "\n".join(
            textwrap.fill(line.rstrip(), LINE_WIDTH, subsequent_indent="  ")
            for line in stdout.getvalue().splitlines()
        )
        return f"{match['block']}\n```text\n{output}\n```\n"

    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        return EXAMPLE.sub(run_example, markdown)


def refresh_pages(run):
    paths = [REPOSITORY_ROOT / "README.md", *sorted(REPOSITORY_ROOT.glob("docs/*.md"))]
    for path in run.limit_cases(paths, 1):
        markdown = path.read_text("utf-8")
        if any(match["output"] for match in EXAMPLE.finditer(markdown)):
            path.write_text(refresh_outputs(markdown), "utf-8")


BENCHMARK = Benchmark({"example-outputs": refresh_pages}, DataRequirement.UNUSED)
