"""The preset pools. Each is a list of learners, which share one ``FeatureEncoder``."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import LogisticRegression, Ridge, RidgeClassifier
from sklearn.naive_bayes import BernoulliNB, GaussianNB
from sklearn.tree import DecisionTreeClassifier

from competent._data.schema import Schema
from competent._data.tasks.base import Task
from competent._pool.learners.base import Problem
from competent._pool.learners.boosting import Boosting
from competent._pool.learners.estimator import EstimatorLearner, SparseForestRegressor
from competent._pool.learners.forest import RandomizedTrees
from competent._pool.learners.linear import LinearSVM
from competent._pool.learners.portfolio import (
    CLASSIFICATION_LEARNERS,
    REGRESSION_LEARNERS,
    NamedLearners,
    Portfolio,
    select_portfolio,
)
from competent._utils.validation import check_choice
from competent.classifiers import paper_a_pool

_LOGISTIC = LogisticRegression(max_iter=500, tol=1e-3)


@dataclass(frozen=True)
class Preset:
    """How a pool chooses its learners.

    Attributes
    ----------
    reinterprets_columns : bool
        Whether the encoder looks for integer codes, and for names to encode as text.
    allows_pruning : bool
        Whether ``fit`` drops the members that the method gives no weight.
    """

    select_learners: Callable[[Problem], Portfolio]
    reinterprets_columns: bool = True
    allows_pruning: bool = True


def get_preset(name: str, task: Task, schema: Schema) -> Preset:
    """Return the preset that ``name`` means for this task and input."""
    presets, sparse_preset = (
        (_CLASSIFICATION_PRESETS, _SPARSE_CLASSIFICATION_PRESET)
        if task.is_classification
        else (_REGRESSION_PRESETS, _SPARSE_REGRESSION_PRESET)
    )
    check_choice("pool", name, list(presets))
    if schema.is_sparse:
        return sparse_preset
    if not schema.is_table:
        raise ValueError(
            "The preset pools take tables and lists of text. Make records a table with "
            "pd.DataFrame; for other input, pass your own members."
        )
    return presets[name if schema.has_distance_features else "default"]


def allows_pruning(preset_name: str, task: Task, schema: Schema) -> bool:
    """Return whether ``fit`` may drop the preset's members that the method gives no weight."""
    return get_preset(preset_name, task, schema).allows_pruning


def _select_fast(problem: Problem) -> Portfolio:
    min_samples_leaf = int(np.clip(problem.row_count // 100, 2, 50))
    tree = DecisionTreeClassifier(min_samples_leaf=min_samples_leaf)
    learners: NamedLearners = {
        "linear": EstimatorLearner(_LOGISTIC),
        "bayes": EstimatorLearner(GaussianNB(var_smoothing=1e-3)),
        "tree": EstimatorLearner(tree, "trees"),
    }
    return _add_text_learner(learners, problem)


def _select_trees(problem: Problem) -> Portfolio:
    learners: NamedLearners = {
        # With no fraction, a split considers the square root of the features.
        "forest": RandomizedTrees(bootstrap=True, feature_fraction=0),
        "extra-trees": RandomizedTrees(feature_fraction=0),
        "boosting": Boosting(
            leaf_count=31 if problem.row_count > 2000 else 8,
            feature_fraction=0.5,
            learning_rate=0.1,
            max_round_count=150 if problem.output_count <= 3 else 60,
        ),
    }
    return _add_text_learner(learners, problem)


def _select_paper_a(problem: Problem) -> Portfolio:
    learners: NamedLearners = {name: EstimatorLearner(member) for name, member in paper_a_pool()}
    return _add_text_learner(learners, problem)


def _add_text_learner(learners: NamedLearners, problem: Problem) -> Portfolio:
    if problem.encoder.schema.text_columns:
        learners = learners | {"words": LinearSVM()}
    return Portfolio(core=learners, extra={})


def _list_learners(learners: NamedLearners) -> Callable[[Problem], Portfolio]:
    """Return a selection that does not depend on the problem."""
    return lambda problem: Portfolio(core=learners, extra={})


_CLASSIFICATION_PRESETS = {
    "default": Preset(partial(select_portfolio, CLASSIFICATION_LEARNERS)),
    "fast": Preset(_select_fast, reinterprets_columns=False, allows_pruning=False),
    "trees": Preset(_select_trees, reinterprets_columns=False, allows_pruning=False),
    "paper-a": Preset(_select_paper_a, reinterprets_columns=False, allows_pruning=False),
}
_REGRESSION_PRESETS = {
    "default": Preset(partial(select_portfolio, REGRESSION_LEARNERS)),
    "fast": Preset(
        _list_learners(
            {
                "linear": REGRESSION_LEARNERS["straight-linear"],
                "forest": RandomizedTrees(tree_count=20, feature_fraction=0.7),
            }
        )
    ),
    "trees": Preset(
        _list_learners(
            {
                "forest": RandomizedTrees(bootstrap=True),
                "extra-trees": REGRESSION_LEARNERS["forest"],
                "boosting": REGRESSION_LEARNERS["boosting"],
            }
        )
    ),
}
_SPARSE_CLASSIFICATION_PRESET = Preset(
    _list_learners(
        {
            "linear": EstimatorLearner(_LOGISTIC, "max_abs"),
            "ridge": EstimatorLearner(RidgeClassifier(), "max_abs"),
            "bayes": EstimatorLearner(BernoulliNB(alpha=0.1), "max_abs"),
        }
    ),
    allows_pruning=False,
)
_SPARSE_REGRESSION_PRESET = Preset(
    _list_learners(
        {
            "linear": EstimatorLearner(Ridge(), "max_abs"),
            "stiff-linear": EstimatorLearner(Ridge(alpha=30), "max_abs"),
            "forest": SparseForestRegressor(
                RandomForestRegressor(50, max_features="sqrt", min_samples_leaf=2), "max_abs"
            ),
        }
    ),
    allows_pruning=False,
)

PRESET_NAMES = list(_CLASSIFICATION_PRESETS)
