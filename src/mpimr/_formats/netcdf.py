"""netCDF, through netCDF4. A netCDF-4 file is read as HDF5."""

import math
import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, Literal

import numpy as np

from mpimr._arrays import cf
from mpimr._arrays.cf_results import check_shared, complete_labels
from mpimr._arrays.form import ArrayForm
from mpimr._arrays.hints import Hints
from mpimr._arrays.source import ArraySource
from mpimr._arrays.stored import ChunkedArray
from mpimr._base.boxes import corner_of, grid, grow, slices
from mpimr._base.errors import Error
from mpimr._base.types import Array, Box, Shape
from mpimr._engine.context import Context
from mpimr._formats.chunk_sinks import ChunkSink
from mpimr._formats.format import Format, MatrixSink, RawSink, reading
from mpimr._formats.hdf5.files import open_file
from mpimr._output.file import Output
from mpimr._storage.copies import local_path
from mpimr._storage.paths import size_of, split_dataset

LEVEL = 1  # of deflate. Higher ones take far longer, and save little after the shuffle
_LACKING = {"bool": np.uint8, "float16": np.float32}  # netCDF has these in place of those


def _open(path: str, mode: Literal["r", "w", "a"] = "r") -> Any:
    import netCDF4

    path = local_path(path) if mode == "r" else path
    file = netCDF4.Dataset(os.path.abspath(path), mode)  # which cannot be taken for a URL
    file.set_auto_maskandscale(False)
    return file


@contextmanager
def _opened(path: str) -> Iterator[Any]:
    with reading(path, "netCDF"), _open(path) as file:
        yield file


class _Array(ChunkedArray):
    def __init__(self, path: str, variable: cf.Variable, chunks: Shape, memory: int) -> None:
        super().__init__(f"{path}:{variable.name}", variable.shape, variable.dtype, chunks, memory)
        self.path, self._key = path, variable.name

    @cached_property
    def _variable(self) -> Any:
        return _open(self.path)[self._key]

    def read_box(self, box: Box) -> Array:
        with reading(self.path, "netCDF"):
            return np.ascontiguousarray(self._variable[slices(box)], self.dtype)


def _read(name: str, hints: Hints) -> ArraySource:
    """A file of netCDF-3, which has no groups and no chunks."""
    path, wanted = split_dataset(name)
    with _opened(path) as file:
        if size_of(path) < _least_size(file):  # the library would read zeros
            raise Error(f"{path} is cut short")
        variables = {
            f"/{key}": cf.Variable(
                f"/{key}",
                it.shape,
                np.dtype(it.dtype),
                it.dimensions,
                cf.plain(vars(it).items()),
                partial(_load, path, key),
                is_netcdf=True,
            )
            for key, it in file.variables.items()
        }
        variable = cf.choose(path, variables, wanted, hints)
        rows = variable.shape[-1:]
        chunks = (1,) * (len(variable.shape) - 1) + tuple(min(n, 4096) for n in rows)
        stored = _Array(path, variable, chunks, hints.memory)
        return cf.decode(stored, variable, variables, cf.plain(vars(file).items()), hints)


def _least_size(file: Any) -> int:
    """Of the header and the values, without any padding."""

    def attributes(item: Any) -> int:
        sizes = (
            len(v) if isinstance(v, str) else np.asarray(v).nbytes for v in vars(item).values()
        )
        return sum(12 + len(name) + size for name, size in zip(vars(item), sizes, strict=True))

    return (
        32
        + attributes(file)
        + sum(8 + len(name) for name in file.dimensions)
        + sum(
            28 + len(name) + 4 * it.ndim + attributes(it) + math.prod(it.shape) * it.dtype.itemsize
            for name, it in file.variables.items()
        )
    )


def _load(path: str, name: str) -> Array:
    with _opened(path) as file:
        return np.asarray(file[name][...])


def _lay_out(form: ArrayForm, path: str) -> str:
    """Makes the file, but for the values of the result. Returns the name of that."""
    labels = complete_labels(form)
    with _open(path, "w") as file:
        file.set_fill_off()
        file.setncatts(labels.file_attributes)
        for name, size in dict(zip(labels.axes, form.shape, strict=True)).items():
            file.createDimension(name, size)
        for name, coordinate in labels.coordinates.items():
            values = np.asarray(coordinate.load())
            values = values.astype(_LACKING.get(values.dtype.name, values.dtype), copy=False)
            dtype = str if values.dtype.kind in "OUT" else values.dtype.newbyteorder("=")
            (stored := file.createVariable(name, dtype, coordinate.axes))[...] = values
            stored.setncatts(coordinate.attributes)
        if form.chunks:
            storage = {"chunksizes": form.chunks, "compression": "zlib", "complevel": LEVEL}
        else:
            storage = {"contiguous": True}
        result = file.createVariable(
            labels.name, form.dtype, labels.axes, fill_value=form.fill, **storage
        )
        if not form.chunks:
            result[(-1,) * len(form.shape)] = 0  # which makes the library allocate it
        result.setncatts(labels.attributes)
        return labels.name


def _allocate(form: ArrayForm, path: str) -> int:
    name = _lay_out(form, path)
    with open_file(path) as file:
        return file[name].id.get_offset()


def _deflate(chunk: Array) -> bytes:
    """HDF5's filters `shuffle` and `deflate`."""
    from isal import isal_zlib

    planes = chunk.reshape(-1, 1).view(np.uint8).T
    return isal_zlib.compress(np.ascontiguousarray(planes).data, LEVEL)


class _DeflatedSink(ChunkSink):
    """Only the library can index chunks. So the ranks write a draft, whose bytes rank 0 copies."""

    def complete(self) -> None:
        self._output.complete(self._write_end_to_end(self._start_draft), self._copy)

    def _start_draft(self, sizes: Array, path: str) -> int:
        self._sizes = sizes.tolist()
        open(path, "wb").close()
        return 0

    def _copy(self, draft: str, path: str) -> None:
        name = _lay_out(self.form, path)
        boxes = grid(tuple(map(range, self.form.shape)), self._chunks)
        self._output.check_room(2 * os.path.getsize(path) + os.path.getsize(draft))
        with open(draft, "rb") as chunks, open_file(path, "r+") as file:
            stored = file[name].id
            for box, size in zip(boxes, self._sizes, strict=True):
                stored.write_direct_chunk(corner_of(box), chunks.read(size))


def _open_sink(output: Output, form: ArrayForm, context: Context) -> MatrixSink:
    form = replace(form, dtype=np.dtype(_LACKING.get(form.dtype.name, form.dtype)))
    if form.chunks:
        return _DeflatedSink(output, form, context, _deflate)
    return RawSink(output, form, partial(_allocate, form))


def _gather(results: Mapping[str, Mapping[str, str]], target: str) -> None:
    first, *others = results
    shutil.copyfile(first, target)
    with _open(target, "a") as file:
        for old, new in results[first].items():
            file.renameVariable(old, new)
        for path in others:
            with _open(path) as part:
                for name, axis in part.dimensions.items():
                    if name not in file.dimensions:
                        file.createDimension(name, len(axis))
                for old, variable in part.variables.items():
                    if (name := results[path].get(old, old)) not in file.variables:
                        _copy_variable(variable, name, file)
                    else:
                        check_shared(name, file[name][...], variable[...])


def _copy_variable(variable: Any, name: str, file: Any) -> None:
    attributes, chunks = dict(vars(variable)), variable.chunking()
    storage = (
        {"chunksizes": chunks, "compression": "zlib", "complevel": LEVEL}
        if chunks != "contiguous"
        else {}
    )
    fill = attributes.pop("_FillValue", None)
    copy = file.createVariable(
        name, variable.dtype, variable.dimensions, fill_value=fill, **storage
    )
    copy.set_auto_maskandscale(False)
    copy.setncatts(attributes)
    steps = grow(chunks if storage else [1] * variable.ndim, variable.shape, 1 << 22)
    for box in grid(tuple(map(range, variable.shape)), steps):
        copy[slices(box) or ...] = variable[slices(box) or ...]


FORMAT = Format(
    name="netcdf",
    read=_read,
    reading_library="netCDF4",
    suffixes=(".nc",),
    compresses_chunks=True,
    matrix_sink=_open_sink,
    gather=_gather,
    library="netCDF4",
    extra="netcdf",
)
