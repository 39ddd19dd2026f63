"""The responses that were billed at fit, keyed by the values of their rows.

The file of ``Remote(journal=)`` is an SQLite database with one table, ``answers``. Users keep
these files across releases, so its layout must not change:

- ``member``: the member's name.
- ``row``: ``RowKey.values`` and ``RowKey.columns``, joined by a colon. A key without a colon is
  unversioned; see ``cache_migration``.
- ``answer``: the JSON array ``[prediction, seconds]``.
"""

import json
import os
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import NamedTuple

from competent._data.hashing import RowKey
from competent._pool.prediction_formats import RowPrediction
from competent._pool.remote.cache_migration import match_unversioned_entries
from competent._utils.types import RowContainer, require_not_none

_CREATE_TABLE = (
    "create table if not exists answers (member, row, answer, primary key (member, row))"
)
_KEY_SEPARATOR = ":"


class CacheEntry(NamedTuple):
    """A row's prediction, and its share of the duration of the call."""

    prediction: RowPrediction
    seconds: float


class ResponseCache:
    """One function's predictions, in memory and, if there is a ``path``, in an SQLite file.

    Several members may share the file. It is opened for each operation, so any thread may write.
    """

    def __init__(self, path: str | os.PathLike[str] | None) -> None:
        self.path = path
        self._lock = threading.Lock()
        self._entries: dict[str, dict[str, CacheEntry]] = {}  # by RowKey.values, RowKey.columns

    def get_entry(self, key: RowKey) -> CacheEntry | None:
        """Return the entry for the same values, unless both rows have column names that differ.

        A function can read the names, so the same values under other names are another request.
        """
        entry_by_columns = self._entries.get(key.values, {})
        if key.columns in entry_by_columns:
            return entry_by_columns[key.columns]
        if key.columns:
            return entry_by_columns.get("")
        return next(iter(entry_by_columns.values())) if len(entry_by_columns) == 1 else None

    def load(self, member_name: str, X: RowContainer, keys: list[RowKey]) -> None:
        """Read the member's entries from the file, and rekey unversioned ones for ``X``.

        ``keys`` has the key of each row of ``X``.
        """
        if self.path is None:
            return
        try:
            entries, unversioned_entries = self._read_file(member_name)
            self._update_memory(entries)
            uncached_rows = [row for row, key in enumerate(keys) if self.get_entry(key) is None]
            if unversioned_entries and uncached_rows:
                entry_by_row = match_unversioned_entries(unversioned_entries, X, uncached_rows)
                self.write(member_name, {keys[row]: entry for row, entry in entry_by_row.items()})
        except sqlite3.Error as error:
            raise ValueError(
                f"journal={str(self.path)!r} cannot be used as an SQLite database: {error}. "
                "Pass another path."
            ) from None

    def write(self, member_name: str, entries: dict[RowKey, CacheEntry]) -> None:
        self._update_memory(entries)
        if self.path is None:
            return
        records = [
            (member_name, _KEY_SEPARATOR.join(key), json.dumps(entry, default=str))
            for key, entry in entries.items()
        ]
        with self._open_transaction() as database:
            database.executemany("replace into answers values (?, ?, ?)", records)

    def _read_file(
        self, member_name: str
    ) -> tuple[dict[RowKey, CacheEntry], dict[str, CacheEntry]]:
        """Return the member's entries with current keys, and those with unversioned keys."""
        entries, unversioned_entries = {}, {}
        with self._open_transaction() as database:
            database.execute(_CREATE_TABLE)
            query = "select row, answer from answers where member = ?"
            for key, encoded_entry in database.execute(query, [member_name]):
                entry = CacheEntry(*json.loads(encoded_entry))
                if _KEY_SEPARATOR in key:
                    entries[RowKey(*key.split(_KEY_SEPARATOR))] = entry
                else:
                    unversioned_entries[key] = entry
        return entries, unversioned_entries

    @contextmanager
    def _open_transaction(self) -> Iterator[sqlite3.Connection]:
        path = require_not_none(self.path)
        with self._lock, closing(sqlite3.connect(path)) as database, database:
            yield database

    def _update_memory(self, entries: dict[RowKey, CacheEntry]) -> None:
        for key, entry in entries.items():
            self._entries.setdefault(key.values, {})[key.columns] = entry
