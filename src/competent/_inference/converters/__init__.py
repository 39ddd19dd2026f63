"""Converters, which translate fitted estimators into operations.

A converter is a function of a fitted estimator and its input columns. It raises ``NotCompilable``
for any setting that it cannot reproduce exactly.

To add one, decorate it with ``@converts("ClassName")`` in the module for its kind of estimator,
and add a case to ``tests/inference/test_converters.py``:

- ``preprocessing``: scalers, projections and feature selectors.
- ``encoders``: imputers and category encoders.
- ``parametric``: linear models, naive Bayes, discriminants and neural networks.
- ``trees``: scikit-learn's trees, forests and boosters.
- ``boosters``: LightGBM, XGBoost and CatBoost.
- ``meta_estimators``: pipelines, searches, votes and other wrappers.

They share ``registry`` (dispatch by class), ``columns`` (a converter's input) and ``links`` (from
scores to predictions). ``batchable`` converts the members that ``batching`` can merge.
"""

# Importing a module registers its converters.
from competent._inference.converters import (  # noqa: F401
    boosters,
    encoders,
    meta_estimators,
    parametric,
    preprocessing,
    trees,
)
from competent._inference.converters.registry import convert_fitted

__all__ = ["convert_fitted"]
