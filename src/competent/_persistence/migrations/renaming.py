"""Renaming stored types and their fields between two formats."""

from collections.abc import Mapping
from typing import NamedTuple

from competent._persistence.contents import Contents
from competent._persistence.type_names import import_by_name, is_library_type_name


class Rename(NamedTuple):
    """A type's new name, and the new name of each field that has one."""

    type_name: str
    fields: Mapping[str, str] = {}


def apply_renames(contents: Contents, renames: Mapping[str, Rename], trusted: set[str]) -> None:
    """Rename every object whose old type name is a key of ``renames``.

    A user's subclass of such a type keeps its name, but its inherited fields are renamed.
    """
    for node in contents.objects:
        rename = renames.get(find_old_type_name(node["type"], renames, trusted))
        if rename is None:
            continue
        node["state"] = {rename.fields.get(key, key): value for key, value in node["state"].items()}
        if is_library_type_name(node["type"]):
            node["type"] = rename.type_name


def find_old_type_name(type_name: str, renames: Mapping[str, Rename], trusted: set[str]) -> str:
    """For a user's trusted class, return the name before ``renames`` of the class that it extends.

    Any other ``type_name`` is returned unchanged, and its module is not imported.
    """
    if is_library_type_name(type_name) or type_name not in trusted:
        return type_name
    base_names = (vars(base).get("_type_name") for base in import_by_name(type_name).__mro__)
    base_name = next(filter(None, base_names), type_name)
    return next((old for old, new in renames.items() if new.type_name == base_name), base_name)
