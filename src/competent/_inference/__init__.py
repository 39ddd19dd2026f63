"""Compiled members: fitted estimators as one graph of array operations.

In reading order:

- ``graph``: ``Operation``, the ``InferenceGraph`` that runs operations, and subgraph merging.
- ``inputs``: operations that read the input table.
- ``encoded``: operations that read a preset pool's ``FeatureEncoder``.
- ``transforms``: operations that select, scale and encode columns.
- ``guards``: operations that reject input on which the graph would differ from its estimator.
- ``models``: operations that map features to scores, such as linear maps, trees and networks.
- ``converters``: functions that translate fitted estimators into operations.
- ``batching``: the pass that merges many trees, or many linear models, into one kernel call.
- ``neighbors``: the evidence rows as a metric space, and neighbourhoods as weighted sets of rows.
"""
