"""The outer loop of the nested cross-validation. The inner one cross-fits the members."""

import warnings
from collections.abc import Iterable
from typing import Any

import numpy as np

from competent._estimators.pool_model import PoolModel
from competent._pool.bootstrap import Bootstrap
from competent._pool.splits import Split, is_time_ordered, make_splits
from competent._uncertainty.decision_rule import InfeasibleConstraintWarning
from competent._utils.progress import track_progress
from competent._utils.types import CVSpec
from competent.evaluation._cross_validation.fold import Experiment, FoldResult, FoldRunner

_INNER_FOLD_COUNT = 5  # the estimators' default


def cross_validate(
    experiment: Experiment, cv: CVSpec, evidence_cv: CVSpec | None
) -> tuple[list[FoldResult[Any]], PoolModel]:
    """Return the results of each split, and the first method as fitted on the last one.

    It sets the ``cv`` parameter of ``experiment.template``.
    """
    splits = _make_outer_splits(cv, experiment)
    experiment.template.set_params(
        cv=_choose_inner_cv(splits) if evidence_cv is None else evidence_cv
    )
    split_count = len(splits) if isinstance(splits, list) else None
    folds: list[FoldResult[Any]] = []
    for split in track_progress(splits, "Folds", split_count):
        # The summary reports an infeasible constraint once, for all splits.
        with warnings.catch_warnings(action="ignore", category=InfeasibleConstraintWarning):
            runner = FoldRunner(experiment, split)
            model = runner.models[0]
            if not folds:  # all splits use the same limits, so that their results can be pooled
                abstention_limits = experiment.strategy.choose_abstention_limits(model.ensemble_)
            fold = runner.score(abstention_limits)
            del runner  # frees the other methods before the next split is fitted
        folds = _select_common_members([*folds, fold])
        primary_scores = np.array([result.scores[0] for result in folds])
        if isinstance(cv, Bootstrap) and cv.is_precise(primary_scores):
            break
    return folds, model


def _make_outer_splits(cv: CVSpec, experiment: Experiment) -> Iterable[Split]:
    """Return a list, or for a ``Bootstrap`` an iterator that the caller stops."""
    data = experiment.data
    if isinstance(cv, str):
        raise ValueError(
            f"cv={cv!r} is not supported; pass a number of folds or a splitter, and wrap fitted "
            "members in FrozenEstimator."
        )
    if isinstance(cv, Bootstrap):
        strata = experiment.strategy.get_bootstrap_strata(data)
        return cv.split(data.table.source, strata, data.cluster_ids)
    splits = make_splits(cv, data)
    if len(splits) < 2:
        raise ValueError("cv gives one split; a test of the differences needs at least two.")
    return splits


def _choose_inner_cv(outer_splits: Iterable[Split]) -> CVSpec:
    """Return inner folds that are ordered in time if the outer ones are."""
    if isinstance(outer_splits, list) and is_time_ordered(outer_splits):
        from sklearn.model_selection import TimeSeriesSplit

        return TimeSeriesSplit(_INNER_FOLD_COUNT)
    return _INNER_FOLD_COUNT


def _select_common_members(folds: list[FoldResult[Any]]) -> list[FoldResult[Any]]:
    """Keep the members that every split has. A preset pool depends on its training rows."""
    common_names = [name for name in folds[0].member_names if name in folds[-1].member_names]
    return [
        fold if fold.member_names == common_names else fold.select_members(common_names)
        for fold in folds
    ]
