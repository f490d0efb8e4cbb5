"""Opens a matrix in whatever form it was saved."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, TypeVar

from mpimr._arrays.listed import Mirrored, TableCells
from mpimr._arrays.options import MatrixOptions
from mpimr._arrays.roles import roles_of
from mpimr._arrays.source import ArraySource, CellSource, Matrix
from mpimr._arrays.stored import HeldArray
from mpimr._base.errors import Error, UsageError
from mpimr._base.units import show_shape
from mpimr._engine.context import Context
from mpimr._formats.matrix_text.cells import CellText
from mpimr._formats.matrix_text.layout import Layout, judge
from mpimr._formats.registry import (
    INPUT_FORMATS,
    READABLE,
    TEXT_LAYOUTS,
    binary_format,
    open_binary,
)
from mpimr._storage.changes import check_distinct
from mpimr._storage.listing import matrix_files
from mpimr._storage.paths import Items
from mpimr._storage.streams import TextFile
from mpimr._tables.table import Table

S = TypeVar("S")

_OF_TEXT = "separator", "decimal", "skip_lines", "skip_footer", "header", "row_labels", "tag"


def open_matrix(
    paths: Sequence[str], options: MatrixOptions, context: Context, name: str = "matrix"
) -> Matrix:
    """Opens a matrix, and applies the options that override what the file says.

    `name` distinguishes it from the job's other matrices.
    """
    if (layouts := _judge_text(paths := matrix_files(paths), options, context)) is None:
        source = _override(_open_binary(paths, options, context), options)
        return scaled(source, options.scale or context.engine.scale or "apply")
    tags = sorted({tag for layout in layouts for tag in layout.tags})
    if len(tags) > 1 and not options.tag:
        raise Error(f"{paths[0]} has cells tagged {', '.join(tags[:9])}; choose one with --tag")
    if options.tag and not _all_tagged(layouts):
        raise Error(f"--tag is {options.tag}, but some lines have no tag, as in A,0,1,5")
    wanted = (options.tag, "*") if options.tag else ("".join(tags), "")
    return _override(_open_text(layouts, options, context, name, wanted), options)


def open_for_mapper(paths: Sequence[str], context: Context, **layout: Any) -> Matrix:
    """As a table of cells, for a user's function."""
    source = open_matrix(paths, replace(MatrixOptions(**layout), scale="raw"), context)
    return scaled(source, layout.get("scale") or context.engine.scale)


def scaled(source: S, how: str | None = "apply") -> S | ArraySource:
    """`how` is what --scale says. With none it stops, as a user's function may expect either."""
    if not (isinstance(source, ArraySource) and source.labels and source.labels.scaling):
        return source
    if not how:
        raise Error(
            f"{source.path} has a scale or an offset. Pass --scale apply for the values that its "
            "counts stand for, or --scale raw for the counts"
        )
    from mpimr._arrays.decoding import Scaled

    return Scaled(source) if how == "apply" else source


def open_operands(
    inputs: Sequence[Sequence[str]], options: tuple[MatrixOptions, MatrixOptions], context: Context
) -> tuple[Matrix, Matrix]:
    """Two matrices from two inputs, or from one with two tags, in the order of the tags."""
    if len(inputs) == 2:
        left, right = (
            open_matrix(paths, own, context, name)
            for paths, own, name in zip(inputs, options, ("left", "right"), strict=True)
        )
        return left, right
    paths = [path for files in inputs for path in files]
    layouts = _judge_text(paths, options[0], context) or []
    tags = {tag for layout in layouts for tag in layout.tags}
    if len(tags) == 1 and _all_tagged(layouts):
        tagged = [layout for layout in layouts if layout.tags]
        first = CellText(tagged, "left", context, None, None, (min(tags), ""))
        tags |= {first.find_other_tag() or min(tags)}
    if len(tags) != 2 or not _all_tagged(layouts):
        raise UsageError("give two matrices, or cells that all have one of two tags, as in A,0,1,5")
    a, b = sorted(tags)
    left, right = (
        _override(_open_text(layouts, own, context, name, wanted), own)
        for own, name, wanted in zip(options, ("left", "right"), ((a, b), (b, a)), strict=True)
    )
    return left, right


def _all_tagged(layouts: list[Layout]) -> bool:
    return all(layout.tags for layout in layouts if layout.format != "empty")


def _judge_text(
    paths: Sequence[str], options: MatrixOptions, context: Context
) -> list[Layout] | None:
    """Detects the layout of each text file. Returns None if the matrix is a binary file."""
    stated = context.engine.input_format
    if stated not in (None, *INPUT_FORMATS):
        raise UsageError(f"--input-format takes one of {', '.join(INPUT_FORMATS)}, not {stated!r}")
    if not paths:
        raise Error("the input holds no files")
    check_distinct(paths)
    if stated not in (None, *TEXT_LAYOUTS) or any(map(_is_binary, paths)):
        return None
    layouts = [
        judge(_text_file(path, context), _known(path, options, context), stated) for path in paths
    ]
    context.notes += [f"{each.file.path}: {each.note}" for each in layouts if each.note][:1]
    return layouts


def _known(path: str, options: MatrixOptions, context: Context) -> MatrixOptions:
    """A matrix that mpimr wrote has no names or labels to look for."""
    is_result = path in context.results and context.results[path].matrix
    return replace(options, header=False, row_labels=False, index_base=0) if is_result else options


def _is_binary(path: str) -> bool:
    return isinstance(path, Items) or bool(binary_format(path))


def _text_file(path: str, context: Context) -> TextFile:
    file = TextFile.of_text(path, context.engine)
    if b"\0" in (head := file.peek(256)) and head.strip(b"\0"):
        raise Error(
            f"{path} is binary, or text in another --encoding. It is none of "
            f"{', '.join(READABLE)}; if GDAL knows its format, pass --input-format raster"
        )
    return file


def _open_text(
    layouts: list[Layout],
    options: MatrixOptions,
    context: Context,
    name: str,
    tags: tuple[str, str],
) -> CellSource:
    declared = next((layout.shape for layout in layouts if layout.shape), None)
    filled = [layout for layout in layouts if layout.format != "empty"]
    layouts = filled or [replace(layouts[0], format="cells", roles="rcv", separators=",,,")]
    first, shape = layouts[0], options.shape or declared
    headed = next((layout for layout in layouts if layout.dialect.header), first)
    for other in layouts:
        if other is not headed:
            _check_alike(headed, other)
    if first.market and shape != declared:
        raise Error(f"--shape is {show_shape(shape or ())}, but {first.file.path} declares another")

    name = f"{name} {first.file.path}"
    source: CellSource
    if first.format == "cells":
        base = 0 if declared else options.index_base  # a result's indices are from 0
        source = CellText(layouts, name, context, shape, base, tags)
    else:
        from mpimr._formats.matrix_text.dense import DenseText, MarketArray

        source = (MarketArray if first.market else DenseText)(layouts, name, context, shape)
    return Mirrored(source, first.market.mirror) if first.market and first.market.mirror else source


def _check_alike(one: Layout, other: Layout) -> None:
    """Checks that two files have compatible layouts, since each was detected separately."""
    ours, theirs = one.file.path, f"{other.file.path}:{other.dialect.first_line}"
    if one.market or other.market:
        raise UsageError("a Matrix Market file is a whole matrix; give only one")
    if one.format != other.format:
        raise Error(
            f"{ours} holds {one.format} text, but {theirs} starts {other.format} text; "
            "see --input-format"
        )
    orders = {re.sub("[-t]", "", layout.roles) for layout in (one, other)}
    header, other_header = one.dialect.header, other.dialect.header
    if len(orders) > 1 and not other_header:
        names = ",".join(header)
        raise Error(f"{ours} has the header {names}, but {theirs} has none; pass --columns")
    shuffled = header != other_header and sorted(header) == sorted(other_header)
    if shuffled and not (roles_of([*header]) and one.roles):
        raise Error(f"{ours} and {other.file.path} have their columns in different orders")


def _open_binary(paths: Sequence[str], options: MatrixOptions, context: Context) -> Matrix:
    if len(paths) > 1 and not context.engine.input_format and not all(map(_is_binary, paths)):
        text = next(path for path in paths if not _is_binary(path))
        raise UsageError(f"a matrix is in binary files or in text, not both; {text} is text")
    sources = [
        HeldArray(str(path), path.values) if isinstance(path, Items) else open_binary(path, context)
        for path in paths
    ]
    unused = [name for name in _OF_TEXT if getattr(options, name) is not None]
    for flag in (f"--{name.replace('_', '-')}" for name in unused):
        context.notes.append(f"ignored {flag}, which is for text, unlike {paths[0]}")
    source = sources[0]
    if len(sources) > 1:
        from mpimr._arrays.joined import join

        if tables := [source.path for source in sources if isinstance(source, Table)]:
            raise UsageError(f"{tables[0]} lists cells, so it must be the matrix's only file")
        source = join([each for each in sources if isinstance(each, ArraySource)], context)
    if isinstance(source, ArraySource):
        if source.labels and not source.place:
            from mpimr._arrays.placement import place_of

            source.place = place_of(source.labels)
        return source
    cells = TableCells(source, options, context)
    return Mirrored(cells, 1) if source.is_triangle else cells


def _override(source: Matrix, options: MatrixOptions) -> Matrix:
    if isinstance(source, CellSource):
        if options.symmetric and not source.full and not isinstance(source, Mirrored):
            source = Mirrored(source, 1)
        source.duplicates = options.duplicates or source.duplicates
        source.nodata = options.nodata
        return source
    if options.shape not in (None, source.shape[-2:]):
        given, found = show_shape(options.shape or ()), show_shape(source.shape)
        raise Error(f"--shape is {given}, but {source.path} is {found}")
    if options.nodata is not None:
        source.mark(options.nodata)
    return source
