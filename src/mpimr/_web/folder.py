"""A run's own folder, which is the working directory of its ranks.

Inputs appear there under the links `data` (the root) and `run-N` (the same user's results). So no
argument starts with a dash, and no page shows a path of the server.
"""

import os
from dataclasses import dataclass
from pathlib import Path

DATA = "data"
REPORT, STATS, LOG = "report.html", "stats.json", "log.txt"
LOG_SHOWN = 16 << 10


@dataclass(frozen=True)
class Folder:
    path: Path

    def prepare(self, links: dict[str, Path]) -> None:
        self.path.mkdir(parents=True)
        for name, target in links.items():
            (self.path / name).symlink_to(target)

    def contains(self, name: str) -> bool:
        # NFS may cache that a name is missing, so list the folder instead of calling stat.
        return self.path.is_dir() and name in os.listdir(self.path)

    def size(self, name: str) -> int | None:
        try:
            return (self.path / name).stat().st_size
        except FileNotFoundError:
            return None

    def read(self, name: str, limit: int) -> str:
        """A file's first bytes, or its last if `limit` is negative. Empty if there is none."""
        try:
            with open(self.path / name, "rb") as file:
                file.seek(max(os.fstat(file.fileno()).st_size + limit, 0) if limit < 0 else 0)
                return file.read(abs(limit)).decode(errors="replace")
        except FileNotFoundError:
            return ""

    def log(self) -> str:
        return self.read(LOG, -LOG_SHOWN)

    def error(self) -> str:
        """Why the run failed: its error message, or else the last lines of its log."""
        before, found, message = self.log().partition("mpimr: error: ")
        lines = message.splitlines() if found else before.strip().splitlines()[-8:]
        return "\n".join(lines).strip() or "it ended with no result and no message"
