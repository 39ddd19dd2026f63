"""The names that ``members.skops`` may hold without ``trusted=``, by skops node kind.

The node kind decides what skops does with a name. A ``FunctionNode`` or ``TypeNode`` only resolves
it, an ``ObjectNode`` allocates an instance and sets its state, and most other kinds call it with
arguments from the file. So a name is allowed only in the kinds that skops writes for it.

A member can call any allowed function or type at prediction, with arguments from the file. Add one
only if it does no I/O and calls no method that an argument names. The tests in
``tests/persistence/test_allowlist.py`` exercise every entry.
"""

import sys
from functools import cache

import numpy as np


def _qualify_names(names_by_module: dict[str, str]) -> frozenset[str]:
    return frozenset(
        f"{module}.{name}" for module, names in names_by_module.items() for name in names.split()
    )


_NUMPY_SCALARS = (
    "bool bytes_ clongdouble complex64 complex128 datetime64 float16 float32 float64 int8 int16 "
    "int32 int64 longdouble longlong object_ str_ timedelta64 uint8 uint16 uint32 uint64 "
    "ulonglong void"
)
_VALUE_TYPES = _qualify_names(
    {
        "builtins": "frozenset range",
        "datetime": "date datetime time timedelta timezone",
        "decimal": "Decimal",
    }
)
_TYPES = _VALUE_TYPES | _qualify_names(
    {
        "builtins": "bool dict float int list object set str tuple",
        "numpy": f"dtype floating generic inexact integer number {_NUMPY_SCALARS}",
        "sklearn.model_selection._split": "KFold StratifiedKFold",  # held by repeated splitters
    }
)
_FUNCTIONS = _qualify_names(
    {
        "numpy": "max mean median min",
        "sklearn.feature_selection._mutual_info": "mutual_info_classif mutual_info_regression",
        "sklearn.feature_selection._univariate_selection": "chi2 f_classif f_oneway f_regression "
        "r_regression",
        "sklearn.metrics._classification": "accuracy_score balanced_accuracy_score "
        "brier_score_loss class_likelihood_ratios classification_report cohen_kappa_score "
        "confusion_matrix d2_brier_score d2_log_loss_score f1_score fbeta_score hamming_loss "
        "hinge_loss jaccard_score log_loss matthews_corrcoef multilabel_confusion_matrix "
        "precision_recall_fscore_support precision_score recall_score zero_one_loss",
        "sklearn.metrics._ranking": "auc average_precision_score confusion_matrix_at_thresholds "
        "coverage_error dcg_score det_curve label_ranking_average_precision_score "
        "label_ranking_loss ndcg_score precision_recall_curve roc_auc_score roc_curve "
        "top_k_accuracy_score",
        "sklearn.metrics._regression": "d2_absolute_error_score d2_pinball_score d2_tweedie_score "
        "explained_variance_score max_error mean_absolute_error mean_absolute_percentage_error "
        "mean_gamma_deviance mean_pinball_loss mean_poisson_deviance mean_squared_error "
        "mean_squared_log_error mean_tweedie_deviance median_absolute_error r2_score "
        "root_mean_squared_error root_mean_squared_log_error",
        "sklearn.metrics._scorer": "negative_likelihood_ratio positive_likelihood_ratio",
        "sklearn.metrics.cluster._supervised": "adjusted_mutual_info_score adjusted_rand_score "
        "completeness_score fowlkes_mallows_score homogeneity_score mutual_info_score "
        "normalized_mutual_info_score rand_score v_measure_score",
        "sklearn.utils.validation": "check_array",
    }
)
# What scikit-learn's estimators hold besides each other, and the experimental estimators.
_HELPER_CLASSES = _qualify_names(
    {
        "builtins": "object",
        "sklearn._loss.link": "HalfLogitLink IdentityLink Interval LogLink LogitLink "
        "MultinomialLogit",
        "sklearn._loss.loss": "AbsoluteError ExponentialLoss HalfBinomialLoss "
        "HalfBinomialLossArrayAPI HalfGammaLoss HalfMultinomialLoss HalfMultinomialLossArrayAPI "
        "HalfPoissonLoss HalfPoissonLossArrayAPI HalfSquaredError HalfTweedieLoss "
        "HalfTweedieLossIdentity HuberLoss PinballLoss",
        "sklearn.calibration": "_CalibratedClassifier _SigmoidCalibration _TemperatureScaling",
        "sklearn.compose._column_transformer": "make_column_selector",
        "sklearn.ensemble._hist_gradient_boosting.binning": "_BinMapper",
        "sklearn.ensemble._hist_gradient_boosting.predictor": "TreePredictor",
        "sklearn.gaussian_process._gpc": "_BinaryGaussianProcessClassifierLaplace",
        "sklearn.gaussian_process.kernels": "CompoundKernel ConstantKernel DotProduct "
        "ExpSineSquared Exponentiation Matern PairwiseKernel Product RBF RationalQuadratic Sum "
        "WhiteKernel",
        "sklearn.impute._iterative": "IterativeImputer",
        "sklearn.metrics._scorer": "_CurveScorer _MultimetricScorer _PassthroughScorer _Scorer",
        "sklearn.model_selection._search_successive_halving": "HalvingGridSearchCV "
        "HalvingRandomSearchCV _SubsampleMetaSplitter",
        "sklearn.model_selection._split": "GroupKFold GroupShuffleSplit KFold LeaveOneGroupOut "
        "LeaveOneOut LeavePGroupsOut LeavePOut PredefinedSplit RepeatedKFold "
        "RepeatedStratifiedKFold ShuffleSplit StratifiedGroupKFold StratifiedKFold "
        "StratifiedShuffleSplit TimeSeriesSplit _CVIterableWrapper",
        "sklearn.multiclass": "_ConstantPredictor",
        "sklearn.neural_network._stochastic_optimizers": "AdamOptimizer SGDOptimizer",
        "sklearn.utils._metadata_requests": "MetadataRequest MethodMetadataRequest",
    }
)
_DISTANCES = (
    "BrayCurtis Canberra Chebyshev Dice Euclidean Hamming Haversine Jaccard Kulsinski Mahalanobis "
    "Manhattan Matching Minkowski PyFunc RogersTanimoto RussellRao SEuclidean SokalMichener "
    "SokalSneath"
)
EXTENSION_CLASSES = _qualify_names(
    {
        "sklearn.metrics._dist_metrics": " ".join(
            f"{name}Distance{bits}" for name in _DISTANCES.split() for bits in (32, 64)
        ),
        "sklearn.neighbors._ball_tree": "BallTree",
        "sklearn.neighbors._kd_tree": "KDTree",
    }
)
"""Cython classes, whose state is a tuple and not a dict of attributes."""
_LOSSES = _qualify_names(
    {
        "sklearn._loss._loss": "CyAbsoluteError CyExponentialLoss CyHalfBinomialLoss "
        "CyHalfGammaLoss CyHalfMultinomialLoss CyHalfPoissonLoss CyHalfSquaredError "
        "CyHalfTweedieLoss CyHalfTweedieLossIdentity CyHuberLoss CyPinballLoss",
        "sklearn.linear_model._sgd_fast": "EpsilonInsensitive Hinge ModifiedHuber "
        "SquaredEpsilonInsensitive SquaredHinge",
    }
)
_SPARSE_TYPES = _qualify_names(
    {
        f"scipy.sparse._{layout}": f"{layout}_array {layout}_matrix"
        for layout in ("bsr", "coo", "csc", "csr", "dia")
    }
)
BUNCH = "sklearn.utils._bunch.Bunch"

NAMES_BY_NODE_KIND: dict[str, frozenset[str]] = {
    "BytearrayNode": frozenset({"builtins.bytearray"}),
    "BytesNode": frozenset({"builtins.bytes"}),
    "ConstructorFromReduceNode": _VALUE_TYPES,
    "DTypeNode": frozenset({"numpy.dtype"}),
    "DefaultDictNode": frozenset({"collections.defaultdict"}),
    "DictNode": frozenset(
        {"builtins.dict", "collections.Counter", "collections.OrderedDict", BUNCH}
    ),
    "FunctionNode": _FUNCTIONS,
    "JsonNode": frozenset({"builtins.str"}),
    "ListNode": frozenset({"builtins.list"}),
    "LossNode": _LOSSES,
    "MaskedArrayNode": frozenset({"numpy.ma.MaskedArray"}),
    "NdArrayNode": _qualify_names({"numpy": f"ndarray {_NUMPY_SCALARS}"}),
    "ObjectNode": _HELPER_CLASSES | EXTENSION_CLASSES,
    "PartialNode": frozenset({"functools.partial"}),
    "RandomGeneratorNode": frozenset({"numpy.random._generator.Generator"}),
    "RandomStateNode": frozenset({"numpy.random.mtrand.RandomState"}),
    "SetNode": frozenset({"builtins.set"}),
    "SliceNode": frozenset({"builtins.slice"}),
    "SparseMatrixNode": _SPARSE_TYPES,
    "TupleNode": frozenset({"builtins.tuple", "sklearn.impute._iterative._ImputerTriplet"}),
    "TypeNode": _TYPES,
}


def is_allowed(name: str, node_kind: str) -> bool:
    """Whether ``name`` is listed for ``node_kind``, or is a public estimator or a ufunc."""
    if name in NAMES_BY_NODE_KIND.get(node_kind, ()):
        return True
    if node_kind == "ObjectNode":
        return name in get_estimator_names()
    return node_kind == "FunctionNode" and _is_ufunc(name)


@cache
def get_estimator_names() -> frozenset[str]:
    """scikit-learn's own list, since the private module of an estimator varies by version."""
    from sklearn.utils import all_estimators

    names = (f"{cls.__module__}.{cls.__name__}" for _, cls in all_estimators())
    return frozenset(name for name in names if name.startswith("sklearn."))


def _is_ufunc(name: str) -> bool:
    """Look only in loaded modules, so that a name from the file causes no import."""
    import scipy.special  # noqa: F401

    module_name, _, attribute = name.rpartition(".")
    if module_name != "numpy" and not f"{module_name}.".startswith("scipy.special."):
        return False
    namespace = getattr(sys.modules.get(module_name), "__dict__", {})
    return isinstance(namespace.get(attribute), np.ufunc)
