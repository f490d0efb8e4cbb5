"""Writes tables as HDF5. The ranks write their own bytes of each dataset."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from mpimr._base.types import Array, Column, Field, Order, Pair
from mpimr._base.units import MIB, clamp
from mpimr._engine.context import Context
from mpimr._engine.dataset import Dataset
from mpimr._ext.text import Text, padded
from mpimr._formats.format import TableSink
from mpimr._formats.hdf5.files import allocate, open_file, open_stored, text_type, write_provenance
from mpimr._formats.hdf5.tables import EPOCHS, HOLDS, column_names, read_values
from mpimr._output.file import Output, find_offsets
from mpimr._output.parts import PartFolder


class _Layout(NamedTuple):
    """How a column is stored."""

    name: str
    field: Field
    size: int  # of its values, in bytes
    width: int | None  # to which its text is padded
    masked: bool

    @property
    def has_offsets(self) -> bool:
        return not self.width and not self.field.is_array

    @property
    def version(self) -> int:
        """The first format of results that has such a column."""
        if self.field.kind in ("int", "float", "text", "bytes"):
            return 1 + self.masked
        return 2 if self.field.is_list or self.field.kind in EPOCHS else 3

    def stored_size(self, rows: int) -> int:
        values = self.width * rows if self.width else self.size
        return values + 8 * (rows + 1) * self.has_offsets + rows * self.masked


@dataclass(eq=False, repr=False)
class _Place:
    """Where a column's datasets start in the file."""

    data: int
    offsets: int = 0
    mask: int = 0


class Hdf5TableSink(TableSink):
    """Holds the rows until their number, and the widths of their strings, are known.

    The file that the ranks then write may be only a draft, which `_convert` makes the result of:
    rank 0 converts it for a single file, and every rank some of it for a folder of parts.
    """

    def __init__(self, output: Output, context: Context, shape: Pair | None) -> None:
        self._folder = output if isinstance(output, PartFolder) else None
        self._output = self._folder.beside(".draft") if self._folder else output
        self._context, self._rows = context, Dataset("the rows").open(output.state, context)
        self._attributes = {"shape": shape} if shape else {}
        output.write_provenance = write_provenance

    def add(self, order: Order, names: Sequence[str], columns: list[Column]) -> None:
        self._rows.add(columns, order)

    def complete(self, names: Sequence[str], fields: Sequence[Field]) -> None:
        world, output, count = self._context.world, self._output, len(fields)
        held, zeros = self._rows.held, np.zeros(1 + count, np.int64)
        lengths = [(order, np.array([b.rows, *b.value_sizes()])) for order, b in held]
        starts, total = find_offsets(lengths, world)
        rows, *sizes = (zeros + total).tolist()
        own = [np.column_stack([batch.traits, batch.masked()]) for _, batch in held]
        traits = world.allreduce(np.max([np.zeros((count, 3), np.int64), *own], 0), "max").tolist()

        layouts, self._ragged = [], []
        for name, field, size, trait in zip(names, fields, sizes, traits, strict=True):
            # Text is padded to one width unless that would bloat it, or lose what it holds.
            widest, has_nul, masked = trait
            is_string = (field.kind == "text" or field.is_object) and not has_nul
            width = max(widest, 1) * (is_string and widest * rows <= 4 * size + 32 * rows + MIB)
            layouts.append(_Layout(name, field, size, width or None, bool(masked)))
            self._ragged += [name] * (is_string and not width)

        def lay_out(path: str) -> list[_Place]:
            with open_file(path, "w") as file:
                table = file.create_group("result", track_order=True)
                table.attrs.update(columns=list(names), rows=rows, **self._attributes)
                file.attrs["mpimr_format"] = max(layout.version for layout in layouts)
                return [_allocate(file, rows, layout) for layout in layouts]

        expected = sum(layout.stored_size(rows) for layout in layouts)
        places = output.create(expected, lay_out)
        for place in places if world.rank == 0 else ():
            if place.offsets:  # not through the library, which crashes if the disk is full
                output.write(place.offsets, np.zeros(1, np.int64))
        held.reverse()
        for start in starts:
            row, *offsets = (zeros + start).tolist()
            _, batch = held.pop()
            for i, (layout, place) in enumerate(zip(layouts, places, strict=True)):
                data, item_sizes, mask = batch.buffers(i)
                self._write(layout, place, row, offsets[i], data, item_sizes)
                if layout.masked:
                    output.write(
                        place.mask + row, np.zeros(batch.rows, bool) if mask is None else mask
                    )
            self._context.poll()

        is_draft = not self._folder and self._ragged
        output.complete(expected, partial(self._convert, range(rows)) if is_draft else None)
        if self._folder:
            self._convert_parts(self._folder, rows, expected)

    def _write(
        self, layout: _Layout, place: _Place, row: int, offset: int, data: Array, sizes: Array
    ) -> None:
        write, width = self._output.write, layout.width
        if width:
            text, step = Text.packed(data, sizes), MIB // width + 1
            for start in range(0, len(text), step):
                write(place.data + (row + start) * width, padded(text[start : start + step], width))
            return
        write(place.data + offset, data)
        if layout.has_offsets:
            first = offset // 8 if layout.field.is_list else offset
            write(place.offsets + 8 * (row + 1), first + sizes.cumsum())

    def _convert_parts(self, folder: PartFolder, rows: int, size: int) -> None:
        world, count = self._context.world, min(folder.parts_for(size), max(rows, 1))
        folder.create_parts(count)
        for number in range(world.rank, count, world.size):
            share = range(rows * number // count, rows * (number + 1) // count)
            with folder.part_by_name(number) as path:
                self._convert(share, self._output.partial, path, self._context.poll)
        world.barrier()  # every part is whole

    def _convert(
        self, rows: range, source: str, target: str, poll: Callable[[], None] = lambda: None
    ) -> None:
        """Copies these rows of a draft. Only the library can write strings of variable length."""
        with open_stored(source) as draft, open_file(target, "w") as file:
            file.attrs.update(draft.attrs)
            table = file.create_group("result", track_order=True)
            table.attrs.update(dict(draft["result"].attrs, rows=len(rows)))
            for name in column_names(draft):
                if name in self._ragged:
                    _copy_strings(draft, name, table, rows)
                else:
                    _copy(draft["result"][name], file, rows)
                poll()
            for mask in draft.get("missing", {}).values():
                _copy(mask, file, rows)


def _allocate(file: Any, rows: int, layout: _Layout) -> _Place:
    table, (name, field, size, width, masked) = file["result"], layout
    if width:
        place = _Place(allocate(table, name, (rows,), text_type(width)))
    elif field.kind in EPOCHS:
        place = _Place(allocate(table, name, (rows,), np.int64))
        table[name].attrs["units"] = EPOCHS[field.kind]
    elif not layout.has_offsets:
        place = _Place(allocate(table, name, (rows, *field.shape), field.dtype))
    else:
        group, dtype = table.create_group(name), field.dtype if field.is_list else np.dtype("u1")
        if not field.is_list:
            group.attrs["utf8"] = field.kind != "bytes"
        data = allocate(group, "data", (size // dtype.itemsize,), dtype)
        place = _Place(data, allocate(group, "offsets", (rows + 1,), np.int64))
    if field.is_object:
        table[name].attrs["json"] = HOLDS[field.kind]
    if masked:
        place.mask = allocate(file.require_group("missing"), name, (rows,), bool)
    return place


def _copy_strings(draft: Any, name: str, table: Any, rows: range) -> None:
    """Copies these rows of a column of text, as many at a time as fit well in memory."""
    strings = table.create_dataset(name, (len(rows),), text_type(None))
    strings.attrs.update({k: v for k, v in draft["result"][name].attrs.items() if k == "json"})
    total = int(draft["result"].attrs["rows"])
    step = clamp(16 * MIB * total // draft.id.get_filesize(), 1, 1 << 18)
    for start in range(0, len(rows), step):
        part = rows[start : start + step]
        items = read_values(draft["result"][name], part.start, part.stop).tolist()
        strings[start : start + len(part)] = np.array(items, object)


def _copy(stored: Any, file: Any, rows: range, less: int = 0) -> None:
    """Copies these rows of a column to the same name in another file."""
    if not hasattr(stored, "dtype"):
        first, last = stored["offsets"][rows.start], stored["offsets"][rows.stop]
        file.create_group(stored.name).attrs.update(stored.attrs)
        _copy(stored["data"], file, range(first, last))
        _copy(stored["offsets"], file, range(rows.start, rows.stop + 1), first)
        return
    copy = file.create_dataset(stored.name, (len(rows), *stored.shape[1:]), stored.dtype)
    copy.attrs.update(stored.attrs)
    step = 4 * MIB * len(stored) // max(stored.nbytes, 1) + 1
    for start in range(0, len(rows), step):
        values = stored[rows.start + start : min(rows.start + start + step, rows.stop)]
        copy[start : start + len(values)] = values - less if less else values
