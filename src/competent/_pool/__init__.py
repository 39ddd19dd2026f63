"""The pool: fitting its members, and obtaining their outputs aligned with the task's classes.

Fitting, in reading order:

- ``fitting``: ``fit_pool``, which returns the pool with its outputs on held-out rows.
- ``member_list`` and ``ensembles``: the members that the ``estimators`` parameter stands for.
- ``training_data``: the validated arguments of ``fit``, and fitting one member on some rows.
- ``splits`` and ``bootstrap``: train/test splits that keep groups and duplicates together.
- ``time_blocks``: blocks of dependent rows, for splits in time order.
- ``cross_fitting``: fitting members on each split and on all rows.
- ``fit_params`` and ``cloning``: passing weights, groups and validation rows; copying estimators.
- ``train_overlap``: detecting prefit members that were trained on the evidence.
- ``preset_trainer``, ``learners`` and ``preset_member``: the preset pools.
- ``compilation`` and ``probes``: replacing estimators by operations that are checked to be equal.

Prediction:

- ``pool`` and ``member``: the fitted members, called only on the rows that need them.
- ``remote``: members that are functions.
- ``precomputed``: members of a ``Selector``, which exist only as predictions.
- ``prediction_formats`` and ``prediction_parser``: the parser for those last two kinds.
"""
