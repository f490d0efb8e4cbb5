"""The list of file formats. All that reads, writes or offers a format looks it up here."""

import importlib
import os
import stat
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial

from mpimr._arrays.form import ArrayForm
from mpimr._arrays.hints import Hints
from mpimr._arrays.source import ArraySource
from mpimr._base.errors import Error, UsageError
from mpimr._base.types import Pair, Shape
from mpimr._base.urls import is_url, public, real_path
from mpimr._comm.world import World
from mpimr._engine.context import Context
from mpimr._engine.source import Source
from mpimr._formats.format import Format, MatrixSink, TableSink
from mpimr._formats.hdf5.files import skip_user_block
from mpimr._output.file import Output
from mpimr._output.target import CODECS, OutputName
from mpimr._output.written import Content, Written
from mpimr._storage.access import open_input, stamp
from mpimr._storage.foreign import first_match, refuse_foreign
from mpimr._storage.paths import is_store, split_dataset
from mpimr._storage.streams import TextFile
from mpimr._tables.table import Table

TEXT = b""  # in place of a magic, for a table in text. CSV takes the files that no other claims

# Each module in _formats/, with its magic if it can be read: a regular expression for the start of
# such a file. The first that matches wins. A module is imported only when its format is met.
_MODULES = {
    "hdf5": rb"(.{512})?\x89HDF\r\n\x1a\n",
    "npy": rb"\x93NUMPY",
    "csv": TEXT,
    "jsonl": TEXT,
    "parquet": rb"PAR1\x15",
    "tiff": rb"II[*+]\0|MM\0[*+]",
    "netcdf": rb"CDF[\1\2\5]",
    "zarr": rb"(?!)",  # it is a folder, which no file matches
    "raster": (
        rb"(?i:\s*ncols\s+\d+\s+nrows\s+\d+\s)"  # ESRI .asc
        rb"|\x89PNG\r\n|\xff\xd8\xff|\0\0\0\x0cjP  "  # PNG, JPEG and JPEG 2000
        rb"|EHFA_HEADER_TAG|GRIB.{3}[\1\2]"  # ERDAS .img and GRIB
        rb"|(\xef\xbb\xbf)?\s*(<\?xml[^>]*>\s*)?<VRTDataset"
    ),
    "npz": rb"PK\x03\x04.{26}[^\0]{1,255}?\.npy",
}
READABLE = {name: magic for name, magic in _MODULES.items() if magic}
TEXT_LAYOUTS = ("cells", "dense", "mtx")  # text has no magic, and is judged from its head
TEXT_TABLES = [name for name, magic in _MODULES.items() if magic == TEXT]
_HDF5 = ".h5", ".hdf5"
INPUT_FORMATS = (*TEXT_LAYOUTS, *TEXT_TABLES, *READABLE)


def _load(name: str) -> Format:
    return importlib.import_module(f"mpimr._formats.{name}").FORMAT


def stated_format(name: str | None) -> Format | None:
    """The binary format that --input-format names, if it names one."""
    if name not in (None, *INPUT_FORMATS):
        raise UsageError(f"--input-format takes one of {', '.join(INPUT_FORMATS)}, not {name!r}")
    return _load(name) if name in READABLE else None


def formats() -> Iterator[Format]:
    return map(_load, _MODULES)


def identify(name: str) -> Format | TextFile:
    """The format that a file's first bytes announce, or else the file as it is stored."""
    path = split_dataset(name)[0]
    try:
        file = TextFile.stored(path)
    except IsADirectoryError:
        if is_store(path):
            return _load("zarr")
        raise
    found, is_named = first_match(READABLE, head := file.peek(520)), path.lower().endswith(_HDF5)
    if found != "hdf5" and (is_named or (b"\0" in head and not found)):
        with open_input(path) as stream:
            found = "hdf5" if skip_user_block(stream) else found
    return _load(found) if found else file


def binary_format(name: str) -> Format | None:
    """None means text."""
    return found if isinstance(found := identify(name), Format) else None


@cache
def text_formats(stated: str | None = None) -> list[Format]:
    """In the order in which they are offered a file, or just the one that is stated."""
    return [
        *map(_load, [stated] if stated in TEXT_TABLES else sorted(TEXT_TABLES, key="csv".__eq__))
    ]


def import_readers(paths: Sequence[str], world: World) -> None:
    """All ranks import the readers' libraries at once, and not after rank 0 has. Collective."""

    def libraries() -> list[str]:
        with suppress(Error, OSError):  # the reader of the file, if it has one, says what is wrong
            found = [binary_format(path) for path in paths]
            return [f.reading_library for f in found if f and f.reading_library and f.is_installed]
        return []

    for library in world.once(libraries) if world.size > 1 else ():
        importlib.import_module(library)


def open_binary(name: str, hints: Hints, format: Format | None = None) -> ArraySource | Table:
    """By its magic, unless the format is given."""
    format = format or binary_format(name)
    if not format or not format.read:
        with open_input(split_dataset(name)[0]) as file:
            refuse_foreign(name, file.read(4096) or b"")
        raise Error(f"{name} is none of {', '.join(READABLE)}; see --input-format")
    format.check_installed()
    source = format.read(name, hints)
    if isinstance(source, ArraySource) and len(source.shape) < 2 and not hints.takes_vectors:
        raise Error(f"{source.path} has the shape {source.shape}; a matrix has rows and columns")
    source.format = format.name
    return source


def read_back(path: str, context: Context, written: Written | None = None) -> Source:
    """A file with the very types that it was written in. Text needs `written` to tell them."""
    if written and (format := output_format(path)) and format.read_back:
        return format.read_back(path, written)
    source = open_binary(path, Hints.of(context)._replace(takes_vectors=bool(written)))
    if written and written.has_documents:
        from mpimr._tables.documents import RowDocuments

        return RowDocuments(source)
    return source


def output_format(path: str) -> Format | None:
    target = OutputName.of(path)
    return next((f for f in formats() if target.suffix + target.packing in _endings(f)), None)


def _endings(format: Format) -> list[str]:
    packings = ["", *CODECS] if format.compresses else [""]
    return [suffix + packing for suffix in format.suffixes + format.aliases for packing in packings]


def output_suffixes(content: Content) -> list[str]:
    """Those that a job which writes this can use, with what is installed here."""
    return [s for f in formats() if f.writes(content) and f.is_installed for s in f.suffixes]


def other_outputs(content: Content | None) -> str:
    """What else a name can ask for, in words, for help and errors."""
    kinds: list[Content] = [content] if content else ["matrix", "table"]
    texts = [s for f in formats() if f.compresses and any(map(f.writes, kinds)) for s in f.suffixes]
    parts = '; "DIR/*.SUFFIX" writes a table as a folder of parts' * ("table" in kinds)
    return f"{' or '.join(CODECS)} may follow {', '.join(texts)}{parts}"


def unsuited(path: str, content: Content) -> UsageError:
    suffixes, others = ", ".join(output_suffixes(content)), other_outputs(content)
    return UsageError(f"{path}: this job writes {suffixes}; name one of those. {others}")


def check_output(
    path: str,
    content: Content | None,
    inputs: Sequence[str],
    overwrite: bool,
    may_suit: Callable[[Format], object] = lambda format: False,
) -> None:
    """Refuses an output before any work is done. With no `content`, it may be of any kind.

    `may_suit` allows more formats, which only some of a job's results fit.
    """
    if content in ("matrix", "table"):
        if not (format := output_format(path)) or not (format.writes(content) or may_suit(format)):
            raise unsuited(path, content)
        format.check_installed()
        content = "folder" if format.find_stranger else content
    if (target := OutputName.of(path)).has_parts:
        if content in ("matrix", "folder"):
            raise UsageError(f"{path}: only a table is written as such parts, not a {content}")
        if real_path(target.path) == os.getcwd():
            raise UsageError(f'{path}: parts need a folder of their own, as in "out/*.parquet"')
        path, content = target.path, "folder"
    _check_writable(path := public(path), content == "folder")
    if not (older := stamp(path)):
        return
    inside = real_path(path) + os.sep
    for file in (split_dataset(name)[0] for name in inputs):
        is_inside = older.kind == stat.S_IFDIR and (real_path(file) + os.sep).startswith(inside)
        if is_inside or (older.kind != stat.S_IFDIR and stamp(file) == older):
            raise UsageError(f"{path} is an input too; name another output")
    if content == "folder" and older.kind != stat.S_IFDIR:
        raise UsageError(f"{path} exists, and is not a folder")
    if content in ("matrix", "table") and older.kind != stat.S_IFREG:
        raise UsageError(f"{path} exists, and is not a regular file")
    if not overwrite:
        raise UsageError(f"{path} exists; pass --overwrite (overwrite=True) to replace it")


def _check_writable(path: str, is_folder: bool) -> None:
    if is_url(path):
        from mpimr._storage.remote.uploads import check_writable

        check_writable(path, is_folder)
    elif not os.path.isdir(folder := os.path.dirname(os.path.realpath(path))):
        raise UsageError(f"{path}: the folder {folder} does not exist")
    elif not os.access(folder, os.W_OK):
        raise UsageError(f"{path}: the folder {folder} is not writable")


def open_output(path: str, content: Content | None, context: Context) -> Output:
    """Collective."""
    if (format := output_format(path)) and format.library and context.world.rank == 0:
        # Left until it is needed, this import would keep every rank waiting.
        context.deferred.append(partial(importlib.import_module, format.library))
    if is_uploaded := is_url(path):
        from mpimr._output import uploaded
    if content == "folder" or (content == "table" and OutputName.of(path).has_parts):
        from mpimr._output.parts import PartFolder

        endings = [end for f in formats() if f.table_sink or f.column_sink for end in _endings(f)]
        return (uploaded.UploadedParts if is_uploaded else PartFolder)(path, context, endings)
    if format and format.find_stranger:
        from mpimr._output.folder import Folder

        return (uploaded.UploadedFolder if is_uploaded else Folder)(
            path, context, format.find_stranger
        )
    return (uploaded.UploadedFile if is_uploaded else Output)(path, context)


def check_compress(path: str) -> None:
    if not (format := output_format(path)) or not format.compresses_chunks:
        suffixes = ", ".join(s for f in formats() if f.compresses_chunks for s in f.suffixes)
        raise UsageError(
            f"--compress is for {suffixes}; text is compressed by its name, as in a.csv.gz"
        )


def chunk_unit(output: Output) -> Pair | None:
    """For a result in chunks, what the last two sides of a tile must be multiples of."""
    format = output_format(output.path)
    return (
        (format.tile or (1, 1))
        if format and (output.compress or output.has_chunks or format.find_stranger)
        else None
    )


def open_matrix_sink(
    output: Output, form: ArrayForm, context: Context, tile: Shape | None = None
) -> MatrixSink:
    """Collective. With a `tile`, the blocks will be a grid of those, which `chunk_unit` allows."""
    format = output_format(output.path)
    assert format and format.matrix_sink
    if not chunk_unit(output):
        return format.matrix_sink(output, form, context)
    from mpimr._formats.chunk_sinks import StagedSink, chunks_within

    if form.chunks:
        chunks = form.chunks
    elif format.tile:
        chunks = (1,) * (len(form.shape) - 2) + format.tile
    else:
        chunks = chunks_within(tile or form.shape, form)
    sink = format.matrix_sink(output, replace(form, chunks=chunks), context)
    return sink if tile else StagedSink(output, sink, context)


def open_table_sink(output: Output, context: Context, shape: Pair | None = None) -> TableSink:
    """Collective. A table with a `shape` lists the cells of a sparse matrix."""
    if output.own_sink:
        return output.own_sink(context)
    format = output_format(output.path)
    sink = format and (format.table_sink or format.column_sink)
    assert sink
    return sink(output, context, shape)
