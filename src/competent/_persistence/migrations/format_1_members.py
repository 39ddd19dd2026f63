"""Extraction of trees and of our own classes from the skops archive of format 1.

Later formats keep them in ``Contents.objects``, where they are validated, and leave a ``Slot``.
"""

import io
import json
import zipfile

import numpy as np

from competent._persistence.contents import Contents, Json
from competent._persistence.skops_io import SLOT_MODULE, iterate_nodes, read_schema, replace_schema
from competent._utils.types import Array

_LIBRARY_CLASSES_BY_MODULE = {
    "competent.classifiers": {
        "BinnedNaiveBayes", "Fisher", "NearestMean", "NearestNeighbors", "Parzen", "Quadratic",
    },
    "competent.evaluation.bootstrap": {"Bootstrap"},
    "competent.pool.encoder": {"TableEncoder"},
    "competent.space.coordinates": {"Coordinates"},
    "competent.space.schema": {"Schema"},
}  # fmt: skip
_KEY_TYPES = {"str": str, "int": int}


def extract_member_objects(contents: Contents, archive: bytes) -> bytes:
    """Append the objects to ``contents``, still in format 1, and return the edited archive."""
    schema = read_schema(archive)
    with zipfile.ZipFile(io.BytesIO(archive)) as entries:
        converter = _NodeConverter(contents, entries, schema["content"])
        while converter.unvisited_roots:
            for node in iterate_nodes(converter.unvisited_roots.pop()):
                if _is_extracted(node):
                    index = converter.convert(node)["object"]
                    node.clear()
                    node.update(_make_slot_node(index))
    return replace_schema(archive, schema)


def _is_extracted(node: Json) -> bool:
    if node["__loader__"] == "ObjectNode":
        return node["__class__"] in _LIBRARY_CLASSES_BY_MODULE.get(node["__module__"], ())
    return node["__loader__"] == "TreeNode"


def _make_slot_node(index: int) -> Json:
    def make_node(module: str, name: str, loader: str, content: Json) -> Json:
        return {"__class__": name, "__module__": module, "__loader__": loader, "content": content}

    index_node = make_node("builtins", "str", "JsonNode", str(index))
    arguments = make_node("builtins", "tuple", "TupleNode", [index_node])
    return make_node(SLOT_MODULE, "Slot", "ConstructorFromReduceNode", arguments)


class _NodeConverter:
    """Converts skops nodes to values of ``Contents``. ``roots`` are the top-level nodes."""

    def __init__(self, contents: Contents, entries: zipfile.ZipFile, roots: list[Json]) -> None:
        self.contents, self.entries, self.roots = contents, entries, roots
        self.unvisited_roots = list(roots)
        self._references_by_id: dict[int, Json] = {}

    def convert(self, node: Json) -> Json:
        loader, content = node["__loader__"], node.get("content")
        if _is_extracted(node):
            return self._convert_object(node)
        if loader == "JsonNode":
            return json.loads(content)
        if loader == "ListNode":
            return [self.convert(item) for item in content]
        if loader == "TupleNode":
            return {"tuple": [self.convert(item) for item in content]}
        if loader == "DictNode":
            key_types = [_KEY_TYPES[item["__class__"]] for item in node["key_types"]["content"]]
            items = zip(key_types, content.items(), strict=True)
            return {
                "dict": [[key_type(key), self.convert(item)] for key_type, (key, item) in items]
            }
        if loader == "NdArrayNode" and node["type"] == "json":
            return {"cells": [self.convert(item) for item in content], "shape": [len(content)]}
        if loader == "NdArrayNode":
            array = self._read_array(node)
            return self.contents.add_array(array) if array.ndim else array.item()
        # A third-party object inside one of ours becomes a new root of the archive.
        self.roots.append(node)
        self.unvisited_roots.append(node)
        return {"foreign": len(self.roots) - 1}

    def _convert_object(self, node: Json) -> Json:
        if node["__id__"] not in self._references_by_id:
            attributes = node["content"]["content"]
            state = {name: self.convert(item) for name, item in attributes.items()}
            if node["__loader__"] == "TreeNode":
                del state["max_depth"], state["node_count"]
                state |= self._convert_tree_arguments(node)
            reference = self.contents.add_object(node["__class__"], state)
            self._references_by_id[node["__id__"]] = reference
        return self._references_by_id[node["__id__"]]

    def _convert_tree_arguments(self, node: Json) -> dict[str, Json]:
        """The fourth argument of the constructor exists from scikit-learn 1.10 on."""
        feature_count, class_counts, _, *optional = node["__reduce__"]["args"]["content"]
        category_counts = self._read_array(optional[0]).tolist() if optional else []
        return {
            "n_features": self.convert(feature_count),
            "n_classes": self._read_array(class_counts).tolist(),
            "n_categories": category_counts if max(category_counts, default=-1) >= 0 else None,
        }

    def _read_array(self, node: Json) -> Array:
        return np.load(io.BytesIO(self.entries.read(node["file"])), allow_pickle=False)
