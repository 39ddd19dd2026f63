"""Code that the benchmarks share.

- ``definition``: what a benchmark declares, and the ``Run`` that its parts receive.
- ``results``: paths, and the storage of result tables.
- ``cache``: the disk cache from which an interrupted run resumes.
- ``peers``: installation of peer libraries, and calls into their environments.
- ``metrics``, ``timing``: what is measured.
- ``classification_protocol``, ``regression_protocol``, ``speed_protocol``: data, splits and pools.
- ``deskit_adapter``: deskit's classifiers under our method names.

The jobs import these modules in the peers' environments, so they must run on Python 3.12. Only
``deskit_adapter`` may import ``competent``.
"""
