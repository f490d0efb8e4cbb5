"""Files and folders that mpimr cannot read rightly. Each is refused by name."""

import os
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cache
from typing import Any, AnyStr

from mpimr._base.errors import Error
from mpimr._base.urls import is_url, is_web, real_path
from mpimr._storage.access import entries, existing

_TO_PARQUET, _TO_ARRAY = "save it as Parquet", "save it as .npy, HDF5 or netCDF"
_FILES = {  # by their magic
    rb"ARROW1\0\0": ("an Arrow or Feather file", _TO_PARQUET),
    rb"\xff\xff\xff\xff.{3}\0": ("an Arrow stream", _TO_PARQUET),
    rb"ORC(?:[\0-\x08\x0b\x0c\x0e-\x1f\x80-\xc1]|.{0,64}?\0)": ("ORC", _TO_PARQUET),
    rb"Obj\x01": ("Avro", _TO_PARQUET),
    rb"SQLite format 3\0": ("an SQLite database", "save a table of it as Parquet or CSV"),
    rb"\xd0\xcf\x11\xe0": ("an Excel or Word file", "save it as CSV"),
    rb"PARE(?:\x15|.{0,4096}?[\0-\x08])": ("encrypted Parquet", "save a copy that is not"),
    rb"SIMPLE  = {20}[TF]": ("FITS", _TO_ARRAY),
    rb".{344}n[+i]1\0|.{4}n[+i]2\0": ("NIfTI", _TO_ARRAY),
    rb".{128}DICM": ("DICOM", _TO_ARRAY),
    rb"MATLAB 5\.0 MAT-file": ("a MATLAB 5 file", "save it with -v7.3"),
}
# What such a table keeps beside its data files, to say which of their rows are deleted.
_LOGS = {"_delta_log": "Delta Lake", ".hoodie": "Hudi", "metadata": "Iceberg"}


def first_match(patterns: Mapping[str, AnyStr], start: AnyStr) -> str | None:
    """The name of the first pattern that matches. One call tries them all, as files may be many."""
    found = _any_of(*patterns.values()).match(start)
    return [*patterns][int(found.lastgroup[1:])] if found else None


@cache
def _any_of(*patterns: str | bytes) -> Any:
    named = "|".join(f"(?P<_{n}>{os.fsdecode(each)})" for n, each in enumerate(patterns))
    return re.compile(named if isinstance(patterns[0], str) else named.encode(), re.S)


def refuse_foreign(path: str, head: bytes) -> None:
    """Takes the first bytes of a file that is about to be read as text."""
    if head.isascii() and b"\0" not in head and not head.startswith((b"SIMPLE ", b"MATLAB ")):
        return  # without compiling the patterns, which every job would pay for
    for name, advice in (it for magic, it in _FILES.items() if re.match(magic, head, re.S)):
        raise Error(f"{path} is {name}, which mpimr does not read; {advice}")


def refuse_logged_tables(folders: Iterable[str]) -> None:
    """Refuses folders that are, or lie in, a table whose files also hold its deleted rows."""
    above: dict[str, None] = {}
    for folder in (real_path(folder) for folder in folders if not is_web(folder)):
        while folder not in above and (is_url(folder) or folder.startswith(os.sep)):
            above[folder], folder = None, os.path.dirname(folder)
    for log in existing([os.path.join(folder, name) for folder in above for name in _LOGS]):
        folder, name = os.path.split(log)
        if name != "metadata" or _has_iceberg_log(log):
            raise Error(
                f"{folder} is a table of {_LOGS[name]}, so its files may hold rows that have "
                "been deleted. Export its present rows to Parquet, with its own library"
            )


def _has_iceberg_log(path: str) -> bool:
    with suppress(OSError):  # it is a file, or another user's
        return any(".metadata.json" in os.path.basename(entry) for entry in entries(path))
    return False
