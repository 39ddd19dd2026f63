"""A fitted member of a pool: its estimator, its compiled graph, and how each is called."""

from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Annotated, Any, Self

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.frozen import FrozenEstimator

from competent._data.containers import get_column_names
from competent._data.table import Table
from competent._data.tasks.base import MemberOutput, Task
from competent._data.tasks.labels import match_class_names
from competent._inference.converters.batchable import convert_batchable
from competent._inference.graph import InferenceGraph, Operation, UnsupportedInputError
from competent._numerics.kernels.nonfinite import has_nan
from competent._numerics.scores import compute_margins
from competent._pool.cloning import copy_fitted, get_library_name
from competent._pool.preset_member import PresetMember
from competent._utils.array_specs import Dimensions, any_array, index_array, require
from competent._utils.forks import register_fork_handler
from competent._utils.serializable import Serializable
from competent._utils.types import Array, Estimator, RowContainer, require_not_none

# The rows on which ``predict`` is compared with the argmax of ``predict_proba``. The counts bound
# the cost of that call, and were not tuned. Below the margin, rounding may decide the label.
_THRESHOLD_PROBE_ROWS = 64
_MIN_PROBE_ROWS_PER_CLASS = 4
_MIN_PROBE_MARGIN = 1e-6


class Member(Serializable, type_name="Member"):
    """A fitted estimator in a pool. It does not change once the pool is compiled.

    Attributes
    ----------
    feature_indices : array or None
        The table columns that a member of a fitted ensemble reads; None for all.
    class_labels : array or None
        If the estimator was fitted on integer codes, the label of each code.
    classes : array or None
        The label of each output; None if the estimator has no ``classes_``.
    in_ensemble : bool
        Whether it was fitted inside an ensemble, and so takes arrays instead of frames.
    has_custom_threshold : bool
        Whether its labels can differ from the argmax of its probabilities.
    operation : Operation or None
        The output of its compiled graph. None if it is not compiled, or is batched.
    fallback_reason : str
        Why the estimator, or some of its steps, must be called; "" if it is fully compiled.
    """

    name: str
    estimator: Any
    feature_indices: Annotated[Array, index_array(None, upper_bound=None)] | None
    class_labels: Annotated[Array, any_array(None)] | None
    classes: Annotated[Array, any_array(None)] | None
    in_ensemble: bool
    has_probabilities: bool
    has_custom_threshold: bool
    fit_seconds: float
    operation: Operation | None
    fallback_reason: str

    def __init__(
        self,
        name: str,
        estimator: Estimator,
        feature_indices: Array | None = None,
        class_labels: Array | None = None,
        in_ensemble: bool = False,
    ) -> None:
        self.name = name
        self.estimator = estimator
        self.feature_indices = feature_indices
        self.class_labels = class_labels
        self.in_ensemble = in_ensemble
        self.has_probabilities = hasattr(estimator, "predict_proba")
        self.has_custom_threshold = False
        self.fit_seconds = float("nan")
        self.operation = None
        self.fallback_reason = ""
        classes = getattr(estimator, "classes_", None)
        has_classes = classes is not None and len(classes) > 0
        self.classes = self._decode_labels(np.asarray(classes)) if has_classes else None

    @classmethod
    def from_fitted(cls, name: str, estimator: Estimator) -> Self:
        """Return a member that holds a copy, so that refitting ``estimator`` does not change it."""
        member = cls(name, copy_fitted(estimator))
        member.original = estimator
        return member

    @cached_property
    def original(self) -> Estimator:
        """The object that the user passed, which ``estimators_`` shows. It is not stored."""
        return self.estimator

    @property
    def model(self) -> Estimator:
        """The estimator, unwrapped if it is a ``FrozenEstimator``."""
        is_frozen = isinstance(self.estimator, FrozenEstimator)
        return self.estimator.estimator if is_frozen else self.estimator

    @property
    def output_count(self) -> int:
        """The width of its graph's output."""
        return 1 if self.classes is None else len(self.classes)

    # The compiled graph

    def convert_for_batching(self, column_count: int) -> Operation | None:
        """Return its graph on a dense numeric table; None unless ``batching`` can merge it."""
        return convert_batchable(self.model, self.feature_indices, column_count)

    @cached_property
    def _graph(self) -> InferenceGraph:
        return InferenceGraph.from_operation(require_not_none(self.operation))

    def run_compiled(self, table: Table, chunk_size: int) -> MemberOutput | None:
        """Return its graph's output; None if it has no graph, or the estimator must be called."""
        if self.operation is None:
            return None
        try:
            supports = self._graph.predict(table, chunk_size)
        except UnsupportedInputError:
            return None
        return None if has_nan(supports) else MemberOutput(supports, None, self.classes)

    # The estimator

    def prepare_input(self, table: Table) -> RowContainer:
        """Return the rows of ``table`` in the form that the estimator takes."""
        if isinstance(self.estimator, PresetMember):
            return table
        if self.in_ensemble:
            X = table.source if sparse.issparse(table.source) else np.asarray(table.source)
            return X if self.feature_indices is None else X[:, self.feature_indices]
        input_dtypes = table.schema.input_dtypes
        if input_dtypes and get_library_name(self.model) == "xgboost":
            return input_dtypes.mask_unseen_categories(table.source)  # XGBoost raises on them
        return table.source

    def call_estimator(self, table: Table, task: Task, probe: bool = False) -> MemberOutput:
        """Return the estimator's probabilities, and its labels unless they are the argmax.

        ``probe`` is for use during ``fit``: it first updates ``has_custom_threshold``.
        """
        if not task.is_classification and self.classes is not None:
            raise ValueError(
                f"Member {self.name!r} is a classifier, but y is a regression target. Pass "
                "regressors, or use DynamicClassifier."
            )
        with add_member_context(self.name, "predicting"):
            X = self.prepare_input(table)
            if not (task.is_classification and self.has_probabilities):
                return MemberOutput(None, self._predict_labels(X), self.classes)
            result = self.estimator.predict_proba(X)
            if table.row_count == 1:
                result = _restore_row_axis(result)
            probabilities = np.asarray(result)
            classes = self._resolve_output_classes(get_column_names(result), task)
            if probe:
                self.has_custom_threshold |= self._detect_threshold(table, probabilities, classes)
            labels = self._predict_labels(X) if self.has_custom_threshold else None
        return MemberOutput(probabilities, labels, classes)

    def _predict_labels(self, X: RowContainer) -> Array:
        labels = np.atleast_1d(np.asarray(self.estimator.predict(X)))  # one row may be squeezed
        return self._decode_labels(labels[:, 0] if labels.shape[1:] == (1,) else labels)

    def _decode_labels(self, labels: Array) -> Array:
        return labels if self.class_labels is None else self.class_labels[labels.astype(np.int64)]

    def _resolve_output_classes(
        self, column_names: list[Hashable] | None, task: Task
    ) -> Array | None:
        """Return the class of each probability column, from a frame's names if they are classes."""
        if column_names is None or self.class_labels is not None:
            return self.classes
        if column_names == list(range(len(column_names))):  # a frame's default names
            return self.classes
        classes = self.classes
        if classes is None:
            classes = task.decode(np.arange(task.output_count))
        named_classes = match_class_names(column_names, classes)
        are_classes = set(named_classes.tolist()) <= set(classes.tolist())
        return named_classes if are_classes else self.classes

    def _detect_threshold(self, table: Table, probabilities: Array, classes: Array | None) -> bool:
        """Whether ``predict`` differs from the argmax of ``probabilities`` on some probe rows."""
        if classes is None or len(classes) < 2 or not hasattr(self.estimator, "predict"):
            return False
        if probabilities.shape[1:] != classes.shape or not np.isfinite(probabilities).all():
            return False
        final_step = self.model.steps[-1][1] if hasattr(self.model, "steps") else self.model
        if "Threshold" in type(final_step).__name__:  # such as FixedThresholdClassifier
            return True
        rows = _select_threshold_probes(probabilities)
        if not len(rows):
            return False
        labels = self._predict_labels(self.prepare_input(table.take(rows)))
        return bool((labels != classes[probabilities[rows].argmax(axis=1)]).any())

    def _validate_state(self, dimensions: Dimensions) -> None:
        if self.operation is not None:
            require(
                self.operation.width == self.output_count and not self.operation._is_sparse,
                f"operation must give {self.output_count} dense columns; "
                f"got {self.operation.width}",
            )
        method = "predict_proba" if self.has_probabilities else "predict"
        require(
            hasattr(self.estimator, method),
            f"estimator must have the method {method}; got {type(self.estimator).__name__}",
        )
        if (classes := getattr(self.estimator, "classes_", None)) is not None:
            require(
                len(classes) in (0, self.output_count),
                f"estimator must have {self.output_count} classes; got {len(classes)}",
            )
        if self.in_ensemble:
            indices = self.feature_indices
            expected_count = dimensions.get("columns") if indices is None else len(indices)
            feature_count = getattr(self.model, "n_features_in_", expected_count)
            require(
                expected_count in (None, feature_count),
                f"estimator must have {expected_count} features; got {feature_count}",
            )


def _select_threshold_probes(probabilities: Array) -> Array:
    """Return each class's rows with the smallest margins, and rows spread over all margins."""
    margins, labels = compute_margins(probabilities), probabilities.argmax(axis=1)
    rows = np.argsort(margins, kind="stable")
    rows = rows[margins[rows] > _MIN_PROBE_MARGIN]
    class_count = probabilities.shape[1]
    rows_per_class = max(_THRESHOLD_PROBE_ROWS // class_count, _MIN_PROBE_ROWS_PER_CLASS)
    near_boundary = [rows[labels[rows] == label][:rows_per_class] for label in range(class_count)]
    return np.concatenate([*near_boundary, rows[:: 1 + len(rows) // _THRESHOLD_PROBE_ROWS]])


def _restore_row_axis(probabilities: RowContainer) -> RowContainer:
    """Return one row's probabilities with shape (1, n_classes), even if they were squeezed."""
    if isinstance(probabilities, pd.Series):
        return pd.DataFrame([probabilities])
    return np.asarray(probabilities)[None] if np.ndim(probabilities) == 1 else probabilities


@contextmanager
def add_member_context(name: str, activity: str) -> Iterator[None]:
    """Name the member and its ``activity``, such as "fitting", in any error that it raises."""
    register_fork_handler()
    try:
        yield
    except Exception as error:
        if type(error) in (ValueError, TypeError):  # a subclass may have another constructor
            raise type(error)(f"Member {name!r} failed while {activity}: {error}") from error
        error.add_note(f"Member {name!r} failed while {activity}.")
        raise
