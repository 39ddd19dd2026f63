"""Validation of the correctness matrix that the diversity measures take."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from competent._utils.types import Array, Frame

type CorrectnessLike = ArrayLike | Frame | Mapping[str, ArrayLike]


def validate_correctness(right: CorrectnessLike, min_member_count: int = 2) -> Array:
    """Convert ``right`` to a boolean array of shape (n_rows, n_members)."""
    values = np.asarray(pd.DataFrame(right) if isinstance(right, Mapping) else right)
    if values.ndim != 2 or not len(values) or values.shape[1] < min_member_count:
        raise ValueError(
            f"right has shape {values.shape}; pass at least one row and {min_member_count} "
            "members as columns."
        )
    if values.dtype != bool and not ((values == 0) | (values == 1)).all():
        raise ValueError(
            "right must contain only True and False; compute it with correctness(y, ...)."
        )
    return values.astype(bool, copy=False)
