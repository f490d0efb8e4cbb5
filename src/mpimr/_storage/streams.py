"""From a file as it is stored, perhaps compressed or in another encoding, to its text in UTF-8."""

import codecs
import io
import os
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from mpimr._base.classes import quick_dataclass
from mpimr._base.errors import Error
from mpimr._base.settings import Engine
from mpimr._base.units import KIB, MIB
from mpimr._storage.access import open_input
from mpimr._storage.foreign import refuse_foreign

Faults = tuple[type[Exception], ...]

_CODECS = {
    "gzip": rb"\x1f\x8b\x08",
    "bzip2": rb"BZh[1-9](1AY&SY|\x17rE8P\x90)",
    "xz": rb"\xfd7zXZ\0",
    "zstd": rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18",
}
_REFUSED = {  # formats that cannot be read, each with its first bytes and its suffixes
    "snappy": (rb"\xff\x06\0\0sNaPpY", "snappy|sz"),
    "lzo": (rb"\x89LZO\0", "lzo|lzo_deflate"),
    "lz4": (rb"\x04\x22\x4d\x18", "lz4"),
    "zip": (rb"PK\x03\x04", "zip"),
    "7z": (rb"7z\xbc\xaf\x27\x1c", "7z"),
    "compress": (rb"\x1f\x9d\x90", None),
    "lzma": (None, "lzma"),
    "tar": (None, r"tgz|tar(\.(gz|bz2|xz|zst))?"),
}


@quick_dataclass
class TextFile:
    path: str
    size: int  # as it is stored, less any footer that is `cut_off`
    start: int = 0  # of the first record, in the text
    codec: str | None = None
    encoding: str | None = None  # if the bytes must be decoded, or their line ends changed
    errors: str = "strict"
    lined: bool = True  # False if its records need not end with a newline
    cut_off: int = 0  # bytes after `size`
    # For a text that cannot be read from its end: passes its blocks on, and sees to any footer.
    ending: Callable[[Iterator[bytes]], Iterator[bytes]] | None = None

    @classmethod
    def of_bytes(cls, path: str) -> "TextFile":
        with open_input(path) as stream:
            magic, size = stream.read(16) or b"", stream.seek(0, os.SEEK_END)
        codec = next((name for name, mark in _CODECS.items() if re.match(mark, magic)), None)
        if size and path.endswith(".deflate"):  # Hadoop's default, which has no magic to speak of
            codec = "deflate"
        for name, (mark, suffix) in _REFUSED.items():
            if (mark and re.match(mark, magic)) or (suffix and re.search(rf"\.({suffix})$", path)):
                known = ", ".join(_CODECS)
                raise Error(f"{path} is packed with {name}; unpack it, or use one of {known}")
        return cls(path, size, codec=codec)

    @classmethod
    def of_text(cls, path: str, engine: Engine) -> "TextFile":
        file = cls.of_bytes(path)
        refuse_foreign(path, head := file.peek(16 * KIB))
        if engine.encoding == "utf-8" and head[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE):
            raise Error(f"{path}:1: not UTF-8; it starts as UTF-16 does, so try --encoding utf-16")
        only_returns = b"\n" not in head and b"\r" in head[:-1]
        if only_returns or (engine.encoding, engine.encoding_errors) != ("utf-8", "strict"):
            file = replace(file, encoding=engine.encoding, errors=engine.encoding_errors)
            head = file.peek(3)
        return replace(file, start=3 * head.startswith(codecs.BOM_UTF8))

    @property
    def seekable(self) -> bool:
        """Whether any part of the text can be read without what comes before it."""
        return not (self.codec or self.encoding)

    @contextmanager
    def open(self) -> Iterator[tuple[io.BufferedReader, io.RawIOBase]]:
        """The text as a stream, and the stored file, whose position shows the progress."""
        with open_input(self.path) as stored:
            if stored.seek(0, os.SEEK_END) != self.size + self.cut_off:
                raise Error(f"{self.path} changed while it was being read")
            stored.seek(0)
            stream, faults = _decompressor(self.codec, stored)
            blocks = self._blocks(stream, faults, stored)
            blocks = _decode(self, blocks) if self.encoding else blocks
            blocks = self.ending(blocks) if self.ending else blocks
            yield io.BufferedReader(stored if self.seekable else _Joined(blocks)), stored

    def _blocks(self, stream: Any, faults: Faults, stored: io.RawIOBase) -> Iterator[bytes]:
        try:
            while block := stream.read(64 * KIB):
                yield block
        except faults as error:
            fault = f"the {self.codec} stream is cut off or damaged ({error})"
            if "too much memory" in str(error):
                fault = (
                    "its window is over 128 MiB, as `zstd --long` makes; unpack it with that flag"
                )
            raise Error(f"{self.path}: {fault}") from error
        if stored.read(1):
            raise Error(f"{self.path}: the {self.codec} stream ends before the file does")

    def has_suffix(self, suffix: str) -> bool:
        """Also before that of a codec, as in a.csv.gz."""
        return bool(re.search(rf"\.{suffix}(\.\w+)?$", self.path.lower()))

    def peek(self, size: int) -> bytes:
        with self.open() as (text, _):
            return text.read(size)

    def where(self, offset: int) -> str:
        """`file:line` of a byte, or its offset if counting the lines takes over ten seconds."""
        line, left, deadline = 1, offset, time.monotonic() + 10
        with self.open() as (text, _):
            while left and (block := text.read(min(left, MIB))):
                line, left = line + count_lines(block), left - len(block)
                if time.monotonic() > deadline:
                    return f"{self.path}, at byte {offset}"
        return f"{self.path}:{line}"


def count_lines(text: bytes | memoryview) -> int:
    return int(np.count_nonzero(np.frombuffer(text, np.uint8) == ord("\n")))


def _decompressor(codec: str | None, stored: Any) -> tuple[Any, Faults]:
    """A stream of the contents, and what it raises if they are damaged."""
    if codec == "gzip":
        import gzip
        import zlib

        return gzip.GzipFile(fileobj=stored), (OSError, EOFError, zlib.error)
    if codec == "xz":
        import lzma

        return _Joined(_xz_members(stored)), (EOFError, lzma.LZMAError)
    if codec:
        import pyarrow as pa

        name = {"bzip2": "bz2", "deflate": "gzip"}.get(codec, codec)  # its gzip reads zlib too
        return pa.CompressedInputStream(stored, name), (OSError,)
    return stored, ()


def _xz_members(stored: io.RawIOBase) -> Iterator[bytes]:
    """`lzma.LZMAFile` ends without a word at padding, and at a later member that is damaged."""
    import lzma

    data = b""
    while data or (data := stored.read(64 * KIB) or b""):
        if not (data := data.lstrip(b"\0")):
            continue
        member = lzma.LZMADecompressor(lzma.FORMAT_XZ)
        yield member.decompress(data, MIB)
        while not member.eof:
            data = (stored.read(64 * KIB) or b"") if member.needs_input else b""
            if member.needs_input and not data:
                raise EOFError("it ends inside a member")
            yield member.decompress(data, MIB)
        data = member.unused_data


def _decode(file: TextFile, blocks: Iterator[bytes]) -> Iterator[bytes]:
    assert file.encoding
    decoder = codecs.getincrementaldecoder(file.encoding)(file.errors)
    newlines, line, block = None, 1, b"start"
    try:
        while block:
            text = decoder.decode(block := next(blocks, b""), final=not block)
            if line == 1 and "\r" in text[:-1] and "\n" not in text:  # as old Macs end lines
                newlines = newlines or io.IncrementalNewlineDecoder(None, translate=True)
            text = newlines.decode(text, final=not block) if newlines else text
            line += text.count("\n")
            yield text.encode(errors=file.errors)
    except UnicodeError as error:
        if isinstance(error, UnicodeDecodeError):
            line += error.object[: error.start].decode(file.encoding, "replace").count("\n")
        raise Error(f"{file.path}:{line}: {misencoded(file.encoding)}") from error


def misencoded(encoding: str = "UTF-8") -> str:
    return f"not {encoding}; name its encoding with --encoding, or pass --encoding-errors replace"


class _Joined(io.RawIOBase):
    """Blocks of bytes as a stream."""

    def __init__(self, blocks: Iterator[bytes]) -> None:
        self._blocks, self._held = filter(None, blocks), memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        held = self._held or memoryview(next(self._blocks, b""))
        size = min(len(held), len(buffer))
        buffer[:size], self._held = held[:size], held[size:]
        return size
