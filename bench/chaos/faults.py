"""What can go wrong: with the processes of a run, with its disk, and with the files it left."""

import os
import signal
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from random import Random

MARK = "CHAOS_RUN"  # every process of a run inherits this variable, which tells it from others


class Run:
    """One command, and all that it starts."""

    def __init__(self, command: list[str], folder: Path, log: Path) -> None:
        self._mark = os.urandom(8).hex()
        with open(log, "ab") as sink:
            self.parent = subprocess.Popen(
                command,
                cwd=folder,
                env=os.environ | {MARK: self._mark},
                stdin=subprocess.DEVNULL,
                stdout=sink,
                stderr=sink,
                start_new_session=True,
            )

    def processes(self) -> dict[int, list[bytes]]:
        """The environment of each that is alive."""
        found = {}
        for path in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                variables = (path / "environ").read_bytes().split(b"\0")
                if f"{MARK}={self._mark}".encode() in variables:
                    found[int(path.name)] = variables
        return found

    def find_rank(self, rank: int) -> int | None:
        names = {f"{name}={rank}".encode() for name in ("PMI_RANK", "PMIX_RANK")}
        return min(
            (pid for pid, found in self.processes().items() if names & {*found}), default=None
        )

    def strays(self, patience: float) -> list[str]:
        """Kills and names the processes that have not ended within `patience` seconds."""
        deadline, names = time.monotonic() + patience, []
        while (left := self.processes()) and time.monotonic() < deadline:
            time.sleep(0.02)
        for pid in left:
            with suppress(OSError):
                names.append(Path(f"/proc/{pid}/cmdline").read_text().replace("\0", " "))
                os.kill(pid, signal.SIGKILL)
        return names


def send(pid: int | None, number: int) -> bool:
    """Returns whether the process was still there."""
    with suppress(ProcessLookupError):
        if pid:
            os.kill(pid, number)
            return True
    return False


@contextmanager
def small_disk(folder: Path) -> Iterator[None]:
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=256m", "chaos", folder], check=True)
    try:
        yield
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


def fill(ballast: Path) -> None:
    """Makes a file that takes all the room on its disk."""
    with open(ballast, "wb") as file:
        while room := (disk := os.statvfs(ballast)).f_bavail * disk.f_frsize:
            with suppress(OSError):  # the job has taken some since
                os.posix_fallocate(file.fileno(), ballast.stat().st_size, min(room, 16 << 20))


def damage(path: Path, random: Random) -> str:
    """Returns what it did."""
    data, how = bytearray(path.read_bytes()), random.choice(("remove", "cut", "zero", "flip"))
    start, stop = sorted(random.randrange(len(data)) for _ in range(2))
    match how:
        case "remove":
            path.unlink()
            return how
        case "cut":
            del data[start:]
        case "zero":
            data[start : stop + 1] = bytes(stop + 1 - start)
        case "flip":
            data[start] ^= 1 << random.randrange(8)
    path.write_bytes(data)
    return f"{how} at {start}"
