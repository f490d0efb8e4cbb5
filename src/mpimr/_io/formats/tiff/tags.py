"""The tags of a GeoTIFF: its place, its marker of no data, and its bands' names and scales."""

import io
import math
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from mpimr._io.form import Form
from mpimr._io.grids import placement_of
from mpimr._io.labels import Labels
from mpimr._io.placement import TAG_TYPES, Placement

METADATA, NODATA = 42112, 42113


def read_markers(page: Any) -> list[float]:
    """The stored values that mean no data."""
    if (text := page.tags.valueof(NODATA, "").strip()) == "":
        return []
    return with_extreme(int(text) if text.lstrip("-").isdecimal() else float(text), page.dtype)


def with_extreme(marker: float, dtype: Any) -> list[float]:
    """The type's extreme is a common marker, and is often written with too few digits."""
    extreme = math.copysign(np.finfo(dtype).max, marker) if dtype.kind == "f" else marker
    return [marker, extreme] if 0 < abs(marker - extreme) < abs(extreme) / 1e5 else [marker]


def read_labels(page: Any, shape: tuple[int, ...]) -> Labels:
    items: dict[tuple[Any, Any], str] = {}
    if text := page.tags.valueof(METADATA):
        from html import unescape  # GDAL escapes text twice
        from xml.etree import ElementTree

        with suppress(ElementTree.ParseError):  # as GDAL passes over it
            found = ElementTree.fromstring(text)
            items = {(it.get("role"), it.get("sample")): unescape(it.text or "") for it in found}
    bands = [*map(str, range(math.prod(shape[:-2]) if items else 0))]
    scaling = [
        (float(items.get(("scale", n), 1)), float(items.get(("offset", n), 0))) for n in bands
    ]
    return Labels.of_raster(len(shape), [items.get(("description", n), "") for n in bands], scaling)


def read_place(page: Any) -> Placement | None:
    tags = tuple((code, page.tags[code].value) for code in TAG_TYPES if code in page.tags)
    return Placement(tags) if tags else None


def place_in(tiff: bytes) -> Placement | None:
    import tifffile

    return read_place(tifffile.TiffFile(io.BytesIO(tiff)).pages[0])


def tags_for(form: Form) -> list[tuple[int, str, int, Any, bool]]:
    """As tifffile takes them."""
    place = form.place or (form.labels and placement_of(form.labels))
    tags = [*(place.tags if place else ())]
    if form.fill is not None:
        tags.append((NODATA, str(form.dtype.type(form.fill))))
    if form.labels and (items := "".join(_items(form.labels, math.prod(form.shape[:-2])))):
        tags.append((METADATA, f"<GDALMetadata>{items}</GDALMetadata>"))
    return [
        (code, TAG_TYPES.get(code, "s"), np.size(v), v.encode() if isinstance(v, str) else v, True)
        for code, v in tags
    ]


def _items(labels: Labels, bands: int) -> Iterator[str]:
    from html import escape

    scaling = labels.scaling * bands if len(labels.scaling) == 1 else labels.scaling
    roles = zip(("scale", "offset"), zip(*scaling, strict=True), strict=False)
    for role, values in (*roles, ("description", labels.bands)):
        for band, value in enumerate(values):
            text = escape(escape(str(value), quote=False))
            yield f'<Item name="{role.upper()}" sample="{band}" role="{role}">{text}</Item>'
