"""Stacking: a meta-model on the members' held-out outputs (Wolpert 1992, Breiman 1996)."""

from typing import Annotated, Any, Literal, Self

import numpy as np
from sklearn.base import clone

from competent._numerics.scores import blend_supports, normalize_rows
from competent._numerics.stacking import LogisticStacker, NonNegativeBlend, fit_on_supports
from competent._utils.array_specs import Dimensions, float_array, index_array, require
from competent._utils.types import Array, Estimator
from competent._utils.validation import check_choice
from competent.evidence import FOLD_COUNT, Evidence
from competent.fusion._trained import TrainedFusion
from competent.parts import Fusion, Queries, Region

# Round limits on the time of a fit.
_MAX_LINEAR_ROWS = 200_000
_MAX_ROWS_BY_CLASSIFIER = {"logistic": _MAX_LINEAR_ROWS, "neural": 50_000, "svm": 5_000}

_MAX_HIDDEN_UNITS = 100  # scikit-learn's default size
_MIN_ROWS_FOR_ADAM = 5000  # scikit-learn advises Adam from thousands of rows, and L-BFGS below


class Stacking(TrainedFusion, type_name="Stacking"):
    """A meta-classifier whose features are the members' supports.

    After a dynamic selection, the supports of the members that were not selected are imputed by
    the weighted mean of the others.

    Parameters
    ----------
    classifier : {"logistic", "neural", "svm"} or estimator
        The named ones are fitted on at most 200,000, 50,000 and 5,000 rows.

    References
    ----------
    Wolpert (1992). Stacked generalization.
    """

    # The order of the members in the features, so that the order of the pool has no effect.
    member_order_: Annotated[Array, index_array("members", upper_bound="members")]
    model_: LogisticStacker | Any

    def __init__(
        self, classifier: Literal["logistic", "neural", "svm"] | Estimator = "logistic"
    ) -> None:
        self.classifier = classifier

    def _fit_rule(self, evidence: Evidence) -> None:
        self.member_order_ = evidence.member_order
        if isinstance(self.classifier, str):
            check_choice("classifier", self.classifier, _MAX_ROWS_BY_CLASSIFIER)
            evidence = evidence.bounded(_MAX_ROWS_BY_CLASSIFIER[self.classifier])
        supports = evidence.outputs.supports.take(self.member_order_, axis=1)
        y = np.searchsorted(self.present_classes_, evidence.y)
        # Unlike scikit-learn's classifiers, LogisticStacker accepts a single class.
        if self.classifier == "logistic" or len(self.present_classes_) == 1:
            self.model_ = LogisticStacker(supports, y, evidence.weights)
        else:
            self.model_ = self._make_classifier(evidence, y)
            fit_on_supports(self.model_, supports, y, evidence.weights)

    def _make_classifier(self, evidence: Evidence, y: Array) -> Estimator:
        if self.classifier == "neural":
            return _make_network(evidence)
        if self.classifier == "svm":
            return _make_calibrated_svm(y)
        return clone(self.classifier)

    def _score_present_classes(self, weights: Array, queries: Queries) -> Array:
        is_selected = weights > 0
        supports = queries.outputs.get_supports(is_selected)
        if not is_selected.all():
            mean_supports = blend_supports(normalize_rows(weights), supports)
            supports = np.where(is_selected[:, :, None], supports, mean_supports[:, None])
        features = supports.take(self.member_order_, axis=1).reshape(len(weights), -1)
        return self.model_.predict_proba(features)

    def _validate_state(self, dimensions: Dimensions) -> None:
        super()._validate_state(dimensions)
        require(
            hasattr(self.model_, "predict_proba"),
            f"`model_` must have `predict_proba`; got {type(self.model_).__name__}",
        )
        class_count = len(getattr(self.model_, "classes_", self.present_classes_))
        require(
            class_count == len(self.present_classes_),
            f"`model_` must have {len(self.present_classes_)} classes; got {class_count}",
        )
        if isinstance(self.model_, LogisticStacker) and "classes" in dimensions:
            expected_count = len(self.member_order_) * dimensions["classes"]
            feature_count = len(self.model_.coefficients)
            require(
                feature_count == expected_count,
                f"`model_` must have {expected_count} features; got {feature_count}",
            )


class LinearStacking(Fusion, type_name="LinearStacking"):
    """For regression: the non-negative least-squares blend of the members.

    After a dynamic selection, the predictions of the members that were not selected are imputed by
    the weighted mean of the others.

    Attributes
    ----------
    weights_ : array of shape (n_members,)
        Each member's weight.

    References
    ----------
    Breiman (1996). Stacked regressions.
    """

    weights_: Annotated[Array, float_array("members", min_value=0)]
    intercept_: float

    def fit(self, evidence: Evidence, region: Region | None = None) -> Self:
        if evidence.task.is_classification:
            raise ValueError(
                "LinearStacking needs a regression target. For classification, use Stacking."
            )
        sample = evidence.bounded(_MAX_LINEAR_ROWS)
        blend = NonNegativeBlend(sample.outputs.supports, sample.y, sample.weights)
        self.weights_, self.intercept_ = blend.coefficients, blend.intercept
        return self

    def fuse(self, weights: Array, queries: Queries) -> Array:
        predictions = queries.outputs.get_supports(weights > 0)
        return blend_supports(self._compute_coefficients(weights), predictions) + self.intercept_

    def member_shares(self, voters: Array, queries: Queries) -> Array:
        return normalize_rows(self._compute_coefficients(voters))

    def _compute_coefficients(self, selection_weights: Array) -> Array:
        """Return each query's ``weights_``, with those of unselected members redistributed."""
        is_selected = selection_weights > 0
        unselected_totals = np.einsum("nj,j->n", ~is_selected, self.weights_)
        redistributed = unselected_totals[:, None] * normalize_rows(selection_weights)
        return is_selected * self.weights_ + redistributed


def _make_network(evidence: Evidence) -> Estimator:
    from sklearn.neural_network import MLPClassifier

    unit_count = min(2 * evidence.n_members * evidence.n_classes, _MAX_HIDDEN_UNITS)
    solver = "lbfgs" if len(evidence) < _MIN_ROWS_FOR_ADAM else "adam"
    return MLPClassifier((unit_count,), alpha=1.0, solver=solver, random_state=evidence.seed)


def _make_calibrated_svm(y: Array) -> Estimator:
    from sklearn.calibration import CalibratedClassifierCV
    from sklearn.model_selection import StratifiedKFold
    from sklearn.svm import SVC

    fold_count = min(FOLD_COUNT, int(np.bincount(y).min()))
    all_rows = np.arange(len(y))
    # A class with one row cannot be held out, so then the calibration uses the training rows.
    cv = StratifiedKFold(fold_count) if fold_count > 1 else [(all_rows, all_rows)]
    return CalibratedClassifierCV(SVC(), cv=cv, ensemble=False)
