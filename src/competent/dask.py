"""Lazy prediction on a Dask frame or array, one task for each partition or chunk.

To fit on a cluster, use ``joblib.parallel_config("dask")``.
"""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from competent._compat import get_dask_meta
from competent._estimators.classifier import DynamicClassifier
from competent._estimators.pool_model import PoolModel
from competent._estimators.regressor import DynamicRegressor
from competent._estimators.snapshots import take_snapshot
from competent._utils.types import Array, RowContainer

try:
    import dask
    import dask.dataframe as dd
    from dask.delayed import Delayed
except ImportError as error:
    raise ImportError(
        'competent.dask needs Dask; install the extra: pip install ".[dask]"'
    ) from error

__all__ = ["decide", "predict", "predict_interval", "predict_proba"]

type Collection = Any
"""A Dask frame, series or array."""
type PandasObject = pd.DataFrame | pd.Series


def predict(model: PoolModel, X: Collection) -> Collection:
    """Lazily predict labels, or values in regression.

    Parameters
    ----------
    model : DynamicClassifier or DynamicRegressor
        A fitted model.
    X : Dask frame or array of shape (n_rows, n_columns)
        The input features.

    Returns
    -------
    Dask series or array of shape (n_rows,)
        A series for a frame, and an array for an array.
    """
    model = _take_fitted_snapshot(model)
    meta = pd.Series(_get_empty_labels(model), name="prediction")
    return _map_collection(model, X, _PartitionScorer("predict"), meta)


def predict_proba(model: DynamicClassifier, X: Collection) -> Collection:
    """Lazily predict class probabilities.

    Parameters
    ----------
    model : DynamicClassifier
        A fitted model.
    X : Dask frame or array of shape (n_rows, n_columns)
        The input features.

    Returns
    -------
    Dask frame or array of shape (n_rows, n_classes)
    """
    model = _take_fitted_snapshot(model)
    meta = pd.DataFrame(columns=model.classes_, dtype=float)
    return _map_collection(model, X, _PartitionScorer("predict_proba"), meta)


def predict_interval(
    model: DynamicRegressor, X: Collection, confidence_level: float = 0.9
) -> Collection:
    """Lazily compute prediction intervals.

    Parameters
    ----------
    model : DynamicRegressor
        A fitted model.
    X : Dask frame or array of shape (n_rows, n_columns)
        The input features.
    confidence_level : float
        As in ``DynamicRegressor.predict_interval``.

    Returns
    -------
    Dask frame or array of shape (n_rows, 2)
    """
    model = _take_fitted_snapshot(model)
    model._fit_deferred_components()
    scorer = _PartitionScorer("predict_interval", confidence_level=confidence_level)
    return _map_collection(model, X, scorer, pd.DataFrame(columns=["low", "high"], dtype=float))


def decide(
    model: PoolModel, X: Collection, max_error: float | None = None, **options: float
) -> dd.DataFrame:
    """Lazily predict, with a reliability or an interval, and abstain where a limit requires it.

    Parameters
    ----------
    model : DynamicClassifier or DynamicRegressor
        A fitted model.
    X : Dask frame or array of shape (n_rows, n_columns)
        The input features.
    max_error : float or None
        As in ``DynamicClassifier.decide``.
    **options : float
        For a regressor, ``max_width`` and ``confidence_level``.

    Returns
    -------
    Dask frame
        With the columns of ``Decision.to_frame``, or of ``Estimate.to_frame``.
    """
    model = _take_fitted_snapshot(model)
    model._fit_deferred_components()  # once here, rather than on every worker
    if max_error is not None:
        options["max_error"] = max_error
    scorer, meta = _DecisionScorer("decide", **options), _build_decision_meta(model)
    if hasattr(X, "map_partitions"):
        return _map_partitions(model, X, scorer, meta)
    X = _merge_column_chunks(X)
    if np.isnan(X.shape[0]):  # the index of the result numbers the rows through all chunks
        X = X.copy().compute_chunk_sizes()
    first_rows = np.cumsum([0, *X.chunks[0]]).tolist()
    delayed_model = _delay_model(model)
    score_chunk = dask.delayed(partial(scorer.score_partition, meta=meta))
    partitions = [
        score_chunk(chunk, delayed_model, first_row=first_row)
        for chunk, first_row in zip(X.to_delayed().ravel(), first_rows)
    ]
    return dd.from_delayed(partitions, meta, verify_meta=False)


def _build_decision_meta(model: PoolModel) -> pd.DataFrame:
    """Return an empty frame with the columns and dtypes of ``model.decide(X).to_frame()``."""
    floats, booleans = np.empty(0), np.empty(0, bool)
    if isinstance(model, DynamicClassifier):
        # A nullable dtype, since the prediction is missing where the model abstains.
        columns = {"prediction": pd.array(model.classes_)[:0], "reliability": floats}
    else:
        columns = {"prediction": floats, "low": floats, "high": floats}
    return pd.DataFrame(columns | {"abstained": booleans, "far": booleans, "cost": floats})


class _PartitionScorer:
    """Calls one method of a model on a partition or chunk. ``meta`` is an empty result."""

    def __init__(self, method_name: str, **options: object) -> None:
        self.method_name, self.options = method_name, options

    def score_chunk(self, chunk: RowContainer, model: PoolModel, meta: Array) -> Array:
        if chunk.shape[0] == 0:  # a sparse chunk has no len()
            return meta
        return self._call_model(model, chunk)

    def score_partition(
        self, partition: RowContainer, model: PoolModel, meta: PandasObject
    ) -> PandasObject:
        if partition.shape[0] == 0:
            return meta
        result = self._call_model(model, partition)
        if meta.ndim == 1:
            return pd.Series(result, partition.index, meta.dtype, meta.name)
        return pd.DataFrame(result, partition.index, meta.columns)

    def _call_model(self, model: PoolModel, X: RowContainer) -> Any:
        return getattr(model, self.method_name)(X, **self.options)


class _DecisionScorer(_PartitionScorer):
    """For ``decide``, whose result is a frame even if the input is an array."""

    def score_partition(
        self, partition: RowContainer, model: PoolModel, meta: PandasObject, first_row: int = 0
    ) -> PandasObject:
        """``first_row`` is the offset of a chunk in its array; a frame has its own index."""
        if partition.shape[0] == 0:
            return meta
        frame = self._call_model(model, partition).to_frame()
        return frame.set_axis(frame.index + first_row) if first_row else frame


def _take_fitted_snapshot[Model: PoolModel](model: Model) -> Model:
    """A lazy graph must not see a later ``fit`` or ``set_goal``."""
    check_is_fitted(model)
    return take_snapshot(model)


def _delay_model(model: PoolModel) -> Delayed:
    # As a separate task, the model is sent to each worker once, and survives a worker's failure.
    return dask.delayed(model, pure=False, traverse=False)


def _map_collection(
    model: PoolModel, X: Collection, scorer: _PartitionScorer, meta: PandasObject
) -> Collection:
    if hasattr(X, "map_partitions"):
        return _map_partitions(model, X, scorer, meta)
    X = _merge_column_chunks(X)
    layout: dict[str, Any]
    if meta.ndim == 1:
        array_meta, layout = _get_empty_labels(model), {"drop_axis": 1}
    else:
        array_meta, layout = np.empty(meta.shape), {"chunks": (X.chunks[0], meta.shape[1:])}
    score_chunk = partial(scorer.score_chunk, meta=array_meta)
    return X.map_blocks(score_chunk, _delay_model(model), meta=array_meta, **layout)


def _map_partitions(
    model: PoolModel, X: Collection, scorer: _PartitionScorer, meta: PandasObject
) -> Collection:
    """Stay inside Dask's expression graph, whose optimizer may change the partition count."""
    meta = meta.set_axis(get_dask_meta(X).index)
    score_partition = partial(scorer.score_partition, meta=meta)
    return X.map_partitions(score_partition, _delay_model(model), meta=meta, enforce_metadata=False)


def _merge_column_chunks(X: Collection) -> Collection:
    """Return the array with whole rows in each chunk."""
    if not hasattr(X, "map_blocks") or X.ndim != 2:
        raise TypeError(f"X is a {type(X).__name__}; pass a Dask frame or a 2-D Dask array.")
    return X.rechunk({1: -1})


def _get_empty_labels(model: PoolModel) -> Array:
    return getattr(model, "classes_", np.empty(0))[:0]
