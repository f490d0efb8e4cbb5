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
from mpimr._base.reading import Reading
from mpimr._base.units import KIB, MIB
from mpimr._storage.access import open_input
from mpimr._storage.foreign import first_match, refuse_foreign

Faults = tuple[type[Exception], ...]

_CODECS = {
    "gzip": rb"\x1f\x8b\x08",
    "bzip2": rb"BZh[1-9](1AY&SY|\x17rE8P\x90)",
    "xz": rb"\xfd7zXZ\0",
    "zstd": rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18",
}
# The kinds of archive that cannot be read, by their first bytes and by their names.
_REFUSED_MAGIC = {
    "snappy": rb"\xff\x06\0\0sNaPpY",
    "lzo": rb"\x89LZO\0",
    "lz4": rb"\x04\x22\x4d\x18",
    "zip": rb"PK\x03\x04",
    "7z": rb"7z\xbc\xaf\x27\x1c",
    "compress": rb"\x1f\x9d\x90",
}
_REFUSED_NAMES = {
    "snappy": r".*\.(snappy|sz)$",
    "lzo": r".*\.(lzo|lzo_deflate)$",
    **{name: rf".*\.{name}$" for name in ("lz4", "zip", "7z", "lzma")},
    "tar": r".*\.(tgz|tar(\.(gz|bz2|xz|zst))?)$",
}
KNOWN = 32 * KIB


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
    known: bytes | None = None  # its first KNOWN bytes, kept while it is being probed

    @classmethod
    def stored(cls, path: str) -> "TextFile":
        """The bytes of a file as they are, whatever it holds. It is opened just once."""
        with open_input(path) as stream:
            known = stream.read(KNOWN) or b""
            return cls(path, stream.seek(0, os.SEEK_END), known=known)

    @classmethod
    def of_bytes(cls, path: str) -> "TextFile":
        return cls.stored(path).unpacked().bare()

    @classmethod
    def of_text(cls, path: str, options: Reading) -> "TextFile":
        return cls.stored(path).decoded(options).bare()

    def unpacked(self) -> "TextFile":
        """The contents of a stored file, which may be compressed."""
        path, magic = self.path, self.peek(16)
        if name := first_match(_REFUSED_MAGIC, magic) or first_match(_REFUSED_NAMES, path):
            raise Error(
                f"{path} is packed with {name}; unpack it, or use one of {', '.join(_CODECS)}"
            )
        # Hadoop's default, deflate, has no magic to speak of.
        codec = (
            "deflate" if self.size and path.endswith(".deflate") else first_match(_CODECS, magic)
        )
        return replace(self, codec=codec, known=None) if codec else self

    def decoded(self, options: Reading) -> "TextFile":
        """The contents of a stored file, as UTF-8 with newlines."""
        file, encoding, errors = self.unpacked(), options.encoding, options.encoding_errors
        refuse_foreign(self.path, (head := file.peek(KNOWN))[: 16 * KIB])
        if encoding == "utf-8" and head[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE):
            raise Error(
                f"{self.path}:1: not UTF-8; it starts as UTF-16 does, so try --encoding utf-16"
            )
        only_returns = b"\n" not in head and b"\r" in head[:-1]
        if only_returns or (encoding, errors) != ("utf-8", "strict"):
            file = replace(file, encoding=encoding, errors=errors, known=None)
            head = file.peek(KNOWN)
        return replace(file, start=3 * head.startswith(codecs.BOM_UTF8), known=head)

    def bare(self) -> "TextFile":
        """Without the known bytes, which would fill the memory if thousands of files kept them."""
        return replace(self, known=None)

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
            while block := stream.read(256 * KIB):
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
        if self.known is not None and (size <= KNOWN or len(self.known) < KNOWN):
            return self.known[:size]
        with self.open() as (text, _):
            return text.read(size)

    def tail(self, size: int) -> bytes:
        """The last bytes of a seekable file."""
        start = max(self.size - size, 0)
        if self.known is not None and self.size <= KNOWN:
            return self.known[start : self.size]
        with open_input(self.path) as stream:
            stream.seek(start)
            return stream.read(self.size - start) or b""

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
        from isal import igzip, isal_zlib

        return igzip.IGzipFile(fileobj=stored), (OSError, EOFError, isal_zlib.error)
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
