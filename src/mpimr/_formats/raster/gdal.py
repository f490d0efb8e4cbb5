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
from mpimr._base.urls import is_url, real_path, refuse_url
from mpimr._formats.format import reading
from mpimr._storage.access import existing, is_here, located, open_input, original
from mpimr._storage.listing import sidecars_of_raster
from mpimr._storage.stamps import Stamp

_SETTINGS = {
    "CPL_VSIL_CURL_ALLOWED_FILENAME": "none",
    "GDAL_VRT_ENABLE_PYTHON": "NO",
    "GDAL_DISABLE_READDIR_ON_OPEN": "YES",  # it then looks for each sidecar, and lists no folder
    "GRIB_NORMALIZE_UNITS": "NO",  # keeps kelvins from becoming degrees Celsius
}
_NAMING = "filename", "dataset", "path"  # the ends of the words that name a file in a .vrt
MOST_NESTING = 16
# Errors in the reads that GDAL asked for. GDAL would swallow them, so they are raised afterwards.
_faults: list[BaseException] = []


def is_vrt(path: str) -> bool:
    with open_input(path) as file:
        return b"<VRTDataset" in (file.read(1024) or b"")  # which is GDAL's own test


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
    if (real := real_path(path)) in seen:
        return
    others = existing([f"{path}.msk", f"{path}.ovr"])
    if is_vrt(path):
        refuse_url(path, f"{path} is a .vrt, which")
        others += named_in(path)
    else:
        with open_input(path) as file:
            if re.match(rb'(\xef\xbb\xbf)?\s*(<[?!\w]|\{\s*")[^\0]*\Z', file.read(1024) or b""):
                raise Error(f"{path} describes where a raster is; only a .vrt is followed")
    for other in others:
        check_local(other, seen, depth + 1)
    seen.add(real)


@contextmanager
def using_gdal(path: str, **settings: Any) -> Iterator[Any]:
    import rasterio

    try:
        with (
            reading(path, "a raster"),
            rasterio.Env(**_SETTINGS, **settings),
            warnings.catch_warnings(action="ignore"),  # of rasters that have no place on a map
        ):
            yield rasterio
    finally:
        if _faults:
            raise _faults.pop()


def open_dataset(path: str, driver: str | None = None) -> Any:
    """Call it inside `using_gdal`."""
    import rasterio.abc

    if is_here(path) and not is_url(path):
        return rasterio.open(Path(located(path)).absolute(), driver=driver)  # never taken for a URL
    rasterio.abc.FileContainer.register(_Opener)
    name = f"object/{os.path.basename(path)}" if is_url(path) else path
    return rasterio.open(name, driver=driver, opener=_Opener(path))


class _Opener:
    """Rank 0's files, or objects, as rasterio asks for them. So sidecars travel with a raster."""

    def __init__(self, path: str) -> None:
        self._objects = None  # by name. GDAL gets these and no others
        if is_url(path):
            found = [path, *sidecars_of_raster(path)]
            self._objects = {f"object/{os.path.basename(url)}": url for url in found}

    def _path(self, name: str) -> str:
        return name if self._objects is None else self._objects.get(name, "")

    def _stamp(self, name: str) -> Stamp | None:
        return original(path) if (path := self._path(name)) else None

    def open(self, name: str, mode: str = "rb", **settings: Any) -> BufferedReader:
        if not self.isfile(name):
            raise FileNotFoundError(name)
        return _Stream(open_input(self._path(name)))

    def isfile(self, name: str) -> bool:
        return bool((found := self._stamp(name)) and found.kind == stat.S_IFREG)

    def isdir(self, name: str) -> bool:
        return bool((found := self._stamp(name)) and found.kind == stat.S_IFDIR)

    def ls(self, name: str) -> list[str]:
        return []

    def mtime(self, name: str) -> int:
        return 0

    def size(self, name: str) -> int:
        return found.size if (found := self._stamp(name)) else 0


class _Stream(BufferedReader):
    def read(self, size: int | None = -1) -> bytes:
        try:
            return b"" if _faults else super().read(size)
        except BaseException as error:
            _faults.append(error)
            return b""
