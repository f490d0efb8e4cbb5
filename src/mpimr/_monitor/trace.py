"""Where a rank's time goes, and how far it has come."""

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from mpimr._engine.world import World
from mpimr._monitor.progress import Progress
from mpimr._monitor.summary import Summary
from mpimr._request import Request
from mpimr._settings import Engine

INTERVAL = 0.5  # seconds between a rank's words to rank 0


class Trace:
    def __init__(self, world: World, request: Request, engine: Engine) -> None:
        self.started = time.monotonic()
        self.seconds: defaultdict[str, float] = defaultdict(float)  # in each phase
        self.sent = np.zeros(world.size, np.int64)  # bytes, to each rank
        self._world, self._request, self._engine = world, request, engine
        self._progress = Progress(request.job, shown=world.rank == 0 and not engine.quiet)
        self._phase, self._since, self._waited = "plan", self.started, world.waited
        self._steps = self._done = 0
        self._next_word = self.started + INTERVAL

    def __enter__(self) -> "Trace":
        world = self._world
        self._outer = world.on_news, world.on_idle
        world.on_news = lambda rank, news: self._progress.hear(rank, *news)
        world.on_idle = self._progress.show
        return self

    def __exit__(self, *error: object) -> None:
        self._progress.clear()
        self._world.on_news, self._world.on_idle = self._outer

    def finish(self, summary: Summary) -> None:
        """The job is done, and its output is in place."""
        self._progress.clear()
        if self._world.rank == 0:
            replace(summary, seconds=time.monotonic() - self._request.started).report(self._engine)

    @contextmanager
    def phase(self, name: str) -> Iterator[None]:
        """Books the time to `name`, less that of phases within it and of waits for other ranks."""
        outer = self._switch(name)
        try:
            yield
        finally:
            self._switch(outer)

    def _switch(self, name: str) -> str:
        now, waited = time.monotonic(), self._world.waited - self._waited
        self.seconds[self._phase] += now - self._since - waited
        self.seconds["wait"] += waited
        before, self._phase, self._since, self._waited = self._phase, name, now, self._world.waited
        return before

    @contextmanager
    def step(self, name: str, total: int) -> Iterator[None]:
        """A step whose progress is shown: all ranks together `advance` by `total`."""
        self._steps, self._done = self._steps + 1, 0
        self._progress.begin(self._steps, name, total)
        yield
        if self._done and time.monotonic() > self.started + INTERVAL:
            self._world.tell((self._steps, self._done))

    @contextmanager
    def split(self, size: int) -> Iterator[None]:
        """A split counts as `size`, however much of that was reported on the way."""
        before = self._done
        yield
        self._done = before + size

    def advance(self, amount: int) -> None:
        self._done += amount

    def tick(self) -> None:
        if (now := time.monotonic()) > self._next_word:
            self._next_word = now + INTERVAL
            self._world.tell((self._steps, self._done))
            self._progress.show()
