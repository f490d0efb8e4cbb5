"""Starts queued runs within the budget of ranks, and notices when they end."""

import logging
import threading
from collections import Counter, deque
from collections.abc import Iterator
from contextlib import contextmanager

from mpimr._base.errors import explain
from mpimr._web.config import Config
from mpimr._web.launchers import Launcher, Local, Slurm
from mpimr._web.runs import Run, Runs
from mpimr._web.submission import Validator
from mpimr._web.wording import why_failed

TICK = 0.2
_log = logging.getLogger(__name__)


def start_order(active: list[Run], policy: str, last_starts: dict[str, float]) -> list[Run]:
    """The queued runs in the order in which they would start now.

    Under `fair` the turn goes to the user with the fewest ranks running, and then to the one who
    has gone longest without a start.
    """
    queued = [run for run in active if run.state == "queued"]
    if policy == "fifo":
        return queued
    held: Counter[str] = Counter()
    queues: dict[str, deque[Run]] = {}
    for run in active:
        if run.state == "queued":
            queues.setdefault(run.user, deque()).append(run)
        else:
            held[run.user] += run.ranks
    order = []
    while queues:
        user = min(queues, key=lambda u: (held[u], last_starts.get(u, 0), queues[u][0].id))
        order.append(queues[user].popleft())
        held[user] += order[-1].ranks
        if not queues[user]:
            del queues[user]
    return order


class Scheduler:
    def __init__(self, config: Config, runs: Runs, validator: Validator) -> None:
        self._config, self._runs, self._validator = config, runs, validator
        # Both are needed, since a run may date from before a restart with other settings.
        self._launchers: dict[str, Launcher] = {"local": Local(config), "slurm": Slurm(config)}

    @contextmanager
    def running(self) -> Iterator[None]:
        done = threading.Event()

        def loop() -> None:
            while not done.wait(TICK):
                with _logging_errors():
                    self.step()

        thread = threading.Thread(target=loop, name="scheduler")
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()

    def step(self) -> None:
        running = [run for run in self._runs.active() if run.state == "running"]
        for name, launcher in self._launchers.items():
            with _logging_errors():
                self._watch(launcher, [run for run in running if run.launcher == name])

        active = self._runs.active()
        if all(run.state == "running" for run in active):
            return
        max_ranks = self._config.max_ranks
        free = max_ranks - sum(run.ranks for run in active if run.state == "running")
        for run in start_order(active, self._config.policy, self._runs.last_starts()):
            if free < run.ranks <= max_ranks:  # one above the budget fails at once
                break  # no backfilling, or a run with many ranks might never start
            if self._start(run):
                free -= run.ranks

    def _watch(self, launcher: Launcher, runs: list[Run]) -> None:
        ended = launcher.ended(runs)
        for run in runs:
            if run.id not in ended:
                if run.cancelling:
                    with _logging_errors():
                        launcher.stop(run)
            elif run.folder.contains(run.output):  # a result gets its name only when it is whole
                self._runs.end(run, "finished", ended=ended[run.id])
            elif run.cancelling:
                self._runs.end(run, "cancelled", ended=ended[run.id])
            else:
                error = why_failed(run.folder.error(), self._validator.fields_of(run.job))
                self._runs.end(run, "failed", error, ended[run.id])

    def _start(self, run: Run) -> bool:
        name = "slurm" if self._config.slurm else "local"
        if not self._runs.begin(run, name):
            return False
        try:
            submission = self._validator.validate(run.user, run.job, run.form)
            run.folder.prepare(submission.links)
            handle = self._launchers[name].start(run, submission)
        except Exception as error:
            self._runs.end(run, "failed", str(explain(error)))
            return False
        self._runs.set_handle(run, handle)
        return True


@contextmanager
def _logging_errors() -> Iterator[None]:
    """Logs an error and goes on: a full disk or a Slurm outage may be over by the next tick."""
    try:
        yield
    except Exception as error:
        _log.error("%s", explain(error))
