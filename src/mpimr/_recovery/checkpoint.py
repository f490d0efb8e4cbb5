"""A checkpoint folder: its plan, which rank 0 keeps, and when a job should save and stop."""

import ast
import errno
import fcntl
import os
import re
import secrets
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, dataclass, field
from typing import Any

from mpimr._base.errors import Error, Suspended, UsageError
from mpimr._comm.world import World
from mpimr._recovery import files

FORMAT = 1
_PLAN, _LOCK = "mpimr-plan", "mpimr-lock"
_SAVE = re.compile(r"mpimr-(\w+)-\w+\.save")
_OURS = re.compile(rf"({_PLAN}|{_SAVE.pattern})({re.escape(files.UNFINISHED)})?")
_STEP = re.compile(r"mpimr-step-\d+")


@dataclass
class Plan:
    """Written as a Python literal, and read by `ast.literal_eval`, which runs nothing."""

    fingerprint: dict[str, str]
    format: int = FORMAT
    made_folder: bool = False
    generation: str = field(default_factory=lambda: secrets.token_hex(4))  # of the valid saves
    corrections: dict[str, Any] = field(default_factory=dict)
    choices: list[Any] = field(default_factory=list)
    outputs: dict[str, Any] = field(default_factory=dict)  # the layout of each one in the making
    publishing: bool = False
    steps: dict[int, Any] = field(default_factory=dict)  # the results, in a chain of jobs


class Alarm:
    """Rings on USR1 or at the time limit."""

    def __init__(self, deadline: float) -> None:
        self._deadline = deadline
        self.armed = False  # once some work is done, so that every run makes headway

    @property
    def ringing(self) -> bool:
        return self.armed and time.monotonic() >= self._deadline

    def ring(self, signal: int) -> None:
        self._deadline = 0.0


class Checkpoint:
    def __init__(self, folder: str, every: float, alarm: Alarm, world: World) -> None:
        self.folder, self.every, self.alarm, self._world = folder, every, alarm, world
        self.plan = Plan({})  # kept up to date on rank 0 alone
        self.resumed = False

    @contextmanager
    def opened(self, fingerprint: dict[str, str], strict: bool) -> Iterator["Checkpoint"]:
        """Collective. The files stay if the job fails with something saved.

        Another job's work is refused if `strict`, and otherwise thrown away.
        """
        world = self._world
        with ExitStack() as stack:
            self.plan, self.resumed = world.once(lambda: self._load(fingerprint, strict, stack))
            try:
                with world.together():
                    if not os.path.exists(self._path(_PLAN)):
                        host = world.hosts[world.rank]
                        raise UsageError(f"--checkpoint {self.folder} is not visible on {host}")
                    yield self
            except Error as error:
                if world.rank == 0 and not isinstance(error, Suspended) and not self._has_work():
                    self._remove()
                raise
            world.once(self._remove)

    def suspension(self) -> Suspended:
        return Suspended(f"stopped early; the same command resumes from {self.folder}")

    def step_folder(self, number: int) -> str:
        return self._path(f"mpimr-step-{number}")

    def saves(self) -> list[str]:
        matches = filter(None, map(_SAVE.fullmatch, sorted(os.listdir(self.folder))))
        return [self._path(match[0]) for match in matches if match[1] == self.plan.generation]

    def new_save(self) -> str:
        return self._path(
            f"mpimr-{self.plan.generation}-{time.time_ns():x}{secrets.token_hex(4)}.save"
        )

    def write_plan(self) -> None:
        files.write(self._path(_PLAN), repr(asdict(self.plan)))

    def start_again(self, corrections: dict[str, Any]) -> None:
        """Forgets all work, which rested on a guess that was wrong."""
        old = self.plan
        self.plan = Plan(
            old.fingerprint, made_folder=old.made_folder, corrections=dict(corrections)
        )
        self.write_plan()
        for path in old.outputs:
            files.remove(path)
        _clear(self.folder, keep=_PLAN)

    def _path(self, name: str) -> str:
        return os.path.join(self.folder, name)

    def _load(
        self, fingerprint: dict[str, str], strict: bool, stack: ExitStack
    ) -> tuple[Plan, bool]:
        made_folder = not os.path.exists(self.folder)
        os.makedirs(self.folder, exist_ok=True)
        self._lock(stack)
        self.plan = Plan(fingerprint, made_folder=made_folder)
        if found := files.read(self._path(_PLAN)):
            fields = ast.literal_eval(found[0])
            if fields["format"] > FORMAT:
                raise UsageError(f"{self.folder} holds a checkpoint of a newer mpimr; upgrade")
            self.plan = Plan(**fields)
            saved, self.plan.fingerprint = self.plan.fingerprint, fingerprint
            # An option that a later release adds is not in an older plan.
            changed = [name for name in saved if saved[name] != fingerprint.get(name)]
            if not changed:
                return self.plan, True
            if strict and self._has_work():
                files.remove(self._path(_LOCK))
                differs = "job" if "job" in changed else ", ".join(changed)
                raise UsageError(
                    f"the checkpoint in {self.folder} is from a run with another {differs}. "
                    "Repeat that run's command, or remove the checkpoint, or name another folder"
                )
        self.start_again({})
        return self.plan, False

    def _lock(self, stack: ExitStack) -> None:
        lock = stack.enter_context(open(self._path(_LOCK), "a"))  # noqa: SIM115
        for _ in range(50):  # the ranks of a run that was killed may take a moment to go
            try:
                return fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except OSError as error:
                if error.errno != errno.EWOULDBLOCK:
                    return None  # many cluster file systems have no locks
            time.sleep(0.1)
        raise UsageError(f"another job is using the checkpoint in {self.folder}")

    def _has_work(self) -> bool:
        steps = filter(_STEP.fullmatch, os.listdir(self.folder))
        return bool(self.saves() or self.plan.steps or any(steps))

    def _remove(self) -> None:
        for path in self.plan.outputs:
            files.remove(path)
        _clear(self.folder)
        files.remove(self._path(_LOCK))
        if self.plan.made_folder:
            with suppress(OSError):
                os.rmdir(self.folder)


def _clear(folder: str, keep: str = "") -> None:
    """Removes the files that mpimr made, the plan last, and no others."""
    for name in sorted(os.listdir(folder), key=_PLAN.__eq__):
        path = os.path.join(folder, name)
        if _STEP.fullmatch(name) and os.path.isdir(path):
            _clear(path)
            files.remove(os.path.join(path, _LOCK))
            with suppress(OSError):
                os.rmdir(path)
        elif _OURS.fullmatch(name) and name != keep:
            files.remove(path)
