"""Writes TIFF: plain strips, or deflated tiles. All but the last two axes become bands."""

import itertools
import math
import shutil
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from mpimr._base.errors import UsageError
from mpimr._base.types import Array
from mpimr._base.units import GIB, KIB
from mpimr._engine.context import Context
from mpimr._io.chunk_sinks import ChunkSink
from mpimr._io.form import Form
from mpimr._io.format import MatrixSink, RawSink
from mpimr._io.formats.tiff.tags import tags_for
from mpimr._io.output import Output

MOST_BANDS = 65535


def open_sink(output: Output, form: Form, context: Context) -> MatrixSink:
    if (bands := math.prod(form.shape[:-2])) > MOST_BANDS:
        raise UsageError(f"{output.path} can hold {MOST_BANDS:,} bands, not {bands:,}")
    if form.dtype.kind == "b":
        form = replace(form, dtype=np.dtype(np.uint8))
    return (
        _Tiles(output, form, context, _deflate) if form.chunks else _Strips(output, form, context)
    )


def _write_header(form: Form, path: str, **layout: Any) -> Any:
    import tifffile

    bands = math.prod(form.shape[:-2])
    return tifffile.imwrite(
        path,
        shape=(bands, *form.shape[-2:])[len(form.shape) == 2 :],
        dtype=form.dtype,
        photometric="minisblack",
        planarconfig="separate" if bands > 1 else None,
        metadata=None,
        extratags=tags_for(form),
        **layout,
    )


def _allocate_strips(form: Form, path: str) -> int:
    rows = max(256 * KIB // (form.shape[-1] * form.dtype.itemsize), 1)
    return _write_header(
        form, path, rowsperstrip=rows, bigtiff=form.size > 3 * GIB, returnoffset=True
    )[0]


class _Strips(RawSink):
    def __init__(self, output: Output, form: Form, context: Context) -> None:
        super().__init__(output, form, partial(_allocate_strips, form))
        self._is_npy = context.world.once(self._holds_npy)

    def _holds_npy(self) -> bool:
        """Under a checkpoint of format 1, the unfinished result is a .npy file."""
        with open(self._output.partial, "rb") as file:
            return file.read(1) == b"\x93"

    def complete(self) -> None:
        self._output.complete(self.form.size, self._convert if self._is_npy else None)

    def _convert(self, source: str, target: str) -> None:
        offset = _allocate_strips(self.form, target)
        with open(source, "rb") as values, open(target, "r+b") as tiff:
            values.seek(self._offset)
            tiff.seek(offset)
            shutil.copyfileobj(values, tiff)


def _deflate(tile: Array) -> Any:
    import imagecodecs

    return imagecodecs.deflate_encode(tile.tobytes(), level=1)


class _Tiles(ChunkSink):
    def complete(self) -> None:
        self._output.complete(self._write_end_to_end(self._lay_out))

    def _lay_out(self, sizes: Array, path: str) -> int:
        """Makes a TIFF whose tiles are all left out, and then points them past its end."""
        import tifffile

        is_big = int(sizes.sum()) > 3 * GIB
        layout = {"tile": self._chunks[-2:], "compression": "zlib", "bigtiff": is_big}
        _write_header(self.form, path, data=itertools.repeat(b"", len(sizes)), **layout)
        with tifffile.TiffFile(path, mode="r+b") as file:
            tags, kind = file.pages[0].tags, "Q" if is_big else "I"
            tags["TileByteCounts"].overwrite(sizes.tolist(), dtype=kind)
            offsets = tags["TileOffsets"].overwrite([0] * len(sizes), dtype=kind)
            start = file.filehandle.seek(0, 2)
            offsets.overwrite((start + sizes.cumsum() - sizes).tolist(), dtype=kind)
        return start
