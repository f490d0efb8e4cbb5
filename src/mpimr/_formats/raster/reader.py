"""A raster's values, with all that GDAL knows of them: no-data, masks, scales and place."""

import math
from functools import cached_property
from typing import Any

import numpy as np

from mpimr._arrays.decoding import Decoding, Masked, Unbroken, decoded
from mpimr._arrays.hints import Hints
from mpimr._arrays.labels import Labels, Picture
from mpimr._arrays.placement import Placement
from mpimr._arrays.source import ArraySource
from mpimr._arrays.stored import ChunkedArray
from mpimr._base.errors import Error
from mpimr._base.types import Array, Box, DType, Shape
from mpimr._base.units import MIB
from mpimr._formats.raster import grib
from mpimr._formats.raster.gdal import check_local, open_dataset, using_gdal
from mpimr._storage.stamps import Extent


class _Bands(ChunkedArray):
    """The values, or the mask that GDAL makes of their mask band or alpha."""

    def __init__(self, path: str, file: Any, memory: int, is_mask: bool = False) -> None:
        is_by_pixel = file.interleaving is not None and file.interleaving.name == "pixel"
        shape = file.count, *file.shape
        chunks = file.count if is_by_pixel else 1, *file.block_shapes[0]
        if any("complex" in name for name in file.dtypes):
            raise Error(f"{path} holds complex values; a matrix holds integers or floats")
        dtype = np.dtype(np.uint8) if is_mask else np.result_type(*file.dtypes)
        skipped, memory = int(file.count == 1), max(memory, 64 * MIB)
        super().__init__(path, shape[skipped:], dtype, chunks[skipped:], memory, "blocks")
        self._is_mask, self._driver = is_mask, file.driver

    @cached_property
    def _file(self) -> Any:
        return open_dataset(self.path, self._driver)

    def extent(self, index: Shape) -> Extent | None:
        if self._is_mask:
            return None
        band, row, col = (0, *index)[-3:]
        start, size = (
            self._file.get_tag_item(f"BLOCK_{it}_{col}_{row}", "TIFF", band + 1)
            for it in ("OFFSET", "SIZE")
        )
        # GDAL also reads the four bytes before it, where a cloud-optimised file has its size.
        return (self.path, int(start) - 4, int(start) + int(size)) if start else None

    def read_box(self, box: Box) -> Array:
        bands, rows, cols = (range(1), *box)[-3:]
        window = (rows.start, rows.stop), (cols.start, cols.stop)
        out = np.empty((len(bands), len(rows), len(cols)), self.dtype)
        # Looking up the place, which is known by now, would be most of the cost of opening.
        with using_gdal(self.path, GDAL_CACHEMAX=self.cache, GDAL_GEOREF_SOURCES="PAM"):
            self.expect(box)
            read = self._file.read_masks if self._is_mask else self._file.read
            if len({*self._file.dtypes}) == 1:
                read([band + 1 for band in bands], out=out, window=window)
            else:
                out[:] = [read(band + 1, window=window) for band in bands]
        return out if len(box) > 2 else out[0]


def open_raster(
    path: str, hints: Hints, driver: str | None = None, stored: ArraySource | None = None
) -> ArraySource:
    """With `stored`, the values come from that, and only their meaning from GDAL."""
    check_local(path, set())
    with using_gdal(path), open_dataset(path, driver) as file:
        if not file.count:
            raise Error(f"{path} has no bands of its own, but {', '.join(file.subdatasets[:20])}")
        source = _with_gaps(stored or _Bands(path, file, hints.memory), file, hints)
        source.labels, source.place = _labels(file), _place(file)
        if file.driver == "GRIB":
            source.labels = grib.describe(path, file, source.labels)
        return source


def _with_gaps(stored: ArraySource, file: Any, hints: Hints) -> ArraySource:
    is_shared = len({*map(str, file.nodatavals)}) == 1
    markers = _markers(file.nodata, stored.dtype) if is_shared and file.nodata is not None else ()
    is_lerc = "LERC" in file.tags(ns="IMAGE_STRUCTURE").get("COMPRESSION", "")
    if is_lerc and stored.dtype.kind == "f" and not np.isnan(markers).any():
        markers += (math.nan,)  # which is what that codec's own mask becomes
    kinds = {flag.name for flags in file.mask_flag_enums for flag in flags}
    if kinds in ({"all_valid"}, {"nodata"}) and is_shared:
        return decoded(stored, Decoding(markers))
    mask = _Bands(stored.path, file, hints.memory, is_mask=True)
    if mask.shape != stored.shape:
        raise Error(f"{stored.path} has several pages and a mask; save each page on its own")
    if "alpha" in kinds and hints.may_be_unbroken:  # most photographs hide no pixel
        return Unbroken(stored, mask=mask)
    return Masked(stored, Decoding(markers), mask)


def _markers(nodata: float, dtype: DType) -> tuple[float, ...]:
    """A float's extreme is a common marker, and is often written with too few digits."""
    if dtype.kind != "f":
        # It comes as a float, which rounds the greatest integer of 64 bits up.
        is_greatest = dtype.kind != "b" and nodata == float(np.iinfo(dtype).max)
        return (np.iinfo(dtype).max if is_greatest else int(nodata) if nodata % 1 == 0 else nodata,)
    extreme = math.copysign(float(np.finfo(dtype).max), nodata)
    return (nodata, extreme) if 0 < abs(nodata - extreme) < abs(extreme) / 1e5 else (nodata,)


def _labels(file: Any) -> Labels:
    scaling = tuple(zip(file.scales, file.offsets, strict=True))
    return Labels(
        ("band", "y", "x")[file.count == 1 :],
        attributes={"units": file.units[0]} if len({*file.units}) == 1 and file.units[0] else {},
        bands=tuple(name or "" for name in file.descriptions) * any(file.descriptions),
        scaling=scaling if len({*scaling}) > 1 else tuple({*scaling} - {(1, 0)}),
        picture=_picture(file),
    )


def _picture(file: Any) -> Picture | None:
    colours = tuple(colour.name for colour in file.colorinterp)
    if colours == ("palette",):
        return Picture(palette=np.array([*file.colormap(1).values()], np.uint16)[:, :3].T * 257)
    return Picture(colours) if {"red", "alpha"} & {*colours} else None


def _place(file: Any) -> Placement | None:
    points, system = file.gcps
    if not file.transform.is_identity or file.crs:
        wkt = file.crs.to_wkt(version="WKT2_2019") if file.crs else None
        return Placement(np.reshape(file.transform[:6], (2, 3)), wkt)
    if not points:
        return None
    rows = np.array([(point.col, point.row, point.x, point.y, point.z or 0) for point in points])
    return Placement(None, system.to_wkt(version="WKT2_2019") if system else None, rows)
