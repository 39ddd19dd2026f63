"""The entry point: ``python -m benchmarks NAME [DATA] [--quick] [--parts PART ...]``."""

import argparse
import ast
import sys
import warnings
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

from threadpoolctl import threadpool_limits

from benchmarks.common.definition import DataRequirement, Run
from benchmarks.common.peers import install_peer_libraries

MODULES = {
    "accuracy": "accuracy.classification",
    "ablation": "accuracy.ablation",
    "default-pool": "accuracy.default_pool",
    "agreement": "accuracy.agreement",
    "regression": "accuracy.regression",
    "speed": "speed.methods",
    "serving": "speed.serving",
    "scale": "speed.scale",
    "everything": "speed.everything",
    "release": "speed.release",
    "guarantees": "guarantees.violation_rates",
    "decisions": "guarantees.decisions",
    "ood": "guarantees.ood",
    "routing": "routing.services",
    "cost": "routing.cost",
    "paper-a": "papers.paper_a",
    "paper-b": "papers.paper_b",
    "publish": "manual.publish",
    "example-outputs": "manual.example_outputs",
}


def read_summary(name):
    """Return the first line of a benchmark's docstring, without the cost of importing it."""
    source = Path(find_spec(f"benchmarks.{MODULES[name]}").origin).read_text("utf-8")
    return ast.get_docstring(ast.parse(source)).splitlines()[0].replace("``", "")


def format_listing():
    width = max(map(len, MODULES))
    lines = [f"  {name:{width}}  {read_summary(name)}" for name in MODULES]
    return "\n".join(["usage: python -m benchmarks NAME [DATA] [--quick] [--help]", "", *lines])


def build_parser(name, benchmark):
    parser = argparse.ArgumentParser(f"python -m benchmarks {name}", description=read_summary(name))
    parser.add_argument(
        "data",
        type=Path,
        nargs=None if benchmark.data is DataRequirement.REQUIRED else "?",
        metavar="DATA",
        help=benchmark.data.value,
    )
    parser.add_argument(
        "--quick", action="store_true", help="run a few cases, and keep the stored full results"
    )
    parser.set_defaults(parts=list(benchmark.parts))
    if len(benchmark.parts) > 1:
        parser.add_argument("--parts", nargs="+", choices=list(benchmark.parts))
    if benchmark.add_arguments:
        benchmark.add_arguments(parser)
    return parser


def main(argv):
    if not argv or argv[0] in ("-h", "--help"):
        print(format_listing())
        return
    name, *arguments = argv
    if name not in MODULES:
        sys.exit(f"NAME must be one of {', '.join(MODULES)}; got {name!r}.")
    benchmark = import_module(f"benchmarks.{MODULES[name]}").BENCHMARK
    parser = build_parser(name, benchmark)
    options = parser.parse_args(arguments)
    if benchmark.data is not DataRequirement.UNUSED and options.data and not options.data.is_dir():
        parser.error(f"DATA must be a directory of NAME.csv.gz files; got {str(options.data)!r}")
    if benchmark.uses_peer_libraries:
        install_peer_libraries()
    run = Run(options.data and options.data.resolve(), options.quick, options)
    with warnings.catch_warnings(action="ignore"), threadpool_limits(benchmark.thread_limit):
        for part_name in options.parts:
            benchmark.parts[part_name](run)


if __name__ == "__main__":
    main(sys.argv[1:])
