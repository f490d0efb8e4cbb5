"""Arrays in HDF5 and netCDF-4 files."""

import math
import operator
import posixpath
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from itertools import accumulate
from typing import Any

import numpy as np

from mpimr._arrays import cf
from mpimr._arrays.axes import axes_of
from mpimr._arrays.hints import Hints
from mpimr._arrays.labels import Attributes, Picture
from mpimr._arrays.source import ArraySource
from mpimr._arrays.stored import ChunkedArray, DecodedArray, RawArray, inflated
from mpimr._base.boxes import box_at, slices
from mpimr._base.errors import Error
from mpimr._base.types import Array, Box, Shape
from mpimr._base.units import KIB
from mpimr._base.urls import is_url
from mpimr._formats.hdf5.files import (
    PICTURE,
    filters_of,
    needs_plugin,
    open_dataset,
    open_stored,
    read_provenance,
    reading,
)
from mpimr._storage.stamps import Extent

_OF_SCALES = "CLASS", "NAME", "DIMENSION_LIST", "DIMENSION_LABELS", "REFERENCE_LIST"  # attributes
_NO_VALUES = b"This is a netCDF dimension but not"  # the NAME of such a scale
_SHORT = 4096  # values
_DEFLATE, _SHUFFLE = 1, 2


class _Hdf5Array(ChunkedArray):
    """A dataset that needs the library: chunked, compressed, or not yet allocated."""

    def __init__(self, path: str, name: str, dataset: Any, memory: int) -> None:
        shape, is_encoded = dataset.shape or (), bool(filters_of(dataset))
        chunks = dataset.chunks if is_encoded else (1,) * len(shape)
        super().__init__(f"{path}:{name}", shape, dataset.dtype, chunks, memory)
        self.path, self._dataset_name = path, name
        self.grain = dataset.chunks or (1,) * (len(shape) - 1) + shape[-1:]

    @cached_property
    def _dataset(self) -> Any:
        # It stays open for as long as this lives.
        self._opened = open_stored(self.path, rdcc_nbytes=self.cache, rdcc_w0=1)
        return open_dataset(self._opened.__enter__(), self._dataset_name)

    def extent(self, index: Shape) -> Extent | None:
        corner = tuple(map(operator.mul, index, self.grain))
        _, _, start, size = self._dataset.id.get_chunk_info_by_coord(corner)
        return None if start is None else (self.path, start, start + size)

    def read_box(self, box: Box) -> Array:
        with reading(self.path):
            if self._dataset.chunks:
                self.expect(box)
            return np.ascontiguousarray(self._dataset[slices(box)], self.dtype)


class _DeflatedArray(DecodedArray, _Hdf5Array):
    """The library finds each chunk, and ISA-L inflates it, in half the time that zlib takes."""

    def decode(self, index: Shape) -> Array:
        corner, dataset = tuple(map(operator.mul, index, self.grain)), self._dataset
        with suppress(OSError, RuntimeError, ValueError):  # the chunk was never written
            skipped, data = dataset.id.read_direct_chunk(corner)
            values = inflated(data, self.grain, dataset.dtype, self._is_shuffled)
            if not skipped and values is not None:  # a chunk may have skipped some filters
                return values
        with reading(self.path):
            return dataset[slices(box_at(corner, self.grain))]

    @cached_property
    def _is_shuffled(self) -> bool:
        return bool(self._dataset.shuffle)


def open_hdf5(file: Any, path: str, name: str | None, hints: Hints) -> ArraySource:
    """The named dataset, or else a result, or else the one that suits the job."""
    import h5py

    if "minc-2.0" in file:  # whose values have a scale for each slice
        raise Error(f"{path} is MINC, which mpimr does not read; save it as .npy, HDF5 or netCDF")
    if is_url(path) and _is_linked(file, name or "/result"):
        raise Error(f"{path}:{name} is a link to another file, which only a local file may be")
    is_result = read_provenance(file) is not None
    datasets = {}
    if isinstance(found := file.get(name or "/result"), h5py.Dataset):
        datasets[name := name or "/result"] = found
    if not datasets or _axes(found):
        file.visititems(lambda key, item: datasets.setdefault(f"/{key}", item) and None)
    variables = {
        key: _describe(path, key, it)
        for key, it in datasets.items()
        if isinstance(it, h5py.Dataset) and _NO_VALUES not in _scale_name(it)
        if not key.startswith("/#")  # where MATLAB keeps the contents of cells
    }
    variable = cf.choose(path, variables, name, hints)
    dataset = open_dataset(file, variable.name)
    if is_url(path) and (dataset.is_virtual or dataset.external):
        raise Error(f"{path}:{variable.name} lies in other files, which only a local file may name")
    reader = _DeflatedArray if _is_deflated(dataset) else _Hdf5Array
    stored: ArraySource = reader(path, variable.name, dataset, hints.memory)
    if _is_plain(dataset) and dataset.file == file:
        stored = RawArray(path, dataset.id.get_offset(), dataset.shape, dataset.dtype)
    if kind := variable.attributes.get("MATLAB_class"):
        if kind == "char":
            raise Error(f"{path}:{variable.name} holds text; a matrix holds integers or floats")
        from mpimr._arrays.views import Permuted

        return Permuted(stored, axes_of(stored.form)[::-1])  # MATLAB stores columns first
    source = cf.decode(stored, variable, variables, {} if is_result else _attributes(file), hints)
    if source.labels and is_result and PICTURE in variable.attributes:
        source.labels = replace(
            source.labels, picture=Picture.from_json(variable.attributes[PICTURE])
        )
    return source


def _is_linked(file: Any, name: str) -> bool:
    """Given a stream, the library would look for the other file's dataset in this one."""
    import h5py

    paths = accumulate(name.strip("/").split("/"), "{}/{}".format)
    return any(isinstance(file.get(path, getlink=True), h5py.ExternalLink) for path in paths)


def _describe(path: str, name: str, dataset: Any) -> cf.Variable:
    attributes, dtype = _attributes(dataset), dataset.dtype
    if attributes.get("MATLAB_class") in ("char", "string", "function_handle"):
        dtype = np.dtype(str)
    # The library of netCDF gives HDF5 its own marker, for the cells that are never written.
    marker = None if "_FillValue" in attributes else cf.default_fill(dtype)
    is_netcdf = marker is not None and dataset.fillvalue == marker
    load: Callable[[], Array] = partial(_load, path, name)
    # A short coordinate is read now, which saves opening each of thousands of files again.
    is_short = len(dataset.shape or ()) < 2 and 0 < (dataset.size or 0) <= _SHORT
    if is_short and dtype.kind in "iuf" and not needs_plugin(dataset):
        load = partial(np.asarray, dataset[...])
    return cf.Variable(
        name, dataset.shape or (), dtype, _axes(dataset), attributes, load, is_netcdf
    )


def _is_plain(dataset: Any) -> bool:
    """Whether a dataset's bytes lie in its file just as NumPy would hold them."""
    if dataset.id.get_offset() is None:  # first, as the size of chunks takes a walk over them all
        return False
    stored = dataset.id.get_storage_size() == dataset.nbytes and not dataset.external
    return stored and _has_numpy_type(dataset)


def _is_deflated(dataset: Any) -> bool:
    """Whether its chunks are only deflated, and are large enough to be handled one by one."""
    is_large = math.prod(dataset.chunks or ()) * dataset.dtype.itemsize >= 32 * KIB
    is_usual = filters_of(dataset) in ([_DEFLATE], [_SHUFFLE, _DEFLATE])
    return is_large and is_usual and _has_numpy_type(dataset)


def _has_numpy_type(dataset: Any) -> bool:
    import h5py

    return dataset.id.get_type() == h5py.h5t.py_create(dataset.dtype, logical=True)


def _scale_name(dataset: Any) -> bytes:
    return name if isinstance(name := dataset.attrs.get("NAME"), bytes) else b""


def _axes(dataset: Any) -> tuple[str, ...]:
    """Their names, if all have one: a label, or that of a scale."""
    if dataset.ndim == 1 and dataset.is_scale:
        return (posixpath.basename(dataset.name),)
    with suppress(RuntimeError, OSError, KeyError):  # a tool has copied it without its scales
        if {"DIMENSION_LIST", "DIMENSION_LABELS"} & {*dataset.attrs}:
            names = [d.label or (posixpath.basename(d[0].name) if d else "") for d in dataset.dims]
            return tuple(names) if all(names) else ()
    return ()


def _attributes(item: Any) -> Attributes:
    found = []
    for name in item.attrs:
        with suppress(OSError, TypeError):  # of a type that NumPy lacks
            found += [(name, item.attrs[name])] if name not in _OF_SCALES else []
    return cf.plain(found)


def _load(path: str, name: str) -> Array:
    with open_stored(path) as file:
        if (dataset := open_dataset(file, name)).dtype.kind in "OS":
            return np.array(dataset.asstr(errors="replace")[...], str)
        return dataset[...]
