"""NumPy's .npz archives: a sparse matrix from `scipy.sparse.save_npz`, or an array."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from io import BufferedReader
from typing import Any

import numpy as np

from mpimr._arrays.cf import Variable, choose
from mpimr._arrays.hints import Hints
from mpimr._arrays.source import ArraySource
from mpimr._arrays.sparse import LAYOUTS, SparseTable
from mpimr._arrays.stored import DecodedArray
from mpimr._base.boxes import grow
from mpimr._base.errors import Error
from mpimr._base.types import Array, Shape
from mpimr._base.units import MIB
from mpimr._formats.format import Format, reading
from mpimr._formats.npy.header import read_header
from mpimr._storage.access import open_input
from mpimr._storage.paths import split_dataset
from mpimr._tables.table import Table


class _Member:
    """One array, as if it had one axis. Going back unpacks it again from its start."""

    def __init__(self, archive: Any, name: str) -> None:
        self._stream = archive.open(f"{name}.npy")
        self.shape, self.by_column, self.dtype = read_header(self._stream)
        self._offset = self._stream.tell()

    def read(self, part: slice = slice(None)) -> Array:
        items, size = range(math.prod(self.shape))[part], self.dtype.itemsize
        self._stream.seek(self._offset + items.start * size)
        return np.frombuffer(self._stream.read(len(items) * size), self.dtype, len(items))


@contextmanager
def _opened(path: str) -> Iterator[Any]:
    import zipfile

    with reading(path, "an .npz"):
        yield zipfile.ZipFile(BufferedReader(open_input(path)))


class _Sparse(SparseTable):
    @cached_property
    def _opened(self) -> dict[str, _Member]:
        with _opened(self.path) as archive:
            return {name: _Member(archive, name) for name in self._arrays.values()}

    def read(self, array: str, part: slice) -> Array:
        with reading(self.path, "an .npz"):
            return self._opened[array].read(part)


class _Dense(DecodedArray):
    """A chunk is some of the first axis as it is stored, with all of the others."""

    def __init__(self, path: str, name: str, member: _Member, memory: int) -> None:
        self._key, self._order = name, -1 if member.by_column else 1
        stored = member.shape[:: self._order]
        chunks = grow((1, *stored[1:]), stored, MIB // 8)[:: self._order]
        super().__init__(path, member.shape, member.dtype, chunks, memory, "slices")

    @cached_property
    def _member(self) -> _Member:
        with _opened(self.path) as archive:
            return _Member(archive, self._key)

    def decode(self, index: Shape) -> Array:
        start = index[:: self._order][0] * (size := math.prod(self.grain))
        with reading(self.path, "an .npz"):
            values = self._member.read(slice(start, start + size))
        values = values.reshape(-1, *self.shape[:: self._order][1:])
        return values.T if self._order < 0 else values


def _read(name: str, hints: Hints) -> ArraySource | Table:
    path, wanted = split_dataset(name)
    with _opened(path) as archive:
        names = [each[:-4] for each in archive.namelist() if each.endswith(".npy")]
        members = {each: _Member(archive, each) for each in names}
        if wanted or not {"format", "shape", "data"} <= {*names}:
            arrays = {
                f"/{n}": Variable(f"/{n}", m.shape, m.dtype, (), {}, m.read)
                for n, m in members.items()
            }
            chosen = choose(path, arrays, wanted, hints).name[1:]
            return _Dense(path, chosen, members[chosen], hints.memory)
        layout, shape = members["format"].read().astype(str)[0], members["shape"].read().tolist()
        if layout not in LAYOUTS or len(shape) != 2:
            raise Error(f"{path} is sparse, as {layout} of {len(shape)} axes; save a matrix as csr")
        return _Sparse(path, (shape[0], shape[1]), LAYOUTS[layout], members["data"].shape[0])


FORMAT = Format(name="npz", read=_read)
