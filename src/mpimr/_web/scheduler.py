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
from mpimr._web.submission import Desk

TICK = 0.2
_log = logging.getLogger(__name__)


def turns(active: list[Run], policy: str, last_starts: dict[str, float]) -> list[Run]:
    """The queued runs in the order in which they would start now.

    Under `fair` the turn goes to the user with the fewest ranks running, and then to the one who
    has gone longest without a start.
    """
    queued = [run for run in active if run.state == "queued"]
    if policy == "fifo":
        return queued
    held: Counter[str] = Counter()
    lines: dict[str, deque[Run]] = {}
    for run in active:
        if run.state == "queued":
            lines.setdefault(run.user, deque()).append(run)
        else:
            held[run.user] += run.ranks
    order = []
    while lines:
        user = min(lines, key=lambda u: (held[u], last_starts.get(u, 0), lines[u][0].id))
        order.append(lines[user].popleft())
        held[user] += order[-1].ranks
        if not lines[user]:
            del lines[user]
    return order


class Scheduler:
    def __init__(self, config: Config, runs: Runs, desk: Desk) -> None:
        self._config, self._runs, self._desk = config, runs, desk
        # Both, since a run may date from before a restart with other settings.
        self._launchers: dict[str, Launcher] = {"local": Local(config), "slurm": Slurm(config)}

    @contextmanager
    def running(self) -> Iterator[None]:
        done = threading.Event()

        def loop() -> None:
            while not done.wait(TICK):
                with _surviving():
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
            with _surviving():
                self._watch(launcher, [run for run in running if run.launcher == name])

        active = self._runs.active()
        if all(run.state == "running" for run in active):
            return
        budget = self._config.budget
        free = budget - sum(run.ranks for run in active if run.state == "running")
        for run in turns(active, self._config.policy, self._runs.last_starts()):
            if free < run.ranks <= budget:  # one above the budget fails at once
                break  # nobody overtakes it, or a wide run might never start
            if self._start(run):
                free -= run.ranks

    def _watch(self, launcher: Launcher, runs: list[Run]) -> None:
        ended = launcher.ended(runs)
        for run in runs:
            if run.id not in ended:
                if run.cancelling:
                    with _surviving():
                        launcher.stop(run)
            elif run.folder.holds(run.output):  # a result gets its name only when it is whole
                self._runs.end(run, "finished", ended=ended[run.id])
            elif run.cancelling:
                self._runs.end(run, "cancelled", ended=ended[run.id])
            else:
                self._runs.end(run, "failed", run.folder.error(), ended[run.id])

    def _start(self, run: Run) -> bool:
        name = "slurm" if self._config.slurm else "local"
        if not self._runs.begin(run, name):
            return False
        try:
            order = self._desk.take(run.user, run.job, run.form)
            run.folder.prepare(order.links)
            handle = self._launchers[name].start(run, order)
        except Exception as error:
            self._runs.end(run, "failed", str(explain(error)))
            return False
        self._runs.note_handle(run, handle)
        return True


@contextmanager
def _surviving() -> Iterator[None]:
    """A full disk or a silent Slurm may pass, so the next tick tries again."""
    try:
        yield
    except Exception as error:
        _log.error("%s", explain(error))
