"""One launch of the ranks, as their parent follows it. `_comm.parent` is the other end."""

import json
import math
import os
import re
import select
import signal
import subprocess
import time
from collections.abc import Sequence
from contextlib import suppress

from mpimr._comm import leftovers
from mpimr._comm.parent import VARIABLE, Launch
from mpimr._comm.signals import STOPS, catching
from mpimr._comm.world import World, write_all
from mpimr._launch.guard import guarded_group

TICK = 0.2  # seconds
GRACE = 10  # seconds between SIGTERM and SIGKILL, when the user stops a job
LAST_WORDS = 2  # seconds that a launcher gets to end by itself, once the job is lost
SLOW_START = 5  # the ranks may take so many times the silence limit to start


class Attempt:
    def __init__(self, launch: Launch, ranks: int) -> None:
        self._launch, self._ranks, self._limit = launch, ranks, launch.silence_limit or math.inf
        self.status: int | None = None  # the job's own, if it ended in order
        self.signals: list[int] = []  # that the parent got
        self.interruption = ""  # the ranks' word for a signal that they got
        self.death = ""  # how a rank died, if that is known
        self.silent: list[int] = []  # the ranks that gave no sign of life
        self.nodes: dict[int, str | None] = {}  # Slurm's name for that of each rank that started
        self.shares_files: bool | None = None  # whether every host sees the job's files
        self.published: list[str] = []
        self._hidden: set[str] = set()
        self._uploads: dict[str, str] = {}  # the URL of each that is unsettled, by its token
        self._host: str | None = None  # rank 0's
        self._is_running = False
        self._silence = 0.0  # seconds since a rank last told anything
        self._kill_at = math.inf

    def run(self, command: Sequence[str], environment: dict[str, str]) -> int:
        """Runs the launcher to its end, and returns its status."""
        ours, theirs = os.pipe()
        # In a group of its own, the launcher gets Ctrl-C only once: from `_forward`.
        with open(ours, "rb", 0), guarded_group(LAST_WORDS, [ours]) as group:
            with open(theirs, "wb"):
                self._launcher = subprocess.Popen(
                    command,
                    env=environment | {VARIABLE: json.dumps(self._launch)},
                    stdin=subprocess.DEVNULL,
                    stderr=theirs,
                    process_group=group,
                )
            with catching(self._forward, (*STOPS, signal.SIGUSR1)):
                self._follow(ours)
        if self.status != 0:
            leftovers.remove(self._hidden)
        for token, url in self._uploads.items():
            from mpimr._storage.remote.uploads import Replacement

            Replacement(url, token).settle(self.status == 0, World())
        return self._launcher.wait()

    def _forward(self, number: int) -> None:
        self.signals.append(number)
        if number in STOPS:  # as TERM, because MPICH's launcher prints its own messages on INT
            self._stop(GRACE)
        else:
            self._launcher.send_signal(number)

    def _stop(self, grace: float) -> None:
        self._launcher.terminate()
        self._kill_at = min(self._kill_at, time.monotonic() + grace)

    def _follow(self, pipe: int) -> None:
        held, is_open, before = b"", True, time.monotonic()
        while True:
            has_ended = self._launcher.poll() is not None
            if not is_open:
                with suppress(subprocess.TimeoutExpired):
                    self._launcher.wait(TICK)
            elif select.select([pipe], [], [], 0 if has_ended else TICK)[0]:
                is_open = bool(data := os.read(pipe, 1 << 16))
                held, has_ended = self._sift(held + data), False
            if has_ended:
                return
            # Time in which this process was suspended, or could not write, does not count.
            self._silence += min((now := time.monotonic()) - before, 2 * TICK)
            self._judge(before := now)

    def _sift(self, text: bytes) -> bytes:
        """Handles the marked lines, and passes on the rest. Returns any unfinished marked line."""
        mark = self._launch.mark
        parts = re.split(re.escape(mark) + rb"(.*)\n", text)
        plain, rest = b"".join(parts[::2]), b""
        cut = parts[-1].rfind(mark[:1])
        if cut >= 0 and mark.startswith(parts[-1][cut:][: len(mark)]):
            plain, rest = plain.removesuffix(parts[-1][cut:]), parts[-1][cut:]
        with suppress(OSError):  # a closed standard error must not stop the job
            write_all(2, plain)
        for line in parts[1::2]:
            with suppress(ValueError):  # the launcher has put another rank's text inside it
                word, *values = json.loads(line)
                getattr(self, f"_hear_{word}")(*values)
        return rest

    def _judge(self, now: float) -> None:
        """Ranks watch each other. This is for when none can, as when all are frozen."""
        if now > self._kill_at:
            self._launcher.kill()  # ranks end when they lose their launcher
        if self.status is not None:
            allowed = self._limit
        elif self.death:
            allowed = LAST_WORDS
        else:
            allowed = self._limit + LAST_WORDS if self._is_running else self._limit * SLOW_START
        if self._silence < allowed or self._kill_at < math.inf:
            return
        if not self.death and self._is_running:
            self._hear_dead(f"rank 0 on {self._host} gave no sign of life for {self._limit:g} s", 0)
        elif not self.death:
            self.silent = [rank for rank in range(self._ranks) if rank not in self.nodes]
            who = f"rank {self.silent[0]}" if self.silent else "the ranks"
            self.death = f"{who} did not start within {allowed:g} s"
        self._stop(LAST_WORDS / 2)

    # What ranks tell

    def _hear_started(self, rank: int, host: str, node: str | None) -> None:
        self.nodes[rank], self._silence = node, 0
        self._host = self._host if rank else host

    def _hear_alive(self) -> None:
        self._is_running = True
        if self.status is None and not self.death:
            self._silence = 0

    def _hear_shared(self, is_shared: bool) -> None:
        self.shares_files = is_shared and self.shares_files is not False

    def _hear_hidden(self, *paths: str) -> None:
        self._hidden.update(paths)

    def _hear_publishing(self, path: str) -> None:
        self.published.append(path)

    def _hear_uploading(self, token: str, url: str) -> None:
        self._uploads[token] = url

    def _hear_settled(self, token: str) -> None:
        self._uploads.pop(token, None)

    def _hear_interrupted(self, message: str) -> None:
        self.interruption = message

    def _hear_dead(self, message: str, silent: int | None) -> None:
        if not self.death:
            self.death, self._silence = message, 0
        self.silent += [] if silent is None else [silent]

    def _hear_ended(self, status: int) -> None:
        if not self.death or status == 0:  # else it may only be the effect of that death
            self.status, self._silence = status, 0
