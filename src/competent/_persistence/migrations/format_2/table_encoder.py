"""Rewriting ``TableEncoder`` as ordinary graph operations that give the same numbers.

Up to format 2 it was the first step of the members of "fast", "trees" and "paper-a". Its output
was, from left to right: standardized numbers, one-hot categories (not ``for_trees``),
missing-value indicators, category ranks (``for_trees``), and the phases of each date.

The new objects use format 2's names, so this step must run before all others.
"""

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from competent._persistence.contents import Contents, Json
from competent._utils.types import Array

_CLIP_BOUND, _TREE_CLIP_BOUND = 8.0, 1e30
_SECONDS_PER_DAY = 86400.0
_CALENDAR_PERIODS = (0, 1), (3, 7), (0, 365.2425)  # an offset and a length, in days


def replace_table_encoders(contents: Contents) -> None:
    """Turn each encoder into a ``GraphTransformer``, and inline it where a graph refers to it."""
    for node in list(contents.objects):
        if node["type"] == "TableEncoder":
            graph = _GraphBuilder(contents, node["state"]).build_graph()
            node["type"] = "GraphTransformer"
            node["state"] = {"schema_": node["state"]["schema_"], "graph_": graph}
    for node in contents.objects:
        if node["type"] == "Encoding":
            graph = _get_state(contents, node["state"]["encoder"])["graph_"]
            node["type"], node["state"] = "Join", dict(_get_state(contents, graph))


def _get_state(contents: Contents, reference: Json) -> dict[str, Json]:
    return contents.objects[reference["object"]]["state"]


class _GraphBuilder:
    """Adds the operations of one encoder to ``contents``. Its methods return references."""

    def __init__(self, contents: Contents, encoder: dict[str, Json]) -> None:
        self._contents, self._encoder = contents, encoder
        self._schema = _get_state(contents, encoder["schema_"])
        self._scaler = _get_state(contents, encoder["coordinates_"])
        self._values = self._add(
            "Values", n_columns=self._schema["n_columns"], is_sparse=False, needs_dense=False
        )

    def build_graph(self) -> Json:
        blocks = [*self._encode_numbers(), *self._encode_one_hot()]
        if not blocks:  # the encoder then gave one column of zeros
            blocks.append(self._scale(self._take([0]), 1, factor=0, missing=0))
        indicator_columns = self._read_array(self._encoder["gappy_"])
        if len(indicator_columns):
            blocks.append(self._apply(self._take(indicator_columns), "gap"))
        ranks = {
            column: self._read_array(array) for column, array in self._encoder["ranks_"]["dict"]
        }
        if ranks:
            blocks.append(self._look_up({column: ranks[column][:, None] for column in ranks}))
        for column, column_type in enumerate(self._schema["kinds"]):
            if column_type == "date":
                blocks += self._encode_date(column)
        return self._add("Join", sources=blocks)

    def _encode_numbers(self) -> list[Json]:
        columns, centers, scales = (
            self._read_array(self._scaler[name]) for name in ("numbers", "origins", "spreads")
        )
        if not len(columns):
            return []
        bound = _TREE_CLIP_BOUND if self._encoder["for_trees"] else _CLIP_BOUND
        numbers = self._take(columns)
        return [self._scale(numbers, len(columns), centers, scales, bound=bound, missing=0)]

    def _encode_one_hot(self) -> list[Json]:
        columns, offsets, axes = (
            self._read_array(self._scaler[name]) for name in ("categories", "offsets", "axes")
        )
        tables = {}
        for index, column in enumerate(columns.tolist()):
            # The output axis of a missing value and then of each category, or -1.
            column_axes = axes[offsets[index] : offsets[index + 1]]
            used_axes = np.sort(column_axes[column_axes >= 0])
            if len(used_axes):
                tables[column] = np.insert(column_axes, 1, -1)[:, None] == used_axes
        return [self._look_up(tables)] if tables else []

    def _encode_date(self, column: int) -> list[Json]:
        days = self._scale(self._take([column]), 1, divisor=_SECONDS_PER_DAY, missing=0)
        blocks = []
        for offset, length in _CALENDAR_PERIODS:
            # The remainder is taken before the division, to round as the ``%`` operator did.
            shifted = self._scale(days, 1, center=-offset)
            period_count = self._apply(self._scale(shifted, 1, divisor=length), "floor")
            remainder = self._add(
                "Linear",
                source=self._add("Join", sources=[shifted, period_count]),
                slopes=self._contents.add_array(np.array([[1.0], [-length]])),
                offsets=self._contents.add_array(np.zeros(1)),
            )
            if self._encoder["for_trees"]:
                blocks.append(self._scale(remainder, 1, divisor=length))
            else:
                angle = self._scale(remainder, 1, divisor=length, factor=2 * np.pi)
                blocks += [self._apply(angle, "sin"), self._apply(angle, "cos")]
        return blocks

    def _look_up(self, tables: dict[int, Array]) -> Json:
        """A column's table has a row for a missing value, an unseen one, and each category."""
        add_array, row_counts = self._contents.add_array, [len(table) for table in tables.values()]
        codes = [add_array(np.arange(row_count - 2.0)) for row_count in row_counts]
        blocks = [sparse.coo_array(table) for table in tables.values()]
        matrix = sparse.block_diag(blocks, "csr", np.float64)
        csr_arrays = [add_array(array) for array in (matrix.data, matrix.indices, matrix.indptr)]
        return self._add(
            "Lookup",
            source=self._add("Match", source=self._take(list(tables)), known=codes),
            bounds=add_array(np.cumsum([0, *row_counts])),
            lines={"csr": csr_arrays, "shape": [int(size) for size in matrix.shape]},
            refused=add_array(np.zeros(sum(row_counts), bool)),
        )

    def _scale(
        self,
        source: Json,
        width: int,
        center: ArrayLike = 0.0,
        divisor: ArrayLike = 1.0,
        factor: float = 1.0,
        bound: float = np.inf,
        missing: float = np.nan,
    ) -> Json:
        terms = center, divisor, factor, 0.0, -bound, bound, missing
        array = np.array([np.broadcast_to(term, width) for term in terms], np.float64)
        return self._add("Scale", source=source, terms=self._contents.add_array(array))

    def _take(self, columns: ArrayLike) -> Json:
        indices = self._contents.add_array(np.array(columns, np.int64))
        return self._add("Take", source=self._values, columns=indices)

    def _apply(self, source: Json, function: str) -> Json:
        return self._add("Apply", source=source, function=function)

    def _add(self, type_name: str, **state: Json) -> Json:
        return self._contents.add_object(type_name, state)

    def _read_array(self, reference: Json) -> Array:
        return self._contents.arrays[reference["array"]]
