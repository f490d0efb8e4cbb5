"""The list of file formats. All that reads, writes or offers a format looks it up here."""

import importlib
import os
import re
from collections.abc import Sequence
from functools import partial

from mpimr._base.errors import Error, UsageError
from mpimr._base.types import Pair
from mpimr._engine.context import Context
from mpimr._io.access import open_input
from mpimr._io.form import Content, Form
from mpimr._io.format import Format, MatrixSink, TableSink
from mpimr._io.output import Output
from mpimr._io.parts import PartFolder
from mpimr._io.paths import split_dataset
from mpimr._io.source import ArraySource, Table

_MODULES = (  # in formats/. Each defines FORMAT
    "hdf5",
    "npy",
    "text",
    "parquet",
    "tiff",
)
FORMATS: list[Format] = [
    importlib.import_module(f"mpimr._io.formats.{name}").FORMAT for name in _MODULES
]
READABLE = {format.name: format for format in FORMATS if format.read}
TEXT_LAYOUTS = ("cells", "dense", "mtx")  # text has no magic, and is judged from its head
INPUT_FORMATS = (*TEXT_LAYOUTS, *READABLE)


def binary_format(name: str) -> Format | None:
    """The format that a file's first bytes announce. None means text."""
    with open_input(split_dataset(name)[0]) as file:
        head = file.read(520) or b""
    if re.match(rb"CDF[\1\2\5]", head):
        raise Error(f"{name} is netCDF-3; `nccopy -k nc4` makes netCDF-4 of it, which can be read")
    return next((f for f in FORMATS if f.magic and re.match(f.magic, head, re.DOTALL)), None)


def open_binary(name: str, context: Context) -> ArraySource | Table:
    """A file with magic, or else one that --input-format says is binary."""
    format = binary_format(name) or READABLE.get(context.engine.input_format or "")
    if not format or not format.read:
        raise Error(f"{name} is none of {', '.join(READABLE)}; see --input-format")
    format.check_installed()
    source = format.read(name, context)
    source.format = format.name
    return source


def output_format(path: str) -> Format | None:
    suffix = os.path.splitext(path)[1].lower()
    return next((f for f in FORMATS if suffix in f.suffixes + f.aliases), None)


def output_suffixes(content: Content) -> list[str]:
    """Those that a job which writes this can use, with what is installed here."""
    return [s for f in FORMATS if f.writes(content) and f.is_installed for s in f.suffixes]


def check_output(
    path: str, content: Content | None, inputs: Sequence[str], overwrite: bool
) -> None:
    """Refuses an output before any work is done. With no `content`, it may be of any kind."""
    if content in ("matrix", "table"):
        if not (format := output_format(path)) or not format.writes(content):
            suffixes = ", ".join(output_suffixes(content))
            raise UsageError(f"{path}: this job writes {suffixes}; name one of those")
        format.check_installed()
    if not os.path.isdir(folder := os.path.dirname(os.path.realpath(path))):
        raise UsageError(f"{path}: the folder {folder} does not exist")
    if not os.access(folder, os.W_OK):
        raise UsageError(f"{path}: the folder {folder} is not writable")
    if not os.path.exists(path):
        return
    for file in (split_dataset(name)[0] for name in inputs):
        inside = os.path.realpath(file).startswith(os.path.realpath(path) + os.sep)
        if inside or os.path.samefile(file, path):
            raise UsageError(f"{path} is an input too; name another output")
    if content == "folder" and not os.path.isdir(path):
        raise UsageError(f"{path} exists, and is not a folder")
    if content in ("matrix", "table") and not os.path.isfile(path):
        raise UsageError(f"{path} exists, and is not a regular file")
    if not overwrite:
        raise UsageError(f"{path} exists; pass --overwrite (overwrite=True) to replace it")


def open_output(path: str, content: Content | None, context: Context) -> Output:
    """Collective."""
    if content == "folder":
        return PartFolder(path, context)
    if (format := output_format(path)) and format.library and context.world.rank == 0:
        # Left until it is needed, this import would keep every rank waiting.
        context.deferred.append(partial(importlib.import_module, format.library))
    return Output(path, context)


def open_matrix_sink(output: Output, form: Form, context: Context) -> MatrixSink:
    """Collective."""
    format = output_format(output.path)
    assert format and format.matrix_sink
    return format.matrix_sink(output, form, context)


def open_table_sink(output: Output, context: Context, shape: Pair | None = None) -> TableSink:
    """Collective. A table with a `shape` lists the cells of a sparse matrix."""
    format = output_format(output.path)
    assert format and format.table_sink
    return format.table_sink(output, context, shape)
