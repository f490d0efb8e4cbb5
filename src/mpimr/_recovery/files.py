"""The files of a checkpoint. Each appears whole or not at all, and ends in a checksum.

A file is the length of its header (8 bytes), the header, any blobs, and a CRC-32 of all that.
"""

import os
import struct
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain

import numpy as np

from mpimr._base.errors import Error
from mpimr._base.permissions import private
from mpimr._base.types import Array
from mpimr._base.units import MIB
from mpimr._comm.world import sync
from mpimr._engine.blob import Blob
from mpimr._ext.records import read_extents

UNFINISHED = ".writing"
_LENGTH, _CHECKSUM = struct.Struct("<Q"), struct.Struct("<I")


class SavedBlob(Blob):
    """A blob in a save. Each read reopens the file, as a rank may restore thousands of saves."""

    def __init__(self, path: str, offset: int, size: int) -> None:
        self.memory, self.size, self._path, self._offset = None, size, path, offset

    def gather(self, starts: Array, sizes: Array, out: Array, places: Array) -> None:
        with open(self._path, "rb", buffering=0) as file:
            read_extents(file.fileno(), starts + self._offset, sizes, out, places)


def write(path: str, header: str, blobs: Iterable[Blob] = ()) -> None:
    """Writes the file atomically, and returns once it is synced to disk."""
    text, checksum = header.encode(), 0
    try:
        with open(path + UNFINISHED, "wb", opener=private) as file:
            for data in chain([_LENGTH.pack(len(text)), text], *map(_pieces, blobs)):
                checksum = zlib.crc32(data, checksum)
                file.write(data)
            file.write(_CHECKSUM.pack(checksum))
            file.flush()
            os.fsync(file.fileno())
        os.rename(path + UNFINISHED, path)
        sync(os.path.dirname(path))
    except OSError as error:
        remove(path + UNFINISHED)
        raise Error(f"cannot save to {os.path.dirname(path)}: {error.strerror}") from error


def _pieces(blob: Blob) -> Iterator[bytes | memoryview]:
    for start in range(0, blob.size, MIB):
        yield np.ascontiguousarray(blob.read(start, min(start + MIB, blob.size))).data


def read(path: str) -> tuple[str, int] | None:
    """Returns a file's header and the offset of its blobs, or None if it is corrupt or missing."""
    with suppress(FileNotFoundError), open(path, "rb") as file:
        left, checksum = os.fstat(file.fileno()).st_size - _CHECKSUM.size, 0
        if left < _LENGTH.size:
            return None
        while data := file.read(min(left, MIB)):
            left, checksum = left - len(data), zlib.crc32(data, checksum)
        if file.read() == _CHECKSUM.pack(checksum):
            file.seek(0)
            return file.read(*_LENGTH.unpack(file.read(_LENGTH.size))).decode(), file.tell()
    return None


def remove(path: str) -> None:
    with suppress(FileNotFoundError):
        os.unlink(path)
