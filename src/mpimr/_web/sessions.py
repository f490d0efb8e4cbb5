"""The browsers that are signed in. A cookie only names a session, so the server can end one."""

import secrets
import time
from datetime import timedelta

from mpimr._web.database import Database
from mpimr._web.users import digest

LIFETIME = timedelta(days=7)


class Sessions:
    def __init__(self, database: Database) -> None:
        self._database = database

    def begin(self, token: str) -> str:
        """Returns the session's key. It works only for as long as the token does."""
        key, now = secrets.token_urlsafe(32), time.time()
        self._database.change("DELETE FROM sessions WHERE expires < ?", now)
        row = digest(key), digest(token), now + LIFETIME.total_seconds()
        self._database.change("INSERT INTO sessions VALUES (?, ?, ?)", *row)
        return key

    def user(self, key: str) -> str | None:
        rows = self._database.query(
            "SELECT name FROM sessions JOIN users ON token_digest = digest "
            "WHERE key_digest = ? AND expires > ?",
            digest(key),
            time.time(),
        )
        return rows[0][0] if rows else None

    def end(self, key: str) -> None:
        self._database.change("DELETE FROM sessions WHERE key_digest = ?", digest(key))
