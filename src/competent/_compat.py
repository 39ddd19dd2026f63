"""Access to the private APIs of other libraries, so that an upgrade breaks one module only.

Nothing is imported at module level: ``--help`` loads no numerical library, and ``competent
predict`` loads no estimator of scikit-learn. ``tests/test_compat.py`` exercises these functions
against the installed versions. The private *file formats* of skops and of pickled estimators are
the subject of ``_persistence``.
"""

from collections.abc import Callable, Hashable
from contextlib import suppress
from copy import deepcopy
from functools import cache
from typing import Any

type SklearnTree = Any
"""``sklearn.tree._tree.Tree``, the type of a fitted tree's ``tree_``."""

# Numba. pyproject.toml caps its version because of this section.

NUMBA_NO_RUNTIME = {"_nrt": False}
"""The ``njit`` option that disables reference counting, and with it the allocation of arrays."""


def import_numba_cgutils() -> Any:
    """Return Numba's helpers for generating LLVM instructions."""
    from numba.core import cgutils

    return cgutils


def get_llvm_value(struct_proxy: Any) -> Any:
    """Return the LLVM value of a structure that ``context.make_array`` created."""
    return struct_proxy._getvalue()


def get_python_function(compiled: object) -> Callable[..., Any] | None:
    """Return the Python function behind a Numba dispatcher or intrinsic, or else None."""
    return getattr(compiled, "py_func", None) or getattr(compiled, "_defn", None)


def enable_kernel_cache(
    dispatcher: Any, compute_key: Callable[[], Hashable], needs_runtime: bool
) -> None:
    """Like ``cache=True``, but with a further cache key, and I/O errors only cost a compilation.

    Without ``needs_runtime``, loading from the cache skips the slow set-up of Numba's compiler.
    """
    with suppress(RuntimeError):  # no cache directory is writable
        cache_class = get_kernel_cache_class()
        dispatcher._cache = cache_class(dispatcher.py_func, compute_key, needs_runtime)


@cache
def get_kernel_cache_class() -> type:
    from numba.core.caching import FunctionCache

    class KernelCache(FunctionCache):
        def __init__(
            self, function: Any, compute_key: Callable[[], Hashable], needs_runtime: bool
        ) -> None:
            super().__init__(function)
            self.compute_key, self.needs_runtime = compute_key, needs_runtime

        def load_overload(self, *arguments: Any) -> Any:
            try:
                if self.needs_runtime:
                    return super().load_overload(*arguments)
                return self._load_overload(*arguments)
            except Exception:  # unpickling a corrupt file can raise anything
                with suppress(OSError):
                    self.flush()
                return None

        def save_overload(self, *arguments: Any) -> None:
            with suppress(Exception):  # a full disk, or a corrupt index
                super().save_overload(*arguments)

        def _index_key(self, *arguments: Any) -> Any:
            return super()._index_key(*arguments), self.compute_key()

    return KernelCache


# scikit-learn: trees


def is_sklearn_tree(value: object) -> bool:
    """Compare the type by name, which imports nothing."""
    return (type(value).__module__, type(value).__name__) == ("sklearn.tree._tree", "Tree")


def get_tree_node_dtype() -> Any:
    from sklearn.tree._tree import NODE_DTYPE

    return NODE_DTYPE


def get_tree_nodes(tree: SklearnTree) -> Any:
    """Return the structured array of nodes, which alone has the fields of categorical splits."""
    return tree.__getstate__()["nodes"]


def get_tree_category_counts(tree: SklearnTree) -> Any:
    """Return the number of categories of each feature; -1 for a numeric feature."""
    _, (_, _, _, category_counts), _ = tree.__reduce__()
    return category_counts


def create_tree(
    class_counts: Any, category_counts: Any, nodes: Any, values: Any, max_depth: int
) -> SklearnTree:
    """Build a tree from its arrays. scikit-learn does not validate the indices in ``nodes``."""
    from sklearn.tree._tree import Tree

    tree = Tree(len(category_counts), class_counts, len(class_counts), category_counts)
    tree.__setstate__(
        {"nodes": nodes, "values": values, "max_depth": max_depth, "node_count": len(nodes)}
    )
    return tree


def add_categorical_attributes(state: dict[str, Any]) -> None:
    """Complete the state of a tree or forest that was fitted before scikit-learn 1.10."""
    for name in ("is_categorical_", "_categorical_counts", "_categorical_encoder", "_preprocessor"):
        state.setdefault(name, None)


def get_category_counts(model: Any) -> Any:
    """Return the number of categories of each feature of a fitted tree or forest estimator."""
    return model._categorical_counts


def get_preprocessor(model: Any) -> Any:
    """Return the transformer that encodes the categories of a tree ensemble, or None."""
    return model._preprocessor


def get_training_row_count(model: Any) -> int | None:
    """Return the number of rows that a forest or bagging ensemble was fitted on, or else None."""
    return getattr(model, "_n_samples", None)


def predict_initial_scores(gradient_boosting: Any, X: Any) -> Any:
    """Return the raw scores of a ``GradientBoosting*`` before its first tree."""
    return gradient_boosting._raw_predict_init(X)


def get_baseline_scores(histogram_boosting: Any) -> Any:
    """Return the raw scores of a ``HistGradientBoosting*`` before its first tree, in one axis."""
    return histogram_boosting._baseline_prediction.ravel()


def get_tree_predictors(model: Any) -> list[list[Any]]:
    """Return the trees of a ``HistGradientBoosting*`` by iteration and score; [] for others."""
    return vars(model).get("_predictors", [])


# scikit-learn: other estimators, scorers and metadata routing


def has_log_link(model: Any) -> bool:
    """Whether ``model`` is a generalized linear model that predicts ``exp`` of its score."""
    link = getattr(getattr(model, "_base_loss", None), "link", None)
    return type(link).__name__ == "LogLink"


def get_transformer_input_indices(column_transformer: Any) -> dict[str, list[int]]:
    """Return the indices of the input columns of each fitted transformer, by its name."""
    return column_transformer._transformer_to_input_indices


def get_score_function(scorer: Any) -> Callable[..., float]:
    """Return the metric that ``make_scorer`` wrapped."""
    return scorer._score_func


def get_response_method(scorer: Any) -> str | tuple[str, ...] | None:
    """Return the estimator method that a scorer calls; None for a plain function."""
    return getattr(scorer, "_response_method", None)


def copy_metadata_request(source: Any, target: Any) -> None:
    """Carry over what ``set_fit_request`` and its like recorded, as ``clone`` does."""
    if hasattr(source, "_metadata_request"):
        target._metadata_request = deepcopy(source._metadata_request)


def drop_metadata_request(estimator: Any) -> None:
    vars(estimator).pop("_metadata_request", None)


# joblib, pandas and Dask


def get_joblib_backend() -> Any:
    """Return the backend that ``joblib.Parallel`` would use in this context."""
    from joblib.parallel import get_active_backend

    return get_active_backend()[0]


def register_pandas_arrow_types() -> None:
    """Register pandas' periods and intervals, which Arrow would otherwise read as integers."""
    import pandas.core.arrays.arrow.extension_types  # noqa: F401


def get_dask_meta(collection: Any) -> Any:
    """Return the empty pandas object with the columns and index type of a Dask frame."""
    return collection._meta
