"""Building a method spec: a named method's unfitted parts, with the user's replacements."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from sklearn.base import clone

from competent._data.tasks.base import TaskName
from competent._data.tasks.inference import check_is_regression
from competent._method.function_parts import (
    AnswerFunction,
    CompetenceFunction,
    FunctionPart,
    FusionFunction,
    RegionFunction,
    SelectionFunction,
)
from competent._utils.types import require_not_none
from competent._utils.validation import check_choice
from competent.auto import Blend, Static
from competent.competence import GlobalAccuracy
from competent.methods import METHODS, REGRESSION_METHODS, Method, get_methods
from competent.parts import Competence, Fusion, GlobalAnswer, Part, Parts, Region, Selection
from competent.selection import Best


class _PartTypes(NamedTuple):
    base_class: type[Part]
    function_adapter: type[FunctionPart]


_PART_TYPES = {
    "region": _PartTypes(Region, RegionFunction),
    "competence": _PartTypes(Competence, CompetenceFunction),
    "selection": _PartTypes(Selection, SelectionFunction),
    "fusion": _PartTypes(Fusion, FusionFunction),
    "global_answer": _PartTypes(GlobalAnswer, AnswerFunction),
}


def build_method_spec(
    method: str,
    k: int | str | None = None,
    task: TaskName = "classification",
    **part_arguments: object,
) -> Parts:
    """Return unfitted clones of the parts of ``method``, with some of them replaced.

    ``part_arguments`` are the estimator's ``region``, ``competence``, ``selection``, ``fusion``
    and ``global_answer``: each None, a part, a function or a method's name. An argument that
    would have no effect raises ValueError.
    """
    _check_method_name(method, task)
    methods = get_methods(task)
    default_parts = methods[method].parts
    user_parts = {
        part_name: _convert_to_part(part_name, argument, methods)
        for part_name, argument in part_arguments.items()
        if argument is not None
    }

    merged_parts = dict(default_parts)
    for part_name, part in user_parts.items():
        merged_parts[part_name] = part._inherit_defaults(default_parts.get(part_name))
    merged_parts.pop("global_answer", None)  # it depends on the other parts, so it is set last
    parts = Parts(**{part_name: clone(part) for part_name, part in merged_parts.items()})

    _check_parts_are_used(method, parts, default_parts, user_parts)
    is_dynamic = "region" in default_parts
    if is_dynamic and parts.selection is None and require_not_none(parts.fusion).uses_weights:
        parts = replace(parts, selection=Best())  # `auto` has none, and its fusion was replaced
    if k is not None:
        _set_region_size(parts.region, k, method, user_parts.get("region"))
    parts = replace(
        parts,
        competence=parts.competence or GlobalAccuracy(),
        global_answer=_resolve_global_answer(parts, method, user_parts.get("global_answer")),
    )
    if check_is_regression(task):
        _check_parts_support_regression(parts)
    return parts


def _check_method_name(method: str, task: TaskName) -> None:
    methods = get_methods(task)
    is_named_method = isinstance(method, str) and method in {*METHODS, *REGRESSION_METHODS}
    if is_named_method and method not in methods:
        requirement = "votes for classes" if method in METHODS else "a regression target"
        raise ValueError(
            f"method={method!r} needs {requirement}. For this target, choose from: "
            f"{', '.join(methods)}."
        )
    check_choice("method", method, methods)


def _convert_to_part(part_name: str, argument: object, methods: Mapping[str, Method]) -> Part:
    base_class, function_adapter = _PART_TYPES[part_name]
    if isinstance(argument, str):
        parts_by_method = {name: _get_part(method, part_name) for name, method in methods.items()}
        choices = [name for name, part in parts_by_method.items() if part is not None]
        check_choice(part_name, argument, choices)
        return require_not_none(parts_by_method[argument])
    if isinstance(argument, base_class):
        return argument
    if part_name == "global_answer" and isinstance(argument, Fusion):
        return Static(argument)
    if callable(argument) and not isinstance(argument, type):
        return function_adapter(argument)
    raise ValueError(
        f"{part_name}={argument!r}; use an instance of {base_class.__name__}, a function, or the "
        f"name of a method that has a {part_name}."
    )


def _get_part(method: Method, part_name: str) -> Part | None:
    """Return one part of a named method. A whole static method can serve as a global answer."""
    if part_name == "global_answer" and method.region is None:
        return Static(require_not_none(method.fusion), method.selection, method.competence)
    return method.parts.get(part_name)


def _check_parts_are_used(
    method: str, parts: Parts, default_parts: dict[str, Part], user_parts: dict[str, Part]
) -> None:
    """Raise ValueError if no other part would read the result of one of ``user_parts``."""

    def reject(part_name: str, reason: str) -> None:
        if part_name in user_parts:
            raise ValueError(
                f"method={method!r} cannot use a {part_name}: {reason}. Remove {part_name}=, or "
                "choose a method such as 'lao' ('dw' for regression)."
            )

    if not require_not_none(parts.fusion).uses_weights:
        for part_name in ("competence", "selection"):
            reject(part_name, "its fusion corrects a blend of all members")
    if "region" in default_parts:
        return
    if "competence" not in user_parts:
        reject("region", "it is static, so it uses the same member weights for every row")
    if "competence" not in default_parts and "selection" not in user_parts:
        reject("competence", "it has no selection that ranks the members")


def _set_region_size(
    region: Region | None, k: int | str, method: str, user_region: Part | None
) -> None:
    if region is None or "k" not in region.get_params():
        raise ValueError(
            f"k={k!r} has no effect, since method={method!r} has no neighbourhood. Remove k=, or "
            "choose a method such as 'lao'."
        )
    user_region_k = getattr(user_region, "k", None)
    if user_region_k is not None and user_region_k != k:
        raise ValueError(
            f"k={k!r} and the region's k={user_region_k!r} disagree; set only one of them."
        )
    region.set_params(k=k)


def _resolve_global_answer(
    parts: Parts, method: str, user_global_answer: Part | None
) -> GlobalAnswer | None:
    """Return the user's global answer, or else the default of the last part that reads one."""
    defaults = (part.default_global_answer() for part in parts.all_parts)
    default = next(filter(None, defaults), None)
    if user_global_answer is None:
        return default
    # User code may read the global answer without declaring a default.
    if default is None and not any(part._runs_user_code for part in parts.all_parts):
        raise ValueError(
            f"method={method!r} cannot use a global_answer: none of its parts reads one. Remove "
            "global_answer=, or choose method='auto'."
        )
    if isinstance(default, Blend) and not default.kernel_vote:
        raise ValueError(
            f"fusion={parts.fusion} configures the global answer as {default}, but "
            f"global_answer={user_global_answer} was passed too; set only one of them."
        )
    return clone(user_global_answer)


def _check_parts_support_regression(parts: Parts) -> None:
    for part in parts.all_parts:
        if part.needs_classes:
            raise ValueError(
                f"{part} needs votes for classes, but the task is regression. Use a part of one "
                f"of these methods: {', '.join(REGRESSION_METHODS)}."
            )
