"""One method: assembled from parts, fitted on evidence, and used to predict.

- ``assembly``: a method's name and the user's parts become a method spec (unfitted ``Parts``).
- ``function_parts``: adapters that let a plain function serve as a part.
- ``fitted_method``: ``FittedMethod``, with ``fit``, ``predict`` and held-out evaluation.
- ``fitting``: fits each part in order, and tunes the region.
- ``cross_fitting``: folds, and evaluation of rows that took no part in a fit.
- ``label_shift``: the correction for recent rows with other class shares.
"""
