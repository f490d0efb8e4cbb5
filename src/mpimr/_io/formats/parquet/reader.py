"""Reads Parquet tables. A split is a row group."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from mpimr._base.errors import Error
from mpimr._base.units import MIB, clamp, parse_pair
from mpimr._engine.context import Context
from mpimr._engine.source import Batch
from mpimr._engine.splits import Split
from mpimr._io.access import open_input
from mpimr._io.source import Table


@contextmanager
def open_parquet(path: str, **options: Any) -> Iterator[Any]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    with open_input(path) as stream:
        try:
            yield pq.ParquetFile(stream, buffer_size=MIB, pre_buffer=False, **options)
        except (pa.ArrowException, OSError) as error:
            raise Error(f"{path} cannot be read as Parquet: {error}") from error


class ParquetTable(Table):
    def __init__(self, path: str) -> None:
        self.path = path
        with open_parquet(path) as file:
            schema, metadata = file.schema_arrow, file.metadata
            groups = map(metadata.row_group, range(metadata.num_row_groups))
            self._groups = [(group.num_rows, group.total_byte_size) for group in groups]
        self.names = [name for name in schema.names if not name.startswith("__index_level_")]
        self.nested = [
            name for field in schema if field.flatten() != [field] for name in _leaves(field)
        ]
        self.rows, self.size = metadata.num_rows, sum(size for _, size in self._groups)
        if shape := (schema.metadata or {}).get(b"shape"):
            self.shape = parse_pair(shape.decode())

    def splits(self, context: Context) -> Iterator[Split]:
        for number, (rows, size) in enumerate(self._groups):
            if rows:
                yield Split(0, number, number + 1, size, whole=True)

    def batches(self, split: Split, context: Context) -> Iterator[Batch]:
        from mpimr._io.formats.parquet.columns import declared_column, plain_column
        from mpimr._io.tables.convert import without

        row = sum(rows for rows, _ in self._groups[: split.start])
        rows, size = self._groups[split.start]
        # Spark's times would overflow as nanoseconds, outside the years 1678 to 2261.
        with open_parquet(self.path, coerce_int96_timestamp_unit=self.types and "us") as file:
            for arrays in self._read(file, split.start, context):
                faults: dict[int, str] = {}
                columns = [
                    declared_column(array, self.types[name].kind)
                    if self.types
                    else plain_column(array, name, faults)
                    for name, array in zip(self.names, arrays, strict=True)
                ]
                batch = Batch(columns, self.path, partial(self.describe, row))
                if len(kept := without(batch, faults, context)):
                    yield kept
                row += len(batch)
                context.trace.advance(size * len(batch) // rows)
                context.poll()

    def _read(self, file: Any, group: int, context: Context) -> Iterator[list[Any]]:
        """A dictionary hides how large a row is, so each batch is sized by the one before."""
        for batch in file.iter_batches(256, [group], [*self.names], use_threads=False):
            arrays = [_decoded(_find(batch.to_struct_array(), name)) for name in self.names]
            width = sum(max(array.nbytes / len(batch), 8) for array in arrays)
            step = clamp(int(4 * context.budget.chunk / width), 1, 8 * len(batch))
            file.reader.set_batch_size(step)
            yield arrays


def _leaves(field: Any) -> list[str]:
    """The names of a struct's fields at any depth, as in user.id."""
    parts = field.flatten()
    return [field.name] if parts == [field] else [name for p in parts for name in _leaves(p)]


def _find(struct: Any, name: str) -> Any:
    """A field's own name may have a dot in it."""
    children = dict(zip((field.name for field in struct.type), struct.flatten(), strict=True))
    if name in children:
        return children[name]
    for own, child in children.items():
        if name.startswith(own + ".") and child.type.num_fields:
            with suppress(KeyError):
                return _find(child, name.removeprefix(own + "."))
    raise KeyError(name)


def _decoded(array: Any) -> Any:
    return array.dictionary_decode() if hasattr(array, "dictionary_decode") else array
