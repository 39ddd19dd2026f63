"""The interface of an aggregator, which predicts from whichever inputs are available.

An *input* is a member's output, or the method's prediction from a subset of cheap members. The
members come first. Routing acquires inputs step by step, so an aggregator reads and writes
preallocated arrays in place, and only at the rows that have changed.
"""

from abc import ABC, abstractmethod
from typing import NamedTuple, Self

import numpy as np

from competent._data.outputs import NO_VOTE
from competent._utils.serializable import Serializable
from competent._utils.types import Array

RISK_FEATURE, LABEL_FEATURE, FIRST_INPUT_FEATURE = range(3)
"""Columns of ``AggregatedPrediction.policy_features``."""


class AggregatorInputs(NamedTuple):
    """The inputs of some rows, as encoded by one aggregator."""

    scores: Array
    """Shape (row_count, input_count, output_count): log-likelihood ratios, or predicted values."""
    labels: Array
    """Shape (row_count, input_count); ``NO_VOTE`` where an input has failed or is not acquired."""
    ranks: Array
    """Shape (row_count, input_count): the quantile of each label's confidence, from 0 to 1."""
    prior_competence: Array
    """Shape (row_count, input_count), from ``CompetencePrior``; 0 where there is none."""

    @classmethod
    def allocate(cls, prior_competence: Array, input_count: int, output_count: int) -> Self:
        """Return arrays without any input. ``prior_competence`` may lack the last columns."""
        shape = len(prior_competence), input_count
        # Single precision halves the memory for many classes; a predicted value needs double.
        scores = np.zeros((*shape, output_count), np.float32 if output_count > 1 else np.float64)
        labels = np.empty(shape, np.int64)
        labels.fill(NO_VOTE)  # faster than np.full for one row
        return cls(scores, labels, np.zeros(shape), pad_columns(prior_competence, input_count))

    def take(self, rows: Array) -> Self:
        return type(self)(*(array[rows] for array in self))


class AggregatedPrediction(NamedTuple):
    """An aggregator's output for some rows."""

    probabilities: Array
    """Shape (row_count, output_count); for regression, the predicted value."""
    weights: Array
    """Shape (row_count, input_count); 0 for an input that is not available."""
    policy_features: Array
    """Shape (row_count, 2 + 2 * input_count), from which a policy chooses its next step.

    The columns are the expected error, the predicted label, each input's signed agreement with
    that label, and each input's prior competence.
    """

    @classmethod
    def allocate(cls, inputs: AggregatorInputs) -> Self:
        """Return uninitialized arrays for the rows of ``inputs``."""
        row_count, input_count, output_count = inputs.scores.shape
        return cls(
            np.empty((row_count, output_count)),
            np.empty((row_count, input_count)),
            np.empty((row_count, count_policy_features(input_count))),
        )


class SubsetAggregator(Serializable, ABC):
    """Combines any subset of a row's inputs. There is one subclass for each task."""

    @property
    @abstractmethod
    def input_count(self) -> int: ...

    @abstractmethod
    def write_inputs(
        self,
        inputs: AggregatorInputs,
        rows: Array,
        input_indices: Array,
        supports: Array,
        labels: Array,
    ) -> None:
        """Encode ``supports[i]`` and ``labels[i]`` as input ``input_indices[i]`` of ``rows[i]``."""

    @abstractmethod
    def aggregate_rows(
        self, inputs: AggregatorInputs, steps: Array, rows: Array, prediction: AggregatedPrediction
    ) -> None:
        """Write the ``prediction`` of ``rows``, from the inputs with a nonzero ``steps`` entry."""

    def apply_class_costs(self, class_costs: Array | None) -> Self:
        """Return the aggregator whose probabilities are weighted by ``class_costs``."""
        return self

    def aggregate(
        self, inputs: AggregatorInputs, is_acquired: Array | bool
    ) -> AggregatedPrediction:
        """Predict all rows. ``is_acquired`` is broadcast to shape (row_count, input_count)."""
        prediction = AggregatedPrediction.allocate(inputs)
        steps = np.empty(inputs.labels.shape, np.int64)
        steps[:] = is_acquired
        self.aggregate_rows(inputs, steps, np.arange(len(steps)), prediction)
        return prediction


class BasePredictions(NamedTuple):
    """The inputs of some labelled rows, before any aggregator has encoded them."""

    supports: Array
    """Shape (row_count, input_count, output_count)."""
    labels: Array
    """Shape (row_count, input_count); ``NO_VOTE`` where an input has failed."""
    prior_competence: Array
    """Shape (row_count, member_count), or (row_count, 0) if there is none."""

    def to_inputs(self, aggregator: SubsetAggregator, rows: Array) -> AggregatorInputs:
        """Encode every input of ``rows``."""
        _, input_count, output_count = self.supports.shape
        inputs = AggregatorInputs.allocate(self.prior_competence[rows], input_count, output_count)
        for index in range(input_count):
            supports, labels = self.supports[rows, index], self.labels[rows, index]
            input_indices = np.full(len(rows), index)
            aggregator.write_inputs(inputs, np.arange(len(rows)), input_indices, supports, labels)
        return inputs


def count_policy_features(input_count: int) -> int:
    return FIRST_INPUT_FEATURE + 2 * input_count


def pad_columns(values: Array, column_count: int) -> Array:
    """Return a copy of ``values`` with zeros appended up to ``column_count`` columns."""
    padded = np.zeros((len(values), column_count))
    padded[:, : values.shape[1]] = values
    return padded
