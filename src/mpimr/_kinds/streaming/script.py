"""Runs a user's command once, writing and reading its pipes without blocking."""

import errno
import fcntl
import os
import selectors
import shlex
import shutil
import signal
import subprocess
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass

from mpimr._base.errors import Error, UsageError
from mpimr._base.units import KIB, MIB, show_size
from mpimr._base.urls import refuse_url
from mpimr._comm import leftovers
from mpimr._engine.context import Context
from mpimr._kinds.streaming.options import plain_path
from mpimr._kinds.streaming.settings import Settings
from mpimr._kinds.streaming.stderr import Log
from mpimr._launch.guard import guarded_group
from mpimr._storage.copies import local_path

FLOOD = 256 * MIB  # the most standard error allowed while no other pipe makes progress
LINGER = 5.0  # seconds to wait on an idle output pipe that stays open after the command exits
_POLL = 0.005  # seconds
_PIPE_BYTES = 256 * KIB


@dataclass(frozen=True)
class Command:
    role: str
    text: str
    words: list[str]
    folder: str
    environment: dict[str, str]
    checks_status: bool
    timeout: float

    @classmethod
    def find(
        cls, role: str, settings: Settings, folder: str | None, environment: dict[str, str]
    ) -> "Command":
        """As in Hadoop, a file in the job's own `folder` comes before a program on the PATH."""
        text = settings.commands[role]
        try:
            name, *arguments = shlex.split(text) or [""]
        except ValueError as error:
            raise UsageError(f"the {role} `{text}` cannot be read: {error}") from None
        if os.sep in name:  # a file that is shipped runs under its name in the folder
            shipped = {os.path.realpath(path): own for path, own in map(_parse, settings.files)}
            name = shipped.get(os.path.realpath(name), name)
        path, here = environment.get("PATH", os.defpath), folder or os.getcwd()
        local = os.path.join(here, name)
        search = os.pathsep.join([here, path] if folder else [path, here])
        if program := shutil.which(local if os.sep in name else name, path=search):
            words = [os.path.abspath(program), *arguments]
            limits = settings.checks_status, settings.timeout
            return cls(role, text, words, here, environment, *limits)
        if os.path.isfile(local):
            fault = f"{name} is not executable; use chmod +x, or name its interpreter before it"
        else:
            fault = f"the program {name!r} is not found" + " on the PATH or in -files" * bool(
                folder
            )
        raise Error(f"cannot run the {role} `{text}`: {fault}")


class Script:
    """`take` gets the command's output as it comes, in pieces of any size."""

    def __init__(
        self,
        command: Command,
        task: str,
        take: Callable[[bytes], None],
        counters: Counter[str],
        context: Context,
    ) -> None:
        self.log = Log(counters)
        self._command, self._task, self._take, self._context = command, task, take, context
        self._logged = 0  # the log's size when the command last read input or wrote output

    def run(self, feed: Iterable[bytes], variables: dict[str, str]) -> None:
        """Runs the command, and raises if it fails. Its processes are always killed at the end."""
        with self._started(variables) as process, selectors.PollSelector() as self._pipes:
            assert process.stdin and process.stdout and process.stderr
            self._process, output = process, process.stdout.fileno()
            for pipe in (process.stdin, process.stdout, process.stderr):
                os.set_blocking(pipe.fileno(), False)
                with suppress(AttributeError, OSError):  # Linux only, and subject to a quota
                    fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
            self._pipes.register(output, selectors.EVENT_READ, self._on_stdout)
            self._pipes.register(process.stderr, selectors.EVENT_READ, self._on_stderr)

            self._pipes.register(process.stdin, selectors.EVENT_WRITE)
            with suppress(BrokenPipeError):  # the command may stop reading, as `head` does
                for data in feed:
                    self._write(process.stdin.fileno(), memoryview(data))
            self._pipes.unregister(process.stdin)
            process.stdin.close()
            self._last_active = time.monotonic()

            while process.poll() is None:
                self._poll_pipes()
            self._check_status()
            self._last_output = time.monotonic()
            while output in self._pipes.get_map():
                self._poll_pipes()
                if time.monotonic() > self._last_output + LINGER:
                    raise self._failure("ended, but left a process that holds its output open")
            self._drain_log()

    @contextmanager
    def _started(self, variables: dict[str, str]) -> Iterator[subprocess.Popen[bytes]]:
        command, pipe = self._command, subprocess.PIPE
        with ExitStack() as stack:
            group = stack.enter_context(guarded_group())
            try:
                process = subprocess.Popen(
                    command.words,
                    bufsize=0,
                    stdin=pipe,
                    stdout=pipe,
                    stderr=pipe,
                    cwd=command.folder,
                    env=command.environment | variables,
                    process_group=group,
                )
            except OSError as error:
                causes: dict[int | None, str] = {
                    errno.ENOEXEC: "it needs a first line such as #!/bin/sh",
                    errno.ENOENT: "its #! line names no program here, or ends in a CR",
                }
                cause = causes.get(error.errno, error.strerror)
                raise Error(f"cannot run the {command.role} `{command.text}`: {cause}") from None
            stack.enter_context(process)
            stack.callback(process.kill)  # it may have left the group
            yield process

    def _write(self, descriptor: int, data: memoryview) -> None:
        self._last_active = time.monotonic()
        while data:
            if self._poll_pipes():
                with suppress(BlockingIOError):
                    data, self._logged = data[os.write(descriptor, data) :], self.log.size
            elif self._process.poll() is not None:  # it exited, but a child holds the pipe open
                raise BrokenPipeError

    def _poll_pipes(self) -> bool:
        """Waits briefly, reads any output, and returns whether the command's stdin is writable."""
        writable, timeout = False, self._command.timeout
        ready = self._pipes.select(_POLL if self._pipes.get_map() else _POLL / 5)
        if not ready and 0 < timeout < time.monotonic() - self._last_active:
            fault = f"read and wrote nothing for {timeout:g} s, which is its mapreduce.task.timeout"
            raise self._failure(fault)
        for key, _ in ready:
            if key.data is None:
                writable = True
            elif data := os.read(key.fd, min(_PIPE_BYTES, 4 * self._context.budget.chunk)):
                key.data(data)
            else:
                self._pipes.unregister(key.fd)
        self._context.poll()
        if ready:
            self._last_active = time.monotonic()
        return writable

    def _on_stdout(self, data: bytes) -> None:
        self._take(data)
        self._logged, self._last_output = self.log.size, time.monotonic()

    def _on_stderr(self, data: bytes) -> None:
        self.log.add(data)
        if self.log.size - self._logged > FLOOD:
            flood = f"flooded standard error with {show_size(FLOOD)} while it did nothing else"
            raise self._failure(flood)

    def _drain_log(self) -> None:
        """Reads the rest of standard error, without waiting for the pipe to be closed."""
        assert self._process.stderr
        self.log.add(self._process.stderr.read(4 * _PIPE_BYTES) or b"")
        self.log.close()

    def _check_status(self) -> None:
        status = self._process.returncode
        if status < 0 or (status and self._command.checks_status):
            self._drain_log()
            if status < 0:
                raise self._failure(f"was killed by signal {-status} ({signal.strsignal(-status)})")
            raise self._failure(f"exited with status {status}")

    def _failure(self, fault: str) -> Error:
        command = self._command
        message = f"the {command.role} `{command.text}` {fault}, on {self._task}{self.log}"
        if {"|", "||", "&&", ";", "<", ">"} & {*command.words}:
            message += "\nCommands run with no shell; for a pipeline, write sh -c '...'"
        return Error(message)


@contextmanager
def working_folder(files: list[str], scratch: str) -> Iterator[str | None]:
    """Yields a temporary working folder that holds these files, or None if there are none."""
    if not files:
        yield None
        return
    folder = os.path.join(os.path.abspath(scratch), f"mpimr-{os.urandom(6).hex()}")
    with leftovers.temporary(folder):
        os.mkdir(folder, 0o700)
        for (path, name), file in {_parse(file): file for file in files}.items():
            refuse_url(path, "each of -files")
            path, link = os.path.abspath(local_path(path)), os.path.join(folder, name)
            if not os.path.exists(path):
                raise Error(f"-files {file}: no such file or folder")
            if os.sep in name or os.path.lexists(link):
                raise UsageError(f"-files {file} needs a name of its own, as in FILE#NAME")
            if _needs_copy(path):  # Hadoop makes what it ships executable
                os.chmod(shutil.copyfile(path, link), 0o700)
            else:
                os.symlink(path, link)
        yield folder


def _parse(file: str) -> tuple[str, str]:
    """The path in FILE[#NAME], and its name in the working folder."""
    path, _, name = plain_path(file).partition("#")
    return path, name or os.path.basename(os.path.abspath(path))


def _needs_copy(path: str) -> bool:
    """Whether it is a script, or a binary program that may not be run where it is."""
    if not os.path.isfile(path):
        return False
    with open(path, "rb") as file:
        magic = file.read(4)
    return magic.startswith(b"#!") or (magic == b"\x7fELF" and not os.access(path, os.X_OK))
