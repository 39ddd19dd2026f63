"""The scikit-learn pipelines that older formats hold as the members of a preset pool."""

from contextlib import suppress
from functools import cached_property

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin

from competent._data.schema import Schema
from competent._data.table import Table
from competent._inference.converters import convert_fitted
from competent._inference.converters.registry import get_sklearn_class_name
from competent._inference.graph import InferenceGraph, Operation, SubgraphMerger
from competent._pool.member import Member
from competent._pool.pool import Pool
from competent._utils.serializable import Serializable, StateValidator
from competent._utils.types import Array, InputData, require_not_none


class GraphTransformer(Serializable, TransformerMixin, BaseEstimator, type_name="GraphTransformer"):
    """A fitted pipeline step that runs an inference graph. It replaces ``TableEncoder``."""

    schema_: Schema
    graph_: Operation

    def transform(self, X: InputData | Table) -> Array:
        return self._inference_graph.predict(Table.from_schema(X, self.schema_))

    @cached_property
    def _inference_graph(self) -> InferenceGraph:
        return InferenceGraph.from_operation(self.graph_)


def convert_preset_pipelines(pool: Pool) -> None:
    """Compile each preset pipeline in a pool that is being loaded.

    The pipeline stays as the member's estimator, so that nothing the file held is lost. One that
    cannot be converted is called as it is.
    """
    merger = SubgraphMerger()
    for member in pool.members:
        if _is_preset_pipeline(member, pool.schema):
            with suppress(Exception):  # conversion is an optimization, so it must not stop a load
                _convert_member(member, merger)


def _is_preset_pipeline(member: Member, schema: Schema) -> bool:
    pipeline = member.estimator
    return (
        get_sklearn_class_name(pipeline) == "Pipeline"
        and len(pipeline) == 2
        and isinstance(pipeline[0], GraphTransformer)
        and schema.is_extension_of(pipeline[0].schema_)
    )


def _convert_member(member: Member, merger: SubgraphMerger) -> None:
    transformer, classifier = member.estimator
    sample = np.zeros((1, transformer.graph_.width))
    graph = merger.merge(convert_fitted(classifier, transformer.graph_, sample))
    StateValidator().validate(graph, {}, True)  # its arrays come from the file, unchecked
    if graph.width == len(require_not_none(member.classes)):
        member.operation, member.fallback_reason = graph, ""
