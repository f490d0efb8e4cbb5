"""Packs and unpacks the recorded folders, with their times to the nanosecond."""

import fcntl
import os
import shutil
import tarfile
from contextlib import chdir, contextmanager
from pathlib import Path

DATA = Path(__file__).with_name("data")
RELEASES = "4105807", "53ff3af"
HOME = Path("/tmp/mpimr-released")  # checkpoints and the queue hold absolute paths


@contextmanager
def inside(name):
    """Works in the empty folder HOME/name, which no other process uses meanwhile."""
    HOME.mkdir(exist_ok=True)
    with open(HOME / f"{name}.lock", "a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        shutil.rmtree(folder := HOME / name, ignore_errors=True)
        folder.mkdir()
        try:
            with chdir(folder):
                yield
        finally:
            shutil.rmtree(folder, ignore_errors=True)


def pack(release, name, folder):
    def exact(member):
        seconds, rest = divmod(os.lstat(Path(folder, member.name)).st_mtime_ns, 10**9)
        member.pax_headers = {"mtime": f"{seconds}.{rest:09}"}
        return member

    with tarfile.open(DATA / release / f"{name}.tar.xz", "w:xz") as archive:
        for path in sorted(Path(folder).iterdir()):
            archive.add(path, path.name, filter=exact)


def unpack(release, name, part=""):
    """Puts an archive, or the contents of one of its folders, in the current folder."""
    with tarfile.open(DATA / release / f"{name}.tar.xz") as archive:
        for member in archive:
            if not Path(member.name).is_relative_to(part):
                continue
            path = Path(member.name).relative_to(part)
            if member.isdir():
                path.mkdir(exist_ok=True)
            elif member.issym():
                path.symlink_to(member.linkname)
            else:
                path.write_bytes(archive.extractfile(member).read())
                os.utime(path, ns=(int(member.pax_headers["mtime"].replace(".", "")),) * 2)
