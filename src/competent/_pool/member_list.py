"""The ``estimators`` parameter as a list, tuple or dict of members: validation and naming."""

from collections import Counter
from collections.abc import Callable
from typing import Any

from competent._pool.remote.function import Remote
from competent._utils.types import Estimator

MemberList = list | tuple | dict
"""The types that list members, as opposed to a preset's name or an ensemble. For isinstance."""


def name_members(estimators: MemberList) -> list[tuple[str, Estimator]]:
    """Validate the members, and return (name, member) pairs.

    As in ``make_pipeline``, an unnamed member is named after its class, in lower case, with a
    number if there are several of that class.
    """
    if not len(estimators):
        raise ValueError("The pool is empty; pass at least one member, or None for the default.")
    items = estimators.items() if isinstance(estimators, dict) else estimators
    pairs = [item if _is_named(item) else (None, item) for item in items]

    class_counts = Counter(_get_default_name(member) for name, member in pairs if name is None)
    class_numbers = Counter[str]()
    named_members = []
    for name, member in pairs:
        if name is None:
            name = _get_default_name(member)
            if class_counts[name] > 1:
                class_numbers[name] += 1
                name = f"{name}-{class_numbers[name]}"
        _check_member(name, member)
        named_members.append((name, member))

    [(commonest_name, name_count)] = Counter(name for name, _ in named_members).most_common(1)
    if name_count > 1:
        raise ValueError(
            f"{name_count} members are named {commonest_name!r}; give each a unique name."
        )
    return named_members


def map_members(estimators: MemberList, transform: Callable[[Estimator], Estimator]) -> Any:
    """Return ``estimators`` in the same structure, with ``transform`` applied to each member."""
    if isinstance(estimators, dict):
        return {name: transform(member) for name, member in estimators.items()}
    items = [
        (item[0], transform(item[1])) if _is_named(item) else transform(item) for item in estimators
    ]
    return tuple(items) if isinstance(estimators, tuple) else items


def _check_member(name: str, member: Estimator) -> None:
    if isinstance(member, type):
        raise TypeError(f"A member is the class {member.__name__}; pass {member.__name__}().")
    # available_if hides the methods of an unfitted stacking estimator, but not of its class.
    can_predict = any(
        hasattr(member, method) or hasattr(type(member), method)
        for method in ("predict", "predict_proba")
    )
    if not can_predict and not isinstance(member, Remote):
        remedy = "Wrap a function in Remote." if callable(member) else "Pass an estimator."
        raise TypeError(f"Member {name!r} has neither predict nor predict_proba. {remedy}")
    if "__" in name:
        raise ValueError(
            f"Member name {name!r} contains '__', which separates nested parameters; rename it."
        )


def _is_named(item: object) -> bool:
    return isinstance(item, tuple | list) and len(item) == 2 and isinstance(item[0], str)


def _get_default_name(member: Estimator) -> str:
    return type(member).__name__.lower()
