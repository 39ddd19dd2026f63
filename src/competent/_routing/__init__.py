"""Cost-aware routing: which members to call for each row, and what to do when one fails.

At fit, in order:

- ``missing_outputs``, ``evidence_split``: which rows serve the method, and which the aggregator.
- ``competence_prior``, ``aggregators/``: a prediction from any subset of the members.
- ``routing_problem``: those, cross-fitted.
- ``subset_graph``, ``policy_optimizer``: the best ``acquisition_policy`` for one cost penalty.
- ``frontier``: the held-out error and cost of each penalty.
- ``policy_learner``: the point that a ``DecisionConfig`` selects.

At prediction:

- ``routing_policy`` makes the ``calls``, and gives an ``aggregator_prediction``.
- ``budget`` limits what failures may cost; ``outages`` recalibrates for them, on each
  ``validation_fold``.
"""
