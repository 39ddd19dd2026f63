"""The learners of the default pool, the most useful first.

The hyperparameters were chosen on the design sets of the ``default-pool`` and
``regression`` benchmarks. A learner's name seeds it, so renaming one changes its member.
"""

from dataclasses import replace
from typing import NamedTuple

from competent._pool.learners.base import Learner, Problem
from competent._pool.learners.boosting import Boosting
from competent._pool.learners.forest import RandomizedTrees
from competent._pool.learners.kernel_ridge import KernelRidge
from competent._pool.learners.linear import LinearSVM, Logistic, RidgeRegression, SparseNaiveBayes
from competent._pool.learners.log_target import LogTarget
from competent._pool.learners.network import Network

type NamedLearners = dict[str, Learner]

_MIN_NUMBERS_PER_TEXT = 5  # with fewer numeric features for each text column, text dominates
_MAX_CLASSES_FOR_SECOND_BOOSTER = 10


class Portfolio(NamedTuple):
    """The ``core`` learners are always tried, and the ``extra`` ones use spare time of a limit."""

    core: NamedLearners
    extra: NamedLearners


_TEXT_NETWORK = Network((128,), learning_rate=0.004, weight_decay=0.02, dropout=0.3)

CLASSIFICATION_LEARNERS: NamedLearners = {
    "linear": Logistic(),
    "svm": LinearSVM(),
    "boosting": Boosting(leaf_count=12, feature_fraction=0.4, uses_pca=True),
    "network": Network(),
    "bayes": SparseNaiveBayes(),
    "forest": RandomizedTrees(),
    "kernel": KernelRidge(),
    "smooth-boosting": Boosting(leaf_count=24, feature_fraction=0.8, extra_trees=True),
}

REGRESSION_LEARNERS: NamedLearners = {
    "linear": RidgeRegression(),
    "straight-linear": RidgeRegression("unclipped"),
    "smooth-boosting": Boosting(24, 0.8, extra_trees=True, uses_pca=True, iteration_scale=2),
    "network": Network(weight_decay=0.02, dropout=0.05, iteration_scale=4),
    "boosting": Boosting(16, 0.5, learning_rate=0.05, iteration_scale=2),
    "forest": RandomizedTrees(feature_fraction=0.7),
    "kernel": KernelRidge(),
    "shallow-boosting": Boosting(6, 0.5, uses_pca=True, learning_rate=0.06, iteration_scale=3),
    "log-network": LogTarget(Network(weight_decay=0.02, dropout=0.0, iteration_scale=2)),
}

_EXTRA_LEARNERS: NamedLearners = {
    "wide-network": Network((256, 128), learning_rate=0.004, weight_decay=0.02),
    "plain-boosting": Boosting(8, 0.5, learning_rate=0.05),
    "gaussian-kernel": KernelRidge(relative_bandwidth=0.8, penalty=0.1, is_gaussian=True),
    "turned-forest": RandomizedTrees(tree_count=200, uses_pca=True),
    "deep-boosting": Boosting(63, 0.5, extra_trees=True, uses_pca=True, learning_rate=0.04),
    "shallow-network": replace(_TEXT_NETWORK, hidden_widths=(256,), dropout=0.5),
    "random-forest": RandomizedTrees(bootstrap=True),
    "near-kernel": KernelRidge(relative_bandwidth=0.5, penalty=0.1),
    "deep-network": Network((256, 256, 128), learning_rate=0.003, weight_decay=0.03, dropout=0.05),
    "slow-boosting": Boosting(31, 0.25, uses_pca=True, learning_rate=0.03),
}


def select_portfolio(learners: NamedLearners, problem: Problem) -> Portfolio:
    """Adapt a task's ``learners`` and the extra ones to ``problem``, dropping the inapplicable."""
    core, extra = dict(learners), dict(_EXTRA_LEARNERS)
    encoder = problem.encoder
    if encoder.widths["dense"] < _MIN_NUMBERS_PER_TEXT * len(encoder.text_encoders):
        core["network"] = _TEXT_NETWORK
    if problem.output_count > _MAX_CLASSES_FOR_SECOND_BOOSTER:
        extra = {"smooth-boosting": core.pop("smooth-boosting")} | extra
    return Portfolio(_select_applicable(core, problem), _select_applicable(extra, problem))


def _select_applicable(learners: NamedLearners, problem: Problem) -> NamedLearners:
    return {name: learner for name, learner in learners.items() if learner.is_applicable(problem)}
