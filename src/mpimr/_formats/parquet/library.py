"""Reads any columns of a row group, with PyArrow."""

from contextlib import suppress
from typing import Any

import pyarrow as pa

from mpimr._base.units import clamp
from mpimr._tables.arrow import values_of

FIRST_ROWS = 256  # in a batch, while a dictionary may hide how large a row is


class ArrowReader:
    """Reads columns with PyArrow, `target` bytes at a time. It is used as `ChunkDecoder` is."""

    def __init__(self, file: Any, group: int, names: list[str], step: int, target: int) -> None:
        self._file, self._names, self._target = file, names, target
        self._batches = file.iter_batches(min(step, FIRST_ROWS), [group], names, use_threads=False)
        self._arrays: list[Any] = [()]

    def skip(self, count: int) -> None:
        while count:
            count -= len(self.take(self.available(count))[0])

    def available(self, wanted: int) -> int:
        if not len(self._arrays[0]):
            if (batch := next(self._batches, None)) is None:
                raise pa.ArrowInvalid("a row group has fewer rows than the footer says")
            struct = batch.to_struct_array()
            self._arrays = [decoded(_find(struct, name)) for name in self._names]
            width = sum(max(array.nbytes / len(batch), 8) for array in self._arrays)
            self._file.reader.set_batch_size(clamp(int(self._target / width), 1, 32 * len(batch)))
        return min(wanted, len(self._arrays[0]))

    def take(self, count: int) -> list[Any]:
        arrays, self._arrays = self._arrays, [array[count:] for array in self._arrays]
        return [array[:count] for array in arrays]


class SparkTimes:
    """Reads a column of INT96 times, which no one unit can hold.

    Nanoseconds overflow outside the years 1678 to 2261, and microseconds drop any last digits.
    """

    def __init__(self, micros: ArrowReader, nanos: ArrowReader) -> None:
        self._readers = micros, nanos

    def skip(self, count: int) -> None:
        for reader in self._readers:
            reader.skip(count)

    def available(self, wanted: int) -> int:
        return min(reader.available(wanted) for reader in self._readers)

    def take(self, count: int) -> list[Any]:
        (micros,), (nanos,) = (reader.take(count) for reader in self._readers)
        present = micros.drop_null(), nanos.drop_null()
        coarse, fine = (values_of(times, "i8") for times in present)
        if (fine == 1000 * coarse).all():  # both overflow alike
            return [micros]
        if (fine // 1000 != coarse).any():
            raise pa.ArrowInvalid("some times have nanoseconds, and others are centuries away")
        return [nanos]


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


def decoded(array: Any) -> Any:
    if not hasattr(array, "dictionary_decode"):
        return array
    values = array.dictionary
    if values.type == pa.string_view():  # which Arrow cannot take from
        values = values.cast(pa.large_string())
    return values.take(array.indices)
