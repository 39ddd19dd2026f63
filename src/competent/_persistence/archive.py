"""The zip archive that holds a model: a manifest, objects, arrays, and a nested skops archive."""

import io
import json
import os
import platform
import warnings
import zipfile
from collections.abc import Callable, Iterable, Mapping
from copy import copy
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import sklearn

from competent._estimators.base import BaseModel
from competent._estimators.monitor import Monitor
from competent._estimators.pool_model import PoolModel
from competent._estimators.snapshots import take_snapshot
from competent._numerics.kernels.jit import require_jit
from competent._persistence.array_codec import read_array, write_array
from competent._persistence.contents import Contents, Json, LoadError
from competent._persistence.deserializer import deserialize_model
from competent._persistence.migrations import MIGRATIONS
from competent._persistence.migrations.finalize import finalize_migration
from competent._persistence.scikit_learn import are_presets_portable, describe_version_mismatch
from competent._persistence.serializer import serialize_model
from competent._persistence.type_names import get_qualified_name
from competent._pool.remote.function import Remote
from competent._pool.remote.member import attach_functions
from competent._utils.array_specs import StateError, require
from competent._utils.files import atomic_write
from competent._version import __version__

FORMAT = 3
# These limits are checked before anything is decompressed, against zip bombs.
MAX_UNPACKED_BYTES = 8 * 2**30
_MAX_JSON_BYTES = 2**30
_MANIFEST_KEYS = {"format", "version", "libraries", "columns", "classes", "members"}


def save(model: BaseModel | Monitor, path: str | os.PathLike[str]) -> None:
    """Write a fitted model atomically. The file holds its evidence rows.

    Parameters
    ----------
    model : DynamicClassifier, DynamicRegressor, Selector or Monitor
        A fitted model, or a monitor with its model.
    path : str or path
        The file to write. An existing file is replaced.

    Raises
    ------
    ValueError
        If a member holds something that ``load`` could not read. The message names it.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from competent import DynamicClassifier, load, save
    >>> X, y = load_iris(return_X_y=True)
    >>> save(DynamicClassifier("fast").fit(X, y), "iris.competent")
    >>> load("iris.competent").predict(X[:2])
    array([0, 0])
    """
    monitor = None
    if isinstance(model, Monitor):
        monitor, model = copy(model), model._model
    if not isinstance(model, BaseModel):
        raise TypeError(
            f"Cannot save a {type(model).__name__}; pass a DynamicClassifier, DynamicRegressor, "
            "Selector or Monitor. From a search, pass its best_estimator_."
        )
    model = take_snapshot(model)  # another thread may update it while the file is written
    model._fit_deferred_components()
    if monitor is None:
        contents = serialize_model(model._prepare_for_saving())
    else:
        monitor._model = model._prepare_for_saving()
        contents = serialize_model(monitor)
    _write_archive(path, _build_manifest(model), contents)


def load(
    path: str | os.PathLike[str],
    *,
    trusted: Iterable[type | Callable[..., Any] | str] = (),
    functions: Mapping[str, Remote | Callable[[Any], Any]] | None = None,
) -> Any:
    """Read a model that this release or an earlier one saved. No code from the file is run.

    Parameters
    ----------
    path : str or path
        The file.
    trusted : list of types, functions or their full names
        What the file may hold besides our own types and scikit-learn's.
    functions : dict or None
        Each remote member's function by its name, or a ``Remote`` to change its settings too.

    Returns
    -------
    DynamicClassifier, DynamicRegressor, Selector or Monitor

    Raises
    ------
    ValueError
        If the file is damaged, is of a newer format, or needs types that are not trusted.
    """
    require_jit()  # validation runs kernels, whose error would be reported as a damaged file
    trusted_names = _get_trusted_names(trusted)
    with Path(path).open("rb") as stream:
        try:
            manifest, contents = _read_archive(stream)
            saved_format, sklearn_version = (
                manifest["version"],
                manifest["libraries"]["scikit-learn"],
            )
            for version in range(saved_format, FORMAT):
                MIGRATIONS[version](contents, trusted_names)
            loaded = deserialize_model(contents, trusted_names, sklearn_version)
            model = loaded._model if isinstance(loaded, Monitor) else loaded
            require(isinstance(model, BaseModel), f"it holds a {type(model).__name__}, not a model")
            if saved_format < FORMAT:
                finalize_migration(model, contents, saved_format, trusted_names)
        except LoadError as error:
            raise ValueError(f"{path} {error}") from None
        except Exception as error:  # the libraries that read a damaged file raise many types
            cause = str(error) if isinstance(error, StateError) else repr(error)
            raise ValueError(
                f"{path} is not a competent model file, or it is truncated or damaged ({cause}). "
                "Copy it again, or fit and save the model again."
            ) from error
    attach_functions(model.pool_.members if isinstance(model, PoolModel) else [], functions or {})
    if contents.members is not None and not _are_members_portable(model, sklearn_version):
        warnings.warn(
            f"{path} {describe_version_mismatch(sklearn_version)} Members may predict "
            "differently; fit again to be sure.",
            stacklevel=2,
        )
    return loaded


def _get_trusted_names(trusted: Iterable[object]) -> set[str]:
    if isinstance(trusted, bool):
        raise TypeError("trusted takes a list of types; load without it to see which are needed.")
    entries = [trusted] if isinstance(trusted, str | type) else trusted
    return {get_qualified_name(entry) for entry in entries}


def _build_manifest(model: BaseModel) -> Json:
    """The columns, classes and members are for people and other tools; ``load`` ignores them."""
    schema = model.pool_.schema if isinstance(model, PoolModel) else model.ensemble_.evidence.schema
    input_types = schema.column_types[: schema.input_count]
    return {
        "format": "competent",
        "version": FORMAT,
        "libraries": {
            "competent": __version__,
            "scikit-learn": sklearn.__version__,
            "numpy": np.__version__,
            "python": platform.python_version(),
        },
        "columns": [
            [schema.get_column_name(index), column_type]
            for index, column_type in enumerate(input_types)
        ],
        "classes": [str(label) for label in getattr(model, "classes_", ())],
        "members": model.members_,
    }


def _write_archive(path: str | os.PathLike[str], manifest: Json, contents: Contents) -> None:
    with (
        atomic_write(path) as stream,
        zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
    ):
        archive.writestr("manifest.json", json.dumps(manifest, indent=1))
        archive.writestr("objects.json", json.dumps(contents.objects))
        for index, array in enumerate(contents.arrays):
            with archive.open(f"arrays/{index}.npy", "w", force_zip64=True) as entry:
                write_array(entry, array)
        if contents.members is not None:
            archive.writestr("members.skops", contents.members)
        try:
            _check_unpacked_size(archive)
        except LoadError as error:  # do not leave a file that ``load`` would refuse
            raise ValueError(f"{path} {error}") from None


def _read_archive(stream: BinaryIO) -> tuple[Json, Contents]:
    with zipfile.ZipFile(stream) as archive:
        _check_unpacked_size(archive)
        manifest = json.loads(archive.read("manifest.json"))
        _check_manifest(manifest)
        contents, names = Contents(json.loads(archive.read("objects.json"))), archive.namelist()
        for index in range(sum(name.startswith("arrays/") for name in names)):
            contents.add_array(read_array(archive.read(f"arrays/{index}.npy")))
        if "members.skops" in names:
            contents.members = archive.read("members.skops")
            _check_unpacked_size(zipfile.ZipFile(io.BytesIO(contents.members)))
    return manifest, contents


def _check_manifest(manifest: Json) -> None:
    require(manifest["format"] == "competent", "its manifest is that of another program")
    if manifest["version"] > FORMAT:
        raise LoadError(
            f"has format {manifest['version']}, which is newer than this release's format "
            f"{FORMAT}. Upgrade competent."
        )
    require(
        set(manifest) == _MANIFEST_KEYS,
        f"its manifest must have the keys {sorted(_MANIFEST_KEYS)}; got {sorted(manifest)}",
    )


def _check_unpacked_size(archive: zipfile.ZipFile) -> None:
    entries = archive.infolist()
    total_bytes = sum(entry.file_size for entry in entries)
    json_bytes = sum(entry.file_size for entry in entries if entry.filename.endswith(".json"))
    if total_bytes > MAX_UNPACKED_BYTES or json_bytes > _MAX_JSON_BYTES:
        raise LoadError(
            f"unpacks to {total_bytes / 2**30:.1f} GB; the limit is {MAX_UNPACKED_BYTES >> 30} GB, "
            f"{_MAX_JSON_BYTES >> 30} GB of it JSON. Use smaller members or fewer rows."
        )


def _are_members_portable(model: BaseModel, sklearn_version: str) -> bool:
    """Whether the members are known to predict here as they did where they were saved."""
    if sklearn_version == sklearn.__version__:
        return True
    is_preset = isinstance(model, PoolModel) and isinstance(model.estimators, str | None)
    return is_preset and are_presets_portable(sklearn_version)
