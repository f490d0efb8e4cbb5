"""Reads Parquet tables. A split is a row group, or a share of one if there are too few."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache, partial
from itertools import accumulate
from typing import TYPE_CHECKING, Any

from mpimr._base.errors import Error
from mpimr._base.types import Column
from mpimr._base.units import MIB, clamp, parse_pair
from mpimr._engine.context import Context
from mpimr._engine.source import Batch
from mpimr._engine.splits import Split
from mpimr._io.access import open_input
from mpimr._io.source import Table

if TYPE_CHECKING:
    from mpimr._io.tables.declared import Types

MOST_SHARES = 16  # of a row group. Each costs the decoding of the rows before it
FIRST_ROWS = 256  # in a batch, while it is not known how large a row is


@contextmanager
def open_parquet(path: str, **options: Any) -> Iterator[Any]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    with open_input(path) as stream:
        try:
            yield pq.ParquetFile(stream, buffer_size=MIB, pre_buffer=False, **options)
        except (pa.ArrowException, OSError) as error:
            raise Error(f"{path} cannot be read as Parquet: {error}") from error


@lru_cache(1)
def footer_of(table: "ParquetTable") -> Any:
    """A rank reads the groups of one file after another, and a long footer is slow to parse."""
    with open_parquet(table.path) as file:
        return file.metadata


class ParquetTable(Table):
    def __init__(self, path: str) -> None:
        self.path, self._shares = path, 1
        with open_parquet(path, metadata=(footer := footer_of(self))) as file:
            schema = file.schema_arrow
        self.names = [name for name in schema.names if not name.startswith("__index_level_")]
        self.nested = [
            name for field in schema if field.flatten() != [field] for name in _leaves(field)
        ]
        groups = [*map(footer.row_group, range(footer.num_row_groups))]
        self._starts = [0, *accumulate(group.num_rows for group in groups)]
        self._sizes = [group.total_byte_size for group in groups]
        self.rows, self.size = footer.num_rows, sum(self._sizes)
        if shape := (schema.metadata or {}).get(b"shape"):
            self.shape = parse_pair(shape.decode())

    def narrow(self, names: Sequence[str], types: "Types | None") -> None:
        super().narrow(names, types)
        footer, columns = footer_of(self), self._stored_columns()
        groups = map(footer.row_group, range(footer.num_row_groups))
        self._sizes = [sum(_size(group.column(i)) for i in columns) for group in groups]
        self.size = sum(self._sizes)

    def share_among(self, ranks: int) -> None:
        self._shares = clamp(ranks, 1, MOST_SHARES)

    def _stored_columns(self) -> list[int]:
        """The numbers of the file's columns that hold those that are read."""
        schema = footer_of(self).schema
        wanted = re.compile(rf"({'|'.join(map(re.escape, self.names))})(\.|\Z)")
        return [i for i in range(len(schema)) if wanted.match(schema.column(i).path)]

    def splits(self, context: Context) -> Iterator[Split]:
        """Each group has as many units as it may have shares."""
        units = self._shares
        for group, size in enumerate(self._sizes):
            rows = self._starts[group + 1] - self._starts[group]
            count = min(max(round(units * size / max(self.size, 1)), 1), rows)
            for share in range(count):
                start, stop = (units * group + units * at // count for at in (share, share + 1))
                yield Split(
                    0, start, stop, size * (share + 1) // count - size * share // count, True
                )

    def batches(self, split: Split, context: Context) -> Iterator[Batch]:
        from mpimr._io.tables.convert import without

        group, unit = divmod(split.start, self._shares)
        first, rows = self._starts[group], self._starts[group + 1] - self._starts[group]
        start, stop = (rows * at // self._shares for at in (unit, unit + split.stop - split.start))
        for row, arrays in self._read(group, start, stop, context):
            faults: dict[int, str] = {}
            columns = [self._column(*pair, faults) for pair in zip(arrays, self.names, strict=True)]
            batch = Batch(columns, self.path, partial(self.describe, first + row))
            if len(kept := without(batch, faults, context)):
                yield kept
            context.trace.advance(split.size * len(batch) // (stop - start))

    def _column(self, array: Any, name: str, faults: dict[int, str]) -> Column:
        from mpimr._io.formats.parquet.columns import declared_column, plain_column

        if self.types:
            return declared_column(array, self.types[name].kind)
        return plain_column(array, name, faults)

    def _read(
        self, group: int, start: int, stop: int, context: Context
    ) -> Iterator[tuple[int, list[Any]]]:
        """These rows of a group as Arrow's arrays, each batch after the number of its first row."""
        from mpimr._io.formats.parquet.columns import decoded, row_size

        footer, target, row = footer_of(self), 4 * context.budget.chunk, 0
        rows = footer.row_group(group).num_rows
        chunks = [*map(footer.row_group(group).column, self._stored_columns())]
        coded = [chunk.path_in_schema for chunk in chunks if _is_coded_text(chunk, self.names)]
        step = max(target * rows // max(sum(map(_size, chunks)), 1), 1)
        # Strings and lists may be far from their mean size, so each batch is sized by the last.
        if any(_varies(chunk, rows) and chunk.path_in_schema not in coded for chunk in chunks):
            step = min(step, FIRST_ROWS)
        # Spark's times would overflow as nanoseconds, outside the years 1678 to 2261.
        options = {"read_dictionary": coded, "coerce_int96_timestamp_unit": self.types and "us"}
        with open_parquet(self.path, metadata=footer, **options) as file:
            for batch in file.iter_batches(step, [group], [*self.names], use_threads=False):
                arrays = [decoded(_find(batch, name)) for name in self.names]
                step = max(int(target / sum(map(row_size, arrays))), 1)
                file.reader.set_batch_size(min(step, 8 * len(batch)))
                low, high = max(start - row, 0), min(stop - row, len(batch))
                if high - low == len(batch) <= 2 * step:
                    yield row, arrays
                else:
                    for at in range(low, high, step):
                        yield row + at, [array[at : min(at + step, high)] for array in arrays]
                context.poll()
                if (row := row + len(batch)) >= stop:
                    return


def _size(chunk: Any) -> int:
    """About what a column of a row group takes once it is decoded."""
    return max(chunk.total_uncompressed_size, 8 * chunk.num_values)


def _varies(chunk: Any, rows: int) -> bool:
    return chunk.physical_type.endswith("BYTE_ARRAY") or chunk.num_values > rows


def _is_coded_text(chunk: Any, names: Sequence[str]) -> bool:
    """Whether it is a column of strings, and too small to hold much but a dictionary's numbers."""
    return (
        chunk.physical_type == "BYTE_ARRAY"
        and chunk.path_in_schema in names
        and chunk.total_uncompressed_size < 3 * chunk.num_values
        and not any(encoding.startswith("DELTA") for encoding in chunk.encodings)
    )


def _leaves(field: Any) -> list[str]:
    """The names of a struct's fields at any depth, as in user.id."""
    parts = field.flatten()
    return [field.name] if parts == [field] else [name for p in parts for name in _leaves(p)]


def _find(batch: Any, name: str) -> Any:
    place = batch.schema.get_field_index(name)
    return batch.column(place) if place >= 0 else _find_inside(batch.to_struct_array(), name)


def _find_inside(struct: Any, name: str) -> Any:
    """A field's own name may have a dot in it."""
    children = dict(zip((field.name for field in struct.type), struct.flatten(), strict=True))
    if name in children:
        return children[name]
    for own, child in children.items():
        if name.startswith(own + ".") and child.type.num_fields:
            with suppress(KeyError):
                return _find_inside(child, name.removeprefix(own + "."))
    raise KeyError(name)
