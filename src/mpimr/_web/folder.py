"""A run's own folder, which is the working directory of its ranks.

Inputs appear there under links to the root and to the same user's results. So no argument starts
with a dash or a URL's scheme, and no page shows a path of the server.
"""

import os
import re
from dataclasses import dataclass
from pathlib import Path

# The links have unusual names, so that they can be told from users' own text in a message.
DATA, RESULT = "mpimr-root", "mpimr-job-"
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

    def as_typed(self, text: str) -> str:
        """Spells the paths in the run's message, log or report as the form takes them."""
        text = text.replace(f"{self.path}/", "")  # some libraries make a path absolute
        text = re.sub(rf"{RESULT}(\d+)/result\.\w+", r"@\1", text)
        text = re.sub(rf"{DATA}/(?=\s|</|@\d|$)", "./", text)
        return text.replace(f"{DATA}/", "")

    def log(self) -> str:
        return self.as_typed(self.read(LOG, -LOG_SHOWN))

    def error(self) -> str:
        """Why the run failed: its error message, or else the last lines of its log."""
        before, found, message = self.log().partition("mpimr: error: ")
        lines = message.splitlines() if found else before.strip().splitlines()[-8:]
        return "\n".join(lines).strip() or "it ended with no result and no message"
