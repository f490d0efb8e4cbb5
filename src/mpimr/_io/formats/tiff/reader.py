"""Reads TIFF. A rank decodes only the strips or tiles that it needs."""

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from io import BufferedReader, RawIOBase
from typing import Any

import numpy as np

from mpimr._base.boxes import ceil_div
from mpimr._base.errors import Error, Replan
from mpimr._base.types import Array, Box, Shape
from mpimr._base.units import MIB
from mpimr._engine.context import Context
from mpimr._io.access import open_input
from mpimr._io.arrays import DecodedArray, Masked, RawArray, Unpacked, with_markers
from mpimr._io.format import reading
from mpimr._io.formats.tiff.tags import read_labels, read_markers, read_place
from mpimr._io.source import ArraySource

LERC = 34887  # a codec that keeps a mask in place of NaN
ALPHAS = (1,), (2,)  # values of the tag ExtraSamples
_AXES = {"T": "time", "C": "channel", "Z": "z", "S": "band", "Y": "y", "X": "x"}  # tifffile's


@contextmanager
def _reading(path: str) -> Iterator[None]:
    import logging

    def stop(record: logging.LogRecord) -> bool:
        if record.levelno >= logging.ERROR:  # tifffile would go on without the damaged part
            raise Error(f"{path} cannot be read as TIFF: {record.getMessage()}")
        return False

    logger = logging.getLogger("tifffile")
    logger.addFilter(stop)
    try:
        with reading(path, "TIFF"):
            yield
    finally:
        logger.removeFilter(stop)


def _series(stream: RawIOBase, is_ome: bool = False) -> list[Any]:
    import tifffile

    alone = {"is_ome": is_ome, "is_mmstack": False, "is_ndtiff": False, "_multifile": False}
    return tifffile.TiffFile(BufferedReader(stream), name="image.tif", **alone).series


def _images(series: list[Any]) -> list[Any]:
    """All but overviews and masks."""
    return series[:1] + [s for s in series[1:] if not (s.keyframe.is_reduced or s.keyframe.is_mask)]


def _pages(series: list[Any], of_masks: bool) -> list[Any]:
    if of_masks:
        return [page for page in series[0].parent.pages if _is_mask(page, series[0].keyframe)]
    return [page for image in _images(series) for page in image.pages]


def _is_mask(page: Any, image: Any) -> bool:
    return (
        page.index > 0 and getattr(page, "is_mask", False) and page.shaped[2:4] == image.shaped[2:4]
    )


def open_tiff(path: str, context: Context) -> ArraySource:
    """Bands and pages are one axis, unless the job's windows ask for a hyperstack's own."""
    if os.path.exists(f"{path}.msk"):
        from mpimr._io.formats import raster

        raster.FORMAT.check_installed()
        return raster.open_raster(path, context)
    with open_input(path) as stream, _reading(path):
        series, memory = _series(stream), max(context.budget.total, 64 * MIB)
        images, page = _images(series), series[0].keyframe
        if len({(i.keyframe.shaped, i.keyframe.chunks, i.dtype) for i in images}) > 1:
            raise Error(f"{path} has images that differ in size or type; save each on its own")
        channels = sum(image.size for image in images) // (page.imagelength * page.imagewidth)
        shape = (channels, page.imagelength, page.imagewidth)[channels == 1 :]
        labels = read_labels(page, shape)
        wants_axes = len(context.window_axes) > 2 or any(context.window_axes)
        if wants_axes and (sizes := _hyperstack(path, channels, page.is_ome)):
            shape, labels = tuple(sizes.values()), replace(labels, axes=tuple(sizes))

        start = images[0].dataoffset if len(images) == 1 else None
        source: ArraySource
        if start is not None and page.shaped[-1] == 1:
            source = RawArray(path, start, shape, page.dtype.newbyteorder(page.parent.byteorder))
        elif page.imagedepth > 1 or len(_pages(series, False)) * page.samplesperpixel != channels:
            raise Error(f"{path} is a volume; save it with a page for each plane")
        else:
            source = _Segments(path, shape, page, memory)
        source = _with_no_data(source, series, memory, context)
        source.place, source.labels = read_place(page), labels
        return source


def _hyperstack(path: str, channels: int, is_ome: bool) -> dict[str, int] | None:
    """The axes that ImageJ's or OME's description gives, if its planes are all in this file."""
    with open_input(path) as stream:
        image = _series(stream, is_ome)[0]
        sizes = dict(zip(image.axes, image.shape, strict=True))
    if (
        not sizes.keys() <= _AXES.keys()
        or math.prod(sizes.values()) != channels * sizes["Y"] * sizes["X"]
    ):
        return None
    order = [*(axis for axis in sizes if axis not in "SYX"), *"SYX"]
    return {_AXES[axis]: sizes[axis] for axis in order if axis in sizes}


def _with_no_data(
    source: ArraySource, series: list[Any], memory: int, context: Context
) -> ArraySource:
    """By GDAL's rules: a mask comes first, then a marker, and then alpha."""
    page = series[0].keyframe
    markers = read_markers(page)
    if (
        page.compression == LERC
        and page.dtype.kind == "f"
        and all(each == each for each in markers)
    ):
        markers.append(math.nan)
    if len(series[0].pages) == 1 and (masks := _pages(series, of_masks=True)):
        mask = _Segments(source.path, source.shape[-2:], masks[0], memory, is_mask=True)
        return Masked(source, mask, markers)
    bands = page.samplesperpixel
    if (
        markers
        or page.extrasamples not in ALPHAS
        or source.shape[:-2] != (bands,)
        or bands not in (2, 4)
    ):
        return with_markers(source, markers)
    if context.may_restart and f"alpha of {source.path}" not in context.corrections:
        return _Opaque(source)
    return _Transparent(source)


class _Opaque(ArraySource):
    """Guesses that alpha hides no pixel, as in most photographs, which then keep their type."""

    def __init__(self, stored: ArraySource) -> None:
        super().__init__(stored.path, stored.shape, stored.dtype)
        self._stored, self.grain = stored, (stored.shape[0], *stored.grain[1:])

    def read_box(self, box: Box) -> Array:
        values = self._stored.read_box((range(self.shape[0]), *box[1:]))
        if not values[-1].all():
            raise Replan({f"alpha of {self.path}": "hides pixels"})
        return values[box[0].start : box[0].stop]


class _Transparent(Unpacked):
    """No data where the last band is 0, but for that band itself."""

    def __init__(self, stored: ArraySource) -> None:
        super().__init__(stored, {}, [])
        self.nodata, self.grain = math.nan, (stored.shape[0], *stored.grain[1:])

    def read_box(self, box: Box) -> Array:
        values = super().read_box((range(self.shape[0]), *box[1:]))
        values[:-1, values[-1] == 0] = np.nan
        return values[box[0].start : box[0].stop]


class _Segments(DecodedArray):
    def __init__(
        self, path: str, shape: Shape, page: Any, memory: int, is_mask: bool = False
    ) -> None:
        strip = min(page.rowsperstrip or page.imagelength, page.imagelength), page.imagewidth
        segment = (page.tilelength, page.tilewidth) if page.is_tiled else strip
        chunks = (*[1] * len(shape), page.shaped[-1], *segment)[-len(shape) :]
        super().__init__(path, shape, page.dtype, chunks, memory, "strips or tiles")
        self._is_mask, self._counts = is_mask, tuple(map(ceil_div, shape, chunks))
        self._on_a_page = page.shaped[0] * math.prod(self._counts[-2:])

    @cached_property
    def _pages(self) -> list[Any]:
        return _pages(_series(open_input(self.path)), self._is_mask)

    def read_box(self, box: Box) -> Array:
        with _reading(self.path):
            return super().read_box(box)

    def decode(self, index: Shape) -> Array:
        number, segment = divmod(int(np.ravel_multi_index(index, self._counts)), self._on_a_page)
        page, key = self._pages[number], self._pages[number].keyframe
        if not (size := page.databytecounts[segment]):  # left out of a sparse file
            return np.full(self.grain, [0, *read_markers(key)][-1], self.dtype)
        page.parent.filehandle.seek(page.dataoffsets[segment])
        if len(data := page.parent.filehandle.read(size)) < size:
            raise Error(f"{self.path} is cut short")
        values = key.decode(data, segment, jpegtables=page.jpegtables)[0][0]
        if key.compression == LERC and self.dtype.kind == "f":
            values = _with_lerc_mask(values, data)
        planes = np.moveaxis(values, -1, 0)
        return planes.reshape(*self.grain[:-2], *planes.shape[1:])


def _with_lerc_mask(values: Array, data: bytes) -> Array:
    import imagecodecs

    _, masks = imagecodecs.lerc_decode(data, masks=True)
    if masks is None:
        return values
    return np.where(np.moveaxis(masks.reshape(-1, *values.shape[:2]), 0, -1), values, np.nan)
