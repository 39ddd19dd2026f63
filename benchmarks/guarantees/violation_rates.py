"""How often each guarantee is violated, over many small simulated fits.

Each fit draws its own training data, and is scored on many new rows of the same distribution.
Finished fits are cached until a source file changes, so an interrupted run resumes.

A scenario module defines ``SCENARIOS``, ``METHODS`` and ``measure_fit(scenario, method, seed)``.
"""

import hashlib
import warnings
from functools import partial
from pathlib import Path
from time import perf_counter

import pandas as pd
from joblib import Parallel, delayed

from benchmarks.common.cache import cache_on_disk
from benchmarks.common.definition import Benchmark, DataRequirement
from benchmarks.common.results import REPOSITORY_ROOT
from benchmarks.guarantees import classification_scenarios, outage_scenarios, regression_scenarios

SCENARIO_MODULES = {
    "classification": classification_scenarios,
    "outages": outage_scenarios,
    "regression": regression_scenarios,
}
RESULT_NAMES = {
    "classification": "promises",
    "outages": "outage-promises",
    "regression": "regression-promises",
}
QUICK_FIT_COUNT = 3


def hash_sources():
    """Return a digest of the library and of this package."""
    paths = [*(REPOSITORY_ROOT / "src").rglob("*.py"), *Path(__file__).parent.glob("*.py")]
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(paths))).hexdigest()


def measure_fit(part_name, scenario, method, seed, source_hash):
    """Run one fit in a worker. ``source_hash`` only keys the cache."""
    with warnings.catch_warnings(action="ignore"):
        return SCENARIO_MODULES[part_name].measure_fit(scenario, method, seed)


def iter_cases(module, run):
    """Yield the selected (scenario, method, fit count). The default pool runs only ``auto``."""
    options = run.options
    for scenario in module.SCENARIOS:
        if options.scenarios and scenario not in options.scenarios:
            continue
        is_default_pool = scenario.startswith("default pool")
        for method in options.methods or (["auto"] if is_default_pool else module.METHODS):
            if run.is_quick:
                fit_count = QUICK_FIT_COUNT
            elif is_default_pool:
                fit_count = options.default_pool_fits
            else:
                fit_count = options.auto_fits if method == "auto" else options.fits
            yield scenario, method, fit_count


def measure_violation_rates(part_name, run):
    measure_cached, source_hash = cache_on_disk("promises")(measure_fit), hash_sources()
    records = []
    with Parallel(run.options.jobs) as parallel:
        for scenario, method, fit_count in iter_cases(SCENARIO_MODULES[part_name], run):
            start = perf_counter()
            fits = parallel(
                delayed(measure_cached)(part_name, scenario, method, seed, source_hash)
                for seed in range(fit_count)
            )
            means, seconds = pd.DataFrame(fits).mean(), perf_counter() - start
            records.append({"Data": scenario, "Method": f"`{method}`", "Fits": fit_count, **means})
            print(scenario, method, means.round(3).tolist(), f"{seconds:.0f} s", flush=True)
    if records:
        # A subset of the rows must not replace the manual's table.
        suffix = "-partial" if run.options.scenarios or run.options.methods else ""
        run.report(RESULT_NAMES[part_name] + suffix, pd.DataFrame(records))


def add_arguments(parser):
    scenarios = {name for module in SCENARIO_MODULES.values() for name in module.SCENARIOS}
    parser.add_argument("--scenarios", nargs="+", choices=sorted(scenarios))
    parser.add_argument("--methods", nargs="+")
    parser.add_argument("--fits", type=int, default=100, help="per scenario and published method")
    parser.add_argument("--auto-fits", type=int, default=100, help="per scenario for auto")
    parser.add_argument(
        "--default-pool-fits", type=int, default=40, help="per scenario with the default pool"
    )
    parser.add_argument("--jobs", type=int, default=-1, help="worker processes; -1 is one per core")


BENCHMARK = Benchmark(
    {name: partial(measure_violation_rates, name) for name in SCENARIO_MODULES},
    DataRequirement.UNUSED,
    add_arguments=add_arguments,
)
