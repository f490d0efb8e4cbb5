"""Writes TIFF: plain strips, or deflated tiles.

All but the last two axes become bands, unless the input had them as pages.
"""

import io
import itertools
import math
import os
import shutil
from dataclasses import replace
from typing import Any

import numpy as np

from mpimr._arrays.form import ArrayForm
from mpimr._arrays.labels import Picture
from mpimr._base.errors import UsageError
from mpimr._base.types import Array
from mpimr._base.units import GIB, KIB
from mpimr._engine.context import Context
from mpimr._formats.chunk_sinks import ChunkSink
from mpimr._formats.format import MatrixSink, RawSink
from mpimr._formats.raster.geotiff import model_of
from mpimr._formats.tiff.microscopy import description_of
from mpimr._formats.tiff.reader import GEO_TAGS, NODATA
from mpimr._output.file import Output
from mpimr._storage.access import existing

MOST_BANDS = 65535
_TEXT = 2  # the type of a tag


def open_sink(output: Output, form: ArrayForm, context: Context) -> MatrixSink:
    if (bands := _bands(form)) > MOST_BANDS:
        raise UsageError(f"{output.path} can hold {MOST_BANDS:,} bands, not {bands:,}")
    if form.dtype.kind == "b":
        form = replace(form, dtype=np.dtype(np.uint8))
    layout = context.world.once(lambda: _layout(form, output.path))
    return (_Tiles if form.chunks else _Strips)(output, form, context, layout)


def _picture(form: ArrayForm) -> Picture:
    return (form.labels and form.labels.picture) or Picture()


def _bands(form: ArrayForm) -> int:
    """Those of one page."""
    picture = _picture(form)
    return max(len(picture.colours), 1) if picture.pages else math.prod(form.shape[:-2])


def _layout(form: ArrayForm, path: str) -> dict[str, Any]:
    """The arguments of `tifffile.imwrite` that say what the result is."""
    for stale in existing([path + end for end in (".aux.xml", ".msk", ".ovr")]):
        raise UsageError(f"GDAL would take {stale} to describe the new {path}; remove it")
    picture, bands = _picture(form), _bands(form)
    gray = "miniswhite" if picture.is_inverted else "minisblack"
    layout = {
        "shape": form.shape if picture.pages else (bands, *form.shape[-2:])[len(form.shape) == 2 :],
        "dtype": form.dtype,
        "photometric": gray,
        "planarconfig": "separate" if bands > 1 else None,
        "extratags": _tags(form, path, bands),
    }
    if len(colours := picture.colours) == bands:
        is_rgb = colours[:3] == ("red", "green", "blue")
        extras = [
            "unassalpha" if it == "alpha" else "unspecified" for it in colours[1 + 2 * is_rgb :]
        ]
        layout |= {"photometric": "rgb" if is_rgb else gray, "extrasamples": extras}
    if picture.palette is not None and form.dtype.name in ("uint8", "uint16") and bands == 1:
        palette = np.zeros((3, 256**form.dtype.itemsize), np.uint16)
        palette[:, : picture.palette.shape[1]] = picture.palette[:, : palette.shape[1]]
        layout |= {"photometric": "palette", "colormap": palette}
    return layout | (
        description_of(form, ".ome." in os.path.basename(path))
        if picture.pages
        else {"metadata": None, "ome": False}
    )


def _tags(form: ArrayForm, path: str, bands: int) -> list[tuple[int, Any, int, Any, bool]]:
    import tifffile

    tags = []
    if model := model_of(form, path, bands):
        found = tifffile.TiffFile(io.BytesIO(model)).pages[0].tags
        tags = [found[code].astuple() for code in GEO_TAGS if code in found]
        # tifffile ends each text with a NUL of its own.
        tags = [(*t[:3], t[3].rstrip(b"\0") if t[1] == _TEXT else t[3], True) for t in tags]
    if form.fill is not None:
        tags.append((NODATA, _TEXT, 0, str(form.dtype.type(form.fill)), True))
    return tags


class _Strips(RawSink):
    def __init__(
        self, output: Output, form: ArrayForm, context: Context, layout: dict[str, Any]
    ) -> None:
        rows = max(256 * KIB // (form.shape[-1] * form.dtype.itemsize), 1)
        self._layout = layout | {"rowsperstrip": rows, "bigtiff": form.size > 3 * GIB}
        super().__init__(output, form, self._allocate)
        self._is_npy = context.world.once(self._holds_npy)

    def _allocate(self, path: str) -> int:
        import tifffile

        return tifffile.imwrite(path, returnoffset=True, **self._layout)[0]

    def _holds_npy(self) -> bool:
        """Under a checkpoint of format 1, the unfinished result is a .npy file."""
        with open(self._output.partial, "rb") as file:
            return file.read(1) == b"\x93"

    def complete(self) -> None:
        self._output.complete(self.form.size, self._convert if self._is_npy else None)

    def _convert(self, source: str, target: str) -> None:
        offset = self._allocate(target)
        with open(source, "rb") as values, open(target, "r+b") as tiff:
            values.seek(self._offset)
            tiff.seek(offset)
            shutil.copyfileobj(values, tiff)


def _deflate(tile: Array) -> Any:
    import imagecodecs

    return imagecodecs.deflate_encode(tile.tobytes(), level=1)


class _Tiles(ChunkSink):
    def __init__(
        self, output: Output, form: ArrayForm, context: Context, layout: dict[str, Any]
    ) -> None:
        super().__init__(output, form, context, _deflate)
        self._layout = layout

    def complete(self) -> None:
        self._output.complete(self._write_end_to_end(self._lay_out))

    def _lay_out(self, sizes: Array, path: str) -> int:
        """Makes a TIFF whose tiles are all left out, and then points them past its end."""
        import tifffile

        is_big = int(sizes.sum()) > 3 * GIB
        layout = {"tile": self._chunks[-2:], "compression": "zlib", "bigtiff": is_big}
        tifffile.imwrite(path, itertools.repeat(b"", len(sizes)), **self._layout, **layout)
        with tifffile.TiffFile(path, mode="r+b") as file:
            kind, pages, offsets = "Q" if is_big else "I", [*file.pages], []
            for page, own in zip(pages, sizes.reshape(len(pages), -1), strict=True):
                page.tags["TileByteCounts"].overwrite(own.tolist(), dtype=kind)
                offsets.append(page.tags["TileOffsets"].overwrite([0] * len(own), dtype=kind))
            start = file.filehandle.seek(0, 2)
            places = (start + sizes.cumsum() - sizes).reshape(len(pages), -1)
            for tag, own in zip(offsets, places, strict=True):
                tag.overwrite(own.tolist(), dtype=kind)
        return start
