"""Opens a matrix in whatever form it was saved."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from mpimr._arrays.hints import Hints
from mpimr._arrays.listed import Mirrored, TableCells
from mpimr._arrays.options import MatrixOptions
from mpimr._arrays.roles import roles_of
from mpimr._arrays.source import ArraySource, CellSource, Matrix
from mpimr._arrays.stored import HeldArray
from mpimr._base.errors import Error, UsageError
from mpimr._base.options import flag_of
from mpimr._base.reading import LAYOUT_FLAGS, Reading
from mpimr._base.units import show_shape
from mpimr._engine.context import Context
from mpimr._formats.matrix_text.cells import CellText
from mpimr._formats.matrix_text.layout import Layout, judge, refuse_gaps
from mpimr._formats.registry import (
    READABLE,
    TEXT_LAYOUTS,
    TEXT_TABLES,
    identify,
    open_binary,
    stated_format,
)
from mpimr._inputs.files import Input, flatten, paths_of, probe_all
from mpimr._inputs.values import Values
from mpimr._storage.changes import check_distinct
from mpimr._storage.listing import matrix_files
from mpimr._storage.streams import TextFile
from mpimr._tables.table import Table

S = TypeVar("S")


def open_matrix(
    inputs: Sequence[Input],
    options: MatrixOptions,
    context: Context,
    name: str = "matrix",
    window_axes: tuple[str, ...] = (),
) -> Matrix:
    """Opens a matrix, and applies the options that override what the file says.

    `name` distinguishes it from the job's other matrices. For `window_axes`, see `Hints`.
    """
    layouts, stored = _probe_all(inputs := _in_order(inputs), options, window_axes, context)
    if stored:
        source = _override(_assemble(stored, options, "file" in window_axes, context), options)
        if options.variables and not (isinstance(stored[0], ArraySource) and stored[0].siblings):
            raise UsageError(f"--variables is for netCDF, Zarr and HDF5, unlike {source.path}")
        return scaled(_viewed(source, options), options.scale or context.engine.scale or "apply")
    tags = sorted({tag for layout in layouts for tag in layout.tags})
    if len(tags) > 1 and not options.tag:
        raise Error(
            f"{inputs[0].name} has cells tagged {', '.join(tags[:9])}; choose one with --tag"
        )
    if options.tag and not _all_tagged(layouts):
        raise Error(f"--tag is {options.tag}, but some lines have no tag, as in A,0,1,5")
    wanted = (options.tag, "*") if options.tag else ("".join(tags), "")
    return _viewed(_override(_open_text(layouts, options, context, name, wanted), options), options)


def _viewed(source: Matrix, options: MatrixOptions) -> Matrix:
    if not isinstance(source, ArraySource):
        for flag in (
            name for name in ("select", "variables", "transpose") if getattr(options, name)
        ):
            raise UsageError(
                f"--{flag} takes a binary array; `mpimr run convert` makes one of {source.path}"
            )
        return source
    if options.select or options.transpose:
        from mpimr._arrays.views import Permuted, Selected

        source = Selected(source, options.select) if options.select else source
        source = Permuted(source, options.transpose) if options.transpose else source
    return source


def open_array(
    inputs: Sequence[Input], options: MatrixOptions, context: Context, how: str | None
) -> ArraySource:
    """For a job that reads boxes. `how` is the default of --scale."""
    source = open_matrix(inputs, replace(options, scale="raw"), context)
    if not isinstance(source, ArraySource):
        raise UsageError(
            f"this job takes a binary array; `mpimr run convert` makes one of {source.path}"
        )
    return scaled(source, options.scale or context.engine.scale or how)


def open_for_mapper(inputs: Sequence[Input], context: Context, **layout: Any) -> Matrix:
    """As a table of cells, for a user's function."""
    source = open_matrix(inputs, replace(MatrixOptions(**layout), scale="raw"), context)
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
    inputs: Sequence[Sequence[Input]],
    options: tuple[MatrixOptions, MatrixOptions],
    context: Context,
) -> tuple[Matrix, Matrix]:
    """Two matrices from two inputs, or from one with two tags, in the order of the tags."""
    if len(inputs) == 2:
        left, right = (
            open_matrix(given, own, context, name)
            for given, own, name in zip(inputs, options, ("left", "right"), strict=True)
        )
        return left, right
    check_distinct(paths_of(files := flatten(inputs)))
    layouts, _ = _probe_all(files, options[0], (), context)
    tags = {tag for layout in layouts for tag in layout.tags}
    if len(tags) == 1 and _all_tagged(layouts):
        tagged = [layout for layout in layouts if layout.tags]
        first = CellText(tagged, "left", context, None, None, (min(tags), ""))
        tags |= {first.find_other_tag() or min(tags)}
    if len(tags) != 2 or not _all_tagged(layouts):
        raise UsageError("give two matrices, or cells that all have one of two tags, as in A,0,1,5")
    a, b = sorted(tags)
    left, right = (
        _viewed(_override(_open_text(layouts, own, context, name, wanted), own), own)
        for own, name, wanted in zip(options, ("left", "right"), ((a, b), (b, a)), strict=True)
    )
    return left, right


def _all_tagged(layouts: list[Layout]) -> bool:
    return all(layout.tags for layout in layouts if layout.format != "empty")


def _in_order(inputs: Sequence[Input]) -> list[Input]:
    """Files go by the numbers in their names, and their sidecars are left out."""
    check_distinct(paths := paths_of(inputs))
    by_name = {each.name: each for each in inputs}
    return (
        [by_name[path] for path in matrix_files(paths)] if len(paths) == len(inputs) else [*inputs]
    )


def _probe_all(
    inputs: Sequence[Input], options: MatrixOptions, window_axes: tuple[str, ...], context: Context
) -> tuple[list[Layout], list[ArraySource | Table]]:
    """The layouts of text files, or else the sources of binary ones."""
    if (stated := context.engine.input_format) in TEXT_TABLES:
        known = ", ".join(TEXT_LAYOUTS)
        raise UsageError(f"--input-format {stated} is for a table; a matrix is one of {known}")
    stated_format(stated)
    if not inputs:
        raise Error("the input holds no files")
    probe = partial(
        _probe,
        options,
        context.engine,
        Hints.of(context, window_axes)._replace(
            takes_vectors=options.takes_vectors, variable=options.variables
        ),
    )
    found = probe_all(probe, inputs, context)
    layouts = [each for each in found if isinstance(each, Layout)]
    if 0 < len(layouts) < len(found):
        text = layouts[0].file.path
        raise UsageError(f"a matrix is in binary files or in text, not both; {text} is text")
    context.notes += [f"{each.file.path}: {each.note}" for each in layouts if each.note][:1]
    return layouts, [each for each in found if not isinstance(each, Layout)]


def _probe(
    options: MatrixOptions, reading: Reading, hints: Hints, given: Input
) -> Layout | ArraySource | Table:
    if isinstance(given, Values) and given.is_labelled:
        from mpimr._inputs.held import labelled_array

        return labelled_array(given)
    if isinstance(given, Values):
        return HeldArray(given.name, given.values)
    path, stated = given.name, stated_format(reading.input_format)
    if not isinstance(found := identify(path), TextFile) or stated:
        return open_binary(path, hints, stated if isinstance(found, TextFile) else found)
    file = found.decoded(reading)
    if b"\0" in (head := file.peek(256)) and head.strip(b"\0"):
        raise Error(
            f"{path} is binary, or text in another --encoding. It is none of "
            f"{', '.join(READABLE)}; if GDAL knows its format, pass --input-format raster"
        )
    if given.written and given.written.matrix:  # mpimr writes no names or labels
        options = replace(options, header=False, row_labels=False, index_base=0)
    return judge(file.bare(), options, reading.input_format)


def _open_text(
    layouts: list[Layout],
    options: MatrixOptions,
    context: Context,
    name: str,
    tags: tuple[str, str],
) -> CellSource:
    declared = next((layout.shape for layout in layouts if layout.shape), None)
    filled = [layout for layout in layouts if layout.format != "empty"]
    if filled and filled[0].format == "dense":
        for layout in layouts:
            refuse_gaps(layout.file.path, layout.gaps)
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


def _assemble(
    sources: list[ArraySource | Table], options: MatrixOptions, is_by_file: bool, context: Context
) -> Matrix:
    """One matrix of the binary files."""
    unused = [name for name in (*LAYOUT_FLAGS, "tag") if getattr(options, name) is not None]
    for flag in map(flag_of, unused):
        context.notes.append(f"ignored {flag}, which is for text, unlike {sources[0].path}")
    source = sources[0]
    if len(sources) > 1:
        from mpimr._arrays.joined import join

        if tables := [source.path for source in sources if isinstance(source, Table)]:
            raise UsageError(f"{tables[0]} lists cells, so it must be the matrix's only file")
        arrays = [each for each in sources if isinstance(each, ArraySource)]
        source = join(arrays, is_by_file, context.notes)
        source.siblings = arrays[0].siblings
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
