"""Third-party objects, such as a user's members, in a skops archive.

Before skops sees them, they are copied through pickle's ``persistent_id`` hook, which replaces our
own objects and those with an adapter by a ``Slot``. So the archive names no module of ours, and
holds nothing that skops would lose. Only data from this process is ever unpickled.
"""

import io
import json
import pickle
import warnings
import zipfile
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from functools import partial
from typing import Any

import sklearn
from sklearn.exceptions import InconsistentVersionWarning

from competent._persistence.contents import Json, LoadError
from competent._persistence.scikit_learn import describe_version_mismatch
from competent._persistence.skops_audit import SchemaAudit, get_node_name
from competent._persistence.type_names import get_qualified_name, import_by_name, refuse_untrusted
from competent._utils.array_specs import StateError, require

type ObjectResolver = Callable[[int], object]
"""Returns the object for an index of ``Contents.objects``."""

SLOT_MODULE = "(this file)"
"""The module name under which a file holds ``Slot``."""
_MIN_SKOPS_PROTOCOL = 2  # that of format 1; earlier ones name functions outside the audited keys
_object_resolver: ContextVar[ObjectResolver] = ContextVar("competent_object_resolver")


class Slot:
    """A reference to ``Contents.objects[index]``. Calling the class, as skops does, resolves it."""

    index: int

    def __new__(cls, index: int) -> Any:
        return _object_resolver.get()(index)

    def __reduce__(self) -> tuple[type, tuple[int]]:
        return Slot, (self.index,)


class UnserializableError(Exception):
    """A value cannot be saved. ``owner`` describes the part of the model that holds it."""

    def __init__(self, owner: str, reason: str) -> None:
        super().__init__(reason)
        self.owner = owner


class SkopsWriter:
    """Collects third-party objects for one archive.

    ``try_add_object(value, owner)`` stores a nested value in ``Contents.objects`` and returns its
    index, or returns None if the value belongs in the archive.
    """

    def __init__(self, try_add_object: Callable[[object, str], int | None]) -> None:
        self._try_add_object = try_add_object
        self._values_and_owners: list[tuple[object, str]] = []
        self._slots: dict[int, Slot] = {}
        self._replaced_values: dict[int, object] = {}

    def add(self, value: object, owner: str) -> int:
        """Return the index that ``value`` will have in the archive."""
        self._values_and_owners.append((value, owner))
        return len(self._values_and_owners) - 1

    def write_archive(self) -> bytes | None:
        """Return the archive, or None if nothing was added. It is loaded once as a test."""
        copies = list(self._copy_with_slots())
        if not copies:
            return None
        try:
            return self._dump_and_verify(copies)
        except Exception:
            for copy, (_, owner) in zip(copies, self._values_and_owners):  # find the one at fault
                try:
                    self._dump_and_verify([copy])
                except OSError, MemoryError:
                    raise
                except Exception as error:
                    raise UnserializableError(owner, f"skops cannot store it ({error})") from error
            raise

    def _copy_with_slots(self) -> Iterator[object]:
        """One pickler copies all values, so the objects that they share stay shared."""
        stream = io.BytesIO()
        pickler, unpickler = _SlotPickler(stream, pickle.HIGHEST_PROTOCOL), _SlotUnpickler(stream)
        unpickler.slots = self._slots
        # The list grows if a replaced object holds further third-party objects.
        for value, owner in self._values_and_owners:
            pickler.assign_slot = partial(self._assign_slot, owner=owner)
            start = stream.seek(0, io.SEEK_END)
            try:
                pickler.dump(value)
                stream.seek(start)
                yield unpickler.load()
            except UnserializableError:
                raise
            except Exception as error:
                raise UnserializableError(owner, str(error)) from error

    def _assign_slot(self, value: object, owner: str) -> int | None:
        if value is None or type(value) in (str, int, float, bool, tuple, list):
            return None
        index = self._try_add_object(value, owner)
        if index is not None and index not in self._slots:
            slot = object.__new__(Slot)
            slot.index = index
            self._slots[index], self._replaced_values[index] = slot, value
        return index

    def _dump_and_verify(self, copies: list[object]) -> bytes:
        import skops.io

        archive = skops.io.dumps(copies)
        schema = read_schema(archive)
        for node in iterate_nodes(schema):
            _check_restorable(node)
            if node["__module__"] == __name__:
                node["__module__"] = SLOT_MODULE
        archive = replace_schema(archive, schema)
        _load_audited(archive, self._replaced_values.__getitem__, is_trusted=lambda name: True)
        return archive


class _SlotPickler(pickle.Pickler):
    assign_slot: Callable[[object], int | None]

    def persistent_id(self, value: object) -> int | None:
        return self.assign_slot(value)


class _SlotUnpickler(pickle.Unpickler):
    slots: dict[int, Slot]

    def persistent_load(self, index: int) -> Slot:
        return self.slots[index]


def load_archive(
    archive: bytes, resolve_object: ObjectResolver, trusted: set[str], sklearn_version: str
) -> list[object]:
    """Audit and load the archive. ``sklearn_version`` is the version that wrote it."""
    has_corrupt_object = False

    def resolve_and_record_failure(index: int) -> object:
        nonlocal has_corrupt_object
        try:
            return resolve_object(index)
        except Exception:
            has_corrupt_object = True
            raise

    try:
        return _load_audited(archive, resolve_and_record_failure, trusted.__contains__)
    except LoadError, StateError:
        raise
    except (AttributeError, ImportError, TypeError, ValueError) as error:
        # Tell an environment that lacks something from a corrupt file, which ``load`` reports.
        if has_corrupt_object:
            raise
        if sklearn_version != sklearn.__version__:
            remedy = f"It {describe_version_mismatch(sklearn_version)} Install that version"
        elif isinstance(error, AttributeError | ImportError):
            remedy = "Install what they need"
        else:
            raise
        raise LoadError(
            f"has members that cannot be rebuilt ({error}). {remedy}, or fit again."
        ) from None


def find_untrusted_types(archive: bytes, trusted: set[str]) -> dict[str, str]:
    """Return the names in a skops archive that need ``trusted=``, with the reason for each."""
    return _audit_schema(read_schema(archive), trusted.__contains__).untrusted


def find_untrusted_functions(archive: bytes, trusted: set[str]) -> set[str]:
    """Return the archive's functions that are not in ``trusted``, even if they are allowed."""
    return {
        get_node_name(node)
        for node in iterate_nodes(read_schema(archive))
        if node["__loader__"] in ("FunctionNode", "PartialNode")
    } - trusted


def iterate_nodes(schema: Json) -> Iterator[Json]:
    """Yield every node of a skops schema. A node's children are read after the caller's edits."""
    stack = [schema]
    while stack:
        item = stack.pop()
        if isinstance(item, dict) and isinstance(item.get("__loader__"), str):
            yield item
        children = item.values() if isinstance(item, dict) else item
        stack.extend(child for child in children if isinstance(child, dict | list))


def read_schema(archive: bytes) -> Json:
    with zipfile.ZipFile(io.BytesIO(archive)) as entries:
        return json.loads(entries.read("schema.json"))


def replace_schema(archive: bytes, schema: Json) -> bytes:
    stream = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(archive)) as source, zipfile.ZipFile(stream, "w") as target:
        for name in source.namelist():
            data = json.dumps(schema).encode() if name == "schema.json" else source.read(name)
            target.writestr(name, data)
    return stream.getvalue()


def _audit_schema(schema: Json, is_trusted: Callable[[str], bool]) -> SchemaAudit:
    """Audit the schema, and edit it in place into the one that skops must read."""
    require(
        schema["protocol"] >= _MIN_SKOPS_PROTOCOL,
        f"its skops protocol is {schema['protocol']}, below {_MIN_SKOPS_PROTOCOL}",
    )
    slot_name = get_qualified_name(Slot)

    def resolve_slots() -> Iterator[Json]:
        for node in iterate_nodes(schema):
            if node["__module__"] == SLOT_MODULE:
                node["__module__"] = __name__
            require(
                get_node_name(node) != slot_name
                or node["__loader__"] == "ConstructorFromReduceNode",
                f"a Slot must be a ConstructorFromReduceNode; got {node['__loader__']}",
            )
            yield node

    return SchemaAudit(resolve_slots(), lambda name: name == slot_name or is_trusted(name))


def _load_audited(
    archive: bytes, resolve_object: ObjectResolver, is_trusted: Callable[[str], bool]
) -> list[object]:
    import skops.io

    schema = read_schema(archive)
    audit = _audit_schema(schema, is_trusted)
    refuse_untrusted(audit.untrusted)
    token = _object_resolver.set(resolve_object)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", InconsistentVersionWarning)  # ``load`` warns once
            warnings.filterwarnings("ignore", "Duplicate name")
            stream = io.BytesIO(archive)
            with zipfile.ZipFile(stream, "a") as entries:
                # zipfile reads the last entry of a name, so the arrays need not be copied.
                entries.writestr("schema.json", json.dumps(schema))
            return list(skops.io.load(stream, trusted=sorted(audit.names)))
    finally:
        _object_resolver.reset(token)


def _check_restorable(node: Json) -> None:
    """Raise if skops has written a node that a later ``load`` would not restore faithfully."""
    name = get_node_name(node)
    if name.startswith("competent.") and name != get_qualified_name(Slot):
        raise ValueError(f"{name} would be stored under a private path, which can change")
    # skops stores an object's attributes, and nothing that only its ``__reduce__`` provides.
    if node["__loader__"] == "ObjectNode" and node["content"].get("content") == "null":
        cls = import_by_name(name)
        if (cls.__reduce__, cls.__reduce_ex__) != (object.__reduce__, object.__reduce_ex__):
            raise ValueError(f"{name} would be loaded empty")
