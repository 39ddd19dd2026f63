"""The methods and baselines that ``evaluate`` compares, as parameters of an estimator."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from competent._data.tasks.base import TaskName
from competent._method.assembly import build_method_spec
from competent._pool.member_list import MemberList, name_members
from competent._utils.types import Estimator, PoolSpec
from competent._utils.validation import check_choice
from competent.methods import PART_NAMES
from competent.regions import Neighbors

type Params = dict[str, Any]
type MethodsSpec = str | Sequence[str] | Mapping[str, Mapping[str, Any]]
type KSpec = int | Literal["auto"] | Iterable[int] | None

SINGLE_BEST = "single-best"
"""The baseline that uses only the member with the best score on the training rows."""
CONSTANT = "constant"
"""The baseline that predicts the same value for every row."""

_DEFAULT_METHODS = {
    "classification": ["auto", "lao", "lca", "las", "cs", "cwm"],
    "regression": ["auto", "ds", "dws", "cs"],
}
_ENSEMBLE_BASELINES = {
    "classification": {"majority": "a vote", "stacking": "stacking"},
    "regression": {"mean": "the mean", "stacking": "stacking"},
}


class SweepPoint(NamedTuple):
    """One method at one neighbourhood size."""

    method: str
    k: int


@dataclass(frozen=True)
class Contenders:
    """Everything that is scored besides the pool's members, by name.

    Attributes
    ----------
    model_params : dict
        The estimator parameters of each method and baseline that is fitted on the shared pool.
    methods : list of str
        The names in ``model_params`` that are not baselines.
    tested_methods : list of str
        The methods that are tested against the baselines.
    ensemble_baselines : dict
        The baselines that combine all members, each with its description in the verdict.
    external_estimators : dict
        The estimators of ``against``, which are fitted separately.
    k_sweep : dict
        The methods that come from a list of values of ``k``.
    """

    model_params: dict[str, Params]
    methods: list[str]
    tested_methods: list[str]
    ensemble_baselines: dict[str, str]
    external_estimators: dict[str, Estimator]
    k_sweep: dict[str, SweepPoint]

    @property
    def names(self) -> list[str]:
        """All names, in the order of the result columns that follow the members'."""
        return [*self.model_params, *self.external_estimators, CONSTANT]

    @property
    def reference_names(self) -> list[str]:
        """The contenders that each tested method is compared with."""
        return [SINGLE_BEST, *self.ensemble_baselines, *self.external_estimators, CONSTANT]

    def get_kind(self, name: str) -> str:
        """Return the ``kind`` of a row of ``Evaluation.table``."""
        if name in self.methods:
            return "method"
        if name in self.external_estimators:
            return "outside"
        return "baseline" if name in self.reference_names else "member"


def build_contenders(
    task: TaskName,
    methods: MethodsSpec | None,
    k: KSpec,
    tolerance: float | None,
    against: PoolSpec,
) -> Contenders:
    """Resolve these arguments of ``evaluate``, and validate them before anything is fitted."""
    ensemble_baselines = _ENSEMBLE_BASELINES[task]
    baseline_params = {name: {"method": name} for name in [SINGLE_BEST, *ensemble_baselines]}
    method_params = _parse_methods(_DEFAULT_METHODS[task] if methods is None else methods)
    method_params, k_sweep = _apply_k(method_params, k, task)
    # `tolerance` applies only to the methods, so a baseline overrides a method of its name.
    model_params = {
        name: {"tolerance": tolerance} | params for name, params in method_params.items()
    } | baseline_params
    method_names = [name for name in model_params if name not in baseline_params]
    return Contenders(
        model_params=model_params,
        methods=method_names,
        # Each tested method makes Holm's correction stricter, so by default only "auto" is tested.
        tested_methods=method_names[:1] if methods is None else method_names,
        ensemble_baselines=ensemble_baselines,
        external_estimators=_parse_external_estimators(against, {*model_params, CONSTANT}),
        k_sweep=k_sweep,
    )


def _parse_methods(methods: MethodsSpec) -> dict[str, Params]:
    if isinstance(methods, str):
        methods = [methods]
    if not isinstance(methods, Mapping):
        methods = {name: {"method": name} for name in methods}
    if not methods:
        raise ValueError("methods is empty; name at least one, or pass None.")
    for params in methods.values():
        for param_name in params:
            check_choice("setting", param_name, ["method", "k", "tolerance", *PART_NAMES])
    return {name: {"method": "auto", **params} for name, params in methods.items()}


def _apply_k(
    method_params: dict[str, Params], k: KSpec, task: TaskName
) -> tuple[dict[str, Params], dict[str, SweepPoint]]:
    """Set ``k`` on the nearest-neighbour methods that have none; a list gives one method each."""
    affected_names = [
        name
        for name, params in method_params.items()
        if _uses_neighbors(params, task) and "k" not in params
    ]
    if k is None:
        return method_params, {}
    if not affected_names:
        raise ValueError(
            f"k={k!r} has no effect, since none of the methods uses neighbours without setting "
            "its own k; omit k, or add a method such as 'lao'."
        )
    sizes = list(k) if isinstance(k, Iterable) and not isinstance(k, str) else None
    expanded_params, k_sweep = {}, {}
    for name, params in method_params.items():
        if name not in affected_names:
            expanded_params[name] = params
        elif sizes is None:
            expanded_params[name] = params | {"k": k}
        else:
            for size in sizes:
                expanded_params[f"{name} k={size}"] = params | {"k": size}
                k_sweep[f"{name} k={size}"] = SweepPoint(name, size)
    return expanded_params, k_sweep


def _uses_neighbors(params: Params, task: TaskName) -> bool:
    """Return whether the method's region is ``Neighbors``. Invalid parameters raise."""
    spec_params = {name: value for name, value in params.items() if name != "tolerance"}
    return isinstance(build_method_spec(task=task, **spec_params).region, Neighbors)


def _parse_external_estimators(against: PoolSpec, taken_names: set[str]) -> dict[str, Estimator]:
    if against is None:
        return {}
    estimators = dict(name_members(against if isinstance(against, MemberList) else [against]))
    if conflicts := taken_names & set(estimators):
        raise ValueError(
            f"against has the name {min(conflicts)!r}, which is taken by a method or a baseline; "
            "pass a dict with other names."
        )
    return estimators
