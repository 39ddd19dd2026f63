"""The task-specific part of ``predict``: its valid options, result columns and target parsing."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from competent._cli.option_parsing import parse_max_error
from competent._cli.options import PredictionOptions
from competent._cli.readers.scoring import ScoringChunk, match_categories
from competent._data.categories import CategoryEncoder
from competent._data.parsing.format_inference import ColumnReader
from competent._data.tasks.labels import encode_labels
from competent._estimators.monitor_outcomes import MONITORED_CONFIDENCE_LEVEL
from competent._estimators.pool_model import PoolModel
from competent._estimators.results.decision import Decision, predict_decision_sets
from competent._estimators.results.estimate import Estimate
from competent._estimators.selector import Selector
from competent._uncertainty.risk_control import MaxError
from competent._utils.types import Array
from competent._utils.validation import check_range
from competent.goals import Goal

type Columns = dict[str, pa.Array]

# These bound the memory of one result. An explanation holds much more per row than a decision.
_MAX_CHUNK_VALUES = 2**20
_EXPLANATION_CHUNK_SIZE = 256
# Further digits would lengthen text output without adding information.
_PROBABILITY_DECIMALS = 9
_TARGET_DIGITS = 6  # counted from the leading digit of the target's scale


class Scorer[Result: Decision | Estimate](ABC):
    """Scores chunks of a file with one model. ``create_scorer`` chooses the subclass."""

    max_error: MaxError = None
    _decide_options: dict[str, Any]

    def __init__(self, model: Any, options: PredictionOptions) -> None:
        self.model = model
        self._options = options

    @property
    def chunk_size(self) -> int:
        if self._options.explain:
            return _EXPLANATION_CHUNK_SIZE
        output_count = self.model.ensemble_.evidence.task.output_count
        return _MAX_CHUNK_VALUES // (len(self.model.members_) + output_count)

    def score_chunk(self, chunk: ScoringChunk) -> tuple[Result, Columns]:
        """Return the result of ``decide``, and the output columns in order."""
        if not self._options.explain:
            result = chunk.call_model(self.model.decide, **self._decide_options)
            return result, self._build_columns(result)
        explanation = chunk.call_model(self.model.explain, **self._decide_options)
        columns = self._build_columns(explanation.decision)
        columns["explanation"] = pa.array(map(" ".join, explanation.sentences()))
        return explanation.decision, columns

    @abstractmethod
    def parse_targets(
        self, name: str, column: pa.ChunkedArray, reader: ColumnReader
    ) -> Array | None:
        """Return the true values in a column for the monitor, or None if it cannot use them."""

    @abstractmethod
    def _build_columns(self, result: Result) -> Columns: ...

    def _build_common_columns(self, result: Result) -> Columns:
        columns = {"abstained": pa.array(result.abstained), "far": pa.array(result.far)}
        if isinstance(self.model, Selector) or self.model.pool_.remote_members:
            columns["cost"] = pa.array(result.cost)
            columns["asked"] = _join_selected_names(self.model.members_, result.called)
            columns["failed"] = _join_selected_names(self.model.members_, result.failed)
        return columns


class _ClassificationScorer(Scorer[Decision]):
    def __init__(self, model: Any, options: PredictionOptions) -> None:
        super().__init__(model, options)
        _reject_options(
            "classification", {"--max-width": options.max_width, "--level": options.level}
        )
        if options.sets is not None:
            check_range("--sets", options.sets, 0, 1)
        self.max_error = parse_max_error(options.max_error)
        self._decide_options = {"max_error": self.max_error}

    def parse_targets(self, name: str, column: pa.ChunkedArray, reader: ColumnReader) -> Array:
        """A value that matches no class becomes missing."""
        classes = self.model.classes_.tolist()
        labels = match_categories(column, CategoryEncoder(classes)).astype(object)
        return labels.map(pd.Series(classes, index=classes, dtype=object)).to_numpy()

    def _build_columns(self, result: Decision) -> Columns:
        classes, options = self.model.classes_, self._options
        class_indices = pa.array(encode_labels(result.label, classes), mask=result.abstained)
        columns = {
            "prediction": pa.array(classes.tolist()).take(class_indices),
            "reliability": pa.array(result.reliability.round(_PROBABILITY_DECIMALS)),
            **self._build_common_columns(result),
        }
        if options.sets is not None:
            is_in_set = predict_decision_sets(
                self.model.ensemble_, result, options.sets, options.by_class
            )
            columns["set"] = _join_selected_names(classes, is_in_set)
        if options.probabilities:
            probabilities = result.probabilities.round(_PROBABILITY_DECIMALS)
            for label, column in zip(classes, probabilities.T):
                columns[f"probability_{label}"] = pa.array(column)
        return columns


class _RegressionScorer(Scorer[Estimate]):
    def __init__(self, model: Any, options: PredictionOptions, goal: Goal) -> None:
        super().__init__(model, options)
        classification_options = {
            "--max-error": options.max_error or None,
            "--sets": options.sets,
            "--probabilities": options.probabilities or None,
            "--goal, --mistake-cost or --review": goal,
        }
        _reject_options("regression", classification_options)
        level = MONITORED_CONFIDENCE_LEVEL if options.level is None else options.level
        self._level = check_range("--level", level, 0, 1)
        self._decide_options = {"max_width": options.max_width, "confidence_level": self._level}

    def parse_targets(
        self, name: str, column: pa.ChunkedArray, reader: ColumnReader
    ) -> Array | None:
        if self._level != MONITORED_CONFIDENCE_LEVEL:
            return None
        try:
            return reader.convert_column(name, column, "number")
        except ValueError:  # scoring does not depend on the target column
            return None

    def _build_columns(self, result: Estimate) -> Columns:
        target_scale = self.model.ensemble_.evidence.task.target_scale
        decimals = _TARGET_DIGITS - int(np.floor(np.log10(target_scale)))
        low, high = np.round(result.interval, decimals).T
        return {
            "prediction": pa.array(np.round(result.value, decimals), mask=result.abstained),
            "low": pa.array(low),
            "high": pa.array(high),
            **self._build_common_columns(result),
        }


def create_scorer(model: PoolModel | Selector, options: PredictionOptions, goal: Goal) -> Scorer:
    """Raise ValueError if ``goal`` or one of ``options`` does not apply to the model's task."""
    if model.ensemble_.evidence.task.name == "regression":
        return _RegressionScorer(model, options, goal)
    return _ClassificationScorer(model, options)


def _reject_options(task_name: str, values_by_flag: Mapping[str, object]) -> None:
    for flag, value in values_by_flag.items():
        if value is not None:
            raise ValueError(
                f"{flag} does not apply to a {task_name} model; omit it. To abstain, pass "
                "--max-error for classification or --max-width for regression."
            )


def _join_selected_names(names: Iterable[object], is_selected: Array) -> pa.Array:
    """Return "a, b" for each row of a mask of shape (row_count, len(names))."""
    distinct_masks, mask_indices = np.unique(is_selected, axis=0, return_inverse=True)
    texts = [", ".join(map(str, compress(names, mask))) for mask in distinct_masks]
    return pa.array(texts).take(mask_indices)
