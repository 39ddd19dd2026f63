"""The scikit-learn estimators. They hold parameters, parse input, and format results.

- ``classifier``, ``regressor``, ``selector``: the public classes. The first two get their members
  from ``pool_model``, and all extend ``base``.
  ``classification_mixin`` has the methods for classes.
- ``input_batch``: the rows of one call, parsed chunk by chunk.
- ``ensemble/``: the fitted state, and the prediction itself.
- ``results/``, ``explanations/``, ``monitor`` with ``monitor_outcomes``: what users get back.
- ``snapshots``, ``leakage``, ``time_limit``: thread safety, and two concerns of fitting.
"""
