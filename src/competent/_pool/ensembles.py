"""scikit-learn's bagging and forest ensembles as pools, with one member for each base estimator.

Those estimators are trained on class indices and, in bagging, on a subset of the columns. Each
``Member`` gets the ensemble's classes and column indices, to translate both.
"""

import numpy as np
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator

from competent._data.schema import Schema
from competent._pool.member import Member
from competent._utils.types import Array, Estimator
from competent._utils.validation import format_values

# Matched by name, so that checking a parameter does not import sklearn.ensemble.
_ENSEMBLE_CLASS_NAMES = {
    f"{algorithm}{estimator_type}"
    for algorithm in ("Bagging", "ExtraTrees", "RandomForest")
    for estimator_type in ("Classifier", "Regressor")
}
# Ensembles draw their estimators' seeds from 0 to 2**31, and people choose small ones. A drawn
# seed is below this limit once in 32,768 draws.
_MAX_HANDWRITTEN_SEED = 2**16


def check_ensemble(ensemble: Estimator) -> None:
    """Raise ``TypeError`` unless it is a bagging or forest ensemble, which may be frozen."""
    ensemble_type = type(ensemble.estimator if isinstance(ensemble, FrozenEstimator) else ensemble)
    if _ENSEMBLE_CLASS_NAMES.isdisjoint(base.__name__ for base in ensemble_type.__mro__):
        raise TypeError(
            f"estimators is a {ensemble_type.__name__}; pass a list of members, or a bagging or "
            "forest ensemble. To use one model as a member, put it in a list."
        )


def unpack_ensemble(ensemble: Member, schema: Schema) -> list[Member]:
    """Return a member for each base estimator of a fitted ensemble."""
    model = ensemble.estimator
    _check_unpackable(model, schema)
    all_columns = np.arange(schema.input_count)
    column_subsets = getattr(model, "estimators_features_", [all_columns] * len(model.estimators_))
    members = []
    for index, (estimator, columns) in enumerate(zip(model.estimators_, column_subsets)):
        feature_indices = None if np.array_equal(columns, all_columns) else columns
        members.append(
            Member(
                f"member-{index}", estimator, feature_indices, ensemble.classes, in_ensemble=True
            )
        )
    return members


def _check_unpackable(ensemble: Estimator, schema: Schema) -> None:
    if not hasattr(ensemble, "estimators_"):
        raise NotFittedError("The ensemble is not fitted. Fit it first, or drop cv='prefit'.")
    if np.any(getattr(ensemble, "is_categorical_", None)):
        raise ValueError(
            "The ensemble encodes categorical columns for its trees, which cannot predict without "
            "it. Put it in a list, as one member, or encode those columns first."
        )
    names = getattr(ensemble, "feature_names_in_", None)
    if names is not None and schema.names is not None and list(names) != schema.names:
        raise ValueError(
            f"X has the columns {format_values(schema.names)}, but the ensemble was fitted on "
            f"{format_values(names)}; pass those, in that order."
        )
    if ensemble.n_features_in_ != schema.input_count:
        raise ValueError(
            f"X has {schema.input_count} columns, but the ensemble was fitted on "
            f"{ensemble.n_features_in_}; pass the same columns, in the same order."
        )


def check_not_from_ensemble(member: Member, classes: Array | None) -> None:
    """Raise if ``member`` seems to be a base estimator whose class indices differ from ``classes``.

    Its predictions would be read as labels, although only its ensemble can decode them. The signs
    are the classes 0, 1, ... together with a drawn seed, or a tree whose classes are floats.
    """
    member_classes = member.classes
    if classes is None or member_classes is None or member_classes.dtype.kind not in "if":
        return
    has_index_classes = np.array_equal(member_classes, np.arange(len(member_classes)))
    if not has_index_classes or member_classes.tolist() == classes.tolist():
        return
    seed = getattr(member.model, "random_state", None)
    has_drawn_seed = isinstance(seed, int | np.integer) and seed > _MAX_HANDWRITTEN_SEED
    has_float_indices = member_classes.dtype.kind == "f" and classes.dtype.kind != "f"
    if has_drawn_seed or (has_float_indices and hasattr(member.model, "tree_")):
        raise ValueError(
            f"Member {member.name!r} has the classes {format_values(member_classes)} but y holds "
            f"{format_values(classes)}, so it seems to come from an ensemble, which encodes them. "
            "Pass the ensemble itself as estimators; or, if these are its real labels, wrap it in "
            "make_pipeline."
        )
