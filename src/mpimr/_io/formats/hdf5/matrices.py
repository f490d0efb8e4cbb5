"""Matrices in HDF5 and netCDF-4 files."""

from functools import cached_property
from typing import Any

import numpy as np

from mpimr._base.errors import Error
from mpimr._base.types import Array
from mpimr._engine.context import Context
from mpimr._io.arrays import PACKING, RawArray, Unpacked, is_unsigned
from mpimr._io.form import Form
from mpimr._io.format import MatrixSink, RawSink
from mpimr._io.formats.hdf5.files import (
    allocate,
    open_file,
    open_stored,
    read_provenance,
    reading,
    write_provenance,
)
from mpimr._io.output import Output
from mpimr._io.source import ArraySource

_EDGES = ("_bnds", "_bounds")


class _Hdf5Array(ArraySource):
    """A dataset that needs the library: chunked, compressed, or not yet allocated."""

    def __init__(self, path: str, name: str, dataset: Any) -> None:
        super().__init__(f"{path}:{name}", dataset.shape or (), dataset.dtype)
        self.path, self._dataset_name = path, name
        self.grain = dataset.chunks[-2:] if dataset.chunks else self.grain

    @cached_property
    def _dataset(self) -> Any:
        self._opened = open_stored(self.path, rdcc_nbytes=32 << 20)  # for as long as it lives
        return self._opened.__enter__()[self._dataset_name]

    def read(self, rows: range, cols: range) -> Array:
        with reading(self.path):
            values = self._dataset[..., rows.start : rows.stop, cols.start : cols.stop]
        return np.ascontiguousarray(values, self.dtype).reshape(-1, len(rows), len(cols))


def open_hdf5(file: Any, path: str, name: str | None, notes: list[str]) -> ArraySource:
    dataset = _find_matrix(file, path, name, notes)
    source: ArraySource = _Hdf5Array(path, name or dataset.name, dataset)
    if _is_plain(dataset) and dataset.file == file:
        source = RawArray(path, dataset.id.get_offset(), dataset.shape, dataset.dtype)
    markers, attributes = _markers(dataset), dataset.attrs
    if len(markers) > 1 or {*PACKING} & {*attributes} or is_unsigned(attributes):
        return Unpacked(source, attributes, markers)
    source.nodata = next(iter(markers), None)
    return source


def _is_plain(dataset: Any) -> bool:
    """Whether a dataset's bytes lie in its file just as NumPy would hold them."""
    import h5py

    native = h5py.h5t.py_create(dataset.dtype, logical=True)
    stored = dataset.id.get_storage_size() == dataset.nbytes and not dataset.external
    return stored and dataset.id.get_offset() is not None and dataset.id.get_type() == native


def _find_matrix(file: Any, path: str, name: str | None, notes: list[str]) -> Any:
    """The named dataset, or else a result, or else the only matrix in the file."""
    import h5py

    read_provenance(file)
    found = file.get(name or "/result")
    if isinstance(found, h5py.Dataset):
        return found
    ranks: dict[str, int] = {}
    file.visititems(lambda _, item: ranks.update({item.name: getattr(item, "ndim", 0)}))
    # netCDF keeps the edges of its grid beside the values.
    matrices = [n for n, rank in ranks.items() if rank in (2, 3) and not n.endswith(_EDGES)]
    names = [n for n in matrices if ranks[n] == 2] or matrices
    if len(names) == 1 and not name:
        if others := [other for other in matrices if other != names[0]]:
            notes.append(f"read {path}:{names[0]}, not the 3-D {', '.join(others[:5])}")
        return file[names[0]]
    fault = f"no dataset {name}" if name else f"{len(names) or 'no'} 2-D datasets"
    choices = f"; name one as {path}:/path, from {', '.join(matrices[:20])}" if matrices else ""
    raise Error(f"{path} has {fault}{choices}")


def _markers(dataset: Any) -> list[float]:
    """The stored values that mean no data."""
    given = [np.ravel(dataset.attrs.get(name, [])) for name in ("_FillValue", "missing_value")]
    found = [value for values in given if values.dtype.kind in "iuf" for value in values.tolist()]
    if not found and dataset.dtype.kind == "f" and float(dataset.fillvalue) > 9e36:  # netCDF's own
        found = [float(dataset.fillvalue)]
    return [*dict.fromkeys(found)]


def open_sink(output: Output, form: Form, context: Context) -> MatrixSink:
    def lay_out(path: str) -> int:
        with open_file(path, "w") as file:
            offset = allocate(file, "result", form.shape, form.dtype)
            if form.nodata and form.dtype.kind == "f":
                file["result"].attrs["_FillValue"] = form.dtype.type(np.nan)
            return offset

    output.write_provenance = write_provenance
    return RawSink(output, form, lay_out)
