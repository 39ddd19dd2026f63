"""All that a model has learned about its members, and the one path from rows to predictions.

- ``fitted_ensemble``: the frozen state, and ``predict_batch``. Start here.
- ``dispatch``: who answers each row, the method or a routing policy's aggregator.
- ``prediction_batch``: the typed result.
- ``guarantees``, ``class_guarantees``, ``interval_guarantees``: decision rules, abstention, sets
  and intervals, for each task.
- ``fitting``, ``pruning``: functions that make new ensembles.
"""
