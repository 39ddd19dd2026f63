"""Dynamic classifier selection: learn where each classifier can be trusted."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from competent._version import __version__

if TYPE_CHECKING:
    from competent._estimators.classifier import DynamicClassifier
    from competent._estimators.explanations.explanation import Explanation
    from competent._estimators.monitor import Monitor
    from competent._estimators.regressor import DynamicRegressor
    from competent._estimators.results.decision import Decision
    from competent._estimators.results.estimate import Estimate
    from competent._estimators.selector import Selector
    from competent._persistence import load, save
    from competent._pool.remote.function import Remote
    from competent._utils.progress import show_progress
    from competent.evaluation import Bootstrap, Evaluation, compare, evaluate, evaluate_many
    from competent.methods import METHODS, REGRESSION_METHODS
    from competent.regions import Clusters, Neighbors

__all__ = [
    "METHODS",
    "REGRESSION_METHODS",
    "Bootstrap",
    "Clusters",
    "Decision",
    "DynamicClassifier",
    "DynamicRegressor",
    "Estimate",
    "Evaluation",
    "Explanation",
    "Monitor",
    "Neighbors",
    "Remote",
    "Selector",
    "__version__",
    "compare",
    "evaluate",
    "evaluate_many",
    "load",
    "save",
    "show_progress",
]

# Names load on first use, so that the command line starts without scikit-learn or Numba.
_MODULE_BY_NAME = {
    "Bootstrap": "evaluation",
    "Clusters": "regions",
    "Decision": "_estimators.results.decision",
    "DynamicClassifier": "_estimators.classifier",
    "DynamicRegressor": "_estimators.regressor",
    "Estimate": "_estimators.results.estimate",
    "Evaluation": "evaluation",
    "Explanation": "_estimators.explanations.explanation",
    "METHODS": "methods",
    "Monitor": "_estimators.monitor",
    "Neighbors": "regions",
    "REGRESSION_METHODS": "methods",
    "Remote": "_pool.remote.function",
    "Selector": "_estimators.selector",
    "compare": "evaluation",
    "evaluate": "evaluation",
    "evaluate_many": "evaluation",
    "load": "_persistence",
    "save": "_persistence",
    "show_progress": "_utils.progress",
}
_SUBMODULES = """auto classifiers competence compiling datasets diversity fusion goals plot regions
selection stats""".split()


def __getattr__(name: str) -> Any:
    if name in _SUBMODULES:
        return import_module(f"{__name__}.{name}")
    if name in _MODULE_BY_NAME:
        return getattr(import_module(f"{__name__}.{_MODULE_BY_NAME[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, *_SUBMODULES]
