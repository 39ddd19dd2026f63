"""The base of all estimators, for both tasks and for both fitted and precomputed members."""

from collections.abc import Callable, Mapping, Sequence
from copy import copy, deepcopy
from functools import partial
from typing import Any, ClassVar, Literal, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from competent._data.column_types import ColumnType
from competent._data.schema import Schema
from competent._data.table import Table
from competent._data.tasks.base import TaskName
from competent._estimators.ensemble.fitted_ensemble import FittedEnsemble
from competent._estimators.ensemble.fitting import apply_config, complete_ensemble
from competent._estimators.ensemble.interval_guarantees import WidthLimit
from competent._estimators.ensemble.prediction_batch import InputChunk, PredictionBatch
from competent._estimators.ensemble.pruning import drop_members, find_used_members
from competent._estimators.explanations.explanation import Explanation
from competent._estimators.explanations.shapley import (
    DeferredAttributions,
    get_explainer,
    has_input_columns,
)
from competent._estimators.explanations.trust_rules import build_trust_rules
from competent._estimators.input_batch import InputBatch
from competent._estimators.monitor import Monitor
from competent._estimators.results.base import (
    Decider,
    read_details_with_neighbors,
    read_member_details,
)
from competent._estimators.results.explanation_terms import (
    build_explanation,
    read_explanation_details,
)
from competent._estimators.snapshots import reads_snapshot, updates_atomically
from competent._method.assembly import build_method_spec
from competent._pool.pool import Pool
from competent._routing.config import DecisionConfig
from competent._uncertainty.risk_control import MaxError
from competent._utils.serializable import Serializable
from competent._utils.types import Array, Seed, require_not_none
from competent._utils.validation import check_count, check_range, format_suggestion, format_values
from competent.methods import PART_NAMES, get_methods
from competent.parts import Competence, Fusion, GlobalAnswer, Parts, Region, Selection

type PartSpec = Callable[..., Any] | str | None
"""What users may pass in place of a part: a function, or the name of a method."""


class BaseModel(Serializable, BaseEstimator):
    """The scikit-learn interface to a ``FittedEnsemble``.

    Subclasses collect the evidence at fit, and parse each call's input into an ``InputBatch``.
    """

    _task_name: ClassVar[TaskName]
    method: str
    k: int | Literal["auto"] | None
    tolerance: float | None
    budget: float | None
    costs: Mapping[str, float] | None
    chunk_size: int | None
    n_jobs: int | None
    random_state: Seed

    ensemble_: FittedEnsemble

    def set_params(self, **params: Any) -> Self:
        """Set parameters. ``region__k`` and the like also reach the method's own parts.

        Parameters
        ----------
        **params
            Values by name.

        Returns
        -------
        self
        """
        nested_names = {name.partition("__")[0] for name in params if "__" in name}
        for part_name in nested_names & set(PART_NAMES):
            methods = get_methods(params.get("task") or self._task_name)
            method = methods.get(params.get("method", self.method))
            is_unset = params.get(part_name, getattr(self, part_name)) is None
            if method and is_unset and part_name in method.parts:
                params[part_name] = method.parts[part_name]._clone_for_set_params()
        return super().set_params(**params)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "ensemble_")

    @property
    def members_(self) -> list[str]:
        """The members' names."""
        return self._get_ensemble().evidence.names

    @property
    def column_types_(self) -> dict[Any, ColumnType]:
        """Each column's type, by name, or by index if the columns have no names."""
        self._get_ensemble()
        schema = self._get_input_schema()
        return dict(zip(schema.input_keys, schema.column_types))

    @property
    @reads_snapshot
    def costs_(self) -> dict[str, float]:
        """Each member's cost per row, as passed or as measured."""
        return dict(zip(self.members_, self.ensemble_.costs.tolist()))

    @property
    def region_(self) -> Region | None:
        """The fitted region; ``region_.k_`` holds a tuned k."""
        return self._get_ensemble().method.parts.region

    @property
    def competence_(self) -> Competence | None:
        """The fitted competence."""
        return self._get_ensemble().method.parts.competence

    @property
    def selection_(self) -> Selection | None:
        """The fitted selection."""
        return self._get_ensemble().method.parts.selection

    @property
    def fusion_(self) -> Fusion:
        """The fitted fusion."""
        return self._get_ensemble().method.fusion

    @property
    def global_answer_(self) -> GlobalAnswer | None:
        """The fitted global answer."""
        return self._get_ensemble().method.parts.global_answer

    @updates_atomically
    def set_tolerance(self, tolerance: float | None) -> Self:
        """Set the parameter and move along ``cost_curve()``, without refitting any member.

        Parameters
        ----------
        tolerance : float or None
            The accuracy that may be given up, or the share by which the RMSE may grow; None for
            none. It replaces a budget.

        Returns
        -------
        self
        """
        return self._update_config(
            tolerance=tolerance, budget=self.budget if tolerance is None else None
        )

    @updates_atomically
    def set_budget(self, budget: float | None) -> Self:
        """Set the parameter and move along ``cost_curve()``, without refitting any member.

        Parameters
        ----------
        budget : float or None
            The most that a row may cost on average; None for no limit. It replaces a tolerance.

        Returns
        -------
        self
        """
        return self._update_config(
            budget=budget, tolerance=self.tolerance if budget is None else None
        )

    def cost_curve(self) -> pd.DataFrame:
        """Return the cost-error frontier: what each tolerance saves and each budget buys.

        Returns
        -------
        frame
            Held-out ``accuracy`` or ``rmse``, mean ``cost`` a row, and the ``tolerance`` that each
            needs, from calling every member down to calling the cheapest.
        """
        ensemble = self._get_ensemble()
        curve = ensemble.policy_learner.get_frontier(ensemble.goal).curve
        scores = ensemble.evidence.task.summarize_errors(curve["error"].to_numpy())
        return curve[["tolerance"]].assign(**scores, cost=curve["cost"] * ensemble.costs.sum())

    @reads_snapshot
    def column_importance(self) -> pd.Series:
        """Return each column's mean absolute Shapley value (``reasons``) on the evidence.

        Returns
        -------
        series of shape (n_columns,)
            By name, in points of probability from 0 to 1, or in the unit of a regression target.
        """
        return get_explainer(
            self._get_ensemble(), self._get_attribution_schema(), self._pool, False
        ).compute_importance()

    def monitor(self, max_error: MaxError = None) -> Monitor:
        """Return a new drift monitor for the model as it is now.

        Parameters
        ----------
        max_error : float, dict or None
            The limit to monitor, as in ``decide``. None monitors the held-out error or, for
            regression, how often values lie outside their 90% intervals.

        Returns
        -------
        Monitor
        """
        self._get_ensemble()
        return Monitor(self, max_error)

    def trusted_where(self, max_rules: int = 6) -> pd.DataFrame:
        """Rules on the columns, each with its most accurate member on the evidence.

        The rules are chosen on the same rows, so small gains may be chance. Missing numbers
        count as the column's mean.

        Parameters
        ----------
        max_rules : int
            The most rules; at least 2.

        Returns
        -------
        frame
            ``where``, its ``share`` of the rows, the ``member``, its ``accuracy`` or ``rmse``
            there, and its ``gain`` over the member that is best overall.
        """
        return build_trust_rules(self._get_ensemble().evidence, max_rules)

    @reads_snapshot
    def unused_members(self) -> list[str]:
        """The members that no evidence row needs.

        Returns
        -------
        list of str
        """
        is_used = find_used_members(self._get_ensemble())
        return [name for name, is_needed in zip(self.members_, is_used) if not is_needed]

    @updates_atomically
    def drop_members(self, names: str | Sequence[str] | None = None) -> Self:
        """Remove fitted members, and refit the method on the rest.

        The parameters stay as they were given, so a new ``fit`` starts from the whole pool.

        Parameters
        ----------
        names : str, list of str or None
            The members to remove; None for the unused ones.

        Returns
        -------
        self
        """
        if names is None:
            dropped = self.unused_members()
        else:
            dropped = [names] if isinstance(names, str) else list(names)
        kept = np.flatnonzero([name not in dropped for name in self.members_])
        if set(dropped) - set(self.members_) or not len(kept):
            raise ValueError(
                f"names={dropped} must be some, but not all, of {format_values(self.members_)}."
            )
        ensemble = drop_members(self.ensemble_, kept, names is None)
        self._keep_members(kept)
        self._calibrate_and_store(ensemble)
        return self

    # For subclasses to override.

    @property
    def _pool(self) -> Pool | None:
        """The members, if the model can call them on any row."""
        return None

    def _has_prefit_members(self) -> bool:
        return True

    def _keep_members(self, kept: Array) -> None:
        """Discard the sources of all members but those at the indices ``kept``."""

    def _get_input_schema(self) -> Schema:
        return self.ensemble_.evidence.schema

    def _get_attribution_schema(self) -> Schema:
        """Return the schema of the columns that Shapley values can take from the evidence."""
        return self._get_input_schema()

    def _prepare_for_saving(self) -> Self:
        return self

    # Fitting.

    @property
    def _config(self) -> DecisionConfig:
        return DecisionConfig(self.tolerance, self.budget, getattr(self, "goal", None))

    def _build_method_spec(self) -> Parts:
        """Return the unfitted parts. This checks the parameters, so call it before any member."""
        self._config.check()
        if self.chunk_size is not None:
            check_count("chunk_size", self.chunk_size)
        parts = {name: getattr(self, name) for name in PART_NAMES}
        return build_method_spec(self.method, self.k, self._task_name, **parts)

    def _get_seed(self) -> int:
        if self.random_state is None:
            return 0
        return int(check_random_state(deepcopy(self.random_state)).randint(2**31 - 1))

    def _resolve_costs(self, names: list[str], defaults: Array) -> Array:
        """Return the user's costs, with the ``defaults`` for members that have none."""
        costs = self.costs or {}
        if not isinstance(costs, Mapping):
            raise ValueError(f"costs={costs!r}; use a dict from member name to cost.")
        for name, cost in costs.items():
            if name not in names:
                raise ValueError(
                    f"costs names {name!r}, but the members are {format_values(names)}."
                    + format_suggestion(name, names)
                )
            check_range(f"costs[{name!r}]", cost, 0, np.finfo(float).max)
        return np.array([costs.get(name, cost) for name, cost in zip(names, defaults)], float)

    def _calibrate_and_store(self, ensemble: FittedEnsemble) -> None:
        """Store ``ensemble``, after fitting its calibrator and detector unless they may wait."""
        self.ensemble_ = ensemble
        if not self._can_defer_calibration(ensemble, bool(self._remote_members)):
            self._fit_deferred_components()

    def _can_defer_calibration(self, ensemble: FittedEnsemble, has_remote_members: bool) -> bool:
        """True for a published method on local prefit members, unless it is calibrated already."""
        is_published_method = ensemble.method.parts.global_answer is None
        has_local_prefit_pool = self._has_prefit_members() and not has_remote_members
        return is_published_method and has_local_prefit_pool and ensemble.calibrator is None

    def _fit_deferred_components(self) -> None:
        """Fit any deferred component now, as before the model is saved or sent to workers."""
        self.ensemble_ = complete_ensemble(self._get_ensemble(), bool(self._remote_members))

    @property
    def _remote_members(self) -> list[int]:
        return [] if self._pool is None else list(self._pool.remote_members)

    def _update_config(self, **changes: Any) -> Self:
        ensemble = self._get_ensemble()
        self._calibrate_and_store(apply_config(ensemble, ensemble.config._replace(**changes)))
        return self.set_params(**changes)

    # Predicting.

    def _get_ensemble(self) -> FittedEnsemble:
        if not hasattr(self, "ensemble_"):
            check_is_fitted(self)
        return self.ensemble_

    def _require_task(self, task_name: TaskName) -> FittedEnsemble:
        """Return the ensemble, for a method that only one of the tasks has."""
        ensemble = self._get_ensemble()
        if ensemble.evidence.task.name != task_name:
            raise ValueError(
                f"This method needs a {task_name} model, but this one was fitted for "
                f"{ensemble.evidence.task.name}; fit one with task={task_name!r}."
            )
        return ensemble

    def _map_chunks[Result](
        self, inputs: InputBatch, predict: Callable[[InputChunk], Result]
    ) -> Result:
        return inputs.map_chunks(predict, self.ensemble_, self.chunk_size, self.n_jobs)

    def _predict(self, inputs: InputBatch) -> Array:
        ensemble = self.ensemble_
        labels = inputs.map_chunks(ensemble.predict_labels, ensemble, self.chunk_size, self.n_jobs)
        return ensemble.evidence.task.decode(labels)

    def _decide[Result](
        self, inputs: InputBatch, decider: Decider[Result], neighbors: bool
    ) -> Result:
        predict = partial(
            self.ensemble_.predict_batch,
            abstention_rule=decider.abstention_rule,
            read_details=read_details_with_neighbors if neighbors else read_member_details,
        )
        batch = inputs.map_chunks(predict, self.ensemble_, self.chunk_size, self.n_jobs)
        return decider.build_result(batch, batch.details, inputs.index)

    def _explain(
        self, inputs: InputBatch, decider: Decider[Any], ask_paid: bool = False
    ) -> Explanation:
        ensemble, schema = self.ensemble_, self._get_attribution_schema()

        def predict(chunk: InputChunk) -> PredictionBatch:
            if ensemble.policy is None and chunk.outputs.ledger is None:
                chunk.outputs.get_supports(None)  # no call is billed, so show every member's vote
            return ensemble.predict_batch(chunk, decider.abstention_rule, read_explanation_details)

        batch = self._map_chunks(inputs, predict)
        table = None
        if has_input_columns(ensemble, schema):  # a copy, since attributions are computed later
            table = Table(copy(inputs.source), inputs.schema)
        outputs = ensemble.guarantees.get_calibrated_outputs(batch)
        attributions = DeferredAttributions(ensemble, schema, self._pool, ask_paid, table, outputs)
        # A decision keeps its batch, and these details refer to the whole evidence.
        without_details = batch._replace(details=None)
        result = decider.build_result(without_details, batch.details.members, inputs.index)
        return build_explanation(result, batch, attributions, ensemble.evidence.task)

    def _predict_interval(self, inputs: InputBatch, level: float) -> Array:
        ensemble = self._require_task("regression")
        rule = WidthLimit(ensemble.interval_guarantees, None, level)

        def predict(chunk: InputChunk) -> Array:
            return require_not_none(ensemble.predict_batch(chunk, rule).interval)

        return self._map_chunks(inputs, predict)
