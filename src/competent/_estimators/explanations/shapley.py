"""Shapley values of the user's columns, by sampling permutations (Štrumbelj and Kononenko 2014).

A path turns a background row into the query, one column at a time, and credits each column with
the change in the model's output. Paths come in antithetic pairs, of a permutation and its reverse.
They are drawn once for each model, so a row's values do not depend on its batch.
"""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple, Self
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd

from competent._data.schema import Schema
from competent._data.table import Table
from competent._estimators.ensemble.fitted_ensemble import FittedEnsemble
from competent._estimators.explanations.coalition_table import CoalitionTable
from competent._method.fitted_method import FittedMethod
from competent._pool.pool import Pool
from competent._routing.missing_outputs import impute_evidence
from competent._uncertainty.surrogate import SurrogateForest
from competent._utils.types import Array, require_not_none

type _Predictor = Callable[[CoalitionTable], Array]

# These bound the time: the rows that are predicted for each query, and for the reference sample.
_EVALUATIONS_PER_ROW, _MAX_PAIR_COUNT = 180, 24
_REFERENCE_EVALUATIONS, _REFERENCE_SIZE_LIMITS = 60_000, (20, 200)
_BACKGROUND_CANDIDATE_COUNT = 500
_CHUNK_ROWS = 4096
_MAX_TEXT_LENGTH = 40

# Fitting an explainer takes a noticeable time, so each lives as long as its ensemble. An explainer
# must not refer to its ensemble, or neither would ever be freed.
_explainers: WeakKeyDictionary[FittedEnsemble, ShapleyExplainer] = WeakKeyDictionary()


class _Paths(NamedTuple):
    backgrounds: Array
    """Shape (path_count, column_count): the encoded row at which each path starts."""
    positions: Array
    """Shape (path_count, input_count): the step that adds each column; -1 if it is ignored."""
    coalitions: Array
    """Shape (path_count, step_count - 1, input_count): the columns added after each inner step."""


@dataclass(frozen=True, eq=False)
class _PathEvaluator:
    """Computes attributions along fixed ``paths``. ``schema`` is that of the evidence."""

    schema: Schema
    paths: _Paths
    predict: _Predictor
    reads_text: bool

    def attribute(
        self, values: Array, query: Table | None, outputs: Array, output_indices: Array | None
    ) -> Array:
        """Return attributions of shape (row_count, input_count, output_count).

        ``values`` are the encoded rows, and ``outputs`` the model's own outputs for them. With
        ``output_indices``, each row keeps only that output.
        """
        backgrounds, positions, coalitions = self.paths
        # Each row is evaluated on every inner coalition, and last on the full one.
        input_count = positions.shape[1]
        masks = np.vstack([coalitions.reshape(-1, input_count), np.ones(input_count, bool)])
        fill_values = np.vstack([backgrounds.repeat(coalitions.shape[1], axis=0), backgrounds[:1]])
        value_masks = masks[:, self.schema.input_indices]  # a vector's components move together
        # Where texts cannot be evaluated, they share what the other columns leave unexplained.
        unread_texts = [] if self.reads_text and query is not None else self.schema.text_columns

        chunk_size, chunks = max(_CHUNK_ROWS // len(masks), 1), []
        for rows in np.split(np.arange(len(values)), range(chunk_size, len(values), chunk_size)):
            mixed_values = np.where(value_masks, values[rows, None], fill_values)
            table = CoalitionTable(
                self.schema,
                mixed_values.reshape(-1, values.shape[1]),
                query,
                rows.repeat(len(masks)),
                np.tile(masks, (len(rows), 1)),
            )
            predictions = self.predict(table).reshape(len(rows), len(masks), -1)
            attributions = self._average_contributions(predictions)
            if unread_texts:
                remainder = outputs[rows] - predictions[:, -1]
                attributions[:, unread_texts] = remainder[:, None] / len(unread_texts)
            if output_indices is not None:
                attributions = np.take_along_axis(attributions, output_indices[rows, None, None], 2)
            chunks.append(attributions)
        return np.concatenate(chunks)

    def _average_contributions(self, predictions: Array) -> Array:
        """Return each column's marginal contribution, averaged over the paths."""
        _, positions, coalitions = self.paths
        row_count, _, output_count = predictions.shape
        path_count, inner_count, _ = coalitions.shape
        along_paths = np.empty((row_count, path_count, inner_count + 2, output_count))
        along_paths[:, :, 0] = self._background_predictions
        along_paths[:, :, 1:-1] = predictions[:, :-1].reshape(along_paths[:, :, 1:-1].shape)
        along_paths[:, :, -1] = predictions[:, -1:]
        contributions = np.diff(along_paths, axis=2)[:, np.arange(path_count)[:, None], positions]
        is_used = positions[0] >= 0
        return contributions.mean(axis=1) * is_used[:, None]

    @cached_property
    def _background_predictions(self) -> Array:
        values = self.paths.backgrounds
        query_rows, is_in_coalition = np.zeros(len(values), np.int64), np.zeros(values.shape, bool)
        return self.predict(CoalitionTable(self.schema, values, None, query_rows, is_in_coalition))


@dataclass(frozen=True, eq=False)
class ShapleyExplainer:
    """Attributes a model's outputs to the user's columns.

    Attributes
    ----------
    column_names : list
    evaluator : _PathEvaluator or None
        None if the input has no columns. It then counts as one, which explains everything.
    offsets : array of shape (input_count, output_count)
        Subtracted from every attribution. Exact Shapley values average 0 over the data, so the
        mean over a reference sample is the bias of the few background rows.
    importance : array of shape (input_count,)
        The mean absolute attribution to the predicted output, over the reference sample.
    target_scale : float
    """

    column_names: list[Any]
    evaluator: _PathEvaluator | None
    offsets: Array
    importance: Array
    target_scale: float

    @classmethod
    def fit(cls, ensemble: FittedEnsemble, schema: Schema, pool: Pool | None) -> Self:
        """Evaluate paths with the members of ``pool`` or, without one, with a surrogate forest.

        ``schema`` is that of the user's input.
        """
        outputs = ensemble.guarantees.held_out_outputs
        weights = ensemble.split.calibration_set.sample_weights
        has_columns = has_input_columns(ensemble, schema)
        names = schema.input_keys if has_columns else ["text" if schema.is_documents else "input"]
        rows = _sample_reference_rows(outputs, weights, len(names))
        if has_columns:
            values = require_not_none(ensemble.split.calibration_evidence.table)[rows]
            values[:, schema.text_columns] = np.nan  # only the hashes of texts are stored
            evaluator = _build_evaluator(ensemble, schema, pool, values)
            attributions = evaluator.attribute(values, None, outputs[rows], None)
            offsets = attributions.mean(axis=0)
        else:
            evaluator, attributions = None, outputs[rows, None]
            offsets = np.average(outputs, axis=0, weights=weights)[None]
        magnitudes = abs(attributions - attributions.mean(axis=0))
        importance = magnitudes[np.arange(len(rows)), :, outputs[rows].argmax(axis=1)].mean(axis=0)
        return cls(names, evaluator, offsets, importance, ensemble.evidence.task.target_scale)

    def with_pool(self, method: FittedMethod, pool: Pool) -> Self:
        """Return a copy that calls the members of ``pool``, with the same paths and offsets."""
        if self.evaluator is None:
            return self
        predict = partial(_predict_with_members, method, pool)
        return replace(self, evaluator=replace(self.evaluator, predict=predict, reads_text=True))

    def attribute(self, query: Table | None, outputs: Array, output_indices: Array) -> Array:
        """Return attributions of shape (row_count, input_count), in the target's unit.

        A row's sum is about its output ``output_indices[row]``, minus the average of that output.
        """
        if self.evaluator is None:
            attributions = np.take_along_axis(outputs, output_indices[:, None], axis=1)
        else:
            values = require_not_none(query).dense_values
            attributions = self.evaluator.attribute(values, query, outputs, output_indices)[:, :, 0]
        return (attributions - self.offsets[:, output_indices].T) * self.target_scale

    def compute_importance(self) -> pd.Series:
        """Return the result of ``column_importance``."""
        return pd.Series(self.importance * self.target_scale, self.column_names, name="importance")


@dataclass(frozen=True, eq=False, repr=False)
class DeferredAttributions:
    """All that is needed to compute some rows' Shapley values when they are first read."""

    ensemble: FittedEnsemble
    schema: Schema
    pool: Pool | None
    ask_paid: bool
    query: Table | None
    outputs: Array

    def to_frame(self, output_indices: Array, index: pd.Index | None) -> pd.DataFrame:
        """Return each column's attribution to the output ``output_indices[row]`` of each row."""
        explainer = get_explainer(self.ensemble, self.schema, self.pool, self.ask_paid)
        attributions = explainer.attribute(self.query, self.outputs, output_indices)
        return pd.DataFrame(attributions, index, explainer.column_names)

    def format_value(self, row: int, column: int) -> str | None:
        """Return what follows a column's name, as in "= 14"; None if there are no columns."""
        if self.query is None:
            return None
        (value,) = self.query.take(np.array([row])).get_raw_values(column)
        if self.schema.column_types[column] == "vector" and np.ndim(value):
            return f"= a vector of {len(value)} numbers"
        if pd.isna(value) is True or value == "":
            return "is empty"
        if isinstance(value, float):
            is_exact_integer = value.is_integer() and abs(value) < 1e15
            return f"= {value:.0f}" if is_exact_integer else f"= {value:.4g}"
        text = " ".join(str(value).removesuffix(" 00:00:00").split())
        return f"= {text[:_MAX_TEXT_LENGTH]}..." if len(text) > _MAX_TEXT_LENGTH else f"= {text}"


def get_explainer(
    ensemble: FittedEnsemble, schema: Schema, pool: Pool | None, ask_paid: bool
) -> ShapleyExplainer:
    """Return the cached explainer of ``ensemble``. Paid members are called only if ``ask_paid``."""
    paid_pool = pool if pool is not None and pool.is_paid else None
    if (explainer := _explainers.get(ensemble)) is None:
        explainer = _fit_explainer(ensemble, schema, pool if paid_pool is None else None)
        explainer = _explainers.setdefault(ensemble, explainer)
    if ask_paid and paid_pool is not None:
        return explainer.with_pool(ensemble.method, paid_pool)
    return explainer


def has_input_columns(ensemble: FittedEnsemble, schema: Schema) -> bool:
    """Return whether the evidence holds the user's columns, not documents or a ``space``."""
    evidence = ensemble.evidence
    is_dense = isinstance(evidence.table, np.ndarray)
    return is_dense and evidence.schema.is_extension_of(schema) and not schema.is_documents


def _fit_explainer(ensemble: FittedEnsemble, schema: Schema, pool: Pool | None) -> ShapleyExplainer:
    # Members may warn about the synthetic rows, which the user has never seen.
    with warnings.catch_warnings(action="ignore"):
        try:
            return ShapleyExplainer.fit(ensemble, schema, pool)
        except Exception:
            if pool is None:
                raise
            # A member needs what the evidence does not store, such as an identifier.
            return ShapleyExplainer.fit(ensemble, schema, None)


def _build_evaluator(
    ensemble: FittedEnsemble, schema: Schema, pool: Pool | None, reference_values: Array
) -> _PathEvaluator:
    evidence, importance = (
        ensemble.evidence,
        require_not_none(ensemble.ensure_calibrated().detector).importance,
    )
    paths = _draw_paths(schema, reference_values, importance, np.random.default_rng(evidence.seed))
    if pool is not None:
        predict = partial(_predict_with_members, ensemble.method, pool)
        return _PathEvaluator(evidence.schema, paths, predict, reads_text=True)
    training_rows = impute_evidence(ensemble.split.calibration_evidence)
    surrogate = SurrogateForest.fit(training_rows.answered(ensemble.guarantees.held_out_outputs))
    return _PathEvaluator(
        evidence.schema,
        paths,
        lambda table: surrogate.predict(table.dense_values),
        reads_text=False,
    )


def _predict_with_members(method: FittedMethod, pool: Pool, table: CoalitionTable) -> Array:
    return method.make_queries(table.values, pool.predict_lazily(table)).probabilities


def _sample_reference_rows(outputs: Array, weights: Array, input_count: int) -> Array:
    """Return a systematic sample of the rows, as sorted by predicted class and confidence."""
    evaluations_per_row = max(2 * input_count, _EVALUATIONS_PER_ROW)
    size = int(np.clip(_REFERENCE_EVALUATIONS // evaluations_per_row, *_REFERENCE_SIZE_LIMITS))
    order = np.lexsort((outputs.max(axis=1).round(6), outputs.argmax(axis=1)))
    cumulative_targets = (np.arange(size) + 0.5) / size * weights.sum()
    return order[weights[order].cumsum().searchsorted(cumulative_targets)]


def _draw_paths(
    schema: Schema, reference_values: Array, importance: Array, rng: np.random.Generator
) -> _Paths:
    used_columns = np.flatnonzero(np.array(schema.column_types[: schema.input_count]) != "ignore")
    step_count = len(used_columns)
    evaluations_per_pair = 2 * max(step_count - 1, 1)
    pair_count = int(np.clip(_EVALUATIONS_PER_ROW // evaluations_per_pair, 1, _MAX_PAIR_COUNT))
    permutations = rng.random((pair_count, step_count)).argsort(axis=1)
    positions = np.full((2 * pair_count, schema.input_count), -1)
    positions[:, used_columns] = np.vstack([permutations, step_count - 1 - permutations])
    coalitions = positions[:, None] <= np.arange(step_count - 1)[:, None]
    backgrounds = _select_backgrounds(reference_values, importance, pair_count, rng)
    return _Paths(np.tile(backgrounds, (2, 1)), positions, coalitions)


def _select_backgrounds(
    values: Array, importance: Array, count: int, rng: np.random.Generator
) -> Array:
    """Return ``count`` rows that are representative of ``values`` in the important columns.

    Of many random draws, this is the one that best matches two moments of each column's ranks.
    """
    ranks = pd.DataFrame(values).rank(pct=True).fillna(0.5).to_numpy() - 0.5
    draws = rng.integers(len(values), size=(_BACKGROUND_CANDIDATE_COUNT, count))
    mismatches = sum(
        (moment[draws].mean(axis=1) - moment.mean(axis=0)) ** 2 for moment in (ranks, 2 * ranks**2)
    )
    return values[draws[np.argmin(mismatches @ importance)]]
