"""Migration from format 2 to format 3, with one module for each group of stored types.

The structural changes come first, and see format 2's names. Each module's ``RENAMES`` come last.
"""

from competent._persistence.contents import Contents
from competent._persistence.migrations.format_2 import (
    data,
    ensemble,
    inference,
    learners,
    methods,
    numerics,
    pool,
    uncertainty,
)
from competent._persistence.migrations.format_2.table_encoder import replace_table_encoders
from competent._persistence.migrations.renaming import apply_renames

RENAMES = {
    type_name: rename
    for module in (data, numerics, inference, learners, pool, methods, uncertainty, ensemble)
    for type_name, rename in module.RENAMES.items()
}
"""By format 2's type name."""


def migrate(contents: Contents, trusted: set[str]) -> None:
    replace_table_encoders(contents)
    data.restructure(contents)
    inference.restructure(contents)
    learners.restructure(contents)
    uncertainty.restructure(contents)  # before ``ensemble``, which flattens the routers
    ensemble.restructure(contents)
    apply_renames(contents, RENAMES, trusted)
