"""Reads TIFF. One image is a raster, which GDAL reads. Several pages are a stack."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from io import BufferedReader, RawIOBase
from typing import Any

import numpy as np

from mpimr._arrays.hints import Hints
from mpimr._arrays.labels import Labels
from mpimr._arrays.source import ArraySource
from mpimr._arrays.stored import DecodedArray, RawArray
from mpimr._base.boxes import ceil_div
from mpimr._base.errors import Error
from mpimr._base.types import Array, Box, Shape
from mpimr._base.units import MIB
from mpimr._formats import raster
from mpimr._formats.format import reading
from mpimr._formats.raster.reader import open_raster
from mpimr._formats.tiff import microscopy
from mpimr._storage.access import open_input
from mpimr._storage.listing import sidecars_of_raster
from mpimr._storage.stamps import Extent

# The tags by which a TIFF says more than its values: its place, GDAL's metadata, and no-data.
GEO_TAGS = 33550, 33922, 34264, 34735, 34736, 34737, 42112
NODATA = 42113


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


def _images(stream: RawIOBase, is_ome: bool = False) -> list[Any]:
    """All but overviews and masks."""
    import tifffile

    stream.seek(0)
    alone = {"is_ome": is_ome, "is_mmstack": False, "is_ndtiff": False, "_multifile": False}
    first, *rest = tifffile.TiffFile(_Kept(stream), name="image.tif", **alone).series
    return [first, *(s for s in rest if not (s.keyframe.is_reduced or s.keyframe.is_mask))]


class _Kept(BufferedReader):
    """Leaves its stream open, to be read again."""

    def close(self) -> None:
        pass


def open_tiff(path: str, hints: Hints) -> ArraySource:
    with open_input(path) as stream, _reading(path):
        images = _images(stream)
        page = images[0].keyframe
        if len({(i.keyframe.shaped, i.keyframe.chunks, i.dtype) for i in images}) > 1:
            raise Error(f"{path} has images that differ in size or type; save each on its own")
        planes = sum(image.size for image in images) // (page.imagelength * page.imagewidth)
        is_stack = planes > page.samplesperpixel
        stated = _images(stream, is_ome=True) if page.is_ome else images
        if len(stated) > 1 and page.is_ome:
            raise Error(f"{path} has {len(stated)} images, as of positions; save each on its own")
        sizes = microscopy.axes_of(stated[0], planes, page.samplesperpixel)
        shape, start = tuple(sizes.values()), images[0].dataoffset if len(images) == 1 else None

        stored: ArraySource | None = None
        if start is not None and page.shaped[-1] == 1:  # which needs no library
            stored = RawArray(path, start, shape, page.dtype.newbyteorder(page.parent.byteorder))
        elif is_stack:
            if page.imagedepth > 1 or sum(map(len, images)) * page.samplesperpixel != planes:
                raise Error(f"{path} is a volume; save it with a page for each plane")
            stored = _Segments(path, shape, page, max(hints.memory, 64 * MIB))
        picture, scaling = microscopy.picture_of(page, is_stack), microscopy.scaling_of(path, page)
        is_marked = any(code in page.tags for code in (*GEO_TAGS, NODATA)) or page.extrasamples
        has_more = len(page.parent.pages) > 1 and not is_stack  # perhaps a mask

    if stored and not (is_marked or has_more or sidecars_of_raster(path)):
        stored.labels = Labels(tuple(sizes), scaling=scaling, picture=picture)
        return stored
    raster.FORMAT.check_installed()
    source = open_raster(path, hints, "GTiff", stored)
    assert source.labels
    if picture.pages or picture.is_inverted:
        scaling = scaling or source.labels.scaling
        source.labels = replace(source.labels, axes=tuple(sizes), picture=picture, scaling=scaling)
    return source


class _Segments(DecodedArray):
    """The strips or tiles of several pages."""

    def __init__(self, path: str, shape: Shape, page: Any, memory: int) -> None:
        strip = min(page.rowsperstrip or page.imagelength, page.imagelength), page.imagewidth
        segment = (page.tilelength, page.tilewidth) if page.is_tiled else strip
        chunks = (*[1] * len(shape), page.shaped[-1], *segment)[-len(shape) :]
        super().__init__(path, shape, page.dtype, chunks, memory, "strips or tiles")
        self._counts = tuple(map(ceil_div, shape, chunks))
        self._on_a_page = page.shaped[0] * math.prod(self._counts[-2:])

    @cached_property
    def _pages(self) -> list[Any]:
        return [page for image in _images(open_input(self.path)) for page in image.pages]

    def read_box(self, box: Box) -> Array:
        with _reading(self.path):
            return super().read_box(box)

    def _find(self, index: Shape) -> tuple[Any, int]:
        number, segment = divmod(int(np.ravel_multi_index(index, self._counts)), self._on_a_page)
        return self._pages[number], segment

    def extent(self, index: Shape) -> Extent:
        page, segment = self._find(index)
        return self.path, (at := page.dataoffsets[segment]), at + page.databytecounts[segment]

    def decode(self, index: Shape) -> Array:
        page, segment = self._find(index)
        key = page.keyframe
        if not (size := page.databytecounts[segment]):  # left out of a sparse file
            return np.full(self.grain, key.nodata, self.dtype)
        page.parent.filehandle.seek(page.dataoffsets[segment])
        if len(data := page.parent.filehandle.read(size)) < size:
            raise Error(f"{self.path} is cut short")
        planes = np.moveaxis(key.decode(data, segment, jpegtables=page.jpegtables)[0][0], -1, 0)
        return planes.reshape(*self.grain[:-2], *planes.shape[1:])
