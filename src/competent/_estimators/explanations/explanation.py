"""The result of ``explain``: why rows got their predictions, as frames and as sentences."""

from dataclasses import dataclass
from functools import cached_property
from numbers import Integral
from typing import Any, Protocol

import numpy as np
import pandas as pd

from competent._data.tasks.labels import encode_labels
from competent._estimators.explanations.row_region import RowRegion
from competent._utils.formatting import format_number
from competent._utils.types import Array

# How many of each the sentences name.
_MAX_MEMBERS, _MAX_COLUMNS, _MAX_EVIDENCE_ROWS = 3, 2, 3
_MIN_EFFECT = 0.005  # a smaller attribution or term would print as 0.00
_MIN_RELATIVE_ATTRIBUTION = 0.25  # of the largest
_TERM_COLUMN_COUNT = 5  # the last columns of ``terms``: four terms and their sum


class AttributionSource(Protocol):
    """Computes the Shapley values of the explained rows on demand."""

    def to_frame(self, output_indices: Array, index: pd.Index | None) -> pd.DataFrame:
        """Return each column's attribution to the output ``output_indices[row]`` of each row."""

    def format_value(self, row: int, column: int) -> str | None:
        """Return what follows a column's name, as in "= 14"; None if there are no columns."""


@dataclass(frozen=True, eq=False, repr=False)
class Explanation:
    """Frames whose ``row`` column counts the explained rows from 0. It prints as sentences.

    Attributes
    ----------
    decision : Decision, or Estimate for regression
    reasons : frame of shape (n_rows, n_columns)
        Sampled Shapley values: how far each of the user's columns has moved the probability of the
        row's label from its average. They are computed when they are first read.
    members : frame
        For each row and member: its ``vote``, ``local_accuracy`` on the region, the method's
        ``competence``, its ``weight``, the ``turn`` in which it was called, from 1, whether it
        ``failed``, and its support for each class. One that was not called has turn 0 and no vote.
    terms : frame
        For each row and class, four terms whose sum is the ``probability``: the weighted votes
        or supports of the ``members``; what a trained or non-linear ``fusion`` changes; the local
        ``correction``; and what ``class_weight`` and ``recalibrate`` change.
    fallback : boolean array
        Rows for which no member was competent, so that all tied or counted equally.
    stopped : list of str
        Why the routing policy called no further member for each row; empty without routing.

    Notes
    -----
    For regression, reasons and terms are in the target's unit. A member has its ``value`` and its
    ``local_error``, a root mean square; and each row has one line of terms, whose sum is its
    ``prediction``.
    """

    decision: Any
    members: pd.DataFrame
    terms: pd.DataFrame
    fallback: Array
    stopped: list[str]
    regions: list[RowRegion]
    _attributions: AttributionSource

    @cached_property
    def reasons(self) -> pd.DataFrame:
        """Shapley values by row and column, under the index and the column names of ``X``."""
        return self._attributions.to_frame(self._output_indices, self.decision.index)

    @cached_property
    def evidence(self) -> pd.DataFrame:
        """Each region's rows: their position in the training data, ``label``, ``weight`` and
        ``index`` in the user's frame, their ``distance`` among neighbours, and the global answer's
        residuals where it is corrected.
        """
        # A routed row has an empty region, which may lack columns that the others have.
        regions = [region for region in self.regions if len(region.weights)] or self.regions
        region_columns = [region.to_columns(self._residual_names) for region in regions]
        sizes = [len(region.weights) for region in self.regions]
        columns = {"row": np.arange(len(sizes)).repeat(sizes)}
        for name in region_columns[0]:
            columns[name] = np.concatenate([values[name] for values in region_columns])
        return pd.DataFrame(columns)

    def to_frame(self) -> pd.DataFrame:
        """Return ``members``, with each row's prediction beside it.

        Returns
        -------
        frame with one line for each row and member
        """
        rows = self.members["row"].to_numpy()
        return self.members.assign(
            prediction=self.decision.label[rows],
            reliability=self.decision.reliability[rows],
            fallback=self.fallback[rows],
        )

    def sentences(self) -> list[list[str]]:
        """Describe each row in a few sentences.

        Returns
        -------
        list of lists of str
        """
        return [self._describe_row(row) for row in range(len(self.decision))]

    def __repr__(self) -> str:
        paragraphs = ("\n  ".join(sentences) for sentences in self.sentences())
        return "\n".join(f"Row {row}: {paragraph}" for row, paragraph in enumerate(paragraphs))

    def _describe_row(self, row: int) -> list[str]:
        sentences = [f"{self._format_prediction(row)}{self._format_top_columns(row)}."]
        if self.decision.far[row]:
            sentences.append("The row is out of distribution.")
        if self.fallback[row]:
            sentences.append("No member is competent here, so the fallback is a vote of them all.")
        if self.stopped[row]:
            sentences.append(f"Asked {self._format_calls(row)}. Stopped, as {self.stopped[row]}.")
        sentences += self._describe_members(row)
        if len(self.regions[row].weights):
            sentences.append(self._describe_region(row))
        return [*sentences, self._describe_terms(row)]

    def _format_top_columns(self, row: int) -> str:
        attributions, phrases = self._get_supporting_attributions(row), []
        min_attribution = max(_MIN_EFFECT, _MIN_RELATIVE_ATTRIBUTION * attributions.max())
        for column in np.argsort(-attributions, kind="stable")[:_MAX_COLUMNS].tolist():
            value, name = self._attributions.format_value(row, column), self.reasons.columns[column]
            if value is not None and attributions[column] >= min_attribution:
                phrases.append(
                    f"x{name} {value}" if isinstance(name, Integral) else f"{name} {value}"
                )
        return f": chiefly {' and '.join(phrases)}" if phrases else ""

    def _format_calls(self, row: int) -> str:
        names = np.array(
            [
                f"{name} (no answer)" if has_failed else name
                for name, has_failed in zip(self.decision.members, self.decision.failed[row])
            ]
        )
        steps = self._get_member_values("turn", row)
        return ", then ".join(
            " and ".join(names[steps == step]) for step in np.unique(steps[steps > 0])
        )

    def _describe_members(self, row: int) -> list[str]:
        weights, sentences = self.decision.weights[row], []
        weighted_members = np.argsort(-weights, kind="stable")[: np.count_nonzero(weights)]
        for member in weighted_members[:_MAX_MEMBERS]:
            prediction, local_score = self._format_member(row, member)
            name, weight = self.decision.members[member], weights[member]
            sentences.append(f"{name} says {prediction} (weight {weight:.2f}, {local_score}).")
        if len(others := weighted_members[_MAX_MEMBERS:]):
            total_weight = weights[others].sum()
            sentences.append(f"{len(others)} more of the members share weight {total_weight:.2f}.")
        return sentences

    def _describe_region(self, row: int) -> str:
        region = self.regions[row]
        top_rows = ", ".join(map(str, region.index[:_MAX_EVIDENCE_ROWS]))
        targets = self._format_region_targets(row)
        return f"Evidence: {len(region.weights)} rows, {targets}; chiefly rows {top_rows}."

    def _get_member_values(self, column: str, row: int) -> Array:
        """Return one row's entries in a column of ``members``, of shape (member_count,)."""
        return self._member_columns[column][row]

    @cached_property
    def _member_columns(self) -> dict[str, Array]:
        """The columns that sentences read, as arrays, since indexing a frame by row is slow."""
        names = self.members.columns.intersection(
            ["turn", "vote", "local_accuracy", "value", "local_error"]
        )
        shape = self.decision.weights.shape
        return {name: self.members[name].astype(object).to_numpy().reshape(shape) for name in names}

    @cached_property
    def _prediction_terms(self) -> Array:
        """The terms of each row's predicted output, and their sum; shape (row_count, 5)."""
        terms = self.terms.iloc[:, -_TERM_COLUMN_COUNT:].to_numpy()
        terms = terms.reshape(len(self.decision), -1, _TERM_COLUMN_COUNT)
        return terms[np.arange(len(terms)), self._output_indices]

    # ``RegressionExplanation`` overrides everything below.

    @cached_property
    def _output_indices(self) -> Array:
        return encode_labels(self.decision.label, self.decision.classes)

    @cached_property
    def _residual_names(self) -> list[str]:
        return [f"residual_{label}" for label in self.decision.classes]

    def _get_supporting_attributions(self, row: int) -> Array:
        """Return how far each column supports the prediction, on a scale of about 1."""
        return self.reasons.to_numpy()[row]

    def _format_prediction(self, row: int) -> str:
        return f"{self.decision.label[row]}, {self.decision.reliability[row]:.2f}"

    def _format_member(self, row: int, member: int) -> tuple[str, str]:
        """Return a member's prediction, and its score on the region."""
        vote = self._get_member_values("vote", row)[member]
        accuracy = self._get_member_values("local_accuracy", row)[member]
        return str(vote), f"local accuracy {accuracy:.2f}"

    def _format_region_targets(self, row: int) -> str:
        region, label = self.regions[row], self.decision.label[row]
        return f"{region.weights @ (region.labels == label):.0%} {label}"

    def _describe_terms(self, row: int) -> str:
        member_term, *adjustments, total = self._prediction_terms[row]
        phrases = [f"members {member_term:.2f}"]
        for name, term in zip(("fusion", "local correction", "class weights"), adjustments):
            if abs(term) >= _MIN_EFFECT:
                phrases.append(f"{name} {term:+.2f}")
        return f"Probability {total:.2f}: {', '.join(phrases)}."


class RegressionExplanation(Explanation):
    """The explanation of an ``Estimate``, with numbers in the target's unit."""

    def to_frame(self) -> pd.DataFrame:
        rows = self.members["row"].to_numpy()
        low, high = self.decision.interval[rows].T
        return self.members.assign(prediction=self.decision.value[rows], low=low, high=high)

    @cached_property
    def _output_indices(self) -> Array:
        return np.zeros(len(self.decision), np.int64)

    @cached_property
    def _residual_names(self) -> list[str]:
        return ["residual"]

    @property
    def _target_scale(self) -> float:
        return self.regions[0].evidence.task.target_scale

    def _format_number(self, value: float, sign: str = "") -> str:
        return format_number(value, self._target_scale, sign)

    def _get_supporting_attributions(self, row: int) -> Array:
        """Positive values push toward the side of the average on which the prediction lies."""
        attributions = self.reasons.to_numpy()[row] / self._target_scale
        return attributions * np.sign(attributions.sum())

    def _format_prediction(self, row: int) -> str:
        low, high = map(self._format_number, self.decision.interval[row])
        return f"{self._format_number(self.decision.value[row])} ({low} to {high})"

    def _format_member(self, row: int, member: int) -> tuple[str, str]:
        value = self._get_member_values("value", row)[member]
        error = self._get_member_values("local_error", row)[member]
        return self._format_number(value), f"local error {self._format_number(error)}"

    def _format_region_targets(self, row: int) -> str:
        region = self.regions[row]
        return f"{self._format_number(float(region.weights @ region.labels))} on average"

    def _describe_terms(self, row: int) -> str:
        member_term, *adjustments, total = self._prediction_terms[row]
        phrases = [f"members {self._format_number(member_term)}"]
        for name, term in zip(("fusion", "local correction", "recalibration"), adjustments):
            if abs(term) >= _MIN_EFFECT * self._target_scale:
                phrases.append(f"{name} {self._format_number(term, '+')}")
        return f"Prediction {self._format_number(total)}: {', '.join(phrases)}."
