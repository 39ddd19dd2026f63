"""Type aliases, and the tolerance for ties."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, Protocol

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import BaseEstimator

TIE_TOLERANCE = 1e-12
"""Scores that are closer than this are tied."""


class Frame(Protocol):
    """A data frame of pandas, polars, Arrow or the like."""

    @property
    def columns(self) -> Any: ...

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __len__(self) -> int: ...

    def __getitem__(self, name: Any, /) -> Any: ...


class Splitter(Protocol):
    """A cross-validator with scikit-learn's ``split`` method."""

    def split(self, X: Any, y: Any, groups: Any = None) -> Iterable[tuple[Any, Any]]: ...


type Array = np.ndarray[Any, Any]
type RowIndexer = Array | slice
type Matrix = Array | sparse.csr_array
"""A dense or sparse array of shape (rows, columns)."""
type InputData = ArrayLike | Frame | sparse.sparray | sparse.spmatrix | Sequence[object]
"""What users pass as ``X``."""
type RowContainer = Any
"""An ``X`` that supports counting and selecting rows. Members may require more of it."""
type Estimator = BaseEstimator
type PoolSpec = (
    Sequence[Estimator | tuple[str, Estimator]] | Mapping[str, Estimator] | Estimator | str | None
)
"""The ``estimators`` parameter: a list, a dict, an ensemble or the name of a preset."""
type Predictions = Mapping[Any, RowContainer] | Frame
"""Each model's labels or probabilities, by its name."""
type CVSpec = int | str | Splitter | Iterable[tuple[ArrayLike, ArrayLike]]
type ClassWeight = Literal["balanced"] | Mapping[Any, float] | None
type Seed = int | np.random.RandomState | None


def require_not_none[T](value: T | None) -> T:
    """Narrow an optional type where the caller knows that ``fit`` has set the value."""
    if value is None:
        raise ValueError("A fitted attribute is unexpectedly None; fit the model again.")
    return value
