"""Reads Parquet tables. A split is a row group, or a share of one if there are too few."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import lru_cache
from itertools import accumulate
from json import JSONDecodeError
from typing import TYPE_CHECKING, Any

import numpy as np

from mpimr._base.errors import Error
from mpimr._base.types import Array, Column
from mpimr._base.units import KIB, MIB, clamp, parse_pair
from mpimr._base.urls import is_url
from mpimr._engine.context import Context
from mpimr._engine.source import Batch
from mpimr._engine.splits import Split
from mpimr._ext.text import Text
from mpimr._storage.access import expect, open_input, prefetch
from mpimr._storage.stamps import Extent
from mpimr._tables.table import Table

if TYPE_CHECKING:
    from mpimr._formats.parquet.decoder import ChunkDecoder
    from mpimr._tables.declared import Wanted

_SIGNATURE = 28  # bytes
MOST_SHARES = 16  # of a row group. PyArrow reaches a share only by decoding the rows before it


@contextmanager
def open_parquet(path: str, **options: Any) -> Iterator[Any]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    with open_input(path) as stream:
        try:
            options |= {"page_checksum_verification": True, "arrow_extensions_enabled": True}
            yield pq.ParquetFile(stream, buffer_size=MIB, pre_buffer=False, **options)
        except (pa.ArrowException, OSError, OverflowError, JSONDecodeError) as error:
            raise Error(f"{path} cannot be read as Parquet: {error}") from error


@lru_cache(1)
def footer_of(table: "ParquetTable") -> tuple[Any, Any]:
    """The metadata and Arrow's schema. A rank reads the groups of one file after another."""
    with open_parquet(table.path) as file:
        if _is_encrypted(table.path, file.metadata):
            raise Error(f"{table.path} has encrypted columns; save a copy that has none")
        return file.metadata, file.schema_arrow


def _is_encrypted(path: str, footer: Any) -> bool:
    """Whether a signature follows the footer. PyArrow would abort the process at such a column."""
    with open_input(path) as stream:
        stream.seek(-8, os.SEEK_END)
        return (
            int.from_bytes(stream.read(4) or b"", "little") == footer.serialized_size + _SIGNATURE
        )


class ParquetTable(Table):
    def __init__(self, path: str) -> None:
        self.path, self._ranks, self._shares = path, 1, 1
        footer, schema = footer_of(self)
        self.names = [name for name in schema.names if not name.startswith("__index_level_")]
        self.nested = [
            name for field in schema if field.flatten() != [field] for name in _leaves(field)
        ]
        groups = [*map(footer.row_group, range(footer.num_row_groups))]
        self._starts = [0, *accumulate(group.num_rows for group in groups)]
        self._sizes = [group.total_byte_size for group in groups]
        self.rows, self.size = footer.num_rows, sum(self._sizes)
        self._footer: Extent = path, -max(footer.serialized_size + 8, 64 * KIB), None
        self._extents = self._find_extents(footer, range(footer.num_columns))
        if shape := (schema.metadata or {}).get(b"shape"):
            with suppress(ValueError):  # another program has its own use for this key
                self.shape = parse_pair(shape.decode())

    @property
    def stored_types(self) -> dict[str, Any]:  # type: ignore[override]
        return {field.name: field.type for field in footer_of(self)[1]}

    def has_missing(self) -> bool:
        footer, _ = footer_of(self)
        groups = map(footer.row_group, range(footer.num_row_groups))
        found = (g.column(i).statistics for g in groups for i in range(g.num_columns))
        return any(statistics and statistics.null_count for statistics in found)

    def narrow(self, wanted: "Wanted") -> None:
        super().narrow(wanted)
        footer, schema = footer_of(self)
        numbers = _stored_columns(footer, self.names)
        for column in map(footer.schema.column, numbers):
            field = schema.field(column.path) if column.path in schema.names else None
            is_period = field and "pandas.period" in f"{field.type}{field.metadata}"
            if is_period or column.converted_type == "INTERVAL":  # which would come as raw numbers
                raise Error(
                    f"{self.path}: the column {column.path} holds periods or intervals, which "
                    "mpimr does not read; name the other columns, or save it as dates or numbers"
                )
        groups = map(footer.row_group, range(footer.num_row_groups))
        self._sizes = [sum(_size(group.column(i)) for i in numbers) for group in groups]
        self.size, self._extents = sum(self._sizes), self._find_extents(footer, numbers)

    def _find_extents(self, footer: Any, columns: Sequence[int]) -> Array | None:
        """The start and the stop of these columns in each row group, if a store holds them."""
        if not is_url(self.path):
            return None
        from mpimr._formats.parquet.decoder import bytes_of_chunk

        groups = map(footer.row_group, range(footer.num_row_groups))
        return np.array([[bytes_of_chunk(group.column(i)) for i in columns] for group in groups])

    def _extents_of(self, group: int) -> list[Extent]:
        found = [] if self._extents is None else self._extents[group].tolist()
        return [(self.path, start, stop) for start, stop in found]

    def prefetch(self, split: Split) -> None:
        is_new = split.start < self._shares
        prefetch([self._footer] * is_new + self._extents_of(split.start // self._shares))

    def plan_splits(self, tables: int, context: Context) -> None:
        if not context.engine.checkpoint:  # whose splits must not depend on the ranks
            self._ranks = len(context.mappers) // tables
            self._shares = clamp(self._ranks, 1, MOST_SHARES)

    def splits(self, context: Context) -> Iterator[Split]:
        """Each group has as many units as it may have shares."""
        units = self._shares
        for group, size in enumerate(self._sizes):
            rows = self._starts[group + 1] - self._starts[group]
            count = min(clamp(round(self._ranks * size / max(self.size, 1)), 1, units), rows)
            for share in range(count):
                start, stop = (units * group + units * at // count for at in (share, share + 1))
                own = size * (share + 1) // count - size * share // count
                yield Split(0, start, stop, own, whole=True)

    def seek(self, row: int) -> tuple[int, list[Split]]:
        groups = [g for g in range(len(self._sizes)) if self._starts[g + 1] > row]
        splits = [Split(0, self._shares * g, self._shares * (g + 1), 0) for g in groups]
        return self._starts[groups[0]] if groups else row, splits

    def locate(self, split: Split) -> str:
        return f"{self.path}, row group {split.start // self._shares:,}"

    def batches(self, split: Split, context: Context) -> Iterator[Batch]:
        from mpimr._formats.parquet.decoder import Unusual
        from mpimr._tables.convert import without

        group, unit = divmod(split.start, self._shares)
        first, rows = self._starts[group], self._starts[group + 1] - self._starts[group]
        start, stop = (rows * at // self._shares for at in (unit, unit + split.stop - split.start))
        row, is_usual = start, True
        while row < stop:
            try:
                for columns, faults in self._read(group, range(row, stop), is_usual, context):
                    batch = self.batch(first + row, columns)
                    if len(kept := without(batch, faults, context)):
                        yield kept
                    row += len(batch)
                    context.trace.advance(split.size * len(batch) // (stop - start))
                    context.poll()
            except Unusual:
                is_usual = False

    def _kind(self, name: str) -> str | None:
        declared = self.wanted.get(name)
        return declared.kind if declared else None

    def _convert(self, array: Any, name: str, faults: dict[int, str]) -> Column:
        """The column that one of Arrow's arrays makes. Adds to `faults` any rows that are bad."""
        import pyarrow as pa

        from mpimr._formats.parquet.columns import changed_rows, column_for

        if not (pa.types.is_decimal(array.type) and self.wanted and not self._kind(name)):
            return column_for(array, self._kind(name))
        # A job gets one type for the whole column, so it is never text in place of floats.
        for row in changed_rows(array, floats := column_for(array, "float")):
            ways = f"mr.table({name}=str), or as {name}=float to round it"
            faults[row] = (
                f"a float cannot keep the digits of {name}, {array[row]}; read it as {ways}"
            )
        return floats

    def _read(
        self, group: int, rows: range, is_usual: bool, context: Context
    ) -> Iterator[tuple[list[Column], dict[int, str]]]:
        """Columns and their faults. PyArrow reads those that have no decoder of their own."""
        footer, _ = footer_of(self)
        target, left = context.budget.batch, len(rows)
        width = self._sizes[group] / footer.row_group(group).num_rows
        step = max(int(target / max(width, 8 * len(self.names))), 1)
        expect(self._extents_of(group), in_step=True)
        with ExitStack() as files:
            decoders = self._decoders(group, files) if is_usual else {}
            others = [name for name in self.names if name not in decoders]
            libraries = self._libraries(group, others, step, target, files)
            readers = [*decoders.values(), *libraries.values()]
            for reader in readers:
                reader.skip(rows.start)
            while left:
                count = min(reader.available(min(step, left)) for reader in readers)
                faults: dict[int, str] = {}
                columns = {name: decoder.take(count) for name, decoder in decoders.items()}
                for names, library in libraries.items():
                    for name, array in zip(names, library.take(count), strict=True):
                        columns[name] = self._convert(array, name, faults)
                yield from _in_small_parts([columns[name] for name in self.names], faults, target)
                left -= count

    def _libraries(
        self, group: int, names: list[str], step: int, target: int, files: ExitStack
    ) -> dict[tuple[str, ...], Any]:
        """PyArrow's readers, by the columns that each reads."""
        from mpimr._formats.parquet.library import ArrowReader, SparkTimes

        def reader(names: list[str], unit: str = "us") -> ArrowReader:
            opened = open_parquet(self.path, metadata=footer, coerce_int96_timestamp_unit=unit)
            return ArrowReader(files.enter_context(opened), group, names, step, target)

        footer, _ = footer_of(self)
        stored = map(footer.schema.column, _stored_columns(footer, names) if names else ())
        times = [c.path for c in stored if c.physical_type == "INT96" and c.path in names]
        readers: dict[tuple[str, ...], Any] = {
            (name,): SparkTimes(reader([name]), reader([name], "ns")) for name in times
        }
        rest = [name for name in names if name not in times]
        return readers | ({tuple(rest): reader(rest)} if rest else {})

    def _decoders(self, group: int, files: ExitStack) -> dict[str, "ChunkDecoder"]:
        from mpimr._formats.parquet.decoder import ChunkDecoder, is_usual, values_for

        (footer, schema), decoders = footer_of(self), {}
        file = files.enter_context(open_input(self.path))
        for number in _stored_columns(footer, self.names):
            stored, chunk = footer.schema.column(number), footer.row_group(group).column(number)
            place = schema.get_field_index(name := stored.name)
            is_flat = stored.path == name and name in self.names and not stored.max_repetition_level
            if place < 0 or not is_flat or not is_usual(chunk):
                continue
            if values := values_for(stored, schema.field(place).type, self._kind(name)):
                decoders[name] = ChunkDecoder(file, chunk, values, stored.max_definition_level > 0)
        return decoders


def _in_small_parts(
    columns: list[Column], faults: dict[int, str], target: int
) -> Iterator[tuple[list[Column], dict[int, str]]]:
    """Strings that point into a dictionary may be far larger than the file's sizes suggest."""
    count = len(columns[0])
    texts = [c for c in columns if isinstance(c, Text) and len(c.data) > 256]
    if (size := sum(int(text.sizes().sum()) for text in texts)) <= 2 * target:
        yield columns, faults
        return
    step = max(count * target // size, 1)
    for start in range(0, count, step):
        own = {row - start: fault for row, fault in faults.items() if 0 <= row - start < step}
        yield [column[start : start + step] for column in columns], own


def _stored_columns(footer: Any, names: Sequence[str]) -> list[int]:
    """The numbers of the file's columns that hold these."""
    wanted = re.compile(rf"({'|'.join(map(re.escape, names))})(\.|\Z)")
    return [i for i in range(footer.num_columns) if wanted.match(footer.schema.column(i).path)]


def _size(chunk: Any) -> int:
    """About what a column of a row group takes once it is decoded."""
    return max(chunk.total_uncompressed_size, 8 * chunk.num_values)


def _leaves(field: Any) -> list[str]:
    """The names of a struct's fields at any depth, as in user.id."""
    parts = field.flatten()
    return [field.name] if parts == [field] else [name for p in parts for name in _leaves(p)]
