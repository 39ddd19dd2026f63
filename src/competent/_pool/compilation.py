"""Compilation of a pool: convert each member, verify it against its estimator, and time it.

A member whose graph differs from its estimator on any probe is not compiled, and its
``fallback_reason`` says why. Compilation never makes ``fit`` fail.
"""

import warnings
from dataclasses import replace
from time import perf_counter

import numpy as np

from competent._data.containers import get_dtypes
from competent._data.outputs import Outputs
from competent._data.table import Table
from competent._data.tasks.base import MemberOutput, Task
from competent._inference.converters.columns import NotCompilable, TracedColumns
from competent._inference.converters.meta_estimators import Conversion, convert_member
from competent._inference.graph import (
    InferenceGraph,
    Operation,
    SubgraphMerger,
    UnsupportedInputError,
)
from competent._numerics.scores import normalize_with_ties
from competent._pool.member import Member
from competent._pool.pool import Pool
from competent._pool.preset_member import PresetMember
from competent._pool.probes import EquivalenceProbes
from competent._utils.serializable import StateValidator
from competent._utils.types import Array, require_not_none

# These three bound the time of compilation, and were not tuned.
_SAMPLE_ROWS = 256  # on which members are verified and timed
_TRACED_ROWS = 8  # from which converters read shapes and dtypes
_PARTIAL_SAMPLE_STEP = 4  # a member with steps in Python is verified on every fourth sample row

_TOLERANCE = 1e-6
_FLOAT32_TOLERANCE = 1e-5  # on float32 input, the estimator's own rounding exceeds _TOLERANCE
_MAGNITUDE_SHARE = 1e-8  # rounding grows with a prediction's magnitude, not the target's scale
_FLOAT32_ULPS = 3  # XGBoost computes its inverse link in up to three float32 operations


def compile_pool(members: list[Member], task: Task, table: Table, microseconds: Array) -> Pool:
    """Return the pool of ``members``, compiled where possible and verified on rows of ``table``.

    ``microseconds`` holds each member's time for a row, and is updated for the compiled ones.
    """
    is_batched = np.zeros(len(members), bool)
    pool = Pool(members, task, table.schema, is_batched, microseconds, microseconds)
    sample = table.take(slice(None, None, 1 + table.row_count // _SAMPLE_ROWS))
    if table.schema.is_all_numeric and not table.schema.is_sparse:
        pool = _batch_members(pool, sample, microseconds)
    indices = [index for index in pool.unbatched_members if index not in pool.remote_members]
    _compile_members(pool, indices, EquivalenceProbes(table, sample), microseconds)
    return pool


def _compile_members(
    pool: Pool, member_indices: list[int], probes: EquivalenceProbes, microseconds: Array
) -> None:
    """Set the ``operation`` and the ``fallback_reason`` of these members."""
    merger, sample = SubgraphMerger(), probes.sample
    for index in member_indices:
        member = pool.members[index]
        try:
            operation, member.fallback_reason = _convert_and_verify(member, pool.task, probes)
        except NotCompilable as reason:
            member.fallback_reason = str(reason)
            continue
        except Exception as error:  # compilation is an optimization, so it must not stop a fit
            member.fallback_reason = f"converting it failed: {type(error).__name__}: {error}"
            continue
        member.operation = merger.merge(operation)
        start = perf_counter()
        member.run_compiled(_without_cached_results(sample), sample.row_count)
        microseconds[index] = (perf_counter() - start) * 1e6 / sample.row_count


def _without_cached_results(table: Table) -> Table:
    return table.take(slice(None))


def _convert_and_verify(member: Member, task: Task, probes: EquivalenceProbes) -> Conversion:
    """Return the member's graph, or raise ``NotCompilable``."""
    if isinstance(member.estimator, PresetMember):
        member.estimator.compute_outputs(probes.sample)  # loads its kernels before it is timed
        return Conversion(member.estimator.graph)
    if member.classes is None and task.is_classification:
        raise NotCompilable("it has no classes_ attribute")
    conversion = _convert(member, probes)

    if conversion.fallback_reason:  # its Python steps may be slow, or fail on synthetic rows
        observed, synthetic = probes.sample.take(slice(None, None, _PARTIAL_SAMPLE_STEP)), []
    else:
        observed, synthetic = probes.observed, probes.synthetic
    expected = member.call_estimator(observed, task, probe=True)
    if member.has_custom_threshold:
        raise NotCompilable("its predicted labels are not the argmax of its probabilities")
    _verify(conversion.operation, task, observed, expected)
    for table in synthetic:
        try:
            with warnings.catch_warnings(action="ignore"):
                expected = member.call_estimator(table, task)
        except Exception:  # it need not accept synthetic rows
            continue
        _verify(conversion.operation, task, table, expected)
    return conversion


def _convert(member: Member, probes: EquivalenceProbes) -> Conversion:
    """Convert ``member`` and check its output width, but not its values."""
    rows = probes.sample.take(slice(_TRACED_ROWS))
    columns = TracedColumns.from_table(rows, probes.observed)
    if member.feature_indices is not None:
        columns = columns.select(member.feature_indices)
    with warnings.catch_warnings(action="ignore"):
        X = member.prepare_input(rows)
        columns = replace(columns, sample=X.source if isinstance(X, Table) else X)
        conversion = convert_member(member.estimator, columns)
    operation = conversion.operation
    StateValidator().validate(operation, {}, True)
    if operation.width != member.output_count or operation._is_sparse:
        raise NotCompilable(
            f"its converter must give {member.output_count} dense columns, one for each output; "
            f"got {operation.width}"
        )
    return conversion


def _verify(operation: Operation, task: Task, table: Table, expected: MemberOutput) -> None:
    """Raise ``NotCompilable`` unless ``operation`` gives ``expected`` on ``table``."""
    try:
        actual = InferenceGraph.from_operation(operation).predict(_without_cached_results(table))
    except UnsupportedInputError:
        raise NotCompilable("its compiled form rejects rows that the estimator accepts") from None
    if expected.classes is None:
        error = _measure_regression_error(actual, expected, task.target_scale)
    else:
        error = _measure_probability_error(actual, expected)
    if not error <= _get_tolerance(table):  # also if it is NaN
        raise NotCompilable(f"its compiled form differs from the estimator by {error:.2g}")


def _measure_regression_error(actual: Array, expected: MemberOutput, target_scale: float) -> float:
    """Return the largest difference beyond rounding, relative to the target's scale."""
    predictions = require_not_none(expected.labels).reshape(-1, 1)
    differences = abs(actual - predictions)
    if predictions.dtype == np.float32:
        differences -= _FLOAT32_ULPS * np.spacing(abs(predictions))
    return float((differences / (target_scale + _MAGNITUDE_SHARE * abs(predictions))).max())


def _measure_probability_error(actual: Array, expected: MemberOutput) -> float:
    if expected.probabilities is None:
        probabilities = require_not_none(expected.labels)[:, None] == expected.classes
    else:
        probabilities = normalize_with_ties(expected.probabilities)
    return float(abs(normalize_with_ties(actual) - probabilities).max())


def _get_tolerance(table: Table) -> float:
    has_float32 = any(dtype == np.float32 for dtype in get_dtypes(table.source))
    return _FLOAT32_TOLERANCE if has_float32 else _TOLERANCE


def _batch_members(pool: Pool, sample: Table, microseconds: Array) -> Pool:
    """Return ``pool`` with every member batched that can be, and then agrees with its estimator."""
    is_candidate = np.array([_can_batch(member, pool) for member in pool.members])
    expected = _call_estimators(pool, np.flatnonzero(is_candidate).tolist(), sample)
    batched_pool = replace(pool, is_batched=is_candidate)
    actual = Outputs(sample.row_count, len(pool.members), pool.task.output_count, None)
    for batch in batched_pool.batches:
        batch.fill(sample.dense_values, actual, None, True)  # loads the kernel before it is timed
        start = perf_counter()
        batch.fill(sample.dense_values, actual, None, True)
        batch_microseconds = (perf_counter() - start) * 1e6 / sample.row_count
        cost_shares = batch.relative_costs / batch.relative_costs.sum()
        microseconds[batch.member_indices] = batch_microseconds * cost_shares
    is_close = abs(actual.supports - expected.supports) <= _get_tolerance(sample)
    is_equivalent = is_close.all(axis=(0, 2))
    if is_equivalent.all():
        return batched_pool
    return replace(pool, is_batched=is_candidate & is_equivalent)


def _can_batch(member: Member, pool: Pool) -> bool:
    if member.has_custom_threshold:
        return False
    return member.convert_for_batching(pool.schema.column_count) is not None


def _call_estimators(pool: Pool, member_indices: list[int], sample: Table) -> Outputs:
    """Return outputs on ``sample`` in which these members have been called, and no others."""
    rows = np.arange(sample.row_count)
    outputs = Outputs(len(rows), len(pool.members), pool.task.output_count, None)
    with np.errstate(over="ignore"):
        float32_values = sample.dense_values.astype(np.float32)
    for index in member_indices:
        # The first member validates the input, so that later trees can skip that slow step.
        is_first = index == member_indices[0]
        output = None if is_first else _call_tree_unchecked(pool.members[index], float32_values)
        if output is None:
            pool.call_member(index, sample, rows, outputs)
        else:
            pool.task.record_output(outputs, index, rows, output)
    return outputs


def _call_tree_unchecked(member: Member, values: Array) -> MemberOutput | None:
    """Return a decision tree's output without input validation; None if that is needed."""
    tree = member.model
    if not hasattr(tree, "tree_") or hasattr(tree, "feature_names_in_"):
        return None
    if member.feature_indices is not None:
        values = values[:, member.feature_indices]
    if tree.n_features_in_ != values.shape[1]:
        return None
    if member.classes is None:
        return MemberOutput(None, tree.predict(values, check_input=False))
    return MemberOutput(tree.predict_proba(values, check_input=False), None, member.classes)
