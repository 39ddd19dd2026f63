"""Resolution of the type names in a model file, and the error for those that are not trusted."""

import sys
from collections.abc import Mapping
from importlib import import_module
from typing import Any

# A class enters TYPE_REGISTRY when its module is imported.
import competent._estimators.classifier
import competent._estimators.regressor
import competent._estimators.selector
import competent._inference.encoded
import competent._pool.bootstrap
import competent.classifiers  # noqa: F401
from competent._persistence.contents import LoadError
from competent._utils.array_specs import StateError
from competent._utils.serializable import TYPE_REGISTRY, Serializable


def is_library_type_name(name: str) -> bool:
    """A file names our classes without their module, so moving one does not change the format."""
    return "." not in name


def get_qualified_name(target: Any) -> str:
    """Return ``module.name`` for a class or function. A string is returned unchanged."""
    return target if isinstance(target, str) else f"{target.__module__}.{target.__qualname__}"


def is_importable(cls: type) -> bool:
    return getattr(sys.modules.get(cls.__module__), cls.__qualname__, None) is cls


def import_by_name(qualified_name: str) -> Any:
    """Importing runs code, so the caller must have checked that the name is allowed or trusted."""
    module_name, _, attribute = qualified_name.rpartition(".")
    try:
        return getattr(import_module(module_name), attribute)
    except (AttributeError, ImportError) as error:
        raise LoadError(
            f"needs {qualified_name} ({error}). Install or define it, or fit again."
        ) from None


def resolve_type(type_name: str) -> type[Serializable]:
    """Return one of our classes, or a user's trusted subclass of one."""
    is_library_type = is_library_type_name(type_name)
    cls = TYPE_REGISTRY.get(type_name) if is_library_type else import_by_name(type_name)
    if not (isinstance(cls, type) and issubclass(cls, Serializable)):
        raise StateError(f"{type_name!r} is an unknown type")
    return cls


def refuse_untrusted(reasons_by_name: Mapping[str, str]) -> None:
    """Raise if any name needs ``trusted=``. A reason is "" for a name not on the allowlist."""
    if reasons_by_name:
        details = "".join(
            f" {name} {reason}." for name, reason in sorted(reasons_by_name.items()) if reason
        )
        raise LoadError(
            f"holds types that are not trusted by default.{details} If you trust its source, pass "
            f"trusted={sorted(reasons_by_name)} (on the command line, --trust for each)."
        )
