"""The ``competent`` command.

- ``app``: the signature and help text of each command, and the entry point.
- ``options``, ``option_parsing``: shared option groups, and their conversion to parameters.
- ``commands``: the implementation of each command.
- ``scorers``, ``drift``: the task-specific part of ``predict``, and its drift check.
- ``readers``, ``writers``: file formats. ``value_format`` converts Arrow values to text for both.
- ``console``, ``paths``: terminal output, and checks and messages about paths.

``app``, ``options`` and ``console`` import no numerical library, so that ``--help`` is fast.
"""

from competent._cli.app import main

__all__ = ["main"]
