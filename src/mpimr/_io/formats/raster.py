"""The rasters that GDAL reads, through rasterio: ESRI's .asc, .vrt, PNG, JPEG and more."""

import os
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from mpimr._base.errors import Error
from mpimr._base.types import Array, Box
from mpimr._engine.context import Context
from mpimr._io.access import local_path
from mpimr._io.arrays import ChunkedArray, Masked, with_markers
from mpimr._io.format import Format, reading
from mpimr._io.formats.tiff.tags import place_in, with_extreme
from mpimr._io.labels import Labels
from mpimr._io.placement import Placement
from mpimr._io.source import ArraySource

_OFFLINE = {"CPL_VSIL_CURL_ALLOWED_FILENAME": "none", "GDAL_VRT_ENABLE_PYTHON": "NO"}
_NAMING = "filename", "dataset", "path"  # the ends of the words that name a file in a .vrt
SIDECARS = ".aux.xml", ".msk", ".ovr"
MOST_NESTING = 16


def is_vrt(path: str) -> bool:
    with open(path, "rb") as file:
        return b"<VRTDataset" in file.read(1024)  # which is GDAL's own test


def named_in(path: str) -> Iterator[str]:
    """The files that a .vrt names. Refuses any that is not a local file."""
    from xml.etree import ElementTree

    with reading(path, "a .vrt"):
        root = ElementTree.parse(path).getroot()
    for element in root.iter():
        attributes = {key.lower(): value for key, value in element.attrib.items()}
        names = [value for key, value in attributes.items() if key.endswith(_NAMING)]
        if attributes.get("key", element.tag).lower().endswith(_NAMING) and not len(element):
            names.append((element.text or "").strip())
        for name in filter(None, names):
            is_relative = attributes.get("relativetovrt", "0") != "0"
            source = os.path.join(os.path.dirname(path) * is_relative, name)
            if re.match(r"/vsi|\w+:|<", name) or not os.path.isfile(source):
                raise Error(f"{path} refers to {name}, which is not a local file")
            yield source


def _check_local(path: str, seen: set[str], depth: int = 0) -> None:
    """GDAL would follow a .vrt, or the XML or JSON of a map service, to any address."""
    if depth > MOST_NESTING:
        raise Error(f"{path} is over {MOST_NESTING} .vrt files deep")
    if (real := os.path.realpath(path)) in seen:
        return
    others = [name for name in (f"{path}.msk", f"{path}.ovr") if os.path.exists(name)]
    if is_vrt(path):
        others += named_in(path)
    else:
        with open(path, "rb") as file:
            if re.match(rb'(\xef\xbb\xbf)?\s*(<[?!\w]|\{\s*")[^\0]*\Z', file.read(1024)):
                raise Error(f"{path} describes where a raster is; only a .vrt is followed")
    for other in others:
        _check_local(other, seen, depth + 1)
    seen.add(real)


@contextmanager
def _gdal(path: str, **settings: Any) -> Iterator[Any]:
    import rasterio

    # Its warnings are of rasters that have no place on a map.
    with (
        reading(path, "a raster"),
        rasterio.Env(**_OFFLINE, **settings),
        warnings.catch_warnings(action="ignore"),
    ):
        yield rasterio


class _Bands(ChunkedArray):
    """The values, or the mask that GDAL makes of their mask band or alpha."""

    def __init__(self, path: str, file: Any, memory: int, is_mask: bool = False) -> None:
        skipped = int(file.count == 1)
        shape, chunks = (file.count, *file.shape), (file.count, *file.block_shapes[0])
        dtype = np.dtype(np.uint8) if is_mask else np.result_type(*file.dtypes)
        super().__init__(path, shape[skipped:], dtype, chunks[skipped:], memory, "blocks")
        self._is_mask = is_mask

    @cached_property
    def _file(self) -> Any:
        with _gdal(self.path) as rasterio:
            return rasterio.open(Path(local_path(self.path)).absolute())

    def read_box(self, box: Box) -> Array:
        bands, rows, cols = (range(1), *box)[-3:]
        window = (rows.start, rows.stop), (cols.start, cols.stop)
        with _gdal(self.path, GDAL_CACHEMAX=self.cache):
            read = self._file.read_masks if self._is_mask else self._file.read
            planes = [read(band + 1, window=window) for band in bands]
        return np.array(planes if len(box) > 2 else planes[0], self.dtype)


def open_raster(path: str, context: Context) -> ArraySource:
    _check_local(path, set())
    with _gdal(path) as rasterio, rasterio.open(Path(path).absolute()) as file:
        if not file.count:
            raise Error(f"{path} has no bands of its own, but {', '.join(file.subdatasets[:20])}")
        source: ArraySource = _Bands(path, file, memory := context.budget.total)
        markers = [] if file.nodata is None else with_extreme(file.nodata, source.dtype)
        kinds = {flag.name for flags in file.mask_flag_enums for flag in flags}
        is_shared = len({*map(str, file.nodatavals)}) == 1
        if kinds in ({"all_valid"}, {"nodata"}) and is_shared:
            source = with_markers(source, markers)
        else:
            source = Masked(source, _Bands(path, file, memory, is_mask=True), markers * is_shared)
        names = [name or "" for name in file.descriptions]
        scaling = [*zip(file.scales, file.offsets, strict=True)]
        source.labels = Labels.of_raster(len(source.shape), names, scaling)
        source.place = _place(file, rasterio)
        return source


def _place(file: Any, rasterio: Any) -> Placement | None:
    """GDAL spells the place as GeoTIFF's tags, by writing one pixel."""
    points, system = file.gcps
    if file.transform.is_identity and not points:
        return None
    place = (
        {"gcps": points, "crs": system}
        if points
        else {"transform": file.transform, "crs": file.crs}
    )
    with rasterio.MemoryFile() as memory:
        memory.open(driver="GTiff", width=1, height=1, count=1, dtype="uint8", **place).close()
        return place_in(memory.read())


FORMAT = Format(
    name="raster",
    read=open_raster,
    reading_library="rasterio",
    library="rasterio",
    extra="raster",
)
