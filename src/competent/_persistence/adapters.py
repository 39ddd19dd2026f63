"""Serializable replacements for objects that skops cannot store, or cannot load safely."""

import io
import sys
from abc import ABC, abstractmethod
from collections import Counter, OrderedDict
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self

import numpy as np
import pandas as pd

from competent._compat import SklearnTree, get_tree_category_counts, get_tree_nodes, is_sklearn_tree
from competent._persistence.scikit_learn import build_tree
from competent._pool.remote.function import Remote
from competent._utils.array_specs import ArraySpec, Dimensions, any_array, float_array, require
from competent._utils.serializable import Serializable
from competent._utils.types import Array

type PandasType = Literal["frame", "series", "index", "array", "dtype", "scalar"]

_DICT_TYPES: dict[str, Any] = {"dict": dict, "OrderedDict": OrderedDict, "Counter": Counter}
_MAX_SKOPS_DICT_SIZE = 100  # skops takes a millisecond for each entry of a vocabulary


class TypeAdapter(Serializable, ABC):
    """Takes the position of another object in a file. It is validated before ``restore``."""

    @abstractmethod
    def restore(self) -> object:
        """Return the original object."""


def find_adapter(value: object) -> TypeAdapter | None:
    """Return an adapter for ``value``, or None if it is left to skops."""
    if isinstance(value, dict):
        return DictAdapter.from_dict(value)
    if isinstance(value, Remote):
        return RemoteAdapter(value.batch_size, value.concurrency, value.timeout, value.retries)
    if is_sklearn_tree(value):
        return TreeAdapter.from_tree(value)
    # Types are matched by name, so that saving imports no further part of SciPy.
    module_name = type(value).__module__
    if module_name.startswith("pandas"):
        return PandasAdapter.from_pandas(value)
    if module_name.startswith("scipy.interpolate") and type(value).__name__ == "BSpline":
        return SplineAdapter.from_spline(value)
    if module_name.startswith("scipy.stats"):
        return DistributionAdapter.from_distribution(value)
    return None


@dataclass
class RemoteAdapter(TypeAdapter, type_name="Remote"):
    """The settings of a ``Remote``. Its function is left out, since it may hold credentials."""

    batch_size: int
    concurrency: int
    timeout: float | None
    retries: int

    def restore(self) -> Remote:
        return Remote(
            None,
            batch_size=self.batch_size,
            concurrency=self.concurrency,
            timeout=self.timeout,
            retries=self.retries,
        )


@dataclass
class TreeAdapter(TypeAdapter, type_name="Tree"):
    """A scikit-learn tree. ``nodes`` is read by field name, so its layout may change."""

    n_features: int
    n_classes: list[int]
    n_categories: list[int] | None  # None if every feature is numeric
    nodes: Annotated[Array, any_array("nodes")]
    values: Annotated[Array, float_array("nodes", "outputs", "max_classes")]

    @classmethod
    def from_tree(cls, tree: SklearnTree) -> Self:
        category_counts = get_tree_category_counts(tree)
        return cls(
            n_features=tree.n_features,
            n_classes=tree.n_classes.tolist(),
            n_categories=category_counts.tolist() if (category_counts >= 0).any() else None,
            nodes=get_tree_nodes(tree),
            values=tree.value,
        )

    def restore(self) -> SklearnTree:
        return build_tree(
            self.n_features, self.n_classes, self.n_categories, self.nodes, self.values
        )

    def _get_dimensions(self) -> Dimensions:
        return {"outputs": len(self.n_classes), "max_classes": max(self.n_classes)}

    def _validate_state(self, dimensions: Dimensions) -> None:
        require(min(self.n_classes) > 0, f"n_classes must be positive; got {self.n_classes}")
        require(
            0 < self.n_features < 2**31,
            f"n_features must be a positive int32; got {self.n_features}",
        )
        if self.n_categories is not None:
            require(
                len(self.n_categories) == self.n_features,
                f"n_categories must have {self.n_features} entries; got {len(self.n_categories)}",
            )


@dataclass
class DictAdapter(TypeAdapter, type_name="Pairs"):
    """A long dict of scalars, or one whose keys would not survive as JSON keys."""

    keys: list[Any]
    values: list[Any]
    dict_type: Literal["dict", "OrderedDict", "Counter"]

    @classmethod
    def from_dict(cls, mapping: dict[object, object]) -> Self | None:
        key_types = set(map(type, mapping))
        has_json_keys = len(key_types) < 2 and key_types <= {str, int, np.str_, np.int64}
        is_long = len(mapping) > _MAX_SKOPS_DICT_SIZE and all(map(np.isscalar, mapping.values()))
        if has_json_keys and not is_long:
            return None
        type_name: Any = type(mapping).__name__
        if _DICT_TYPES.get(type_name) is type(mapping):
            return cls(list(mapping), list(mapping.values()), type_name)
        if not has_json_keys:
            raise ValueError("its keys must be all strings or all integers")
        return None

    def restore(self) -> dict[object, object]:
        return _DICT_TYPES[self.dict_type](dict(zip(self.keys, self.values, strict=True)))


@dataclass
class PandasAdapter(TypeAdapter, type_name="Pandas"):
    """A pandas object that can be wrapped in a frame, as the bytes of an Arrow file."""

    pandas_type: PandasType
    names: Any  # a frame's [column labels, level names], an index's level names, or a name
    object_columns: list[int]  # Arrow would give these a more specific dtype
    arrow_bytes: Annotated[Array, ArraySpec(np.uint8, (None,))]

    @classmethod
    def from_pandas(cls, value: Any) -> Self | None:
        if (wrapped := _wrap_in_frame(value)) is None:
            return None
        pandas_type, frame, names = wrapped
        frame = frame.set_axis([str(index) for index in range(frame.shape[1])], axis=1)
        stream = io.BytesIO()
        frame.to_feather(stream)
        object_columns = np.flatnonzero(frame.dtypes == "object").tolist()
        adapter = cls(
            pandas_type, names, object_columns, np.frombuffer(stream.getvalue(), np.uint8)
        )
        try:
            pd.testing.assert_frame_equal(
                adapter._read_frame(), frame, check_index_type=False, check_freq=False
            )
        except AssertionError:
            raise ValueError("a round trip through Arrow changes it") from None
        return adapter

    def restore(self) -> object:
        frame = self._read_frame()
        if self.pandas_type == "frame":
            labels, level_names = self.names
            return frame.set_axis(pd.Index(labels).set_names(level_names), axis=1)
        if self.pandas_type == "index":
            return frame.set_index(frame.columns.tolist()).index.set_names(self.names)
        column = frame["0"]
        if self.pandas_type == "series":
            column.name = self.names
            return column
        if self.pandas_type == "scalar":
            return column.iloc[0]
        return column.array if self.pandas_type == "array" else column.dtype

    def _read_frame(self) -> pd.DataFrame:
        from pyarrow import feather

        table = feather.read_table(io.BytesIO(self.arrow_bytes.tobytes()))
        table.validate(full=True)  # Arrow does not check the offsets in a file as it reads them
        frame = table.to_pandas()
        for name in map(str, self.object_columns):
            frame[name] = pd.Series(table[name].to_pylist(), frame.index, object)
        return frame


def _wrap_in_frame(value: Any) -> tuple[PandasType, pd.DataFrame, Any] | None:
    """Return the type of ``value``, a frame that holds it, and ``PandasAdapter.names``."""
    if isinstance(value, pd.DataFrame):
        return "frame", value, [value.columns.tolist(), list(value.columns.names)]
    if isinstance(value, pd.Series):
        return "series", value.to_frame(), value.name
    if isinstance(value, pd.Index):
        frame = value.set_names([None] * value.nlevels).to_frame(index=False)
        return "index", frame, list(value.names)
    if isinstance(value, pd.api.extensions.ExtensionArray):
        return "array", pd.DataFrame({0: value}), None
    if isinstance(value, pd.api.extensions.ExtensionDtype):
        return "dtype", pd.DataFrame({0: pd.array([None], value)}), None
    if pd.api.types.is_scalar(value):
        dtype = "Int8" if value is pd.NA else None  # pd.NA alone implies no dtype
        return "scalar", pd.DataFrame({0: pd.array([value], dtype)}), None
    return None


@dataclass
class DistributionAdapter(TypeAdapter, type_name="Distribution"):
    """A frozen SciPy distribution, as in a randomized search. Its own state holds source code."""

    name: str
    arguments: list[Any]
    options: dict[str, Any]

    @classmethod
    def from_distribution(cls, value: Any) -> Self | None:
        if (family := getattr(value, "dist", None)) is None:
            return None
        name = getattr(family, "name", "")
        if type(getattr(sys.modules["scipy.stats"], name, None)) is not type(family):
            return None  # a user's own distribution
        return cls(name, list(value.args), value.kwds)

    def restore(self) -> object:
        from scipy import stats

        family = getattr(stats, self.name)
        require(
            isinstance(family, stats.rv_continuous | stats.rv_discrete),
            f"scipy.stats.{self.name} is not a distribution",
        )
        parameters = [*self.arguments, *self.options.values()]
        require(
            all(np.asarray(parameter).dtype.kind in "biuf" for parameter in parameters),
            f"the parameters of the distribution {self.name} are not numeric",
        )
        return family(*self.arguments, **self.options)


@dataclass
class SplineAdapter(TypeAdapter, type_name="Spline"):
    """A SciPy ``BSpline``, as in a ``SplineTransformer``. Its own state varies by version."""

    knots: Annotated[Array, float_array(None)]
    coefficients: Array
    degree: int
    extrapolate: bool | str

    @classmethod
    def from_spline(cls, spline: Any) -> Self:
        return cls(spline.t, spline.c, spline.k, spline.extrapolate)

    def restore(self) -> object:
        from scipy.interpolate import BSpline

        # The constructor would refuse the equal knots of a constant column.
        return BSpline.construct_fast(self.knots, self.coefficients, self.degree, self.extrapolate)

    def _validate_state(self, dimensions: Dimensions) -> None:
        basis_size = len(self.knots) - self.degree - 1
        require(
            0 <= self.degree < basis_size <= len(self.coefficients),
            f"degree={self.degree} does not fit {len(self.knots)} knots and "
            f"{len(self.coefficients)} coefficients",
        )
