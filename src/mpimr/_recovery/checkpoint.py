"""A checkpoint folder: its manifest, which rank 0 keeps, and when a job should save and stop."""

import ast
import errno
import fcntl
import hashlib
import json
import os
import re
import secrets
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from mpimr._base.errors import Error, Suspended, UsageError, warn
from mpimr._base.permissions import PRIVATE_FOLDER, create_private
from mpimr._comm import parent
from mpimr._comm.world import World
from mpimr._recovery import files, older
from mpimr._storage.stamps import Changed

FORMAT = 4
OUTDATED = "an older mpimr may have read the input in another way, so its saved work is done again"
_MANIFEST, _LOCK = "mpimr-plan", "mpimr-lock"
_SAVE = re.compile(r"mpimr-(\w+)-\w+\.save")
_CHECKPOINT_FILE = re.compile(rf"({_MANIFEST}|{_SAVE.pattern})({re.escape(files.UNFINISHED)})?")
_STEP = re.compile(r"mpimr-step-\d+")


@dataclass
class Manifest:
    """What the saves depend on. It is written as a Python literal, so reading it runs nothing."""

    fingerprint: dict[str, str]
    format: int = FORMAT
    made_folder: bool = False
    generation: str = field(default_factory=lambda: secrets.token_hex(4))  # of the valid saves
    corrections: dict[str, Any] = field(default_factory=dict)
    choices: dict[str, Any] = field(default_factory=dict)  # see Journal.remember
    outputs: dict[str, int] = field(default_factory=dict)  # each unfinished file's offset of data
    headers: dict[str, Any] = field(default_factory=dict)  # the Extents of the rest of each
    publishing: bool = False
    steps: dict[int, Any] = field(default_factory=dict)  # the results, in a chain of jobs
    steps_name: str = ""  # of the folder of their temporary files, if it is not the usual one


@dataclass(frozen=True)
class Claim:
    """What a run knows of itself, by which to judge the work that a folder holds."""

    fingerprint: dict[str, str]
    given: set[str]  # those of its entries that are not a default
    older_fingerprint: Callable[[], dict[str, str]]  # as an older release would have made it
    # Whether an older release, whose saves have these counters, read the input in another way.
    is_outdated: Callable[[Mapping[str, int]], bool]


class Deadline:
    """When the job should save and stop: at the time limit, or as soon as USR1 comes."""

    def __init__(self, when: float) -> None:
        self._when = when
        self.armed = False  # set once some work is done, so that every run makes progress

    @property
    def is_due(self) -> bool:
        return time.monotonic() >= self._when

    @property
    def passed(self) -> bool:
        return self.armed and self.is_due

    def expire(self, signal: int) -> None:
        self._when = 0.0


class Checkpoint:
    def __init__(self, folder: str, every: float, deadline: Deadline, world: World) -> None:
        self.folder, self.every, self.deadline, self._world = folder, every, deadline, world
        self.manifest = Manifest({})  # kept up to date on rank 0 alone
        self.resumed = False

    @contextmanager
    def opened(self, claim: Callable[[], Claim], strict: bool) -> Iterator["Checkpoint"]:
        """Opens the folder. Its files are kept if the job fails with saved work. Collective.

        Another job's work is refused if `strict`, and otherwise thrown away.
        """
        world = self._world
        with ExitStack() as stack:
            self.manifest, self.resumed = world.once(lambda: self._load(claim(), strict, stack))
            try:
                with world.together():
                    if not os.path.exists(self._path(_MANIFEST)):
                        host = world.hosts[world.rank]
                        raise UsageError(f"--checkpoint {self.folder} is not visible on {host}")
                    yield self
            except Error as error:
                if world.rank == 0 and not self._is_worth_keeping(error):
                    self._remove()
                raise
            world.once(self._remove)

    def suspension(self) -> Suspended:
        return Suspended(f"stopped early; the same command resumes from {self.folder}")

    def step_folder(self, number: int) -> str:
        return self._path(f"mpimr-step-{number}")

    def name_for(self, path: str) -> str:
        """A name for what is kept beside an output. It needs no manifest, which may be lost."""
        names = os.fsencode(path), os.fsencode(os.path.realpath(self.folder))
        return hashlib.sha256(b"\0".join(names)).hexdigest()[:12]

    def saves(self) -> list[str]:
        matches = filter(None, map(_SAVE.fullmatch, sorted(os.listdir(self.folder))))
        return [self._path(match[0]) for match in matches if match[1] == self.manifest.generation]

    def new_save(self) -> str:
        return self._path(
            f"mpimr-{self.manifest.generation}-{time.time_ns():x}{secrets.token_hex(4)}.save"
        )

    def write_manifest(self) -> None:
        files.write(self._path(_MANIFEST), repr(asdict(self.manifest)))

    def start_again(self, corrections: dict[str, Any]) -> None:
        """Discards all saved work, and starts a new manifest with these corrections."""
        old = self.manifest
        self.manifest = Manifest(
            old.fingerprint, made_folder=old.made_folder, corrections=dict(corrections)
        )
        self.write_manifest()
        for path in old.outputs:
            files.remove(path)
        _clear(self.folder, keep=_MANIFEST)

    def _path(self, name: str) -> str:
        return os.path.join(self.folder, name)

    def _load(self, claim: Claim, strict: bool, stack: ExitStack) -> tuple[Manifest, bool]:
        # If a run has left its lock and no sound manifest, it most likely made the folder too.
        made_folder = not os.path.exists(self.folder) or os.path.exists(self._path(_LOCK))
        os.makedirs(self.folder, PRIVATE_FOLDER, exist_ok=True)
        self._lock(stack)
        fingerprint = claim.fingerprint
        self.manifest = Manifest(fingerprint, made_folder=made_folder)
        if found := files.read(self._path(_MANIFEST)):
            fields = ast.literal_eval(found[0])
            if fields["format"] > FORMAT:
                raise UsageError(f"{self.folder} holds a checkpoint of a newer mpimr; upgrade")
            self.manifest = Manifest(**older.upgrade_manifest(fields))
            saved, self.manifest.fingerprint = self.manifest.fingerprint, fingerprint
            # An option that a later release adds is not in an older manifest.
            wanted = fingerprint if self.manifest.format == FORMAT else claim.older_fingerprint()
            changed = [name for name in saved if saved[name] != wanted.get(name)]
            if not changed and self._is_current(claim, saved):
                self.manifest.format = FORMAT
                return self.manifest, True
            if not changed and self._has_work():
                warn(OUTDATED)
            if changed and strict and self._has_work():
                files.remove(self._path(_LOCK))
                differs = "job" if "job" in changed else ", ".join(changed)
                raise UsageError(
                    f"the checkpoint in {self.folder} is from a run with another {differs}. "
                    "Repeat that run's command, or remove the checkpoint, or name another folder"
                )
        try:
            self.start_again({})
        except Error:
            self._remove()
            raise
        return self.manifest, False

    def _is_current(self, claim: Claim, saved: dict[str, str]) -> bool:
        """Whether the saved work is what this release would have done."""
        if self.manifest.format == FORMAT:
            return True
        if self.manifest.format < 3 or claim.given - saved.keys():  # format 2 had other records
            return False
        counters = Counter[str]()
        for header, _ in filter(None, map(files.read, self.saves())):
            counters.update(json.loads(header)["counters"])
        return not claim.is_outdated(counters)

    def _lock(self, stack: ExitStack) -> None:
        """A retry takes the lock over from its own earlier try, whose rank 0 may be frozen."""
        path, token = Path(self._path(_LOCK)), parent.launch.token.encode()
        if token and path.exists() and path.read_bytes() == token:
            path.unlink()
        create_private(str(path))
        lock = stack.enter_context(path.open("ab", buffering=0))
        for _ in range(50):  # the ranks of a run that was killed may take a moment to go
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except OSError as error:
                if error.errno != errno.EWOULDBLOCK:
                    return  # many cluster file systems have no locks
                time.sleep(0.1)
            else:
                lock.truncate(0)
                with suppress(OSError):  # a full disk is reported when the manifest is written
                    lock.write(token)
                return
        raise UsageError(f"another job is using the checkpoint in {self.folder}")

    def _is_worth_keeping(self, error: Error) -> bool:
        return isinstance(error, Suspended) or (self._has_work() and not isinstance(error, Changed))

    def _has_work(self) -> bool:
        steps = filter(_STEP.fullmatch, os.listdir(self.folder))
        return bool(self.saves() or self.manifest.steps or any(steps))

    def _remove(self) -> None:
        for path in self.manifest.outputs:
            files.remove(path)
        _clear(self.folder)
        files.remove(self._path(_LOCK))
        if self.manifest.made_folder:
            with suppress(OSError):
                os.rmdir(self.folder)


def _clear(folder: str, keep: str = "") -> None:
    """Removes the files that mpimr made, the manifest last, and no others."""
    for name in sorted(os.listdir(folder), key=_MANIFEST.__eq__):
        path = os.path.join(folder, name)
        if _STEP.fullmatch(name) and os.path.isdir(path):
            _clear(path)
            files.remove(os.path.join(path, _LOCK))
            with suppress(OSError):
                os.rmdir(path)
        elif _CHECKPOINT_FILE.fullmatch(name) and name != keep:
            files.remove(path)
