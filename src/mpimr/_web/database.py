"""The SQLite file that holds the users, their sessions and the queue."""

import secrets
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from mpimr._base.errors import Error

_TO_VERSION_1 = (
    "CREATE TABLE server (secret TEXT NOT NULL)",
    "CREATE TABLE users (name TEXT PRIMARY KEY, digest TEXT UNIQUE NOT NULL)",
    """CREATE TABLE runs (
        id INTEGER PRIMARY KEY AUTOINCREMENT,  -- never reused, as it names a folder
        user TEXT NOT NULL,
        job TEXT NOT NULL,
        form TEXT NOT NULL,  -- JSON: the fields as they were sent
        ranks INTEGER NOT NULL,
        output TEXT NOT NULL,
        state TEXT NOT NULL DEFAULT 'queued',
        launcher TEXT,
        handle TEXT,  -- the launcher's name for the run
        cancelling INTEGER NOT NULL DEFAULT 0,
        error TEXT NOT NULL DEFAULT '',
        submitted REAL NOT NULL,
        started REAL,
        ended REAL
    )""",
    "CREATE INDEX runs_by_state ON runs (state)",
    "CREATE INDEX runs_by_user ON runs (user, started)",
)
_TO_VERSION_2 = (
    """CREATE TABLE sessions (
        key_digest TEXT PRIMARY KEY,
        token_digest TEXT NOT NULL,  -- of the token that it was begun with
        expires REAL NOT NULL
    )""",
    "ALTER TABLE runs ADD COLUMN form_id TEXT",  # of the page that it was sent from
)
_MIGRATIONS = _TO_VERSION_1, _TO_VERSION_2
VERSION = len(_MIGRATIONS)  # of the schema, kept as SQLite's user_version


class Database:
    def __init__(self, state_dir: Path) -> None:
        state_dir.mkdir(mode=0o700, exist_ok=True)
        self._path = state_dir / "queue.sqlite"
        self._path.touch(mode=0o600)
        try:
            with self.transaction() as db:
                self._prepare(db)
        except sqlite3.DatabaseError as error:
            raise Error(f"{self._path}: {error}; name another --state") from error
        self.secret: str = self.query("SELECT secret FROM server")[0][0]

    def _prepare(self, db: sqlite3.Connection) -> None:
        version = db.execute("PRAGMA user_version").fetchone()[0]
        if not 0 <= version <= VERSION:
            raise Error(
                f"{self._path} is a queue of version {version}, and this mpimr reads up to "
                f"version {VERSION}; upgrade mpimr, or name another --state"
            )
        for reached, statements in enumerate(_MIGRATIONS[version:], version + 1):
            for statement in statements:
                db.execute(statement)
            db.execute(f"PRAGMA user_version = {reached}")
        if version == 0:
            db.execute("INSERT INTO server VALUES (?)", [secrets.token_hex()])

    def _connect(self) -> closing[sqlite3.Connection]:
        db = sqlite3.connect(self._path, timeout=30, isolation_level=None)
        db.row_factory = sqlite3.Row
        return closing(db)

    def query(self, statement: str, *values: Any) -> list[sqlite3.Row]:
        with self._connect() as db:
            return db.execute(statement, values).fetchall()

    def change(self, statement: str, *values: Any) -> bool:
        """Runs a statement, and returns whether any row changed."""
        with self._connect() as db:
            return db.execute(statement, values).rowcount > 0

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        with self._connect() as db, db:
            db.execute("BEGIN IMMEDIATE")
            yield db
