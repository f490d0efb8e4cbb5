"""Users and their tokens. Only a token's digest is kept."""

import hashlib
import re
import secrets

from mpimr._base.errors import UsageError
from mpimr._web.database import Database


def digest(token: str) -> str:
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()


class Users:
    def __init__(self, database: Database) -> None:
        self._database = database

    def names(self) -> list[str]:
        return [name for (name,) in self._database.query("SELECT name FROM users ORDER BY name")]

    def add(self, name: str) -> str:
        """Returns the user's token. An older one, and the sessions made with it, stop working."""
        if not re.fullmatch(r"\w[\w.@-]{0,63}", name):
            raise UsageError(f"a user's name is up to 64 letters, digits and .@-_, not {name!r}")
        token = secrets.token_urlsafe(32)
        self._database.change("REPLACE INTO users VALUES (?, ?)", name, digest(token))
        return token

    def remove(self, name: str) -> None:
        if not self._database.change("DELETE FROM users WHERE name = ?", name):
            raise UsageError(f"there is no user {name!r}; there are {', '.join(self.names())}")

    def find(self, token_digest: str) -> str | None:
        rows = self._database.query("SELECT name FROM users WHERE digest = ?", token_digest)
        return rows[0][0] if rows else None
