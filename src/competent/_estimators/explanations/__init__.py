"""Explanations of single predictions, and of a model as a whole.

In reading order:

- ``explanation``: the ``Explanation`` that ``explain`` returns, and its sentences.
- ``row_region``: the evidence rows in one query's region of competence.
- ``shapley``: sampled Shapley values, for ``Explanation.reasons`` and ``column_importance``.
- ``coalition_table``: the rows, part query and part background, that Shapley values evaluate.
- ``trust_rules``: which member is best where, for ``trusted_where``.
"""
