"""The estimator of a preset's member, which consists of its inference graph."""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated

from competent._data.schema import Schema
from competent._data.table import Table
from competent._inference.graph import InferenceGraph, Operation, UnsupportedInputError
from competent._utils.array_specs import Dimensions, any_array, require
from competent._utils.serializable import Serializable
from competent._utils.types import Array, InputData


@dataclass(eq=False, repr=False)
class PresetMember(Serializable):
    """A fitted model that predicts from the user's input or from a ``Table``. It has no ``fit``."""

    schema: Schema
    graph: Operation

    def compute_outputs(self, X: InputData | Table) -> Array:
        """Return an array of shape (row_count, class_count); one column for regression."""
        try:
            return self._inference_graph.predict(Table.from_schema(X, self.schema))
        except UnsupportedInputError:
            raise ValueError(
                "X contains NaN or a value that overflows when it is scaled, which this member "
                "does not accept. Impute or clip those values."
            ) from None

    @cached_property
    def _inference_graph(self) -> InferenceGraph:
        return InferenceGraph.from_operation(self.graph)

    @property
    def _output_count(self) -> int:
        return 1

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"

    def _validate_state(self, dimensions: Dimensions) -> None:
        require(not self.graph._is_sparse, "`graph` must have a dense result; got a sparse one")
        require(
            self.graph.width == self._output_count,
            f"`graph` must have {self._output_count} outputs; got {self.graph.width}",
        )


@dataclass(eq=False, repr=False)
class PresetClassifier(PresetMember, type_name="PresetClassifier"):
    classes_: Annotated[Array, any_array(None)]

    def predict_proba(self, X: InputData | Table) -> Array:
        return self.compute_outputs(X)

    def predict(self, X: InputData | Table) -> Array:
        return self.classes_[self.compute_outputs(X).argmax(axis=1)]

    @property
    def _output_count(self) -> int:
        return len(self.classes_)


class PresetRegressor(PresetMember, type_name="PresetRegressor"):
    def predict(self, X: InputData | Table) -> Array:
        return self.compute_outputs(X)[:, 0]


def make_preset_member(schema: Schema, graph: Operation, classes: Array | None) -> PresetMember:
    """Return a classifier, or a regressor if ``classes`` is None."""
    if classes is None:
        return PresetRegressor(schema, graph)
    return PresetClassifier(schema, graph, classes)
