"""HDF5, the format of results by default. netCDF-4 files are HDF5 too."""

from typing import Any

from mpimr._arrays.hints import Hints
from mpimr._arrays.source import ArraySource
from mpimr._base.types import Pair
from mpimr._engine.context import Context
from mpimr._formats.format import Format, TableSink
from mpimr._formats.hdf5.files import open_stored, read_provenance
from mpimr._formats.hdf5.matrix_sink import open_sink
from mpimr._output.file import Output
from mpimr._storage.paths import split_dataset
from mpimr._tables.table import Table


def _open_table_sink(output: Output, context: Context, shape: Pair | None) -> TableSink:
    from mpimr._formats.hdf5.table_sink import Hdf5TableSink

    return Hdf5TableSink(output, context, shape)


def _read(name: str, hints: Hints) -> ArraySource | Table:
    from mpimr._formats.hdf5.matrices import open_hdf5
    from mpimr._formats.hdf5.sparse import open_sparse
    from mpimr._formats.hdf5.tables import Hdf5Table, is_table

    path, dataset = split_dataset(name)
    with open_stored(path) as file:
        if dataset in (None, "/result") and is_table(file):
            return Hdf5Table(path, file)
        if dataset is None and {"obs", "var", "X"} <= {*file}:  # AnnData's main matrix
            dataset = "/X"
        return open_sparse(file, path, dataset) or open_hdf5(file, path, dataset, hints)


def _provenance(name: str) -> dict[str, Any]:
    with open_stored(split_dataset(name)[0]) as file:
        return read_provenance(file) or {}


FORMAT = Format(
    name="hdf5",
    read=_read,
    reading_library="h5py",
    suffixes=(".h5",),
    aliases=(".hdf5",),
    matrix_sink=open_sink,
    table_sink=_open_table_sink,
    library="h5py",
    facts=_provenance,
)
