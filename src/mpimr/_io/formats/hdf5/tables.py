"""Tables in HDF5, with a dataset for each column."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from mpimr._base.types import Array, Column, Field, Pair
from mpimr._base.units import MIB
from mpimr._engine.blob import Blob
from mpimr._engine.context import Context
from mpimr._engine.source import Batch, cut
from mpimr._engine.splits import Split
from mpimr._engine.spool import Spool
from mpimr._ext.text import Text, padded
from mpimr._io.format import TableSink
from mpimr._io.formats.hdf5.files import (
    allocate,
    open_file,
    open_stored,
    read_provenance,
    text_type,
    write_provenance,
)
from mpimr._io.output import Order, Output, in_order
from mpimr._io.source import Table


def is_table(file: Any) -> bool:
    return bool(read_provenance(file)) and "columns" in file["result"].attrs


def column_names(file: Any) -> list[str]:
    return list(file["result"].attrs["columns"])


def read_column(stored: Any, start: int, stop: int) -> Column:
    if not hasattr(stored, "dtype"):  # a group of data and offsets
        offsets = stored["offsets"][start : stop + 1]
        data = stored["data"][offsets[0] : offsets[-1]]
        return Text.packed(data, np.diff(offsets), bool(stored.attrs["utf8"]))
    values = stored[start:stop]
    if values.dtype.kind == "S":
        starts = np.arange(len(values)) * values.itemsize
        return Text(values, np.stack([starts, starts + np.strings.str_len(values)], 1), True)
    if values.dtype.kind == "O":
        raw = Text.of(values)
        return Text(raw.data, raw.spans, True)
    return values


class Hdf5Table(Table):
    def __init__(self, path: str, file: Any) -> None:
        self.path, self.names, self.rows = (
            path,
            column_names(file),
            int(file["result"].attrs["rows"]),
        )
        self._row_size = max(file.id.get_filesize() // max(self.rows, 1), 8)
        self.size = self.rows * self._row_size
        if (shape := file["result"].attrs.get("shape")) is not None:
            self.shape = int(shape[0]), int(shape[1])

    def splits(self, context: Context) -> Iterator[Split]:
        return cut([self.rows], context, self._row_size)

    def batches(self, split: Split, context: Context) -> Iterator[Batch]:
        step = max(4 * context.budget.chunk // self._row_size, 1)
        with open_stored(self.path) as file:
            stored = [file["result"][name] for name in self.names]
            for start in range(split.start, split.stop, step):
                with context.trace.phase("read"):
                    columns = [read_column(c, start, min(start + step, split.stop)) for c in stored]
                yield Batch(columns, self.path, partial(self.describe, start))
                context.trace.advance(len(columns[0]) * self._row_size)
                context.poll()


@dataclass(frozen=True)
class _Place:
    """Where a column goes: at `data` as fixed-size items, or as bytes with their `offsets`."""

    data: int
    item_size: int
    offsets: int | None = None


class Hdf5TableSink(TableSink):
    """Holds the rows until their number, and the widths of their strings, are known."""

    def __init__(self, output: Output, context: Context, shape: Pair | None) -> None:
        self._output, self._context, self._spool = output, context, Spool(context)
        self._attributes = {"shape": shape} if shape else {}
        # For each batch: its order; its rows and each column's bytes; and for each column two
        # blobs, of its data and of its strings' sizes.
        self._held: list[tuple[Order, Array, Sequence[Blob]]] = []
        self._traits: Array | int = 0  # of each column: its widest string, and if one has a NUL
        self._state = context.journal.state("output")
        for (order, rows, traits), blobs in self._state.restored:
            self._hold(tuple(order), rows, traits, blobs)

    def add(self, order: Order, names: Sequence[str], columns: list[Column]) -> None:
        blobs, traits = [], []
        for column in columns:
            if isinstance(column, Text):
                parts = [column.joined(), column.sizes()]
                traits.append([int(parts[1].max(initial=0)), not parts[0].all()])
            else:
                parts = [np.ascontiguousarray(column).reshape(-1), np.empty(0)]
                traits.append([0, 0])
            blobs += [self._spool.keep(part.view(np.uint8)) for part in parts]
        self._hold(order, len(columns[0]), traits, blobs)
        self._state.put((order, len(columns[0]), traits), blobs)

    def _hold(
        self, order: Order, rows: int, traits: list[list[int]], blobs: Sequence[Blob]
    ) -> None:
        self._traits = np.maximum(self._traits, traits)
        self._held.append((order, np.array([rows, *(blob.size for blob in blobs[::2])]), blobs))

    def complete(self, names: Sequence[str], fields: Sequence[Field]) -> None:
        world, output = self._context.world, self._output
        zeros = np.zeros(1 + len(fields), np.int64)
        starts, total = world.merge([held[:2] for held in self._held], in_order)
        rows, *sizes = (zeros + total).tolist()
        traits = world.allreduce(
            np.zeros((len(fields), 2), np.int64) + self._traits, "max"
        ).tolist()

        # Text is padded to one width unless that would bloat it, or it holds what would be lost.
        widths = [
            max(widest, 1)
            if field.kind == "text" and not has_nul and widest * rows <= 4 * size + 32 * rows + MIB
            else None
            for field, size, (widest, has_nul) in zip(fields, sizes, traits, strict=True)
        ]
        expected = sum(
            width * rows if width else size + 8 * rows * field.is_string
            for field, size, width in zip(fields, sizes, widths, strict=True)
        )

        def lay_out(path: str) -> list[_Place]:
            with open_file(path, "w") as file:
                table = file.create_group("result", track_order=True)
                table.attrs.update(columns=list(names), rows=rows, **self._attributes)
                columns = zip(names, fields, sizes, widths, strict=True)
                return [_allocate(table, rows, *column) for column in columns]

        places = output.create(expected, lay_out)
        for start, (_, _, blobs) in zip(starts[world.rank], self._held, strict=True):
            row, *offsets = (zeros + start).tolist()
            data = [blob.read(0, blob.size) for blob in blobs]
            for i, (place, offset) in enumerate(zip(places, offsets, strict=True)):
                self._write(
                    place,
                    row,
                    offset,
                    data[2 * i],
                    data[2 * i + 1] if fields[i].is_string else None,
                )
            self._context.poll()

        ragged = [
            name
            for name, field, width, (_, has_nul) in zip(names, fields, widths, traits, strict=True)
            if field.kind == "text" and not width and not has_nul
        ]
        output.complete(expected, self._converter(ragged))

    def _write(
        self, place: _Place, row: int, offset: int, data: Array, sizes: Array | None = None
    ) -> None:
        if sizes is not None and place.offsets is not None:
            self._output.write(place.data + offset, data)
            self._output.write(
                place.offsets + 8 * (row + 1), offset + sizes.view(np.int64).cumsum()
            )
            return
        if sizes is None:
            self._output.write(place.data + row * place.item_size, data)
            return
        text, step = Text.packed(data, sizes.view(np.int64)), MIB // place.item_size + 1
        for start in range(0, len(text), step):
            strings = padded(text[start : start + step], place.item_size)
            self._output.write(place.data + (row + start) * place.item_size, strings)

    def _converter(self, ragged: list[str]) -> Callable[[str, str], object] | None:
        self._output.write_provenance = write_provenance
        return partial(_to_variable_length, ragged=ragged) if ragged else None


def _allocate(
    table: Any, rows: int, name: str, field: Field, size: int, width: int | None
) -> _Place:
    if width:
        return _Place(allocate(table, name, (rows,), text_type(width)), width)
    if not field.is_string:
        offset = allocate(table, name, (rows, *field.shape), field.dtype)
        return _Place(offset, size // max(rows, 1))
    group = table.create_group(name)
    group.attrs["utf8"] = field.kind == "text"
    data = allocate(group, "data", (size,), np.uint8)
    offsets = allocate(group, "offsets", (rows + 1,), np.int64)
    group["offsets"][0] = 0
    return _Place(data, 0, offsets)


def row_ranges(file: Any) -> list[tuple[int, int]]:
    """Cuts a stored table into parts that are small enough to convert in memory."""
    rows = int(file["result"].attrs["rows"])
    step = min(max(16 * MIB * rows // os.path.getsize(file.filename), 1), 1 << 18)
    return [(start, min(start + step, rows)) for start in range(0, max(rows, 1), step)]


def _to_variable_length(source: str, target: str, ragged: list[str]) -> None:
    """Only the library can write such strings, so one rank does."""
    with open_file(source) as draft, open_file(target, "w") as file:
        table = file.create_group("result", track_order=True)
        table.attrs.update(draft["result"].attrs)
        for name, stored in draft["result"].items():
            if name not in ragged:
                draft.copy(stored, table)
                continue
            strings = table.create_dataset(name, (table.attrs["rows"],), text_type(None))
            for start, stop in row_ranges(draft):
                strings[start:stop] = np.array(read_column(stored, start, stop).tolist(), object)
