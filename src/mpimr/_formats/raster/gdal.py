"""Opens files with GDAL, which may reach no address, and on any host sees rank 0's files."""

import os
import re
import stat
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedReader
from pathlib import Path
from typing import Any

from mpimr._base.errors import Error
from mpimr._formats.format import reading
from mpimr._storage.access import is_file, is_here, located, open_input, original

_SETTINGS = {
    "CPL_VSIL_CURL_ALLOWED_FILENAME": "none",
    "GDAL_VRT_ENABLE_PYTHON": "NO",
    "GDAL_DISABLE_READDIR_ON_OPEN": "YES",  # it then looks for each sidecar, and lists no folder
    "GRIB_NORMALIZE_UNITS": "NO",  # keeps kelvins from becoming degrees Celsius
}
_NAMING = "filename", "dataset", "path"  # the ends of the words that name a file in a .vrt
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


def check_local(path: str, seen: set[str], depth: int = 0) -> None:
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
        check_local(other, seen, depth + 1)
    seen.add(real)


@contextmanager
def using_gdal(path: str, **settings: Any) -> Iterator[Any]:
    import rasterio

    # Its warnings are of rasters that have no place on a map.
    with (
        reading(path, "a raster"),
        rasterio.Env(**_SETTINGS, **settings),
        warnings.catch_warnings(action="ignore"),
    ):
        yield rasterio


def open_dataset(path: str, driver: str | None = None) -> Any:
    """Call it inside `using_gdal`."""
    import rasterio.abc

    if is_here(path):
        return rasterio.open(Path(located(path)).absolute(), driver=driver)  # never taken for a URL
    rasterio.abc.FileContainer.register(_FirstHost)
    return rasterio.open(path, driver=driver, opener=_FirstHost())


class _FirstHost:
    """Rank 0's files, as rasterio asks for them. So a raster's sidecars travel with it."""

    def open(self, path: str, mode: str = "rb", **settings: Any) -> BufferedReader:
        return BufferedReader(open_input(path))

    def isfile(self, path: str) -> bool:
        return is_file(path)

    def isdir(self, path: str) -> bool:
        return bool((found := original(path)) and found.kind == stat.S_IFDIR)

    def ls(self, path: str) -> list[str]:
        return []

    def mtime(self, path: str) -> int:
        return 0

    def size(self, path: str) -> int:
        return found.size if (found := original(path)) else 0
