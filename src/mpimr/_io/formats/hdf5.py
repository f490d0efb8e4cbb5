"""The uses of h5py. It is imported only here and only when needed, as start-up is on every rank."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedReader, FileIO
from typing import Any, BinaryIO

import numpy as np

from mpimr._base.errors import Error
from mpimr._io.access import open_input

FORMAT = 1  # of results
_AS_JSON = ("options", "inputs", "counters")
_EDGES = ("_bnds", "_bounds")


def open_file(path: str | BinaryIO, mode: str = "r", **settings: Any) -> Any:
    import h5py

    return h5py.File(path, mode, locking=False, **settings)  # many cluster file systems have none


@contextmanager
def reading(path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Error(f"{path} cannot be read as HDF5: {error}") from error


@contextmanager
def open_stored(path: str, **settings: Any) -> Iterator[Any]:
    """An input. The library opens it by name where it can, to follow links to other files."""
    with open_input(path) as stream, reading(path):
        source = path if isinstance(stream, FileIO) else BufferedReader(stream)
        with open_file(source, **settings) as file:
            yield file


def allocate(parent: Any, name: str, shape: tuple[int, ...], dtype: Any) -> int:
    """Makes a contiguous dataset, and returns the offset at which ranks may write its bytes."""
    import h5py

    settings = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    settings.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
    dataset = parent.create_dataset(name, shape, dtype, dcpl=settings, fill_time="never")
    return dataset.id.get_offset() or 0  # an empty one has none


def text_type(width: int | None) -> Any:
    import h5py

    return h5py.string_dtype("utf-8", width)


def is_plain(dataset: Any) -> bool:
    """Whether a dataset's bytes lie in its file just as NumPy would hold them."""
    import h5py

    native = h5py.h5t.py_create(dataset.dtype, logical=True)
    stored = dataset.id.get_storage_size() == dataset.nbytes and not dataset.external
    return stored and dataset.id.get_offset() is not None and dataset.id.get_type() == native


def find_matrix(file: Any, path: str, name: str | None, notes: list[str]) -> Any:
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


def markers(dataset: Any) -> list[float]:
    """The stored values that mean no data."""
    given = [np.ravel(dataset.attrs.get(name, [])) for name in ("_FillValue", "missing_value")]
    found = [value for values in given if values.dtype.kind in "iuf" for value in values.tolist()]
    if not found and dataset.dtype.kind == "f" and dataset.fillvalue > 9e36:  # netCDF's default
        found = [float(dataset.fillvalue)]
    return [*dict.fromkeys(found)]


def is_unsigned(attributes: Any) -> bool:
    return attributes.get("_Unsigned") in ("true", b"true")


def write_provenance(path: str, provenance: dict[str, Any]) -> None:
    with open_file(path, "r+") as file:
        file.attrs["mpimr_format"] = FORMAT
        for name, value in provenance.items():
            file.attrs[name] = json.dumps(value, default=_brief) if name in _AS_JSON else value


def read_provenance(file: Any) -> dict[str, Any] | None:
    """How a result was made; None if the file is not one."""
    if "mpimr_format" not in file.attrs:
        return None
    if (version := file.attrs["mpimr_format"]) > FORMAT:
        raise Error(f"{file.filename} is a result of format {version}; upgrade mpimr to read it")
    return {name: json.loads(v) if name in _AS_JSON else v for name, v in file.attrs.items()}


def _brief(value: Any) -> Any:
    if hasattr(value, "tolist") and getattr(value, "size", 0) <= 1024:
        return value.tolist()
    return str(value)[:1024]
