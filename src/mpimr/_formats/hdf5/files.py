"""Opens HDF5 files. h5py is imported only when it is needed, as every rank pays for start-up."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedReader, FileIO, RawIOBase
from typing import Any, BinaryIO

from mpimr._base.errors import Error
from mpimr._base.extras import missing_extra
from mpimr._storage.access import located, open_input

VERSION = 3  # of the layout of results. A file has the lowest version that its columns need
SIGNATURE = b"\x89HDF\r\n\x1a\n"
PICTURE = "_picture"  # the attribute that says how a result is shown, for a later job
_AS_JSON = ("options", "inputs", "counters")
_OWN_FILTERS = {1, 2, 3, 4, 5, 6, 32000}  # which h5py has without plugins


def open_file(path: str | BinaryIO, mode: str = "r", **settings: Any) -> Any:
    import h5py

    return h5py.File(path, mode, **{"locking": False, **settings})  # many clusters have no locks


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
        source = located(path) if isinstance(stream, FileIO) else BufferedReader(stream)
        try:
            file = open_file(source, **settings)
        except OSError as error:
            if "locking" not in str(error):
                raise
            # The caller has it open, and the library then shares the caller's handle.
            (file := open_file(source, locking=None, **settings)).flush()
        with file:
            yield file


def open_dataset(group: Any, name: str) -> Any:
    """Loads the filters that it needs, such as zstd and Blosc."""
    if needs_plugin(dataset := group[name]):
        try:
            import hdf5plugin  # noqa: F401
        except ImportError:
            import h5py

            if not all(map(h5py.h5z.filter_avail, filters_of(dataset))):
                raise missing_extra(f"the compression of {name}", "netcdf") from None
    return dataset


def filters_of(dataset: Any) -> list[int]:
    settings = dataset.id.get_create_plist()
    return [settings.get_filter(number)[0] for number in range(settings.get_nfilters())]


def needs_plugin(dataset: Any) -> bool:
    return not _OWN_FILTERS.issuperset(filters_of(dataset))


def skip_user_block(file: RawIOBase) -> bytes | None:
    """The signature, if the file has it after a block of the user's own: 512 bytes, or 1024..."""
    offset = 512
    while file.seek(offset) and (head := file.read(len(SIGNATURE))):
        if head == SIGNATURE:
            return head
        offset *= 2
    return None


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


def write_provenance(path: str, provenance: dict[str, Any]) -> None:
    with open_file(path, "r+") as file:
        file.attrs.setdefault("mpimr_format", 1)
        for name, value in provenance.items():
            file.attrs[name] = json.dumps(value, default=brief) if name in _AS_JSON else value


def read_provenance(file: Any) -> dict[str, Any] | None:
    """How a result was made; None if the file is not one."""
    if "mpimr_format" not in file.attrs:
        return None
    if (version := file.attrs["mpimr_format"]) > VERSION:
        raise Error(f"{file.filename} is a result of format {version}; upgrade mpimr to read it")
    return {name: json.loads(v) if name in _AS_JSON else v for name, v in file.attrs.items()}


def brief(value: Any) -> Any:
    """Stands for an option that JSON cannot hold."""
    if hasattr(value, "tolist") and getattr(value, "size", 0) <= 1024:
        return value.tolist()
    return str(value)[:1024]
