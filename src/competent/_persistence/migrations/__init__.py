"""Migrations, each of which edits the ``Contents`` of one format into those of the next.

They work on plain data and construct no object, so the result is validated like any other file.
What must be fitted from the evidence is added afterwards, by ``finalize``.
"""

from competent._persistence.migrations import format_1, format_2

MIGRATIONS = {1: format_1.migrate, 2: format_2.migrate}
"""By the format that each reads. The arguments are the contents and the names in ``trusted=``."""
