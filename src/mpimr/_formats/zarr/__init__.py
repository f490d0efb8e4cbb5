"""Zarr, through its library. Results are of version 2, which every reader of Zarr knows."""

import base64
import json
import math
import os
import re
import shutil
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from mpimr._arrays import cf, crs
from mpimr._arrays.cf_results import check_shared, complete_labels
from mpimr._arrays.form import ArrayForm
from mpimr._arrays.hints import Hints
from mpimr._arrays.labels import Attributes
from mpimr._arrays.source import ArraySource
from mpimr._arrays.stored import DecodedArray, inflated
from mpimr._base.boxes import box_at, ceil_div, slices
from mpimr._base.errors import Error
from mpimr._base.types import Array, Shape
from mpimr._base.urls import is_url, is_web
from mpimr._comm.world import sync
from mpimr._engine.context import Context
from mpimr._formats.chunk_sinks import ChunkSink
from mpimr._formats.format import Format, reading
from mpimr._output.file import Output
from mpimr._output.folder import Folder
from mpimr._storage.access import entries, open_input, stamp
from mpimr._storage.copies import local_path
from mpimr._storage.paths import files_under, is_store, split_dataset
from mpimr._storage.stamps import Changed, Extent, Stamp
from mpimr._storage.zarr_names import ZARR_METADATA

AXES = "_ARRAY_DIMENSIONS"  # xarray's attribute for them, in version 2
GATHERED = "_mpimr_arrays"  # an attribute of a result that has several variables
ZSTD = {"id": "zstd", "level": 1}
MOST_ON_WEB = 100_000  # chunks
_CHUNK = re.compile(r"c|(c[./])?\d+([./]\d+)*")


def _open(path: str, name: str = "/") -> Any:
    import zarr

    if is_url(path):
        from mpimr._formats.zarr.url_store import UrlStore

        item = zarr.open(UrlStore(f"{path}{name}".rstrip("/")), mode="r")
    else:
        item = zarr.open(Path(path, name.lstrip("/")), mode="r")  # which it cannot take for a URL
    if isinstance(item, zarr.Array):
        described = item.metadata.to_dict()
        if (
            "pickle"
            in str([described.get(key) for key in ("filters", "compressor", "codecs")]).lower()
        ):
            raise Error(f"{path}:{name} holds pickles, which mpimr does not load")
    return item


def _web_versions(path: str, array: Any) -> dict[str, Stamp | None]:
    """A web server lists nothing, so each chunk is asked for before the job, to notice a change."""
    from mpimr._storage.remote.listings import look_up

    counts = [*map(ceil_div, array.shape, array.shards or array.chunks)]
    if math.prod(counts) > MOST_ON_WEB:
        raise Error(f"{path} has over {MOST_ON_WEB:,} chunks; name it by a URL such as s3://")
    keys = map(array.metadata.encode_chunk_key, np.ndindex(*counts))
    look_up(files := [f"{array.store.root}/{key}" for key in keys])
    return {file: stamp(file) for file in files}


class _ZarrArray(DecodedArray):
    def __init__(self, path: str, name: str, array: Any, memory: int) -> None:
        super().__init__(path, array.shape, array.dtype, array.chunks, memory)
        self._key = name
        self._versions = _web_versions(path, array) if is_web(path) else None

    @cached_property
    def _array(self) -> Any:
        return _open(self.path if is_url(self.path) else local_path(self.path), self._key)

    @cached_property
    def _is_shuffled(self) -> bool | None:
        """None unless a chunk is just deflated, so that ISA-L can read it."""
        described, size = self._array.metadata.to_dict(), self.dtype.itemsize
        if described["zarr_format"] == 3:
            little = [{"name": "bytes", "configuration": {"endian": "little"}}, {"name": "bytes"}]
            first, *rest = described["codecs"]
            is_plain = first in little and [codec["name"] for codec in rest] == ["gzip"]
            return False if is_plain and self._array.dtype.isnative else None
        filters, codec = list(described["filters"] or ()), (described["compressor"] or {}).get("id")
        is_known = filters in ([], [{"id": "shuffle", "elementsize": size}])
        return (
            bool(filters)
            if is_known and codec in ("zlib", "gzip") and described["order"] == "C"
            else None
        )

    def _file_of(self, index: Shape) -> str:
        return f"{self._array.store.root}/{self._array.metadata.encode_chunk_key(index)}"

    def extent(self, index: Shape) -> Extent | None:
        return None if self._array.shards else (self._file_of(index), 0, None)

    def decode(self, index: Shape) -> Array:
        if self._versions is not None:
            stored = np.multiply(index, self.grain) // (self._array.shards or self.grain)
            file = self._file_of(tuple(stored.tolist()))
            if (now := stamp(file)) != self._versions[file]:
                raise Changed.of(file, exists=bool(now))
        if self._is_shuffled is not None:
            path = self._file_of(index)
            with suppress(OSError):  # a chunk of only the fill value has no file
                data = open_input(path).readall() if is_url(path) else Path(path).read_bytes()
                values = inflated(data, self.grain, self._array.dtype, self._is_shuffled)
                if values is not None:
                    return values
        box = box_at(np.multiply(index, self.grain).tolist(), self.grain)
        with reading(self.path, "Zarr"):
            return self._array[slices(box)]


def _read(name: str, hints: Hints) -> ArraySource:
    import zarr

    path, wanted = split_dataset(name)
    with reading(path, "Zarr"):
        parent, own = os.path.split(path if is_url(path) else os.path.abspath(path))
        if isinstance(root := _open(path), zarr.Array) and is_store(parent) and not wanted:
            root, path, wanted = _open(parent), parent, f"/{own}"  # which has its coordinates
        is_group = isinstance(root, zarr.Group)
        variables = {key: _describe(path, key, array) for key, array in _arrays_in(root).items()}
        variable = cf.choose(path, variables, wanted, hints)
        stored = _ZarrArray(path, variable.name, _open(path, variable.name), hints.memory)
        return cf.decode(
            stored, variable, variables, cf.plain(root.attrs.items() if is_group else ()), hints
        )


def _arrays_in(root: Any) -> dict[str, Any]:
    import zarr

    members = root.members(max_depth=None) if isinstance(root, zarr.Group) else [("", root)]
    return dict(sorted((f"/{key}", it) for key, it in members if isinstance(it, zarr.Array)))


def _describe(path: str, name: str, array: Any) -> cf.Variable:
    attributes = dict(array.attrs)
    axes = attributes.get(AXES) or getattr(array.metadata, "dimension_names", None) or ()
    # To xarray, version 2's fill value marks no data. To others it is a value like any other.
    if AXES in attributes and array.metadata.zarr_format == 2:
        attributes.setdefault("_FillValue", array.metadata.fill_value)
    if isinstance(fill := attributes.get("_FillValue"), str) and array.dtype.kind == "f":
        is_word = fill.lower() in ("nan", "infinity", "-infinity")
        attributes["_FillValue"] = (
            float(fill) if is_word else np.frombuffer(base64.b64decode(fill), "<f8")
        )
    if isinstance(system := attributes.get("_CRS"), dict):  # GDAL's
        attributes["_CRS"] = system.get("wkt")
    named = tuple(axes) if all(axes) and len(axes) == array.ndim else ()
    return cf.Variable(
        name,
        array.shape,
        array.dtype,
        named,
        cf.plain(attributes.items()),
        partial(_load, path, name),
    )


def _load(path: str, name: str) -> Array:
    with reading(path, "Zarr"):
        return np.asarray(_open(path, name)[...])


def _as_json(attributes: Attributes, axes: tuple[str, ...] | None = None) -> Attributes:
    named = {} if axes is None else {AXES: [*axes]}
    return json.loads(json.dumps(attributes | named, default=lambda value: value.tolist()))


def _lay_out(form: ArrayForm, compress: bool, path: str) -> str:
    """Writes all but the chunks of the result. Returns the name of that."""
    import zarr

    labels, compressor = complete_labels(form), ZSTD if compress else None
    group = zarr.create_group(
        Path(path), zarr_format=2, attributes=_as_json(labels.file_attributes)
    )
    for name, coordinate in labels.coordinates.items():
        values = np.asarray(coordinate.load())
        attributes = _as_json(coordinate.attributes, coordinate.axes)
        values = np.array(values.tolist(), str) if values.dtype.kind in "OT" else values
        group.create_array(
            name,
            data=values.astype(values.dtype.str),
            compressors=compressor,  # not the default, Blosc, which some builds of GDAL lack
            fill_value=None,
            attributes=attributes,
        )
    wkt = labels.mappings and crs.wkt_in(labels.coordinates[labels.mappings[0]].attributes)
    for_gdal = {"_CRS": {"wkt": wkt}} if wkt else {}
    group.create_array(
        labels.name,
        shape=form.shape,
        dtype=form.dtype.str,  # zarr knows int64, but not its twin `longlong`
        chunks=form.chunks,
        compressors=compressor,
        fill_value=form.fill,
        attributes=_as_json(labels.attributes | for_gdal, labels.axes),
    )
    _consolidate(path)
    return labels.name


def _consolidate(path: str) -> None:
    """Gathers the store's metadata in one file, and syncs all that is in the store."""
    import zarr

    zarr.consolidate_metadata(Path(path))
    for each in Path(path).rglob("*"):
        sync(str(each))


def _compress(chunk: Array) -> bytes:
    import numcodecs

    return numcodecs.get_codec(ZSTD).encode(chunk)


class _Sink(ChunkSink):
    """Each rank writes the files of its own chunks."""

    def __init__(self, output: Output, form: ArrayForm, context: Context) -> None:
        super().__init__(
            output, form, context, _compress if output.compress else np.ndarray.tobytes
        )

    def complete(self) -> None:
        folder, mine = self._output, self._pieces.sizes()
        assert isinstance(folder, Folder)
        size = self._context.total(sum(size for _, size in mine))
        name = folder.create(size, partial(_lay_out, self.form, folder.compress))
        for ((number,), _), data in zip(mine, self._pieces.take(), strict=True):
            key = ".".join(map(str, np.unravel_index(number, self._counts)))
            folder.add_file(f"{name}/{key}", data)
        folder.complete(size)
        self._context.world.once(lambda: sync(os.path.join(folder.partial, name)))


def _gather(results: Mapping[str, Mapping[str, str]], target: str) -> None:
    import zarr

    names = []
    for path, renamed in results.items():
        for old in (key[1:] for key in _arrays_in(_open(path))):
            if (name := renamed.get(old, old)) in names:
                check_shared(name, _load(target, name), _load(path, old))
            else:
                shutil.copytree(Path(path, old), Path(target, name))
                names.append(name)
    attributes = dict(_open(next(iter(results))).attrs) | {GATHERED: names}
    zarr.open_group(Path(target), mode="a", zarr_format=2).attrs.update(attributes)
    _consolidate(target)


def _find_stranger(path: str) -> str | None:
    """A result is the variables that it was made with, and their coordinates, and nothing else."""
    if not is_store(path):
        return min(map(os.path.basename, entries(path)), default=None)
    try:
        with reading(path, "Zarr"):
            arrays = _arrays_in(root := _open(path))
            variables = {key: _describe(path, key, array) for key, array in arrays.items()}
    except Error:
        return "metadata that cannot be read"
    data = cf.data_variables(variables)
    if len(data) > 1 and not {each.name[1:] for each in data} <= {*root.attrs.get(GATHERED, ())}:
        return "several variables, such as " + " and ".join(each.name[1:] for each in data[:2])
    for name in (file.removeprefix(path) for file in files_under(path)):
        inner = (name.removeprefix(key.rstrip("/") + "/") for key in arrays)
        if os.path.basename(name) not in ZARR_METADATA and not any(map(_CHUNK.fullmatch, inner)):
            return name[1:]
    return None


FORMAT = Format(
    name="zarr",
    read=_read,
    reading_library="zarr",
    suffixes=(".zarr",),
    compresses_chunks=True,
    find_stranger=_find_stranger,
    matrix_sink=_Sink,
    gather=_gather,
    library="zarr",
    extra="zarr",
)
