"""The estimator for members whose predictions are precomputed."""

from collections.abc import Mapping
from copy import copy
from functools import partial
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike

from competent._data.column_types import ColumnTypes
from competent._data.containers import check_container, count_rows, get_row_labels, take_rows
from competent._data.dependence_groups import DependenceGroups
from competent._data.outputs import Outputs
from competent._data.table import Table
from competent._data.tasks.base import TaskName
from competent._data.tasks.inference import check_is_regression, create_task, resolve_task
from competent._data.tasks.labels import check_sample_weight
from competent._estimators.base import PartSpec
from competent._estimators.classification_mixin import ClassificationMixin
from competent._estimators.ensemble.fitting import add_evidence, fit_ensemble, recalibrate
from competent._estimators.ensemble.prediction_batch import InputChunk
from competent._estimators.explanations.explanation import Explanation
from competent._estimators.input_batch import InputBatch
from competent._estimators.monitor import MonitorInput
from competent._estimators.results.base import Decider
from competent._estimators.results.decision import create_class_decider
from competent._estimators.results.estimate import create_interval_decider
from competent._estimators.snapshots import reads_snapshot, updates_atomically
from competent._pool.precomputed import (
    PrecomputedPredictions,
    check_index_order,
    get_member_keys,
    has_class_predictions,
)
from competent._pool.remote.circuit_breaker import SharedCircuitBreakers
from competent._pool.remote.on_demand import OnDemandSource, find_remote_outputs, require_input_rows
from competent._uncertainty.risk_control import MaxError
from competent._utils.array_specs import Dimensions, require
from competent._utils.types import (
    Array,
    ClassWeight,
    InputData,
    Predictions,
    Seed,
)
from competent.evidence import Evidence
from competent.goals import Goal
from competent.methods import METHODS, REGRESSION_METHODS
from competent.parts import Competence, Fusion, GlobalAnswer, Region, Selection


class Selector(ClassificationMixin, type_name="Selector"):
    """Chooses among models, row by row, from their predictions.

    ``outputs`` maps each member's name to its labels, or to its probabilities with one column a
    class: in sorted order, in the order of ``classes``, or named by a frame's columns. For two
    classes, one column of probabilities of the second is enough. At ``fit`` they must be held-out
    or out-of-fold predictions. ``X`` may be None; regions are then found among the outputs.

    Labels may come with confidences from 0 to 1: as a tuple ``(labels, confidences)``, a list of
    pairs, or a frame with the columns "label" and "confidence". None or NaN is a missing answer.
    In a dict, a function or a ``Remote`` is called with just those rows of ``X`` that need it.

    With ``task="regression"``, each member gives one number a row.

    Parameters
    ----------
    method : str
        A name in ``competent.METHODS``, or in ``competent.REGRESSION_METHODS``.
    task : {"classification", "regression"} or None
        Whether ``y`` holds classes or regression targets. With None, more than 20 different
        numbers mean regression, unless they enumerate classes from 0 or 1.
    k : int, "auto" or None
        The method's neighbourhood size.
    region : part, function, method name or None
        Replaces the method's region.
    competence : part, function, method name or None
        Replaces its competence.
    selection : part, function, method name or None
        Replaces its selection.
    fusion : part, function, method name or None
        Replaces its fusion.
    global_answer : part, fusion, function, method name or None
        Replaces the answer that "auto" corrects.
    classes : array or None
        The class of each probability column, needed only if ``y`` lacks one or they are unsorted.
    class_weight : "balanced", dict or None
        What a mistake on each class costs.
    tolerance : float or None
        The accuracy that may be given up, with 90% confidence, to use costly members less often.
        For regression, the share by which the RMSE may grow.
    budget : float or None
        The most that a row may cost on average, in the unit of ``costs``. It excludes a tolerance.
    goal : str, scorer, goal or None
        What ``predict`` and ``decide`` aim at: a scikit-learn score of labels, such as "f1", or one
        of ``competent.goals``. None is accuracy. ``predict_proba`` stays as it is.
    costs : dict or None
        The cost of each member by name; 1 where not given.
    column_types : dict or None
        A type by column name or index, in place of the inferred one: "number",
        "category", "text", "date", "duration", "vector" or "ignore".
    chunk_size : int or None
        Rows scored at once. It bounds memory and never changes a label.
    n_jobs : int or None
        Threads to use.
    random_state : int or None
        Seeds the method. None is a fixed seed too.

    Attributes
    ----------
    classes_, members_, column_types_, costs_
        As in ``DynamicClassifier``.
    region_, competence_, selection_, fusion_, global_answer_
        The fitted parts.

    Examples
    --------
    >>> import numpy as np
    >>> from competent import Selector
    >>> X = np.linspace(-1, 1, 200)[:, None]
    >>> y = np.arange(200) % 2
    >>> given = {"left": np.where(X[:, 0] < 0, y, 1 - y), "right": np.where(X[:, 0] > 0, y, 1 - y)}
    >>> selector = Selector("lao").fit(X, y, given)
    >>> selector.predict([[-0.5], [0.5]], {"left": [0, 0], "right": [1, 1]})
    array([0, 1])
    """

    precomputed_: PrecomputedPredictions

    def __init__(
        self,
        method: str = "auto",
        *,
        task: TaskName | None = None,
        k: int | Literal["auto"] | None = None,
        region: Region | PartSpec = None,
        competence: Competence | PartSpec = None,
        selection: Selection | PartSpec = None,
        fusion: Fusion | PartSpec = None,
        global_answer: GlobalAnswer | Fusion | PartSpec = None,
        classes: ArrayLike | None = None,
        class_weight: ClassWeight = None,
        tolerance: float | None = None,
        budget: float | None = None,
        goal: Goal = None,
        costs: Mapping[str, float] | None = None,
        column_types: ColumnTypes = None,
        chunk_size: int | None = None,
        n_jobs: int | None = None,
        random_state: Seed = None,
    ) -> None:
        self.method = method
        self.task = task
        self.k = k
        self.region = region
        self.competence = competence
        self.selection = selection
        self.fusion = fusion
        self.global_answer = global_answer
        self.classes = classes
        self.class_weight = class_weight
        self.tolerance = tolerance
        self.budget = budget
        self.goal = goal
        self.costs = costs
        self.column_types = column_types
        self.chunk_size = chunk_size
        self.n_jobs = n_jobs
        self.random_state = random_state

    @updates_atomically
    def fit(
        self,
        X: InputData | None,
        y: ArrayLike,
        outputs: Predictions,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Learn from labelled rows and the members' held-out predictions for them.

        Parameters
        ----------
        X : table or None
            The rows, of shape (n_rows, n_columns).
        y : array of shape (n_rows,)
            The labels, or the regression targets.
        outputs : dict or frame
            Each member's labels, of shape (n_rows,), or probabilities, of shape (n_rows,
            n_classes).
        sample_weight : array of shape (n_rows,), or None
            How much each row counts.
        groups : array of shape (n_rows,), or None
            Rows of one group are never split between training and testing.

        Returns
        -------
        self
        """
        task_name = resolve_task(self.task, y, self._has_class_settings(outputs))
        method_spec = copy(self).set_params(task=task_name)._build_method_spec()
        table = Table.from_input(X, self.column_types)
        check_is_regression(task_name, classes=self.classes, goal=self.goal)
        task, labels = create_task(
            task_name, y, None if X is None else table.row_count, self.class_weight
        )
        check_index_order(table.source, outputs)
        names = [str(key) for key in get_member_keys(outputs)]
        costs = self._resolve_costs(names, np.ones(len(names)))
        weights = check_sample_weight(sample_weight, len(labels))
        precomputed, outputs = PrecomputedPredictions.from_predictions(
            outputs, task, self.classes, table.source
        )
        arrays = precomputed.parse_predictions(outputs, len(labels), self.classes)
        evidence = Evidence(
            task=precomputed.task,
            schema=table.schema,
            table=table.values,
            y=precomputed.task.encode(labels),
            outputs=precomputed.create_outputs(arrays, slice(None)).materialize(),
            names=precomputed.names,
            pool_names=precomputed.names,
            has_probabilities=np.array(
                [classes is not None for classes in precomputed.column_classes]
            ),
            sample_weights=np.ones(len(labels)) if weights is None else weights,
            rows=np.arange(len(labels)),
            dependence_groups=DependenceGroups.from_groups(
                groups, len(labels), None if table.schema.is_table else table.source
            ),
            index=get_row_labels(table.source),
            seed=self._get_seed(),
            n_jobs=self.n_jobs,
        )
        evidence.task.warn_of_outliers(evidence.y, evidence.rows)
        evidence, self.precomputed_ = evidence._assign_groups().sorted(), precomputed
        self._calibrate_and_store(fit_ensemble(method_spec, evidence, costs, self._config))
        return self

    @reads_snapshot
    def predict(self, X: InputData | None, outputs: Predictions) -> Array:
        """The label of each row. Without a goal, the first largest column of ``predict_proba``.

        Parameters
        ----------
        X : table or None
            The rows, of shape (n_rows, n_columns); None only if it was at fit.
        outputs : dict or frame
            Each member's predictions for these rows, in the form that they had at fit.

        Returns
        -------
        array of shape (n_rows,)
        """
        return self._predict(self._parse_input(X, outputs))

    @reads_snapshot
    def predict_proba(self, X: InputData | None, outputs: Predictions) -> Array:
        """Each class's probability.

        Parameters
        ----------
        X : table or None
            The rows, of shape (n_rows, n_columns); None only if it was at fit.
        outputs : dict or frame
            Each member's predictions for these rows, in the form that they had at fit.

        Returns
        -------
        array of shape (n_rows, n_classes)
            With columns in the order of ``classes_``.
        """
        return self._predict_proba(self._parse_input(X, outputs))

    @reads_snapshot
    def predict_set(
        self,
        X: InputData | None,
        outputs: Predictions,
        confidence_level: float = 0.9,
        by_class: bool = False,
    ) -> Array:
        """Conformal prediction sets. A far row has all classes; an ambiguous one may have none.

        Parameters
        ----------
        X : table or None
            The rows, of shape (n_rows, n_columns); None only if it was at fit.
        outputs : dict or frame
            Each member's predictions for these rows, in the form that they had at fit.
        confidence_level : float
            The share of rows like the evidence whose set holds their true class.
        by_class : bool
            Keep that share within each true class.

        Returns
        -------
        boolean array of shape (n_rows, n_classes)
        """
        return self._predict_set(self._parse_input(X, outputs), confidence_level, by_class)

    @reads_snapshot
    def predict_interval(
        self, X: InputData | None, outputs: Predictions, confidence_level: float = 0.9
    ) -> Array:
        """For regression, as ``DynamicRegressor.predict_interval``.

        Parameters
        ----------
        X : table or None
            The rows, of shape (n_rows, n_columns); None only if it was at fit.
        outputs : dict or frame
            Each member's predictions for these rows.
        confidence_level : float
            The share of rows like the evidence whose interval holds their true value.

        Returns
        -------
        array of shape (n_rows, 2)
        """
        return self._predict_interval(self._parse_input(X, outputs), confidence_level)

    @reads_snapshot
    def decide(
        self,
        X: InputData | None,
        outputs: Predictions,
        max_error: MaxError = None,
        *,
        max_width: float | None = None,
        confidence_level: float | None = None,
        neighbors: bool = False,
    ) -> Any:
        """Labels with their reliability or values with intervals, and what was called.

        Parameters
        ----------
        X : table or None
            The rows, of shape (n_rows, n_columns); None only if it was at fit.
        outputs : dict or frame
            Each member's predictions for these rows, in the form that they had at fit.
        max_error : float, dict or None
            The least reliable rows abstain so that the error on the rest stays within it, with 90%
            confidence, provided that new rows are like the evidence. If it cannot be reached, all
            rows abstain and a warning gives the least error that can. A dict by label gives that
            guarantee for each of those answers.
        max_width, confidence_level : float or None
            For regression, in place of ``max_error``; as in ``DynamicRegressor.decide``.
        neighbors : bool
            Also list the evidence rows in each row's region.

        Returns
        -------
        Decision, or Estimate for regression
        """
        inputs = self._parse_input(X, outputs, tracks_calls=True)
        return self._decide(
            inputs, self._create_decider(max_error, max_width, confidence_level), neighbors
        )

    @reads_snapshot
    def explain(
        self,
        X: InputData | None,
        outputs: Predictions,
        max_error: MaxError = None,
        *,
        max_width: float | None = None,
        confidence_level: float | None = None,
    ) -> Explanation:
        """The columns, evidence, votes and weights behind each row's answer.

        Parameters
        ----------
        X : table or None
            The rows, of shape (n_rows, n_columns); None only if it was at fit.
        outputs : dict or frame
            Each member's predictions for these rows, in the form that they had at fit.
        max_error, max_width, confidence_level
            As in ``decide``.

        Returns
        -------
        Explanation
        """
        return self._explain(
            self._parse_input(X, outputs),
            self._create_decider(max_error, max_width, confidence_level),
        )

    @updates_atomically
    def add_evidence(
        self,
        X: InputData | None,
        y: ArrayLike,
        outputs: Predictions,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Learn from more labelled rows, new to the members, without refitting any of them.

        Parameters
        ----------
        X : table or None
            The rows, of shape (n_rows, n_columns); None only if it was at fit.
        y : array of shape (n_rows,)
            The labels, or the regression targets.
        outputs : dict or frame
            Each member's predictions for these rows, in the form that they had at fit.
        sample_weight : array of shape (n_rows,), or None
            How much each row counts.
        groups : array of shape (n_rows,), or None
            Rows of one group are never split between training and testing.

        Returns
        -------
        self
        """
        inputs = self._parse_input(X, outputs, extends_categories=True)
        new_evidence = inputs.to_evidence(self.ensemble_.evidence, y, sample_weight, groups)
        self._calibrate_and_store(add_evidence(self.ensemble_, new_evidence))
        return self

    @updates_atomically
    def recalibrate(
        self,
        X: InputData | None,
        y: ArrayLike,
        outputs: Predictions,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Take reliabilities and thresholds from these recent rows, which are not evidence.

        Parameters
        ----------
        X : table or None
            The rows, of shape (n_rows, n_columns); None only if it was at fit.
        y : array of shape (n_rows,)
            The labels, or the regression targets.
        outputs : dict or frame
            Each member's predictions for these rows, in the form that they had at fit.
        sample_weight : array of shape (n_rows,), or None
            How much each row counts.
        groups : array of shape (n_rows,), or None
            Rows of one group are never split between training and testing.

        Returns
        -------
        self
        """
        inputs = self._parse_input(X, outputs)
        recent = inputs.to_evidence(self.ensemble_.evidence, y, sample_weight, groups)
        self._calibrate_and_store(recalibrate(self.ensemble_, recent.sorted()))
        return self

    @property
    def _task_name(self) -> TaskName:  # type: ignore[override]
        """An unfitted model without ``task`` is taken to have that of its method."""
        if self.task is not None:
            return self.task
        if hasattr(self, "ensemble_"):
            return self.ensemble_.evidence.task.name
        return "classification" if self.method in METHODS else "regression"

    def _has_class_settings(self, outputs: Predictions) -> bool:
        """Whether a parameter, or a member's probabilities or confidences, rule out regression."""
        if any(value is not None for value in (self.classes, self.class_weight, self.goal)):
            return True
        if isinstance(self.method, str) and self.method not in REGRESSION_METHODS:
            return True
        return has_class_predictions(outputs)

    def _create_decider(
        self, max_error: MaxError, max_width: float | None, level: float | None
    ) -> Decider[Any]:
        ensemble = self.ensemble_
        if ensemble.evidence.task.name == "regression":
            if max_error is not None:
                raise ValueError("max_error is for classification; for regression, use max_width.")
            return create_interval_decider(ensemble, max_width, 0.9 if level is None else level)
        if max_width is not None or level is not None:
            raise ValueError("max_width and confidence_level are for regression; use max_error.")
        return create_class_decider(ensemble, max_error)

    def _parse_input(
        self,
        X: InputData | None,
        outputs: Predictions,
        tracks_calls: bool = False,
        extends_categories: bool = False,
    ) -> InputBatch:
        """Check ``X`` and ``outputs``.

        With ``tracks_calls``, only the outputs that are read count as called. With
        ``extends_categories``, unseen categories get new codes.
        """
        schema, precomputed = self._get_ensemble().evidence.schema, self.precomputed_
        X = schema.convert_input(X) if schema.is_table else X
        source = schema.check_columns(X) if schema.is_table else None
        check_index_order(X, outputs)
        if remote_members := precomputed.create_remote_members(outputs, self.classes):
            X = check_container(require_input_rows(X))
        expected_count = None if X is None else count_rows(X)
        arrays = precomputed.parse_predictions(outputs, expected_count, self.classes)
        row_count = len(arrays[0])
        if extends_categories:
            schema = schema.extend_categories(source)
        circuit_breakers = SharedCircuitBreakers()

        def parse_chunk(rows: slice) -> InputChunk:
            chunk_outputs = precomputed.create_outputs(arrays, rows)
            table = schema.encode(source if row_count == 1 else take_rows(source, rows), rows.start)
            if remote_members:
                chunk_outputs = add_remote_members(chunk_outputs, take_rows(X, rows))
            elif tracks_calls:
                chunk_outputs = chunk_outputs.with_call_tracking()
            return InputChunk(table, chunk_outputs, True)

        def add_remote_members(stored: Outputs, rows: Any) -> Outputs:
            member_input = Table(rows, schema).source if schema.is_table else rows
            on_demand = OnDemandSource(
                stored.materialize(),
                remote_members,
                member_input,
                precomputed.task,
                self.ensemble_.costs,
            )
            return circuit_breakers.attach(on_demand.create_outputs())

        return InputBatch(row_count, parse_chunk, schema, X if source is None else source)

    def _prepare_monitor_input(
        self, X: InputData | None, outputs: Predictions | None
    ) -> MonitorInput:
        schema, values, row_count, decide = self._get_input_schema(), None, None, None
        if X is not None:
            values = Table.from_schema(X, schema).values if schema.is_table else None
            row_count = count_rows(schema.convert_input(X))
        if outputs is not None and not find_remote_outputs(outputs):
            decide = partial(self.decide, X, outputs)
        return MonitorInput(values, row_count, decide)

    def _keep_members(self, kept: Array) -> None:
        self.precomputed_ = self.precomputed_.select_members(kept)

    def _validate_state(self, dimensions: Dimensions) -> None:
        evidence, precomputed = self.ensemble_.evidence, self.precomputed_
        require(
            precomputed.task is evidence.task and precomputed.names == evidence.names,
            f"precomputed_ must have the evidence's task and members {evidence.names}",
        )
