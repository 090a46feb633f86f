"""The embedded store's database: the ledger, in one SQLite file with the streams' state."""

import sqlite3
import uuid
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from hardwon.schemas.errors import HardwonError
from hardwon.schemas.memory import LedgerEntry
from hardwon.schemas.stored import FORMAT_VERSION, require_readable

_FILE_NAME = "ledger.sqlite3"
_PAGE = 2_000


class Ledger:
    """Every version and marker, in the order written. Qdrant can be made again from it."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self.connection = connection
        (self.id,) = connection.execute("SELECT id FROM store").fetchone()

    @contextmanager
    def transaction(self) -> Iterator[None]:
        with self.connection:
            self.connection.execute("BEGIN IMMEDIATE")
            yield

    def append(self, entries: Iterable[LedgerEntry]) -> None:
        rows = [(entry.id, entry.to_bytes()) for entry in entries]
        self.connection.executemany("REPLACE INTO ledger (id, entry) VALUES (?, ?)", rows)

    def pages_after(self, position: int) -> Iterator[tuple[int, list[LedgerEntry]]]:
        """Yield entries a page at a time, each with the position of its last."""
        query = "SELECT position, entry FROM ledger WHERE position > ? ORDER BY position LIMIT ?"
        while rows := self.connection.execute(query, [position, _PAGE]).fetchall():
            position = rows[-1][0]
            yield position, [LedgerEntry.model_validate_json(entry) for _, entry in rows]


def has_ledger(home: Path) -> bool:
    return (home / _FILE_NAME).exists()


@contextmanager
def open_ledger(home: Path) -> Iterator[Ledger]:
    path = home / _FILE_NAME
    try:
        with closing(sqlite3.connect(path, timeout=60, isolation_level=None)) as connection:
            if not require_readable(connection.execute("PRAGMA user_version").fetchone()[0]):
                _create(connection)
            yield Ledger(connection)
    except sqlite3.Error as error:
        raise HardwonError(f"cannot use {path}: {error}") from error


def _create(connection: sqlite3.Connection) -> None:
    connection.executescript(
        f"""
        PRAGMA journal_mode = WAL;
        BEGIN IMMEDIATE;
        CREATE TABLE IF NOT EXISTS store AS SELECT '{uuid.uuid4().hex}' AS id;
        CREATE TABLE IF NOT EXISTS ledger (
            position INTEGER PRIMARY KEY AUTOINCREMENT,
            id TEXT NOT NULL UNIQUE,
            entry BLOB NOT NULL
        );
        PRAGMA user_version = {FORMAT_VERSION};
        COMMIT;
        """
    )
