"""TIFF, through tifffile. A rank decodes only the strips or tiles that it needs."""

import itertools
import math
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property, lru_cache, partial
from io import BufferedReader, RawIOBase
from typing import Any

import numpy as np

from mpimr._base.errors import Error
from mpimr._base.types import Array
from mpimr._base.units import GIB, KIB, MIB, show_size
from mpimr._engine.context import Context
from mpimr._io.access import open_input
from mpimr._io.arrays import RawArray, Unpacked
from mpimr._io.form import Form
from mpimr._io.format import Format, RawSink
from mpimr._io.output import Output
from mpimr._io.placement import TAG_TYPES, Placement
from mpimr._io.source import ArraySource

NODATA = 42113  # GDAL's tag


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
        yield
    except (Error, MemoryError):
        raise
    except Exception as error:  # each codec has its own
        raise Error(f"{path} cannot be read as TIFF: {error}") from error
    finally:
        logger.removeFilter(stop)


def _images(stream: RawIOBase) -> list[Any]:
    """Each series of pages, but for overviews and masks."""
    import tifffile

    alone = {"is_ome": False, "is_mmstack": False, "is_ndtiff": False}  # these name other files
    every = tifffile.TiffFile(BufferedReader(stream), name="image.tif", **alone).series
    return every[:1] + [s for s in every[1:] if not (s.keyframe.is_reduced or s.keyframe.is_mask)]


def _markers(page: Any) -> list[float]:
    """The stored values that mean no data."""
    if (text := page.tags.valueof(NODATA, "").strip()) == "":
        return []
    marker = int(text) if text.lstrip("-").isdecimal() else float(text)
    # The type's extreme is a common marker, and is often written with too few digits.
    extreme = math.copysign(np.finfo(page.dtype).max, marker) if page.dtype.kind == "f" else marker
    return [marker, extreme] if 0 < abs(marker - extreme) < abs(extreme) / 1e5 else [marker]


def _open(path: str, context: Context) -> ArraySource:
    """Bands and pages are channels."""
    with open_input(path) as stream, _reading(path):
        images = _images(stream)
        forms = {(i.keyframe.shaped, i.keyframe.chunks, i.dtype) for i in images}
        if len(forms) > 1:
            raise Error(f"{path} has images that differ in size or type; save each on its own")
        pages, page = [page for image in images for page in image.pages], images[0].keyframe
        channels = sum(image.size for image in images) // (page.imagelength * page.imagewidth)
        shape = (channels, page.imagelength, page.imagewidth)[channels == 1 :]
        start = images[0].dataoffset if len(images) == 1 else None
        source: ArraySource
        if start is not None and page.shaped[-1] == 1:
            source = RawArray(path, start, shape, page.dtype.newbyteorder(page.parent.byteorder))
        elif page.imagedepth > 1 or len(pages) * page.samplesperpixel != channels:
            raise Error(f"{path} is a volume; save it with a page for each plane")
        else:
            source = _Segments(path, shape, page, context.budget.total)
        if len(markers := _markers(page)) > 1:
            source = Unpacked(source, {}, markers)
        elif markers:
            source.nodata = markers[0]
        if tags := tuple((c, page.tags[c].value) for c in TAG_TYPES if c in page.tags):
            source.place = Placement(tags)
        return source


class _Segments(ArraySource):
    def __init__(self, path: str, shape: tuple[int, ...], page: Any, memory: int) -> None:
        super().__init__(path, shape, page.dtype)
        strip = min(page.rowsperstrip or page.imagelength, page.imagelength), page.imagewidth
        self.grain = (page.tilelength, page.tilewidth) if page.is_tiled else strip
        self._planes, self._samples = page.shaped[0], page.shaped[-1]
        size = math.prod(self.grain) * self._samples * self.dtype.itemsize
        if size > max(memory, 64 * MIB):
            raise Error(
                f"{path} has strips or tiles of {show_size(size)}, each of which is decoded whole; "
                "save it with smaller ones, or raise --memory-per-rank"
            )
        self._kept = max(min(memory // 4, 256 * MIB) // size, 1)

    @cached_property
    def _segment(self) -> Any:
        pages = [page for image in _images(open_input(self.path)) for page in image.pages]
        file = pages[0].parent

        @lru_cache(self._kept)  # neighbouring rectangles share them
        def decode(number: int, index: int) -> Array:
            page, key = pages[number], pages[number].keyframe
            if not page.databytecounts[index]:  # left out of a sparse file
                return np.full((*self.grain, self._samples), [0, *_markers(key)][-1], self.dtype)
            file.filehandle.seek(page.dataoffsets[index])
            data = file.filehandle.read(page.databytecounts[index])
            if len(data) < page.databytecounts[index]:
                raise Error(f"{self.path} is cut short")
            return key.decode(data, index, jpegtables=page.jpegtables)[0][0]

        return decode

    def read(self, rows: range, cols: range) -> Array:
        (height, width), samples = self.grain, self._samples
        out = np.empty((math.prod(self.shape[:-2]), len(rows), len(cols)), self.dtype)
        downs, acrosses = -(-self.shape[-2] // height), -(-self.shape[-1] // width)
        with _reading(self.path):
            for plane, (down, ours, theirs), (across, left, right) in itertools.product(
                range(len(out) // samples), _pieces(rows, height), _pieces(cols, width)
            ):
                page, band = divmod(plane, self._planes)
                values = self._segment(page, (band * downs + down) * acrosses + across)
                channels = slice(plane * samples, (plane + 1) * samples)
                out[channels, ours, left] = np.moveaxis(values[theirs, right], -1, 0)
        return out


def _pieces(span: range, size: int) -> Iterator[tuple[int, slice, slice]]:
    """Each segment that meets a span, with their overlap as a slice of the span and of it."""
    for number in range(span.start // size, -(-span.stop // size)):
        first = number * size
        start, stop = max(first, span.start), min(first + size, span.stop)
        yield (
            number,
            slice(start - span.start, stop - span.start),
            slice(start - first, stop - first),
        )


def _lay_out(form: Form, path: str) -> int:
    """Makes a TIFF with a band for each channel, and returns the offset of its values."""
    import tifffile

    shape, dtype = form.shape, np.dtype(np.uint8) if form.dtype.kind == "b" else form.dtype
    tags = [*(form.place.tags if form.place else ())]
    tags += [(NODATA, "nan")] if form.nodata and dtype.kind == "f" else []
    kinds = TAG_TYPES | {NODATA: "s"}
    place = tifffile.imwrite(
        path,
        shape=shape,
        dtype=dtype,
        rowsperstrip=max(256 * KIB // (shape[-1] * dtype.itemsize), 1),
        photometric="minisblack",
        planarconfig="separate" if math.prod(shape[:-2]) > 1 else None,
        bigtiff=form.size > 3 * GIB,
        metadata=None,
        extratags=[(code, kinds[code], np.size(tag), _storable(tag), True) for code, tag in tags],
        returnoffset=True,
    )
    assert place
    return place[0]


def _storable(value: Any) -> Any:
    return value.encode() if isinstance(value, str) else value


class _Sink(RawSink):
    def __init__(self, output: Output, form: Form, context: Context) -> None:
        super().__init__(output, form, partial(_lay_out, form))
        self._is_npy = context.world.once(self._holds_npy)

    def _holds_npy(self) -> bool:
        """Under a checkpoint of format 1, the unfinished result is a .npy file."""
        with open(self._output.partial, "rb") as file:
            return file.read(1) == b"\x93"

    def complete(self) -> None:
        self._output.complete(self._form.size, self._convert if self._is_npy else None)

    def _convert(self, source: str, target: str) -> None:
        offset = _lay_out(self._form, target)
        with open(source, "rb") as values, open(target, "r+b") as tiff:
            values.seek(self._offset)
            tiff.seek(offset)
            shutil.copyfileobj(values, tiff)


FORMAT = Format(
    name="tiff",
    magic=rb"II[*+]\0|MM\0[*+]",
    read=_open,
    suffixes=(".tif",),
    aliases=(".tiff",),
    matrix_sink=_Sink,
    library="tifffile",
    extra="tiff",
)
