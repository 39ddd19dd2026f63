"""``evaluate``: nested cross-validation of methods against the members and the baselines."""

from collections.abc import Mapping, Sequence
from typing import Any

from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin

from competent._data.tasks.base import TaskName
from competent._data.tasks.inference import resolve_task
from competent._data.tasks.scoring import Scorer
from competent._estimators.pool_model import PoolModel
from competent._pool.member_list import MemberList, name_members
from competent._utils.types import ClassWeight, CVSpec, Estimator, InputData, PoolSpec, Seed
from competent._utils.validation import check_choice
from competent.evaluation._classification import ClassificationEvaluation
from competent.evaluation._cross_validation.contenders import KSpec, MethodsSpec, build_contenders
from competent.evaluation._cross_validation.fold import Experiment
from competent.evaluation._cross_validation.runner import cross_validate
from competent.evaluation._cross_validation.strategies import (
    ClassificationStrategy,
    Metric,
    RegressionStrategy,
    Scoring,
    TaskStrategy,
)
from competent.evaluation._evaluation import Evaluation
from competent.evaluation._regression import RegressionEvaluation
from competent.goals import Goal

_IMPLEMENTATIONS: dict[TaskName, tuple[TaskStrategy, type[Evaluation]]] = {
    "classification": (ClassificationStrategy(), ClassificationEvaluation),
    "regression": (RegressionStrategy(), RegressionEvaluation),
}
_ROW_ARGUMENTS = ("sample_weight", "groups")  # have one value per row, so are printed by name


def evaluate(
    X: InputData,
    y: ArrayLike,
    estimators: PoolSpec = None,
    *,
    task: TaskName | None = None,
    methods: MethodsSpec | None = None,
    cv: CVSpec = 5,
    groups: ArrayLike | None = None,
    scoring: Scoring | Sequence[str | Scorer] = None,
    against: PoolSpec = None,
    k: KSpec = None,
    evidence_cv: CVSpec | None = None,
    sample_weight: ArrayLike | None = None,
    class_weight: ClassWeight = None,
    goal: Goal = None,
    tolerance: float | None = None,
    costs: Mapping[str, float] | None = None,
    space: Estimator | None = None,
    n_jobs: int | None = None,
    random_state: Seed = None,
) -> Evaluation:
    """Estimate how well the target can be predicted, and test whether selection helps.

    On each split, all methods share the fitted members and the neighbour search.

    Parameters
    ----------
    X : table or list of documents
        The features, as for ``DynamicClassifier.fit``.
    y : array of shape (n_rows,)
        The class labels or regression targets.
    estimators : list, ensemble, str or None
        The pool, as for ``DynamicClassifier``.
    task : {"classification", "regression"} or None
        With None, more than 20 distinct numbers imply regression, unless they enumerate classes
        from 0 or 1. Regression is scored by R² unless ``scoring`` is given, and has the members'
        mean as a baseline instead of their vote.
    methods : list of names, dict or None
        A dict maps a name to parameters, such as ``{"mine": {"method": "las", "fusion": "mean"}}``.
        The first method's errors, reliability and cost are analysed too. With None, only "auto" is
        tested, and some published methods are scored beside it.
    cv : int, splitter, iterable of splits or Bootstrap
        A number gives shuffled, stratified folds that do not split ``groups``.
    groups : array of shape (n_rows,), or None
        Rows of one group are held out together.
    scoring : str, scorer, list of them, or None
        Any scikit-learn scorer; accuracy, weighted by ``class_weight``, if None.
        "balanced_accuracy" also sets ``class_weight="balanced"``, unless that is given. For "f1"
        and the like, the positive class is 1 if labels are 0/1 or -1/1, else the rarer. Of a
        list, the first is tested and the others are only reported.
    against : estimator, list, dict or None
        External estimators, which do not join the pool. Each is fitted on the same splits and
        tested as a baseline is.
    k : int, "auto", list of int or None
        The neighbourhood size. A list evaluates every nearest-neighbour method at each size.
    evidence_cv : int, splitter or None
        The inner cross-validation: ``DynamicClassifier``'s ``cv`` on each training set. By default
        five folds, which are ordered in time if ``cv`` is.
    sample_weight : array of shape (n_rows,), or None
        The weight of each row, in both fitting and scoring.
    class_weight : "balanced", dict or None
        The misclassification cost of each class.
    goal : str, scorer, goal or None
        What the decision rule of every member, baseline and method optimizes; by default
        ``scoring``, if that uses only labels. Without ``scoring``, the score is recall under a
        precision constraint, precision under a recall constraint, or the negated cost.
    tolerance : float or None
        The accuracy that the methods, but not the baselines, may lose in order to save calls.
    costs : dict or None
        The cost per row, by member name.
    space : transformer or None
        Produces the features in which regions are defined.
    n_jobs : int or None
        The number of workers for fitting members, and of threads for everything else.
    random_state : int or None
        The seed of the folds, the methods and the members.

    Returns
    -------
    Evaluation

    References
    ----------
    Nadeau and Bengio (2003). Inference for the generalization error.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from competent import evaluate
    >>> result = evaluate(*load_wine(return_X_y=True), "fast", methods=["lao"], cv=3)
    >>> result.table.index.tolist()
    ['linear', 'bayes', 'tree', 'lao', 'single-best', 'majority', 'stacking', 'constant']
    """
    task = resolve_task(
        task, y, class_weight is not None or goal is not None or _has_classifier(estimators)
    )
    arguments = dict(locals())  # only the parameters so far; the report prints them
    check_choice("task", task, _IMPLEMENTATIONS)
    strategy, result_class = _IMPLEMENTATIONS[task]

    primary_scoring, *extra_scorings = _list_scorings(scoring)
    template = strategy.build_template(
        estimators,
        primary_scoring,
        class_weight,
        goal,
        costs=costs,
        space=space,
        n_jobs=n_jobs,
        random_state=random_state,
    )
    data = template._build_training_data(X, y, sample_weight, groups)
    metrics = [strategy.resolve_primary_metric(primary_scoring, template, data)]
    for number, extra_scoring in enumerate(extra_scorings, 2):
        name, scorer = strategy.resolve_extra_metric(extra_scoring, data)
        # Every callable is named "score", which is already a column of the table.
        metrics.append(Metric(f"{name} {number}" if callable(extra_scoring) else name, scorer))
    contenders = build_contenders(task, methods, k, tolerance, against)

    experiment = Experiment(strategy, template, data, contenders, metrics)
    folds, model = cross_validate(experiment, cv, evidence_cv)
    call, fit_command = _format_evaluate_call(arguments), _format_fit_call(model, arguments)
    return result_class(experiment, folds, model, call, fit_command)


def _has_classifier(estimators: PoolSpec) -> bool:
    members = [estimators]
    if isinstance(estimators, MemberList):
        members = [member for _, member in name_members(estimators)]
    return any(
        isinstance(member, ClassifierMixin) or hasattr(member, "predict_proba")
        for member in members
    )


def _list_scorings(scoring: Any) -> list[Scoring]:
    return list(scoring) if isinstance(scoring, list | tuple) and scoring else [scoring]


def _format_evaluate_call(arguments: dict[str, Any]) -> str:
    """Format the call as Python code, in which data are variables named after their parameter."""
    variable_names = list(_ROW_ARGUMENTS)
    if hasattr(arguments["cv"], "__iter__"):
        variable_names.append("cv")
    keywords = [
        f"{name}={name if name in variable_names else repr(value)}"
        for name, value in arguments.items()
        if value is not None and name not in ("X", "y")
    ]
    return f"competent.evaluate(X, y, {', '.join(keywords)})"


def _format_fit_call(model: PoolModel, arguments: dict[str, Any]) -> str:
    """Format the code that fits ``model`` on all rows. Its ``repr`` would be truncated if long."""
    defaults = type(model)().get_params(deep=False)
    keywords = [
        f"{name}={value!r}"
        for name, value in model.get_params(deep=False).items()
        if repr(value) != repr(defaults[name])
    ]
    fit_arguments = ["X", "y"]
    fit_arguments += [f"{name}={name}" for name in _ROW_ARGUMENTS if arguments[name] is not None]
    return (
        f"competent.{type(model).__name__}({', '.join(keywords)}).fit({', '.join(fit_arguments)})"
    )
