"""A model as plain data, which is what migrations work on.

A field's value is a JSON scalar, a list of values, or one of these tagged dicts:

    {"object": index}                      an entry of ``Contents.objects``
    {"array": index}                       an entry of ``Contents.arrays``
    {"foreign": index}                     a third-party object in ``Contents.members``
    {"scalar": [dtype, value]}             a NumPy scalar
    {"tuple": [value, ...]}
    {"dict": [[key, value], ...]}
    {"cells": [value, ...], "shape": ...}  an array of dtype object
    {"csr": [data, indices, indptr], "shape": ...}
"""

from dataclasses import dataclass, field
from typing import Any

from competent._utils.types import Array

type Json = Any
type Node = dict[str, Json]
"""One object: its ``type`` name, its ``state`` by field, and the attributes that a user has
``attached`` to it as [name, value] pairs."""


@dataclass
class Contents:
    """``objects[0]`` is the model. ``members`` is a skops archive of third-party objects."""

    objects: list[Node] = field(default_factory=list)
    arrays: list[Array] = field(default_factory=list)
    members: bytes | None = None

    def add_object(self, type_name: str, state: dict[str, Json]) -> Json:
        """Append an object, and return a reference to it."""
        self.objects.append({"type": type_name, "state": state, "attached": []})
        return {"object": len(self.objects) - 1}

    def add_array(self, array: Array) -> Json:
        """Append an array, and return a reference to it."""
        self.arrays.append(array)
        return {"array": len(self.arrays) - 1}

    def get_state(self, reference: Json) -> dict[str, Json]:
        """Return the mutable state of the object that ``reference`` points to."""
        return self.objects[reference["object"]]["state"]

    def get_array(self, reference: Json) -> Array:
        return self.arrays[reference["array"]]

    def get_states(self, type_name: str) -> list[dict[str, Json]]:
        """Return the mutable state of every object that is stored as ``type_name``."""
        return [node["state"] for node in self.objects if node["type"] == type_name]


class LoadError(ValueError):
    """An intact file cannot be loaded here. ``load`` puts the path before the message."""
