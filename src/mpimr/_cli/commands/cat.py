"""Print a result as text, in key order and with no header.

A matrix is printed as row,col,value, a table as its columns between tabs, and text as it is.
A missing value is an empty field. With --png, a matrix of any size is drawn instead.
"""

import sys
from pathlib import Path
from typing import Annotated

from mpimr._arrays.source import ArraySource
from mpimr._base.errors import UsageError
from mpimr._base.options import at_least, options_of, resolve
from mpimr._base.units import show_shape
from mpimr._base.urls import refuse_url
from mpimr._cli.parser import Parser, given
from mpimr._engine.context import Context
from mpimr._ext.render import render
from mpimr._formats.registry import binary_format, check_output, read_back
from mpimr._inputs import readers as inputs
from mpimr._inputs.files import File
from mpimr._inputs.matrix import scaled
from mpimr._storage.paths import expand
from mpimr._tables.convert import printable
from mpimr._tables.table import Table

MAX_SIZE = 4096


def main(arguments: list[str]) -> None:
    parser = Parser("cat", __doc__)
    parser.add_argument("result", metavar="RESULT")
    parser.add_options("picture", options_of(_draw))
    parsed = parser.parse(arguments)
    paths = expand([parsed.result])
    if options := given(parsed, "picture"):
        if "png" not in options:
            raise UsageError("--size, --channel and --overwrite go with --png FILE")
        _draw(paths, **resolve(options_of(_draw), options, "cat"))
    else:
        _print(paths)


def _draw(
    paths: list[str],
    *,
    png: Annotated[str | None, "draw a matrix into this file"] = None,
    size: Annotated[int, at_least(1), "the longer edge, in pixels"] = 1024,
    channel: Annotated[int, at_least(0), "the matrix to draw, of a stack"] = 0,
    overwrite: Annotated[bool, "replace an existing picture"] = False,
) -> None:
    from mpimr._report.picture import draw
    from mpimr._report.saving import save

    if size > MAX_SIZE:
        raise UsageError(f"--size {size} is over the limit of {MAX_SIZE}")
    refuse_url(png, "--png")
    check_output(png or "", None, paths, overwrite)
    picture = draw(paths, size, channel=channel)
    save(Path(png or ""), picture.png)
    scale = f"colours run from {picture.low:.6g} to {picture.high:.6g}"
    print(f"wrote {png}: {show_shape(picture.shape)}; {scale}", file=sys.stderr)


def _print(paths: list[str]) -> None:
    context = Context.alone()
    for path in paths:
        stored = [scaled(read_back(path, context))] if binary_format(path) else []
        for source in stored or inputs.lines(bytes).open([File(path)], context):
            if isinstance(source, ArraySource):
                source.lists_gaps = True
            separator = b"\t" if isinstance(source, Table) and not source.shape else b","
            for batch in source.read_all(context):
                sys.stdout.buffer.write(render([*map(printable, batch.columns)], separator)[0].data)
