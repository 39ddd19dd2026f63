"""The benchmarks behind the manual's figures. ``python -m benchmarks`` lists them.

- ``accuracy``: error, log loss and interval scores, against peer libraries.
- ``speed``: latency, throughput and memory.
- ``guarantees``: error bounds, coverage, goals, out-of-distribution detection and drift.
- ``routing``: what a budget or a tolerance saves.
- ``papers``: reproductions of the two papers.
- ``manual``: tools that copy results and example outputs into the manual.
- ``common``: protocols, metrics, timing, caching and reporting.
- ``jobs``: functions that run in a subprocess, often in a peer's virtual environment.

To add a benchmark, define ``BENCHMARK`` in a module (see ``common.definition``) and register the
module in ``__main__.MODULES``.
"""
