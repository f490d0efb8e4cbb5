"""Writes a table, whose stretches of rows come from any rank in any order."""

import os
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mpimr._base.errors import Error
from mpimr._base.types import Array, Column, Field, Pair
from mpimr._base.units import MIB, show_count, show_shape
from mpimr._engine.context import Context
from mpimr._engine.spool import Blob, Spool
from mpimr._ext.render import render
from mpimr._ext.text import Text, padded
from mpimr._io.formats import hdf5
from mpimr._io.output import Order, Output, Pieces, in_order
from mpimr._io.table_reader import column_names, read_column

FORMATS = ("h5", "csv", "tsv", "txt", "parquet")


class TableSink(ABC):
    @abstractmethod
    def add(self, order: Order, columns: list[Column]) -> None:
        """Takes a copy of some rows. Those of equal `order` stay in the order of their adding."""

    @abstractmethod
    def complete(self, names: Sequence[str], fields: Sequence[Field]) -> None:
        """Collective."""


def open_table_sink(output: Output, context: Context, shape: Pair | None = None) -> TableSink:
    """Collective. A table with a `shape` lists the cells of a sparse matrix."""
    return (_Hdf5Sink if output.format in ("h5", "parquet") else _TextSink)(output, context, shape)


class _TextSink(TableSink):
    """Only a .csv has a header and quotes. A row that is one string of bytes is a line as it is."""

    def __init__(self, output: Output, context: Context, shape: Pair | None) -> None:
        self._output, self._context, self._pieces = output, context, Pieces(output, context)
        if shape and context.world.rank == 0:
            self._pieces.add(
                (-2,), np.frombuffer(f"# shape {show_shape(shape)}\n".encode(), np.uint8)
            )

    def _is_csv(self, fields: Sequence[Field]) -> bool:
        return self._output.format == "csv" and list(fields) != [Field("bytes")]

    def add(self, order: Order, columns: list[Column]) -> None:
        if self._is_csv([*map(Field.of, columns)]):
            guard = not self._context.engine.keep_formulas
            text, guarded = render(columns, b",", csv=True, guard=guard)
            if guarded:
                self._context.counters["guarded_formulas"] += guarded
        else:
            try:
                text, _ = render(columns, b"\t", refuse=b"\n\t\r" if len(columns) > 1 else b"\n")
            except ValueError as error:
                raise Error(
                    f"{self._output.path} cannot hold {error.args[0][:60]!r}, which has a tab or a "
                    "line end in it; write .csv, .parquet or .h5"
                ) from None
        self._pieces.add(order, text)

    def complete(self, names: Sequence[str], fields: Sequence[Field]) -> None:
        if guarded := self._context.totals()["guarded_formulas"]:
            self._context.notes.append(
                f"{show_count(guarded, 'field')} that a spreadsheet would run as a formula got "
                "a leading apostrophe; --keep-formulas turns that off"
            )
        if self._is_csv(fields) and self._context.world.rank == 0:
            header: list[Column] = [
                Text.of(["_".join(map(str, (name, *index)))], True)
                for name, field in zip(names, fields, strict=True)
                for index in np.ndindex(field.shape)
            ]
            self._pieces.add((-1,), render(header, b",", csv=True, guard=True)[0])
        self._pieces.complete()


@dataclass(frozen=True)
class _Place:
    """Where a column goes: at `data` as fixed-size items, or as bytes with their `offsets`."""

    data: int
    item_size: int
    offsets: int | None = None


class _Hdf5Sink(TableSink):
    """Holds the rows until their number, and the widths of their strings, are known."""

    def __init__(self, output: Output, context: Context, shape: Pair | None) -> None:
        self._output, self._context, self._spool = output, context, Spool(context)
        self._attributes = {"shape": shape} if shape else {}
        # For each stretch: its order; its rows and each column's bytes; and for each column two
        # blobs, of its data and of its strings' sizes.
        self._held: list[tuple[Order, Array, Sequence[Blob]]] = []
        self._traits: Array | int = 0  # of each column: its widest string, and if one has a NUL
        self._shelf = context.journal.shelf()
        for (order, rows, traits), blobs in self._shelf.restored:
            self._hold(tuple(order), rows, traits, blobs)

    def add(self, order: Order, columns: list[Column]) -> None:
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
        self._shelf.put((order, len(columns[0]), traits), blobs)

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
            with hdf5.open_file(path, "w") as file:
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
        output.complete(expected, lambda: self._finish(ragged))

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

    def _finish(self, ragged: list[str]) -> None:
        if self._output.format == "parquet":
            self._output.convert(_to_parquet)
        elif ragged:
            self._output.convert(lambda source, target: _to_variable_length(source, target, ragged))


def _allocate(
    table: Any, rows: int, name: str, field: Field, size: int, width: int | None
) -> _Place:
    if width:
        return _Place(hdf5.allocate(table, name, (rows,), hdf5.text_type(width)), width)
    if not field.is_string:
        offset = hdf5.allocate(table, name, (rows, *field.shape), field.dtype)
        return _Place(offset, size // max(rows, 1))
    group = table.create_group(name)
    group.attrs["utf8"] = field.kind == "text"
    data = hdf5.allocate(group, "data", (size,), np.uint8)
    offsets = hdf5.allocate(group, "offsets", (rows + 1,), np.int64)
    group["offsets"][0] = 0
    return _Place(data, 0, offsets)


def _stretches(file: Any) -> list[tuple[int, int]]:
    rows = int(file["result"].attrs["rows"])
    step = min(max(16 * MIB * rows // os.path.getsize(file.filename), 1), 1 << 18)
    return [(start, min(start + step, rows)) for start in range(0, max(rows, 1), step)]


def _to_variable_length(source: str, target: str, ragged: list[str]) -> None:
    """Only the library can write such strings, so one rank does."""
    with hdf5.open_file(source) as draft, hdf5.open_file(target, "w") as file:
        table = file.create_group("result", track_order=True)
        table.attrs.update(draft["result"].attrs)
        for name, stored in draft["result"].items():
            if name not in ragged:
                draft.copy(stored, table)
                continue
            strings = table.create_dataset(name, (table.attrs["rows"],), hdf5.text_type(None))
            for start, stop in _stretches(draft):
                strings[start:stop] = np.array(read_column(stored, start, stop).tolist(), object)


def _to_parquet(source: str, target: str) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    def to_arrow(column: Column) -> Any:
        if isinstance(column, Text):
            offsets = np.append(0, column.sizes().cumsum())
            buffers = [None, pa.py_buffer(offsets), pa.py_buffer(column.joined())]
            kind = pa.large_string() if column.utf8 else pa.large_binary()
            return pa.Array.from_buffers(kind, len(column), buffers)
        array = pa.array(column.reshape(-1))
        for length in reversed(column.shape[1:]):
            array = pa.FixedSizeListArray.from_arrays(array, length)
        return array

    with hdf5.open_file(source) as draft:
        tables = (
            pa.table(
                {n: to_arrow(read_column(draft["result"][n], *rows)) for n in column_names(draft)}
            )
            for rows in _stretches(draft)
        )
        first, shape = next(tables), draft["result"].attrs.get("shape")
        if shape is not None:
            first = first.replace_schema_metadata({"shape": show_shape(shape)})
        with pq.ParquetWriter(target, first.schema) as writer:
            writer.write_table(first)
            for table in tables:
                writer.write_table(table)
