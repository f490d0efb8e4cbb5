"""The queue: every job that was submitted, and what became of it."""

import json
import re
import shutil
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from mpimr._base.errors import Error
from mpimr._web.config import Config
from mpimr._web.database import Database
from mpimr._web.folder import Folder

State = Literal["queued", "running", "finished", "failed", "cancelled"]
RESULT_NAME = re.compile(r"@([0-9]{1,18})(:/[^:]+)?")  # perhaps with one of its variables
_ACTIVE = "state IN ('queued', 'running')"


class QueueFull(Error):
    pass


class Conflict(Error):
    """The state of another run, or of this one, does not allow it."""


@dataclass(frozen=True)
class Run:
    id: int
    user: str
    job: str
    form: dict[str, str]
    ranks: int
    output: str
    state: State
    launcher: str | None
    handle: str | None
    cancelling: bool
    error: str
    submitted: float
    started: float | None
    ended: float | None
    form_id: str | None
    folder: Folder

    @property
    def active(self) -> bool:
        return self.state in ("queued", "running")

    @property
    def inputs(self) -> str:
        return ", ".join(filter(None, map(str.strip, self.form["inputs"].split("\n"))))

    @property
    def result(self) -> Path:
        return self.folder.path / self.output

    @property
    def result_name(self) -> str:
        """The name by which its owner gives the result as the input of another job."""
        return f"@{self.id}"


def _results_read(form: dict[str, str]) -> set[int]:
    """The runs that a form names: as an input, as an option's file, or within a layer."""
    layers = re.findall(r"[\s='\"]@([0-9]{1,18})(?![^\s'\":])", form.get("job.layer", ""))
    lines = (line.strip() for value in form.values() for line in value.split("\n"))
    return {*map(int, layers), *(int(it[1]) for it in map(RESULT_NAME.fullmatch, lines) if it)}


class Runs:
    def __init__(self, database: Database, config: Config) -> None:
        self._database, self._config = database, config

    def add(
        self,
        user: str,
        job: str,
        form: dict[str, str],
        ranks: int,
        output: str,
        form_id: str | None,
    ) -> int:
        """Returns the run's id. A page that sends the same form twice gets the same run."""
        same = user, job, json.dumps(form), form_id
        with self._database.transaction() as db:
            earlier = "SELECT id FROM runs WHERE (user, job, form, form_id) = (?, ?, ?, ?)"
            if row := db.execute(earlier, same).fetchone():
                return row["id"]
            waiting = [name for (name,) in db.execute("SELECT user FROM runs WHERE state='queued'")]
            if waiting.count(user) >= (limit := self._config.user_queue_limit):
                raise QueueFull(f"you may have {limit} waiting; cancel one, or let one start")
            if len(waiting) >= (limit := self._config.queue_limit):
                raise QueueFull(f"the queue is full, with {limit} waiting; try again later")
            cursor = db.execute(
                "INSERT INTO runs (user, job, form, form_id, ranks, output, submitted) "
                "VALUES (?, ?, ?, ?, ?, ?, ?)",
                (*same, ranks, output, time.time()),
            )
        assert cursor.lastrowid
        return cursor.lastrowid

    def find(self, user: str, number: int) -> Run | None:
        return next(iter(self._select("user = ? AND id = ?", user, number)), None)

    def active(self) -> list[Run]:
        """All users' queued and running runs, oldest first."""
        return self._select(f"{_ACTIVE} ORDER BY id")

    def past(self, user: str, count: int, skip: int = 0) -> list[Run]:
        """The user's ended runs, newest first."""
        latest = "ORDER BY id DESC LIMIT ? OFFSET ?"
        return self._select(f"user = ? AND NOT {_ACTIVE} {latest}", user, count, skip)

    def finished(self, user: str) -> list[Run]:
        """The user's runs that have a result, newest first."""
        return self._select("user = ? AND state = 'finished' ORDER BY id DESC", user)

    def last_starts(self) -> dict[str, float]:
        rows = self._database.query("SELECT user, max(started) FROM runs GROUP BY user")
        return {user: started or 0.0 for user, started in rows}

    def begin(self, run: Run, launcher: str) -> bool:
        """Marks the run as running. Returns False if it was cancelled meanwhile."""
        return self._update(run, "queued", state="running", launcher=launcher, started=time.time())

    def set_handle(self, run: Run, handle: str | None) -> None:
        self._update(run, "running", handle=handle)

    def end(self, run: Run, state: State, error: str = "", ended: float | None = None) -> None:
        error = error.encode(errors="replace").decode()  # a file's name need not be Unicode
        self._update(run, "running", state=state, error=error, ended=ended or time.time())

    def cancel(self, run: Run) -> None:
        if not self._update(run, "queued", state="cancelled", ended=time.time()):
            self._update(run, "running", cancelling=True)

    def readers(self, run: Run) -> list[Run]:
        """The queued and running runs that need this one's result."""
        mine = self._select(f"user = ? AND {_ACTIVE} ORDER BY id", run.user)
        return [other for other in mine if run.id in _results_read(other.form)]

    def delete(self, run: Run) -> None:
        """Removes the run and its folder, or raises Conflict."""
        with self._database.transaction() as db:
            if run.active:
                raise Conflict(f"Job {run.id} has not ended. Cancel it first.")
            if names := [f"job {other.id} ({other.job})" for other in self.readers(run)]:
                raise Conflict(
                    f"Job {run.id} cannot be deleted yet: its result is read by "
                    f"{', '.join(names)}. Wait for that, or cancel it."
                )
            db.execute("DELETE FROM runs WHERE id = ?", [run.id])
        shutil.rmtree(run.folder.path, ignore_errors=True)  # it removes links, not their targets

    def _update(self, run: Run, expected: State, **columns: Any) -> bool:
        changes = ", ".join(f"{name} = ?" for name in columns)
        statement = f"UPDATE runs SET {changes} WHERE id = ? AND state = ?"
        return self._database.change(statement, *columns.values(), run.id, expected)

    def _select(self, condition: str, *values: Any) -> list[Run]:
        runs = []
        for row in self._database.query(f"SELECT * FROM runs WHERE {condition}", *values):
            folder = Folder(self._config.state_dir / "runs" / str(row["id"]))
            runs.append(Run(**{**row, "form": json.loads(row["form"]), "folder": folder}))
        return runs
