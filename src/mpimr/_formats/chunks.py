"""Reads splits of text files as chunks of whole lines. A line is in the split of its first byte."""

import codecs
import os
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from io import RawIOBase

import numpy as np

from mpimr._engine.context import Context
from mpimr._engine.splits import Split, cut
from mpimr._errors import Error
from mpimr._ext.parse import PADDING
from mpimr._formats.access import open_input
from mpimr._types import Array
from mpimr._units import MIB, show_size

MAX_LINE = 64 * MIB


@dataclass(frozen=True)
class TextFile:
    path: str
    size: int
    start: int = 0  # of the first record

    @classmethod
    def open(cls, path: str) -> "TextFile":
        with open(path, "rb") as file:
            marked = file.read(3) == codecs.BOM_UTF8
            return cls(path, os.fstat(file.fileno()).st_size, 3 * marked)

    def where(self, offset: int) -> str:
        """`file:line` of a byte, or its offset if counting the lines would hold up an error."""
        line, left, deadline = 1, offset, time.monotonic() + 10
        with open_input(self.path) as file:
            while left and (block := file.read(min(left, MIB))):
                line += int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord("\n")))
                left -= len(block)
                if time.monotonic() > deadline:
                    return f"{self.path}, at byte {offset}"
        return f"{self.path}:{line}"


@dataclass(frozen=True)
class Chunk:
    """Whole lines, with their newlines, in buffer[start:stop]. The buffer is padded and reused."""

    file: TextFile
    offset: int  # in the file, of the buffer's first byte
    buffer: bytearray
    start: int
    stop: int

    @property
    def data(self) -> Array:
        return np.frombuffer(self.buffer, np.uint8)

    def line_end(self, at: int) -> int:
        return self.buffer.index(b"\n", at) + 1

    def describe(self, at: int, fault: str = "") -> str:
        """`file:line: fault: 'text'` for the line that holds buffer[at]."""
        start = max(self.buffer.rfind(b"\n", self.start, at) + 1, self.start)
        line = self.buffer[start : min(self.line_end(at), start + 400)].rstrip(b"\r\n")
        text = line.decode(errors="replace")
        shown = repr(text[:100]) + ("..." if len(text) > 100 else "")
        return ": ".join(filter(None, [self.file.where(self.offset + at), fault, shown]))


@dataclass(frozen=True)
class TextFiles:
    files: Sequence[TextFile]

    @property
    def size(self) -> int:
        return sum(file.size for file in self.files)

    def splits(self, context: Context) -> Iterator[Split]:
        return cut([file.size for file in self.files], context)

    def chunks(self, split: Split, context: Context) -> Iterator[Chunk]:
        file = self.files[split.input]
        for chunk in read_chunks(file, split.start, split.stop, context.budget.chunk):
            yield chunk
            context.trace.advance(chunk.stop - chunk.start)
            context.poll()


def read_chunks(file: TextFile, start: int, stop: int, size: int) -> Iterator[Chunk]:
    """The lines that begin in the bytes start:stop, about `size` bytes at a time."""
    with open_input(file.path) as stream:
        if stream.seek(0, os.SEEK_END) != file.size:
            raise Error(f"{file.path} changed while it was being read, or differs between hosts")
        offset = _next_line(stream, start - 1, stop) if start > file.start else file.start
        size = min(size, max(stop - offset, 0) + 256)
        buffer = bytearray(size + PADDING)
        while offset < stop:
            # What was left of the last line is read again, which costs less than moving it.
            stream.seek(offset)
            end = stream.readinto(memoryview(buffer)[:size]) or 0
            if end < min(size, file.size - offset):
                raise Error(f"{file.path} shrank while it was being read")
            if offset + end >= file.size and buffer[end - 1] != ord("\n"):
                buffer[end] = ord("\n")
                end += 1
            last = buffer.find(b"\n", min(stop - offset - 1, end), end)
            if end := (last if last >= 0 else buffer.rfind(b"\n", 0, end)) + 1:
                yield Chunk(file, offset, buffer, 0, end)
                offset += end
            elif size < MAX_LINE:
                size = min(2 * size, MAX_LINE)
                buffer = bytearray(size + PADDING)
            else:
                raise Error(
                    f"{file.where(offset)}: the line is over the limit of {show_size(size)}"
                )


def _next_line(stream: RawIOBase, offset: int, stop: int) -> int:
    """The offset just past the first newline from `offset` on, or `stop` if that is sooner."""
    stream.seek(offset)
    while offset < stop and (block := stream.read(min(stop - offset, 16384))):
        if (found := block.find(b"\n")) >= 0:
            return offset + found + 1
        offset += len(block)
    return stop
