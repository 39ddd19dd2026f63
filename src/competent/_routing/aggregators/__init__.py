"""Aggregators: one prediction from any subset of the members' outputs.

In reading order:

- ``base``: the ``SubsetAggregator`` interface, and the arrays that it reads and writes.
- ``classification``: a logarithmic opinion pool with weights that depend on the subset.
- ``member_likelihood``: fits what one input says about the true class.
- ``damping``: fits how much inputs are discounted for being correlated.
- ``regression``: the convex combination with the least expected squared error.
- ``cross_fitting``: fits the task's aggregator, and a copy without each fold.
"""
