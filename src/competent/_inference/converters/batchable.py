"""Conversion of the members that ``batching`` can merge: forests and linear models on numbers.

A pool may have hundreds of them, so this path traces no columns and transforms no sample. It takes
microseconds, and is repeated after loading instead of its result being stored.
"""

from competent._inference.batching import is_batchable
from competent._inference.converters import parametric, trees
from competent._inference.converters.registry import get_sklearn_class_name, has_patched_method
from competent._inference.graph import Operation
from competent._inference.guards import FiniteGuard
from competent._inference.inputs import TableValues
from competent._inference.transforms import Scale, Take
from competent._utils.types import Array, Estimator


def convert_batchable(
    model: Estimator, feature_indices: Array | None, column_count: int
) -> Operation | None:
    """Return the graph of ``model`` on a dense numeric table, or None if it cannot be batched.

    ``feature_indices`` are the table columns that the model reads; None means all.
    """
    source: Operation = TableValues(column_count, is_sparse=False)
    if feature_indices is not None:
        source = Take(source, feature_indices)
    if _get_unpatched_class_name(model) == "Pipeline" and len(model.steps) == 2:
        (_, scaler), (_, model) = model.steps
        is_standard_scaler = _get_unpatched_class_name(scaler) == "StandardScaler"
        if not is_standard_scaler or scaler.n_features_in_ != source.width:
            return None
        center = scaler.mean_ if scaler.with_mean else 0
        source = Scale(source, center, scaler.scale_ if scaler.with_std else 1)

    class_name = _get_unpatched_class_name(model)
    output: Operation
    if class_name in trees.FORESTS and not trees.has_categorical_splits(model):
        output = trees.build_unpacked_forest(model, source)
    elif class_name in parametric.LINEAR_CLASSIFIERS:
        output = parametric.build_linear_classifier(model, FiniteGuard(source, False))
    elif class_name in parametric.LINEAR_REGRESSORS:
        output = parametric.build_linear_scores(model, FiniteGuard(source, False))
    else:
        return None
    return output if is_batchable(output) else None


def _get_unpatched_class_name(estimator: Estimator) -> str:
    return "" if has_patched_method(estimator) else get_sklearn_class_name(estimator)
