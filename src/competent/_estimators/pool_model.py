"""The base of the estimators that fit and call their own members."""

from copy import copy
from functools import partial
from typing import Annotated, Any, NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import clone
from sklearn.utils import Tags, get_tags
from sklearn.utils.validation import validate_data

from competent._compat import copy_metadata_request
from competent._data.column_types import ColumnTypes
from competent._data.containers import check_container, count_rows, get_row_labels, take_rows
from competent._data.schema import Schema
from competent._data.table import Table
from competent._estimators.base import BaseModel
from competent._estimators.ensemble.fitted_ensemble import FittedEnsemble
from competent._estimators.ensemble.fitting import (
    add_evidence,
    complete_ensemble,
    fit_ensemble,
    recalibrate,
)
from competent._estimators.ensemble.prediction_batch import InputChunk
from competent._estimators.input_batch import InputBatch
from competent._estimators.leakage import drop_training_rows
from competent._estimators.monitor import MonitorInput
from competent._estimators.snapshots import reads_snapshot, updates_atomically
from competent._estimators.time_limit import fit_progressively, get_member_deadline
from competent._pool.cloning import clone_unfitted
from competent._pool.fitting import FittedPool, fit_pool, is_prefit
from competent._pool.member_list import MemberList, map_members, name_members
from competent._pool.pool import Pool
from competent._pool.remote.circuit_breaker import SharedCircuitBreakers
from competent._pool.training_data import TrainingData, set_missing_seeds
from competent._utils.array_specs import ArraySpec, Dimensions, require
from competent._utils.deadline import NO_DEADLINE, Deadline
from competent._utils.types import Array, CVSpec, Estimator, InputData, PoolSpec
from competent._utils.validation import check_range
from competent.auto import Blend
from competent.evidence import Evidence
from competent.parts import Parts

_NO_WEIGHT_REASON = "the method gives it no weight"


class PoolEvidence(NamedTuple):
    """Fitted members and their held-out evidence, on which any method can be fitted.

    ``space`` is the fitted transformer of that name, and ``training_keys`` has the hashes of the
    members' training rows and groups.
    """

    pool: Pool
    space: Estimator | None
    evidence: Evidence
    training_keys: Array

    def select_members(self, kept: Array) -> Self:
        """Keep some members, and record the others as having no weight."""
        pool = self.pool.select_members(kept)
        dropped = [name for name in self.pool.names if name not in pool.names]
        pool = pool.with_excluded(dict.fromkeys(dropped, _NO_WEIGHT_REASON))
        return self._replace(pool=pool, evidence=self.evidence.only(kept))


class PoolModel(BaseModel):
    """``DynamicClassifier`` and ``DynamicRegressor`` document the parameters."""

    estimators: PoolSpec
    cv: CVSpec
    time_limit: float | None
    space: Estimator | None
    column_types: ColumnTypes
    pool_: Pool
    space_: Any
    _training_keys: Annotated[Array, ArraySpec(np.uint64, (None,))]

    @updates_atomically
    def fit(
        self,
        X: InputData,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Fit the members, gather held-out evidence on them, and fit the method on it.

        Parameters
        ----------
        X : table or list of documents
            An array, a data frame or a sparse matrix of shape (n_rows, n_columns), or whatever else
            the members take.
        y : array of shape (n_rows,)
            The labels, or the regression targets.
        sample_weight : array of shape (n_rows,), or None
            Weighs the evidence, and goes to every member that accepts it.
        groups : array of shape (n_rows,), or None
            Rows of one group are never split between training and testing.

        Returns
        -------
        self
        """
        method_spec, deadline = self._build_method_spec(), Deadline.from_seconds(self.time_limit)
        pool_evidence = self._cross_fit(X, y, sample_weight, groups, deadline)
        evidence = pool_evidence.evidence
        evidence.task.warn_of_outliers(evidence.y, evidence.rows)
        may_prune = self._allows_pruning(pool_evidence.pool)
        if may_prune and isinstance(blend := method_spec.global_answer, Blend):
            pool_evidence = pool_evidence.select_members(blend._select_members(evidence))
        self._fit_ensemble(pool_evidence, deadline)
        self._calibrate_and_store(self.ensemble_)
        if may_prune:
            self._prune_static_model()
        return self

    def _allows_pruning(self, pool: Pool) -> bool:
        """Whether ``fit`` may drop the members that get no weight. Users' own ones always stay."""
        from competent._pool.learners.presets import allows_pruning  # only fitting needs it

        preset_name = str(self.estimators or "default") if self._is_preset else None
        return preset_name is not None and allows_pruning(preset_name, pool.task, pool.schema)

    def _prune_static_model(self) -> None:
        """Without regions or routing, a member that no evidence row uses is never used."""
        is_static = self.region_ is None and self.ensemble_.policy is None
        if is_static and (unused := self.unused_members()):
            self.drop_members()
            self.pool_ = self.pool_.with_excluded(dict.fromkeys(unused, _NO_WEIGHT_REASON))

    @property
    def _is_preset(self) -> bool:
        return self.estimators is None or isinstance(self.estimators, str)

    def _build_method_spec(self) -> Parts:
        if self.time_limit is not None:
            check_range("time_limit", self.time_limit, 0.001, np.inf)
        return super()._build_method_spec()

    def _build_training_data(
        self,
        X: InputData | Table,
        y: ArrayLike,
        sample_weight: ArrayLike | None,
        groups: ArrayLike | None,
    ) -> TrainingData:
        table = Table.from_input(
            X, self.column_types, is_lenient=not self._is_preset, encodes_documents=self._is_preset
        )
        return TrainingData.from_input(
            table,
            y,
            sample_weight,
            groups,
            getattr(self, "class_weight", None),
            self._get_seed(),
            self._task_name,
        )

    def _cross_fit(
        self,
        X: InputData | Table,
        y: ArrayLike,
        sample_weight: ArrayLike | None,
        groups: ArrayLike | None,
        deadline: Deadline = NO_DEADLINE,
    ) -> PoolEvidence:
        """Fit the members, and collect their out-of-fold outputs as evidence."""
        if X is None:
            raise ValueError("X is None; pass the members' input, or use Selector.")
        data = self._build_training_data(X, y, sample_weight, groups)
        # Validate the parameters before the members are fitted.
        if not is_prefit(self.cv):  # prefit members may know further classes
            self._config.check(data.task.known_classes)
        if isinstance(self.estimators, MemberList):
            self._resolve_costs([name for name, _ in name_members(self.estimators)], np.empty(0))
        deadline = get_member_deadline(deadline, data.table.row_count)
        fitted = fit_pool(
            self.estimators, data, self.cv, self._resolve_costs, self.n_jobs, deadline
        )
        space, table = None, data.table
        if self.space is not None:
            space = set_missing_seeds(clone(self.space), data.seed)
            table = Table.from_input(space.fit_transform(table.source, data.labels))
        evidence = _build_evidence(fitted, data, table, self.n_jobs)
        return PoolEvidence(fitted.pool, space, evidence, fitted.training_keys)

    def _fit_ensemble(self, pool_evidence: PoolEvidence, deadline: Deadline = NO_DEADLINE) -> Self:
        """Fit the method on members that are already fitted. Calibration may be left deferred."""
        pool, space, evidence, training_keys = pool_evidence

        def fit(sample: Evidence) -> FittedEnsemble:
            ensemble = fit_ensemble(self._build_method_spec(), sample, pool.costs, self._config)
            has_remote_members = bool(pool.remote_members)
            if deadline.is_set and not self._can_defer_calibration(ensemble, has_remote_members):
                return complete_ensemble(ensemble, has_remote_members)  # within the time limit
            return ensemble

        self.ensemble_ = fit_progressively(fit, evidence, deadline)
        self.pool_, self.space_, self._training_keys = pool, space, training_keys
        return self

    @updates_atomically
    def add_evidence(
        self,
        X: InputData,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Learn from more labelled rows, new to the members, without refitting any of them.

        Parameters
        ----------
        X : table or list of documents
            Rows with the columns seen at fit, in the same order.
        y : array of shape (n_rows,)
            The labels, or the regression targets.
        sample_weight : array of shape (n_rows,), or None
            How much each row counts.
        groups : array of shape (n_rows,), or None
            Rows of one group are never split between training and testing.

        Returns
        -------
        self
        """
        inputs = self._parse_input(X, extends_categories=True)
        if (new_evidence := self._collect_evidence(inputs, y, sample_weight, groups)) is not None:
            self._calibrate_and_store(add_evidence(self.ensemble_, new_evidence))
        return self

    @updates_atomically
    def recalibrate(
        self,
        X: InputData,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Take reliabilities or intervals from these recent rows, which are not evidence.

        Parameters
        ----------
        X : table or list of documents
            Rows with the columns seen at fit, in the same order.
        y : array of shape (n_rows,)
            The labels, or the regression targets.
        sample_weight : array of shape (n_rows,), or None
            How much each row counts.
        groups : array of shape (n_rows,), or None
            Rows of one group are never split between training and testing.

        Returns
        -------
        self
        """
        recent = self._collect_evidence(self._parse_input(X), y, sample_weight, groups)
        if recent is not None:
            self._calibrate_and_store(recalibrate(self.ensemble_, recent.sorted()))
        return self

    def _collect_evidence(
        self,
        inputs: InputBatch,
        y: ArrayLike,
        sample_weight: ArrayLike | None,
        groups: ArrayLike | None,
    ) -> Evidence | None:
        """Return new labelled rows as evidence, without those that the members were trained on."""
        existing = self.ensemble_.evidence
        new_evidence = inputs.to_evidence(existing, y, sample_weight, groups)
        return drop_training_rows(new_evidence, existing, self._training_keys)

    @reads_snapshot
    def compilation(self) -> pd.DataFrame:
        """Report which members are compiled, and why the others are not.

        Returns
        -------
        frame of shape (n_members, 2)
            By member, whether it is ``compiled`` in full, and if not the ``reason``.
        """
        names, reasons = self.members_, [member.fallback_reason for member in self.pool_.members]
        is_compiled = [not reason for reason in reasons]
        return pd.DataFrame({"compiled": is_compiled, "reason": reasons}, names)

    @property
    def estimators_(self) -> list[Estimator]:
        """The fitted members."""
        self._get_ensemble()
        return [member.original for member in self.pool_.members]

    @property
    @reads_snapshot
    def named_estimators_(self) -> dict[str, Estimator]:
        """The fitted members by name."""
        return dict(zip(self.members_, self.estimators_))

    @property
    def left_out_(self) -> dict[str, str]:
        """Why each member that was tried is not kept."""
        self._get_ensemble()
        return dict(self.pool_.excluded_members)

    @property
    def n_features_in_(self) -> int:
        """The number of columns seen at fit, if the input was a table."""
        self._get_ensemble()
        schema = self.pool_.schema
        if not schema.is_table or schema.is_documents:
            raise AttributeError("The model was not fitted on a table.")
        return schema.input_count

    @property
    def feature_names_in_(self) -> Array:
        """The names of those columns, if all were text."""
        self._get_ensemble()
        names = self.pool_.schema.names
        if not names or not all(isinstance(name, str) for name in names):
            raise AttributeError("The model was not fitted on columns with names.")
        return np.array(names, object)

    @property
    def _pool(self) -> Pool:
        return self.pool_

    def _has_prefit_members(self) -> bool:
        return is_prefit(self.cv)

    def _keep_members(self, kept: Array) -> None:
        self.pool_ = self.pool_.select_members(kept)

    def _get_input_schema(self) -> Schema:
        return self.pool_.schema

    def _get_attribution_schema(self) -> Schema:
        return self.pool_.schema if self.space_ is None else Schema.infer(None)

    def _prepare_for_saving(self) -> Self:
        """Prefit members are stored once, in the pool."""
        model = copy(self)
        if isinstance(self.estimators, MemberList):
            pool_copies = {id(member.original): member.estimator for member in self.pool_.members}
            model.estimators = map_members(
                self.estimators, lambda estimator: pool_copies.get(id(estimator), estimator)
            )
        return model

    def _parse_input(self, X: InputData | Table, extends_categories: bool = False) -> InputBatch:
        """Check the columns of ``X``. With ``extends_categories``, unseen ones get new codes."""
        schema, pool, space = self._get_ensemble().evidence.schema, self.pool_, self.space_
        source = X.source if isinstance(X, Table) else pool.schema.convert_input(X)
        if not pool.schema.matches_columns(source):
            if hasattr(source, "shape") and len(source.shape) == 2:
                validate_data(self, source, skip_check_array=True, reset=False)
            pool.schema.check_columns(source)
        if extends_categories and space is None:
            schema = schema.extend_categories(source)
        input_schema, row_count = schema if space is None else pool.schema, count_rows(source)
        circuit_breakers = SharedCircuitBreakers() if pool.remote_members else None

        def parse_chunk(rows: slice) -> InputChunk:
            if isinstance(X, Table) and X.schema is input_schema:  # parsed already
                table = X.take(rows)
            elif rows.stop - rows.start == row_count:
                table = Table(source, input_schema, row_count)
            else:
                table = Table(take_rows(source, rows), input_schema, first_row=rows.start)
            values = table.values
            if space is not None:
                values = schema.encode(check_container(space.transform(table.source)))
            outputs = pool.predict_lazily(table)
            if circuit_breakers is not None:
                circuit_breakers.attach(outputs)
            return InputChunk(values, outputs, circuit_breakers is not None)

        return InputBatch(
            row_count, parse_chunk, schema, source, pool.calls_python, pool.chunk_size
        )

    def _prepare_monitor_input(self, X: InputData, outputs: None) -> MonitorInput:
        if outputs is not None:
            raise ValueError("outputs is for a Selector; this model has members of its own.")
        inputs = self._parse_input(X)
        decide = None if self.pool_.remote_members else partial(self.decide, X)
        return MonitorInput(inputs.parse_all().table, inputs.row_count, decide)

    def _validate_state(self, dimensions: Dimensions) -> None:
        evidence, pool = self.ensemble_.evidence, self.pool_
        require(
            pool.task is evidence.task and pool.names == evidence.names,
            f"pool_ must have the evidence's task and members {evidence.names}; got {pool.names}",
        )
        require(
            self.space_ is not None or evidence.schema.is_extension_of(pool.schema),
            "pool_ must have the evidence's columns",
        )

    def _list_named_members(self) -> list[tuple[str, Estimator]]:
        try:
            return name_members(self.estimators) if isinstance(self.estimators, MemberList) else []
        except TypeError, ValueError:
            return []  # fit reports the error

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The parameters.

        Parameters
        ----------
        deep : bool
            Also give each member, and its parameters, by name.

        Returns
        -------
        dict
        """
        params = super().get_params(deep)
        for name, member in self._list_named_members() if deep else ():
            params.setdefault(name, member)
            if hasattr(member, "get_params"):
                params |= {f"{name}__{key}": value for key, value in member.get_params().items()}
        return params

    def set_params(self, **params: Any) -> Self:
        """Set parameters, members by name, and members' parameters as ``name__parameter``.

        Parameters
        ----------
        **params : any
            Values by name.

        Returns
        -------
        self
        """
        self.estimators = params.pop("estimators", self.estimators)
        members = dict(self._list_named_members())
        member_names = members.keys() - self.get_params(deep=False).keys()
        if replacements := {
            name: params.pop(name) for name in list(params) if name in member_names
        }:
            self.estimators = list((members | replacements).items())
        if is_prefit(params.get("cv", self.cv)):
            for name, _, nested_name in (key.partition("__") for key in params):
                if nested_name and (name == "estimators" or name in member_names):
                    raise ValueError(
                        f"{name}__{nested_name} would change a member that cv='prefit' never "
                        "refits. Leave it out, or use a number of folds as cv."
                    )
        return super().set_params(**params)

    def __sklearn_clone__(self) -> Self:
        params = self.get_params(deep=False)
        prefit_params: dict[str, Any] = {}
        if is_prefit(self.cv):  # cloning would discard the members' fits
            members = params.pop("estimators")
            prefit_params["estimators"] = (
                copy(members) if isinstance(members, MemberList) else members
            )
        cloned_params = {name: clone_unfitted(value) for name, value in params.items()}
        model = type(self)(**prefit_params, **cloned_params)
        copy_metadata_request(self, model)
        return model

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        members = [member for _, member in self._list_named_members()] or [self.estimators]
        for name in ("allow_nan", "sparse"):
            setattr(tags.input_tags, name, all(_has_input_tag(member, name) for member in members))
        return tags


def _build_evidence(
    fitted: FittedPool, data: TrainingData, table: Table, n_jobs: int | None
) -> Evidence:
    """``table`` holds all training rows, in the space in which regions are found."""
    pool, rows = fitted.pool, fitted.row_indices
    evidence = Evidence(
        task=pool.task,
        schema=table.schema,
        table=(table if len(rows) == table.row_count else table.take(rows)).values,
        y=pool.task.encode(data.labels)[rows],
        outputs=fitted.outputs,
        names=pool.names,
        pool_names=pool.names,
        has_probabilities=np.array([member.has_probabilities for member in pool.members]),
        sample_weights=np.ones(len(rows))
        if data.sample_weight is None
        else data.sample_weight[rows],
        rows=rows,
        groups=fitted.cluster_ids,
        has_custom_thresholds=any(member.has_custom_threshold for member in pool.members),
        seed=data.seed,
        n_jobs=n_jobs,
        dependence_groups=fitted.dependence_groups,
        index=take_rows(get_row_labels(data.table.source), rows),
    )
    return evidence.sorted()


def _has_input_tag(member: object, tag: str) -> bool:
    if member is None or isinstance(member, str):  # the presets accept everything
        return True
    try:
        return bool(getattr(get_tags(member).input_tags, tag))
    except AttributeError, TypeError:
        return False
