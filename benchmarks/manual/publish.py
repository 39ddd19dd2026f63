"""Copy the stored results into the manual, between ``<!-- name -->`` and ``<!-- end -->``."""

import re

import pandas as pd

from benchmarks.common.definition import Benchmark, DataRequirement
from benchmarks.common.results import REPOSITORY_ROOT, load_figures, load_table, save_table
from competent import METHODS
from competent.methods import ALIASES

MARKED_SECTION = re.compile(r"<!-- (?P<name>[\w-]+) -->.*?<!-- end -->", re.DOTALL)


def build_method_table(errors, batch_times):
    """Return one row per method, with its figures from the accuracy and speed benchmarks."""
    records = []
    for name, method in METHODS.items():
        if name in ALIASES:
            continue
        aliases = [alias for alias, target in ALIASES.items() if target == name]
        part_reprs = [" ".join(repr(part).split()) for part in method.parts.values()]
        records.append(
            {
                "Method": " or ".join(f"`{spelling}`" for spelling in [name, *aliases]),
                "Answer": method.description,
                "Source": method.source,
                "Parts": ", ".join(f"`{part_repr}`" for part_repr in part_reprs),
                "Members give": "probabilities" if method.needs_probabilities else "labels",
                "Simple pool": errors["simple"][name],
                "Strong pool": errors["strong"][name],
                "µs a row": batch_times[name],
            }
        )
    return pd.DataFrame(records)


def render_section(match):
    """Return a marked section with its stored result, or unchanged if there is none."""
    table = load_table(match["name"])
    return match[0] if table is None else f"<!-- {match['name']} -->\n\n{table}\n\n<!-- end -->"


def publish_results(run):
    errors, batch_times = load_figures("error"), load_figures("time")
    if errors and batch_times:
        save_table("methods", build_method_table(errors, batch_times), 2)
    for path in (REPOSITORY_ROOT / "docs").rglob("*.md"):
        path.write_text(MARKED_SECTION.sub(render_section, path.read_text("utf-8")), "utf-8")


BENCHMARK = Benchmark({"publish": publish_results}, DataRequirement.UNUSED)
