"""Fitting a pool, and computing its members' outputs on rows that they were not trained on.

``fit_pool`` takes one of three routes, by the ``estimators`` parameter:

- A preset, or a list with unfitted members, is cross-fitted.
- An unfitted ensemble is fitted once, with some rows held out.
- Prefit members are called on all rows, and checked for overlap with their training rows.
"""

from dataclasses import dataclass, replace
from time import perf_counter

import numpy as np
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator

from competent._data.containers import take_rows
from competent._data.dependence_groups import DependenceGroups
from competent._data.outputs import Outputs
from competent._data.table import Table
from competent._data.tasks.base import MemberOutput, Task
from competent._data.tasks.output_recording import raise_member_error
from competent._pool.compilation import compile_pool
from competent._pool.cross_fitting import (
    CrossFitResult,
    create_candidates,
    cross_fit_candidates,
    cross_fit_members,
    get_test_rows,
)
from competent._pool.ensembles import check_ensemble, check_not_from_ensemble, unpack_ensemble
from competent._pool.member import Member
from competent._pool.member_list import MemberList, name_members
from competent._pool.pool import CostResolver, Pool
from competent._pool.remote.function import Remote
from competent._pool.remote.member import (
    RemoteEvidence,
    RemoteMember,
    fetch_evidence,
    find_remotes,
)
from competent._pool.splits import Split, is_time_ordered, make_evidence_splits, make_holdout_split
from competent._pool.time_blocks import assign_time_blocks, estimate_block_size
from competent._pool.train_overlap import correct_train_overlap
from competent._pool.training_data import TrainingData
from competent._utils.deadline import Deadline
from competent._utils.progress import track_progress
from competent._utils.types import Array, CVSpec, Estimator, PoolSpec


@dataclass(frozen=True)
class FittedPool:
    """A pool, with its held-out outputs on the evidence rows.

    Attributes
    ----------
    row_indices : array of shape (n_evidence_rows,)
        The training set's rows that ``outputs`` is for.
    cluster_ids : array of shape (n_evidence_rows,), or None
        Equal for rows that are not independent; None if all are.
    training_keys : array of uint64
        The hashes of the rows and groups that members were trained on; empty for prefit members.
    """

    pool: Pool
    outputs: Outputs
    row_indices: Array
    cluster_ids: Array | None
    dependence_groups: DependenceGroups
    training_keys: Array


def is_prefit(cv: object) -> bool:
    return isinstance(cv, str) and cv == "prefit"


def fit_pool(
    estimators: PoolSpec,
    data: TrainingData,
    cv: CVSpec,
    resolve_costs: CostResolver,
    n_jobs: int | None,
    deadline: Deadline,
) -> FittedPool:
    """Fit the members that need it, compile the pool, and compute its held-out outputs."""
    if estimators is None or isinstance(estimators, str):
        return _fit_preset(estimators or "default", data, cv, resolve_costs, n_jobs, deadline)
    if not isinstance(estimators, MemberList):
        return _fit_pool_from_meta_estimator(estimators, data, cv, resolve_costs)
    named_estimators = name_members(estimators)
    are_all_fitted = all(
        isinstance(estimator, FrozenEstimator | Remote) for _, estimator in named_estimators
    )
    if is_prefit(cv) or are_all_fitted:
        return _evaluate_prefit_list(named_estimators, data, resolve_costs)
    return _cross_fit_list(named_estimators, data, cv, resolve_costs, n_jobs, deadline)


def _fit_preset(
    preset_name: str,
    data: TrainingData,
    cv: CVSpec,
    resolve_costs: CostResolver,
    n_jobs: int | None,
    deadline: Deadline,
) -> FittedPool:
    if is_prefit(cv):
        raise ValueError("cv='prefit' needs fitted members; pass them as estimators.")
    from competent._pool.preset_trainer import PresetTrainer  # prediction needs no learner

    trainer = PresetTrainer(preset_name, data, cv, n_jobs, deadline)
    candidates = trainer.get_candidates()
    results, exclusion_reasons = cross_fit_candidates(candidates, deadline, is_preset=True)
    return _assemble_cross_fitted(results, exclusion_reasons, data, trainer.splits, resolve_costs)


def _cross_fit_list(
    named_estimators: list[tuple[str, Estimator]],
    data: TrainingData,
    cv: CVSpec,
    resolve_costs: CostResolver,
    n_jobs: int | None,
    deadline: Deadline,
) -> FittedPool:
    splits, remotes = make_evidence_splits(cv, data), find_remotes(named_estimators)
    local_estimators = [(name, item) for name, item in named_estimators if name not in remotes]
    if deadline.is_set:
        candidates = create_candidates(local_estimators, data, splits, n_jobs)
        results, exclusion_reasons = cross_fit_candidates(candidates, deadline, is_preset=False)
    else:
        results, exclusion_reasons = cross_fit_members(local_estimators, data, splits, n_jobs), {}
    # Remote members come last, so that nothing is billed if a local one fails.
    if remotes:
        results += _fetch_fold_outputs(remotes, data, splits)
    index_by_name = {name: index for index, (name, _) in enumerate(named_estimators)}
    results.sort(key=lambda result: index_by_name[result.member.name])
    return _assemble_cross_fitted(results, exclusion_reasons, data, splits, resolve_costs)


def _fetch_fold_outputs(
    remotes: dict[str, Remote], data: TrainingData, splits: list[Split]
) -> list[CrossFitResult]:
    """Remote members need no fit, so the test rows of all splits are requested together."""
    test_rows = get_test_rows(splits)
    evidence = fetch_evidence(remotes, data.table.take(test_rows).source, data.task.known_classes)
    results = []
    for member, supports, microseconds_per_row in evidence.values():
        fold_outputs = [
            MemberOutput(supports[test_rows.searchsorted(test)], None, member.classes)
            for _, test in splits
        ]
        results.append(CrossFitResult(member, fold_outputs, microseconds_per_row))
    return results


def _assemble_cross_fitted(
    results: list[CrossFitResult],
    exclusion_reasons: dict[str, str],
    data: TrainingData,
    splits: list[Split],
    resolve_costs: CostResolver,
) -> FittedPool:
    """Compile the members, and join their outputs on the splits in row order."""
    members, test_rows = [result.member for result in results], get_test_rows(splits)
    task = _add_member_classes(data.task, members)
    outputs = Outputs(len(test_rows), len(members), task.output_count, None)
    for member_index, (member, fold_outputs, _) in enumerate(results):
        for output, (_, test) in zip(fold_outputs, splits):
            _record_output(
                task, outputs, member_index, test_rows.searchsorted(test), member, output
            )

    microseconds_per_row = np.array([result.microseconds_per_row for result in results])
    pool = compile_pool(members, task, data.table, microseconds_per_row)
    pool = pool.with_excluded(exclusion_reasons).with_costs(resolve_costs)
    return _create_held_out_pool(pool, outputs, data, splits, training_rows=None)


def _fit_pool_from_meta_estimator(
    estimator: Estimator, data: TrainingData, cv: CVSpec, resolve_costs: CostResolver
) -> FittedPool:
    check_ensemble(estimator)
    if is_prefit(cv) or isinstance(estimator, FrozenEstimator):
        ensemble = Member("ensemble", estimator)
        members = unpack_ensemble(ensemble, data.table.schema)
        pool, outputs = _compile_and_predict(members, data.table, data.task, resolve_costs, {})
        return _create_prefit_pool(pool, correct_train_overlap(pool, outputs, data, ensemble), data)

    # The base estimators of different folds would not correspond, so there is only one split.
    train, test = make_holdout_split(cv, data)
    table = data.table.take(test)
    members = unpack_ensemble(data.fit_member("ensemble", estimator, train), table.schema)
    pool, outputs = _compile_and_predict(members, table, data.task, resolve_costs, {})
    return _create_held_out_pool(pool, outputs, data, [(train, test)], training_rows=train)


def _evaluate_prefit_list(
    named_estimators: list[tuple[str, Estimator]], data: TrainingData, resolve_costs: CostResolver
) -> FittedPool:
    remotes, classes = find_remotes(named_estimators), data.task.known_classes
    member_by_name = {}
    for name, estimator in named_estimators:
        if name not in remotes:
            member_by_name[name] = Member.from_fitted(name, estimator)
            check_not_from_ensemble(member_by_name[name], classes)
    remote_evidence = fetch_evidence(remotes, data.table.source, classes)
    member_by_name |= {name: evidence.member for name, evidence in remote_evidence.items()}

    members = [member_by_name[name] for name, _ in named_estimators]
    pool, outputs = _compile_and_predict(
        members, data.table, data.task, resolve_costs, remote_evidence
    )
    return _create_prefit_pool(pool, correct_train_overlap(pool, outputs, data), data)


def _compile_and_predict(
    members: list[Member],
    table: Table,
    task: Task,
    resolve_costs: CostResolver,
    remote_evidence: dict[str, RemoteEvidence],
) -> tuple[Pool, Outputs]:
    """Return the pool of these fitted members, and its outputs for the whole ``table``."""
    # Some outputs are needed before compilation: they reveal classes, and rule out wrong members.
    early_outputs: dict[int, MemberOutput] = {}
    microseconds_per_row = np.zeros(len(members))
    for index, member in enumerate(members):
        if member.name in remote_evidence:
            _, supports, microseconds_per_row[index] = remote_evidence[member.name]
            early_outputs[index] = MemberOutput(supports, None, member.classes)
        elif not task.is_classification:
            # This raises for a classifier, and for a member that is not fitted.
            _time_member(member, table.take(slice(1)), task)
        elif member.classes is None:
            early_outputs[index], microseconds_per_row[index] = _time_member(member, table, task)
            labels = early_outputs[index].labels
            # Floats may be scores. They are left to fail as unknown labels.
            if labels is not None and labels.dtype.kind != "f":
                task = task.with_member_classes(np.unique(labels), member.name)

    pool = compile_pool(members, _add_member_classes(task, members), table, microseconds_per_row)
    if not pool.unbatched_members:
        # The outputs stay lazy: the method may never read supports, and they are cheap to compute.
        pool = pool.with_costs(resolve_costs)
        return pool, pool.predict_lazily(table)

    # The other members are called here, to time them and to probe them for custom thresholds.
    outputs, all_rows = pool.predict_lazily(table), np.arange(table.row_count)
    indices = pool.unbatched_members
    for index in track_progress(indices, "Calling members", len(indices)):
        member = members[index]
        output = early_outputs.pop(index, None) or member.run_compiled(table, pool.chunk_size)
        if output is None:
            output, pool.microseconds_per_row[index] = _time_member(member, table, task)
        _record_output(pool.task, outputs, index, all_rows, member, output)
    return pool.with_costs(resolve_costs), outputs.materialize()


def _time_member(member: Member, table: Table, task: Task) -> tuple[MemberOutput, float]:
    """Return the output of a prefit member's estimator, and its microseconds per row."""
    start_time = perf_counter()
    try:
        output = member.call_estimator(table, task, probe=True)
    except NotFittedError:
        raise NotFittedError(
            f"Member {member.name!r} is not fitted. Fit it first, or drop cv='prefit'."
        ) from None
    return output, (perf_counter() - start_time) * 1e6 / table.row_count


def _record_output(
    task: Task,
    outputs: Outputs,
    member_index: int,
    rows: Array,
    member: Member,
    output: MemberOutput,
) -> None:
    """Store ``output``. An invalid one raises, except that a remote member's counts as failed."""
    error_message = task.record_output(outputs, member_index, rows, output)
    if not isinstance(member, RemoteMember):
        raise_member_error(member.name, error_message)


def _add_member_classes(task: Task, members: list[Member]) -> Task:
    """Return ``task`` with the classes that members know and the target lacks."""
    classes_by_name = {
        member.name: member.classes for member in members if member.classes is not None
    }
    # The largest set goes first. A smaller one might look like another encoding of the target.
    for name, classes in sorted(classes_by_name.items(), key=lambda item: -len(item[1])):
        task = task.with_member_classes(classes, name)
    return task


def _create_prefit_pool(pool: Pool, outputs: Outputs, data: TrainingData) -> FittedPool:
    """Return the result for members that were trained elsewhere, so all rows are evidence."""
    all_rows, training_keys = np.arange(len(data.labels)), np.empty(0, np.uint64)
    return FittedPool(
        pool, outputs, all_rows, data.cluster_ids, data.dependence_groups, training_keys
    )


def _create_held_out_pool(
    pool: Pool,
    outputs: Outputs,
    data: TrainingData,
    splits: list[Split],
    training_rows: Array | None,
) -> FittedPool:
    """Return the result for members trained on ``training_rows`` (all if None) of ``data``."""
    test_rows = get_test_rows(splits)
    cluster_ids = take_rows(data.cluster_ids, test_rows)
    dependence_groups = data.dependence_groups.take(test_rows)
    if is_time_ordered(splits):  # rows that are close in time are not independent
        y = pool.task.encode(data.labels[test_rows])
        block_size = estimate_block_size(pool.task, y, outputs)
        dependence_groups = replace(dependence_groups, time_block_size=block_size)
        if data.groups is None:
            duplicate_ids = take_rows(data.duplicate_ids, test_rows)
            cluster_ids = assign_time_blocks(len(test_rows), block_size, duplicate_ids)
    training_keys = data.get_row_keys(training_rows)
    return FittedPool(pool, outputs, test_rows, cluster_ids, dependence_groups, training_keys)
