"""Bytes that the ranks make a piece at a time, on their way to one file or to a folder."""

import os
from bisect import bisect
from collections import deque
from collections.abc import Iterator
from itertools import groupby, pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from mpimr._base.types import Array, Order
from mpimr._engine.blob import Blob
from mpimr._engine.context import Context
from mpimr._engine.spool import Spool
from mpimr._output import parts
from mpimr._output.file import Output, find_offsets, in_order
from mpimr._output.parts import PartFolder

if TYPE_CHECKING:
    from mpimr._output.streamed import StreamedPart


class Pieces:
    """Holds pieces, compressed if need be, until all their sizes and so their places are known."""

    def __init__(self, output: Output, context: Context, is_bare: bool = False) -> None:
        """With `is_bare` there is no head, so a long run of one order can be a part at once."""
        self._output, self._context = output, context
        self._may_stream = is_bare and isinstance(output, PartFolder) and output.may_stream()
        self._stream: StreamedPart | None = None
        self._streamed: list[tuple[int, StreamedPart]] = []  # each after so many held pieces
        self._run = self._run_size = 0  # the last held pieces that have one order
        self._spool = Spool(context)
        self._held: list[tuple[Order, Blob]] = []
        self._put = context.journal.state(
            output.state, lambda order, blobs: self._held.append((tuple(order), blobs[0]))
        )
        self._placed: deque[tuple[int, Blob]] = deque()  # with their offsets, yet to be written
        self._size = 0

    def add(self, order: Order, text: Array) -> None:
        if self._placed:
            self._write_next()
        if not len(text) and self._may_stream:
            return
        if self._stream and self._stream.order != order:
            self._end_stream()
        if self._stream:
            with self._output.writing():
                self._stream.append(self._packed(text))
            return
        self._put(order, [blob := self._spool.keep(self._packed(text))])
        if self._may_stream:
            if not (self._run and self._held[-2][0] == order):
                self._run = self._run_size = 0
            self._run, self._run_size = self._run + 1, self._run_size + blob.size
            if self._run_size >= parts.SMALLEST_PART // 2:
                self._begin_stream(order)

    def _begin_stream(self, order: Order) -> None:
        from mpimr._output.streamed import StreamedPart

        assert isinstance(self._output, PartFolder)
        run, self._held[-self._run :], self._run = self._held[-self._run :], [], 0
        with self._output.writing():
            self._stream = StreamedPart(self._output.name_draft(), order)
            self._context.cleanup.callback(self._stream.close)
            self._streamed.append((len(self._held), self._stream))
            for _, blob in run:
                self._stream.append(blob.read(0, blob.size))

    def _end_stream(self) -> None:
        stream, self._stream = self._stream, None
        if stream:
            with self._output.writing():
                stream.finish()

    def _packed(self, text: Array) -> Array:
        if not (codec := self._output.target.codec):
            return text
        with self._context.trace.phase("write"):
            return np.frombuffer(codec.compress(text), np.uint8)

    def flush(self) -> None:
        """Writes every rank's pieces in order, after those of the last flush. Collective."""
        self._place(self._held)
        while self._placed:
            self._context.poll()
            self._write_next()

    def reached(self, order: Order, head: bytes = b"") -> None:
        """Says that every piece of a lower order has been added. Collective.

        Later calls of `add` write those pieces one by one. The disk then works while the ranks do,
        and ranks seldom wait for each other's lock on the file.
        """
        if isinstance(self._output, PartFolder) or self._context.engine.checkpoint:
            return  # parts are cut by the whole size, and a checkpoint holds every piece
        self._add_head(head, bool(head))
        ready = [piece for piece in self._held if piece[0] < order]
        self._held[:] = [piece for piece in self._held if piece[0] >= order]
        self._place(ready)

    def _place(self, pieces: list[tuple[Order, Blob]]) -> None:
        """Empties the list."""
        offsets, size = find_offsets([(o, blob.size) for o, blob in pieces], self._context.world)
        mode = "ab" if self._size else "wb"
        self._output.create(self._size + size, lambda path: open(path, mode).close())
        self._placed += zip(
            (self._size + at for at in offsets), (blob for _, blob in pieces), strict=True
        )
        self._size += size
        pieces.clear()

    def _write_next(self) -> None:
        offset, blob = self._placed.popleft()  # so that its pages can become the file's
        self._output.write(offset, blob.read(0, blob.size))

    def _add_head(self, head: bytes, is_needed: bool) -> None:
        if is_needed and not self._size and self._context.world.rank == 0:
            self.add((-1,), np.frombuffer(head, np.uint8))

    def sizes(self) -> list[tuple[Order, int]]:
        return [(order, blob.size) for order, blob in self._held]

    def take(self) -> Iterator[Array]:
        """Gives up the pieces, in the order of `sizes`."""
        self._held.reverse()
        while self._held:
            self._context.poll()
            _, blob = self._held.pop()  # so that its pages can become the file's
            yield blob.read(0, blob.size)

    def complete(self, head: bytes = b"") -> None:
        """`head` starts the file, or each part. Collective."""
        start = np.frombuffer(head, np.uint8)
        # Even nothing is compressed, if it is all there is: an empty file is not valid gzip.
        is_needed = head or (self._output.target.codec and not self._has_text())
        if isinstance(self._output, PartFolder):
            self._write_parts(self._output, self._packed(start) if is_needed else start)
            return
        self._add_head(head, bool(is_needed))
        self.flush()
        self._output.complete(self._size)

    def _has_text(self) -> bool:
        """Collective."""
        return bool(self._size or self._context.total(len(self._held) + len(self._streamed)))

    def _write_parts(self, folder: PartFolder, head: Array) -> None:
        """A part is a run of whole pieces, and each is written by the rank that made it."""
        world, sizes = self._context.world, self.sizes()
        self._end_stream()
        streams = {before + n: part for n, (before, part) in enumerate(self._streamed)}
        for place, part in streams.items():
            sizes.insert(place, (part.order, part.size))

        def plan(ranks: list[tuple[list[tuple[Order, int]], list[int]]]) -> list[Any]:
            offsets, size = in_order([pieces for pieces, _ in ranks])
            starts = sorted({0, size, *(at for held in offsets for at in held)})
            fixed = {0, size}  # a streamed part has no other pieces
            for own, (pieces, places) in zip(offsets, ranks, strict=True):
                fixed.update(own[n] + end for n in places for end in (0, pieces[n][1]))
            cuts = []
            for low, high in pairwise(sorted(fixed) if size else (0, 0)):
                between = starts[bisect(starts, low) - 1 : bisect(starts, high)]
                cuts += [between[part.start] for part in folder.deal(np.diff(between).tolist())]
            return [(own, cuts, size) for own in offsets]

        offsets, cuts, size = world.share_out((sizes, [*streams]), plan)
        streamed = world.merge(sum(part.size for part in streams.values()), sum)
        folder.create_parts(len(cuts), size - streamed, head.tobytes())
        for place, part in streams.items():
            with folder.writing():
                os.replace(part.path, folder.name_of(bisect(cuts, offsets[place]) - 1))
        pieces, rest = self.take(), (at for n, at in enumerate(offsets) if n not in streams)
        for number, mine in groupby(rest, lambda at: bisect(cuts, at) - 1):
            with folder.open_file(number) as write:
                for offset in mine:
                    write(len(head) + offset - cuts[number], next(pieces))
        folder.complete(size - streamed)
