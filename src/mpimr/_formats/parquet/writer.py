"""Writes tables as Parquet. Each rank encodes its own rows, and writes them in their place.

A rank encodes a *piece* at a time: rows that are neighbours in the file, as pages of each column.
Rank 0 then deals the pieces into row groups. One group may so have pages from many ranks, and its
size does not depend on how the rows arrived.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np

from mpimr._base.types import Column, Field, Order, Pair, are_documents, joined
from mpimr._base.units import MIB, show_shape
from mpimr._engine.blob import Blob
from mpimr._engine.context import Context
from mpimr._engine.dataset import Dataset
from mpimr._engine.held import HeldBatch
from mpimr._engine.spool import Spool
from mpimr._formats.format import TableSink
from mpimr._formats.parquet.encoder import ColumnEncoder, Pages
from mpimr._formats.parquet.footer import MAGIC, RowGroup, encode_footer
from mpimr._output.file import Output, find_offsets

# A row group, or a piece, ends once it has this many rows or bytes.
GROUP_ROWS, GROUP_SIZE = 1 << 17, 16 * MIB
PAGE_ROWS = 1 << 12  # a batch of fewer is too small for pages of its own


class _Piece(NamedTuple):
    rows: int
    columns: list[Pages]

    @property
    def size(self) -> int:
        return sum(pages.size for pages in self.columns)


class _Encoded(NamedTuple):
    piece: _Piece
    blobs: list[list[Blob]]  # the pages of each column

    @property
    def rows(self) -> int:
        return self.piece.rows


class _Run:
    """Rows that follow one another in the file, and are to be one piece. The last are batches."""

    def __init__(self) -> None:
        self.encoders: list[ColumnEncoder] = []
        self.batches: list[HeldBatch] = []
        self.rows = self.size = 0

    def add(self, batch: HeldBatch) -> None:
        self.batches.append(batch)
        self.rows, self.size = self.rows + batch.rows, self.size + batch.size

    @property
    def is_large(self) -> bool:
        """Whether it would make a fair row group by itself."""
        return self.rows >= GROUP_ROWS // 4 or self.size >= GROUP_SIZE // 4


class ParquetSink(TableSink):
    """A large run of one order is encoded at once. Others wait until their neighbours are known."""

    def __init__(self, output: Output, context: Context, shape: Pair | None) -> None:
        self._output, self._context, self._spool = output, context, Spool(context)
        self._metadata = {"shape": show_shape(shape)} if shape else {}
        self._held: list[tuple[Order, HeldBatch | _Encoded]] = []
        self._saved = Dataset("the rows").open(output.state, context)
        self._order: Order = ()
        self._run = _Run()

    def add(self, order: Order, names: Sequence[str], columns: list[Column]) -> None:
        self._fields: Sequence[Field] = [*map(Field.of, columns)]
        # A journal keeps batches, and not their pages. Documents get their columns at the end.
        if self._context.journal.is_needed or are_documents(names, self._fields):
            self._saved.add(columns, order)
            return
        if order != self._order:
            self._end_run()
        self._order, run, rows = order, self._run, len(columns[0])
        if rows >= PAGE_ROWS and run.rows + rows >= GROUP_ROWS // 4:
            self._encode_batches(run, may_start_group=True)
            self._encode_columns(run, columns)
            run.rows += rows
        else:
            run.add(HeldBatch.of(columns, self._spool))
        if self._is_full(run):
            self._end_run()

    def _is_full(self, run: _Run) -> bool:
        return run.rows >= GROUP_ROWS or run.size >= min(GROUP_SIZE, self._context.budget.run)

    def _end_run(self) -> None:
        run, self._run = self._run, _Run()
        if run.is_large or self._is_full(run):
            self._held.append((self._order, self._encode(run, run.is_large)))
        else:
            self._held += [(self._order, batch) for batch in run.batches if batch.rows]

    def _encode(self, run: _Run, may_start_group: bool) -> _Encoded:
        self._encode_batches(run, may_start_group)
        blobs, pages = zip(*(encoder.finish() for encoder in run.encoders), strict=True)
        self._context.poll()
        return _Encoded(_Piece(run.rows, [*pages]), [*blobs])

    def _encode_batches(self, run: _Run, may_start_group: bool) -> None:
        """A piece with a dictionary must start a row group, as a dictionary is its first page."""
        if not run.encoders:
            run.encoders = [ColumnEncoder(self._spool, may_start_group) for _ in self._fields]
        batches, run.batches = [batch for batch in run.batches if batch.rows], []
        if batches:
            columns = ([b.column(*column) for b in batches] for column in enumerate(self._fields))
            self._encode_columns(run, map(joined, columns))

    def _encode_columns(self, run: _Run, columns: Iterable[Column]) -> None:
        with self._context.trace.phase("write"):
            for encoder, column in zip(run.encoders, columns, strict=True):
                encoder.add(column)
        run.size = sum(encoder.uncompressed_size for encoder in run.encoders)

    def _encode_rest(self) -> Iterator[tuple[int, _Encoded]]:
        """This rank's pieces in order, each with its first row. Collective."""
        world, self._held = self._context.world, self._held + self._saved.held
        self._saved.held.clear()
        starts, _ = find_offsets([(order, item.rows) for order, item in self._held], world)
        items = {row: item for row, (_, item) in zip(starts, self._held, strict=True)}
        self._held.clear()
        run = _Run()
        for row in sorted(items):
            if isinstance(item := items.pop(row), _Encoded):
                yield row, item
                continue
            run.add(item)
            end = row + item.rows
            if self._is_full(run) or not isinstance(items.get(end), HeldBatch):
                yield end - run.rows, self._encode(run, run.is_large or end == run.rows)
                run = _Run()

    def complete(self, names: Sequence[str], fields: Sequence[Field]) -> None:
        world, output, self._fields = self._context.world, self._output, fields
        if are_documents(names, fields):
            from mpimr._formats.parquet.documents import write_documents

            write_documents(self._saved, output, self._context)
            return
        self._end_run()
        mine = dict(self._encode_rest())
        footers: list[tuple[int, bytes]] = []  # of each file, with its place. On rank 0

        def plan(held: list[dict[int, _Piece]]) -> list[tuple[dict[int, list[int]], int, int]]:
            pieces = sorted((row, piece) for own in held for row, piece in own.items())
            files, places = output.deal([piece.size for _, piece in pieces]), dict[int, list[int]]()
            for number, share in enumerate(files):
                groups, starts, end = _lay_out([pieces[i][1] for i in share])
                places |= {pieces[i][0]: [number, *at] for i, at in zip(share, starts, strict=True)}
                footer = encode_footer([*zip(names, fields, strict=True)], groups, self._metadata)
                footers.append((end, footer))
            size = sum(end + len(footer) for end, footer in footers)
            return [({row: places[row] for row in own}, len(files), size) for own in held]

        places, count, size = world.share_out({row: own.piece for row, own in mine.items()}, plan)
        output.create_files(count, size, lambda number, path: open(path, "wb").close())
        for number, (end, footer) in enumerate(footers):
            with output.open_file(number) as write:
                write(0, np.frombuffer(MAGIC, np.uint8))
                write(end, np.frombuffer(footer, np.uint8))
        for number, rows in groupby([*mine], lambda row: places[row][0]):
            with output.open_file(number) as write:
                for row in rows:
                    columns = mine.pop(row).blobs  # whose memory can then be the file's
                    for blobs, place in zip(columns, places[row][1:], strict=True):
                        for blob in blobs:
                            write(place, blob.read(0, blob.size))
                            place += blob.size
                    self._context.poll()
        output.complete(size)


def _lay_out(pieces: list[_Piece]) -> tuple[list[RowGroup], list[list[int]], int]:
    """The row groups of one file, where each column of each piece starts, and where they end."""
    groups, places, end = [], [], len(MAGIC)
    for group in _grouped(pieces):
        columns = [*zip(*(piece.columns for piece in group), strict=True)]
        groups.append(RowGroup(sum(piece.rows for piece in group), end, columns))
        sizes = np.array([[pages.size for pages in column] for column in columns])
        places += (end + sizes.cumsum().reshape(sizes.shape) - sizes).T.tolist()
        end += int(sizes.sum())
    return groups, places, end


def _grouped(pieces: list[_Piece]) -> list[list[_Piece]]:
    groups: list[list[_Piece]] = []
    rows = size = 0
    for piece in pieces:
        has_dictionary = any(pages.dictionary_size for pages in piece.columns)
        if not groups or has_dictionary or rows >= GROUP_ROWS or size >= GROUP_SIZE:
            groups.append([])
            rows = size = 0
        groups[-1].append(piece)
        rows += piece.rows
        size += sum(pages.uncompressed_size for pages in piece.columns)
    return groups
