"""The tables whose predictions are in journal-unversioned.sqlite, which release 0.2.0 wrote."""

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse

from competent import Remote, Selector

JOURNALED_ROW_COUNT = 12


def create_tables(row_count):
    numbers = np.arange(3.0 * row_count).reshape(-1, 3) ** 2 / 8
    columns = {"size": numbers[:, 0], "colour": (["red", "blue", None] * row_count)[:row_count]}
    return {
        "array": numbers,
        "fortran": np.asfortranarray(numbers),
        "float32": numbers.astype(np.float32),
        "sparse": sparse.csr_array(numbers),
        "frame": pd.DataFrame(columns),
        "arrow": pa.table(columns),
        "documents": [f"text number {row}" for row in range(row_count)],
    }


def count_requested_rows(name, X, path):
    """Fit with a member called ``name`` and the journal at ``path``, and count its billed rows."""
    row_counts = []

    def call_service(rows):
        row_counts.append(np.shape(rows)[0])
        return [0] * row_counts[-1]

    y = np.arange(np.shape(X)[0]) % 2
    Selector("mean").fit(X, y, {name: Remote(call_service, journal=path)})
    return sum(row_counts)
