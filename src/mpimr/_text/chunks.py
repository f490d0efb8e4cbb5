"""Cuts text files into splits, and reads each as chunks of whole lines.

A split is usually a range of bytes, and a line is in the split of its first byte. Where only the
text before a byte can say what it means (compression, a delimiter), one rank scans the file to
find the splits.
"""

import mmap
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, nullcontext
from dataclasses import replace
from functools import partial
from io import RawIOBase
from typing import cast

import numpy as np

from mpimr._base.classes import quick_dataclass
from mpimr._base.errors import Error
from mpimr._base.types import Array, Column
from mpimr._base.units import KIB, MIB, clamp, show_size
from mpimr._engine.context import Context
from mpimr._engine.source import Batch, Source, cut
from mpimr._engine.splits import Split, Stream
from mpimr._ext.parse import PADDING
from mpimr._storage.access import expect, open_input, prefetch
from mpimr._storage.page_cache import Mapping, for_range, read_ahead
from mpimr._storage.stamps import Extent
from mpimr._storage.streams import TextFile, count_lines

MAX_LINE = 64 * MIB
MAPPED = 32  # how many times larger a chunk is if it is mapped, and so takes no room in the cache
AHEAD = 8 * MIB  # how far the disk is kept ahead of a reader
SLACK = 16 * KIB  # read past the end of a range, at first, to finish its last line
PIECE = MIB  # the most text that a rank scans, or sends, at a time

# Takes a buffer and the length of its text. Returns the end of the last whole record, or 0.
FindEnd = Callable[[bytearray, int], int]


@quick_dataclass
class Chunk:
    """Whole lines, with their newlines, in buffer[start:stop]. The buffer is padded and reused."""

    file: TextFile
    offset: int  # in the text, of the buffer's first byte
    buffer: bytearray  # or a `Mapping`, for a reader that asks for one
    start: int
    stop: int
    line: int | None = None  # the number of the buffer's first line, if it is known

    @property
    def data(self) -> Array:
        return np.frombuffer(self.buffer, np.uint8)

    def line_end(self, at: int) -> int:
        return self.buffer.find(b"\n", at) + 1

    def check(self) -> None:
        """Call it before trusting what was found in a chunk that may be mapped."""
        text = self.buffer
        if isinstance(text, Mapping) and not (text[self.stop - 1] == ord("\n") and text.is_intact):
            raise Error(f"{self.file.path} changed, or its disk failed, while it was being read")

    def describe(self, at: int, fault: str = "") -> str:
        """`file:line: fault: 'text'` for the line that holds buffer[at]."""
        start = max(self.buffer.rfind(b"\n", self.start, at) + 1, self.start)
        line = self.buffer[start : min(self.line_end(at), start + 400)].rstrip(b"\r\n")
        text = line.decode(errors="replace")
        shown = repr(text[:100]) + ("..." if len(text) > 100 else "")
        return ": ".join(filter(None, [self.where(at), fault, shown]))

    def batch(self, columns: list[Column], starts: Array, offset: int = 0) -> Batch:
        """Of records that begin at these places in the buffer, counted from `offset`."""
        return Batch(
            columns,
            self.file.path,
            lambda record: self.describe(offset + int(starts[record])),
            lambda: self.offset + offset + starts,
        )

    def where(self, at: int) -> str:
        if self.line is None:
            return self.file.where(self.offset + at)
        return f"{self.file.path}:{self.line + count_lines(memoryview(self.buffer)[:at])}"

    def parts(self, size: int) -> Iterator["Chunk"]:
        start = self.start
        while start < self.stop:
            stop = self.line_end(min(start + size, self.stop) - 1)
            yield replace(self, start=start, stop=stop)
            start = stop


@quick_dataclass
class ScannedSplit(Split):
    """Whole records, whose ends a scan has found."""

    whole: bool = True
    record: int = 0  # the number of the first record, if records are counted
    chunk: Chunk | None = None  # the text, if a rank cannot seek to it


@quick_dataclass
class TextFiles:
    files: Sequence[TextFile]

    @property
    def size(self) -> int:
        return sum(file.size for file in self.files)

    def splits(
        self, context: Context, ends: Sequence[FindEnd] | None = None, ranges: bool = True
    ) -> Iterator[Split]:
        """`ends` has a function for each file, if a record may be longer than a line.

        Without `ranges`, even a file that can be read from the middle is scanned.
        """
        ranged = [file.seekable and ranges for file in self.files]
        # A checkpoint's splits must not depend on the number of ranks.
        share = self.size // (8 if context.engine.checkpoint else max(8, 2 * len(context.mappers)))
        for number, file in enumerate(self.files):
            if ranged[number] or not file.size:
                continue
            if file.size <= share:  # a small file is one split, which needs no scan
                yield Split(number, 0, file.size, file.size, whole=True)
            else:
                find_end = ends[number] if ends else last_line_end
                yield from scanned(partial(scan, file, number, find_end, None), context)
        yield from cut([f.size * r for f, r in zip(self.files, ranged, strict=True)], context)

    def prefetch(self, split: Split) -> None:
        file = self.files[split.input]
        if not isinstance(split, ScannedSplit) or not split.chunk:
            prefetch([_around(file, split.start, split.stop)])

    def locate(self, split: Split) -> str:
        file = self.files[split.input]
        if split.whole and not isinstance(split, ScannedSplit):
            return file.path
        unpacked = "" if file.seekable else " of its text"
        return f"{file.path}, bytes {split.start:,} to {split.stop:,}{unpacked}"

    def chunks(
        self, split: Split, context: Context, find_end: FindEnd | None = None, maps: bool = False
    ) -> Iterator[Chunk]:
        """With `maps`, a chunk may be a much larger one that is mapped."""
        file, size = self.files[split.input], context.budget.chunk
        if find_end:  # these become batches of several columns, each with a fixed cost
            size *= 4
        chunks: Iterator[tuple[Chunk, int]]  # each with the stored bytes read so far
        if isinstance(split, ScannedSplit) and split.chunk:
            length = split.chunk.stop
            parts = [split.chunk] if find_end else split.chunk.parts(size)
            chunks = ((part, split.size * part.stop // length) for part in parts)
        elif split.whole and not isinstance(split, ScannedSplit):
            chunks = stream_chunks(file, size, find_end or last_line_end, context)
        else:
            ranged = read_chunks(file, split.start, split.stop, size, find_end, context, maps)
            chunks = ((c, min(c.offset + c.stop - split.start, split.size)) for c in ranged)
        done = 0
        for chunk, read in chunks:
            yield chunk
            context.trace.advance(read - done)
            done = read
            context.poll()


class TextSource(Source):
    """Records in some text files."""

    def __init__(self, files: Sequence[TextFile]) -> None:
        self._text = TextFiles(files)
        self.path = files[0].path if files else "no file"
        self.size, self.files = self._text.size, len(files)

    def splits(self, context: Context) -> Iterator[Split]:
        return self._text.splits(context)

    def prefetch(self, split: Split) -> None:
        self._text.prefetch(split)

    def locate(self, split: Split) -> str:
        return self._text.locate(split)


def _around(file: TextFile, start: int, stop: int) -> Extent:
    """The bytes that finding the whole lines of a range will probably take."""
    return file.path, max(start - 1, 0), stop + SLACK


def scanned(scan: Callable[[Context], Iterator[Split]], context: Context) -> Iterator[Split]:
    """The splits that `scan` finds, or a stream that has another rank find them."""
    return iter([Stream(scan=scan)]) if context.deals_streams else scan(context)


def scan(
    file: TextFile,
    number: int,
    find_end: FindEnd,
    count: Callable[[Chunk], int] | None,
    context: Context,
) -> Iterator[ScannedSplit]:
    """The splits of one file. With `count`, each knows the number of its first record."""
    length = file.size * (4 if file.codec else 1)
    # A small file is shared too, since its mapper may be slow.
    smallest = 16 if len(context.mappers) > 1 and not context.engine.checkpoint else 64 * KIB
    wanted = context.engine.split_size or clamp(length // 32, smallest, 32 * MIB)
    start, record, records, counted = file.start, 0, 0, 0
    for chunk, read in stream_chunks(file, min(wanted, PIECE), find_end, context):
        stop, records = chunk.offset + chunk.stop, records + (count(chunk) if count else 0)
        if not file.seekable:
            own = replace(chunk, buffer=chunk.buffer[: chunk.stop + PADDING])
            yield ScannedSplit(number, start, stop, read - counted, record=record, chunk=own)
        elif stop - start >= wanted or stop >= file.size:
            stop = read = min(stop, file.size)
            yield ScannedSplit(number, start, stop, read - counted, record=record)
        else:
            continue
        start, record, counted = stop, records, read


def last_line_end(buffer: bytearray, size: int) -> int:
    return buffer.rfind(b"\n", 0, size) + 1


def stream_chunks(
    file: TextFile, size: int, find_end: FindEnd = last_line_end, context: Context | None = None
) -> Iterator[tuple[Chunk, int]]:
    """All of a file's records in order, each chunk with the number of stored bytes read so far."""
    with file.open() as (text, stored):
        line, offset, held = 1, 0, 0
        expect([(file.path, 0, None)] if context else [])  # with none, only the head may be wanted
        while offset < file.start and (passed := text.read(min(file.start - offset, PIECE))):
            line, offset = line + count_lines(passed), offset + len(passed)
        buffer = bytearray(size + PADDING)
        while True:
            with context.trace.phase("read") if context else nullcontext():
                room = min(size, file.size - offset) if file.cut_off else size
                held += text.readinto(memoryview(buffer)[held:room])
            if last := held < size:
                if held and file.lined and buffer[held - 1] != ord("\n"):
                    buffer[held] = ord("\n")
                    held += 1
                end = held
            elif not (end := find_end(buffer, held)):
                size = _doubled(size, file, offset)
                buffer, full = bytearray(size + PADDING), buffer
                buffer[:held] = memoryview(full)[:held]
                del full
                continue
            if end:
                number = None if file.seekable else line
                yield Chunk(file, offset, buffer, 0, end, number), stored.tell()
            if last:
                return
            line += 0 if file.seekable else count_lines(memoryview(buffer)[:end])
            offset, held = offset + end, held - end
            view = memoryview(buffer)
            view[:held] = view[end : end + held]


def read_chunks(
    file: TextFile,
    start: int,
    stop: int,
    size: int,
    find_end: FindEnd | None = None,
    context: Context | None = None,
    maps: bool = False,
) -> Iterator[Chunk]:
    """The lines that begin in the bytes start:stop, about `size` bytes at a time."""
    with open_input(file.path) as stream, ExitStack() as stack:
        if stream.seek(0, os.SEEK_END) != file.size + file.cut_off:
            raise Error(f"{file.path} changed while it was being read, or differs between hosts")
        offset = max(start, file.start)
        expect([_around(file, start, stop)])
        if file.lined and start > file.start:
            offset = next_line(stream, start - 1, stop)
        size = min(size, max(stop - offset, 0) + 256)
        buffer, slack = bytearray(size + PADDING), SLACK
        if cold := for_range(stream, offset, stop):
            stream, maps = stack.enter_context(cold), False
        while offset < stop:
            if maps and (chunk := _map_chunk(file, stream, offset, stop, MAPPED * size)):
                yield chunk
                offset = chunk.offset + chunk.stop
                continue
            maps = False  # the rest is probably not cached either
            if offset + AHEAD < stop and not cold:
                read_ahead(stream, offset + AHEAD, size)
            # What was left of the last line is read again, which costs less than moving it.
            stream.seek(offset)
            wanted = min(size, stop - offset + slack)
            with context.trace.phase("read") if context else nullcontext():
                end = stream.readinto(memoryview(buffer)[:wanted]) or 0
            if end < min(wanted, file.size - offset):
                raise Error(f"{file.path} shrank while it was being read")
            if file.lined and offset + end >= file.size and buffer[end - 1] != ord("\n"):
                buffer[end] = ord("\n")
                end += 1
            if file.lined:
                last = buffer.find(b"\n", min(stop - offset - 1, end), end)
            else:  # the range was scanned, so it ends where a record does
                last = stop - offset - 1 if stop - offset <= end else -1
            if end := last + 1 or (find_end or last_line_end)(buffer, end):
                yield Chunk(file, offset, buffer, 0, end)
                offset += end
            elif wanted < size:
                slack = MAX_LINE
            else:
                size = _doubled(size, file, offset)
                buffer = bytearray(size + PADDING)


def _map_chunk(file: TextFile, stream: RawIOBase, start: int, stop: int, size: int) -> Chunk | None:
    """Up to `size` bytes of the whole lines within start:stop, if they can be mapped."""
    # A page of padding, since a file that shrinks leaves zeros to the end of its last page.
    padding = mmap.PAGESIZE + PADDING
    stop = min(stop, start + size, file.size - padding)
    if start < stop and (mapping := Mapping.if_cached(stream, start, stop + padding)):
        start, stop = start - mapping.offset, stop - mapping.offset
        if end := mapping.rfind(b"\n", start, stop) + 1:
            return Chunk(file, mapping.offset, cast(bytearray, mapping), start, end)
    return None


def _doubled(size: int, file: TextFile, offset: int) -> int:
    if size >= MAX_LINE:
        limit = show_size(MAX_LINE)
        raise Error(f"{file.where(offset)}: the line or quoted field is over the limit of {limit}")
    return min(2 * size, MAX_LINE)


def next_line(stream: RawIOBase, offset: int, stop: int) -> int:
    """The offset just past the first newline from `offset` on, or `stop` if that is sooner."""
    stream.seek(offset)
    while offset < stop and (block := stream.read(min(stop - offset, 16384))):
        if (found := block.find(b"\n")) >= 0:
            return offset + found + 1
        offset += len(block)
    return stop
