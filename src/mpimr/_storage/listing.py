"""Which of the files that a user named are those of a matrix, and in what order."""

import os
import re
from collections.abc import Sequence
from functools import partial

from mpimr._base.errors import Error
from mpimr._base.urls import is_url, is_web, revealed
from mpimr._storage.access import existing

# What GDAL looks for beside a raster: after its whole name, and in place of its suffix.
_ADDED = ".aux.xml", ".msk", ".ovr", ".aux", ".idx", ".hdr", ".msk.aux.xml", ".ovr.aux.xml"
_INSTEAD = ".prj", ".wld", ".hdr", ".aux", ".rrd", ".tab", ".clr", ".stx"
# A sign counts after _ or =, as in y_-2, and a point unless more follow, as they do in a date.
_NUMBER = r"((?:(?<=[_=])-)?(?:(?<![\d.])\d+\.\d+(?!\.?\d)|\d+))"
_WHOLE = r"((?:(?<=[_=])-)?\d+)"
_RASTERS: tuple[str, ...] = ".tif", ".tiff", ".png", ".jpg", ".jpeg", ".jp2", ".gif", ".bmp"
_RASTERS += (
    ".asc",
    ".img",
    ".vrt",
    ".grb",
    ".grb2",
    ".grib",
    ".grib2",
    ".bil",
    ".bsq",
    ".bip",
    ".flt",
)


def sidecar_names(path: str, is_raster: bool = False) -> list[str]:
    """The names that a file's sidecars may have, if it is known as a raster, or named as one."""
    if not (is_raster or path.lower().endswith(_RASTERS)):
        return []
    stem, suffix = os.path.splitext(path)
    instead = *_INSTEAD, suffix + "w", suffix[:2] + suffix[-1:] + "w"  # world files, as .tfw
    names = [path + added for added in _ADDED]
    return names + [stem + case for each in instead for case in (each.lower(), each.upper())]


def sidecars_of_raster(path: str) -> list[str]:
    """Those that exist. A signed URL may hide one, such as a mask, that would change the result."""
    found = existing(names := sidecar_names(path, True))
    if is_web(path) and "?" in revealed(path):
        from mpimr._storage.remote.listings import refusals

        if refusals.intersection(names):
            raise Error(
                f"the signature of {path} does not cover any mask or other sidecar beside it; "
                "name it by its store's own URL, such as s3://, or download it with its sidecars"
            )
    return found


def sidecars_of(paths: Sequence[str]) -> list[str]:
    """Those that exist. A folder is listed once, which is quicker than a look for each name."""
    names = [name for path in paths for name in sidecar_names(path)]
    if len(paths) < 10 or any(map(is_url, paths)):
        return existing(names)
    listed = {folder: {*os.listdir(folder or ".")} for folder in {*map(os.path.dirname, names)}}
    return [name for name in names if os.path.basename(name) in listed[os.path.dirname(name)]]


def matrix_files(paths: Sequence[str]) -> list[str]:
    """Without sidecars. Names in the order of the alphabet, as a glob's are, go by their numbers.

    Any other order is one that the user chose.
    """
    if len(paths) < 2:
        return [*paths]
    sidecars = {name for path in paths for name in sidecar_names(path)}
    files = [path for path in paths if path not in sidecars]
    is_listed = any(files == sorted(files, key=key) for key in (str, _as_walked, _as_a_shell))
    if not is_listed or not _differ_in_numbers(files):
        return files
    number = _WHOLE if _point_separates_integers(files) else _NUMBER
    return sorted(files, key=partial(_by_numbers, number))


def _as_walked(path: str) -> list[str]:
    return path.split(os.sep)


def _as_a_shell(path: str) -> str:
    return re.sub(r"[\W_]", "", path).casefold()


def _by_numbers(number: str, path: str) -> list[str | float]:
    parts = re.split(number, path)  # text and numbers, in turn
    return [
        (float if "." in part else int)(part) if n % 2 else part for n, part in enumerate(parts)
    ]


def _point_separates_integers(paths: Sequence[str]) -> bool:
    """Whether a point parts two integers, as in 2020.9 and 2020.10, and is no decimal mark."""
    for numbers in zip(*(re.findall(_NUMBER, path) for path in paths), strict=False):
        after = {number.partition(".")[2] for number in numbers}
        are_months = all(re.fullmatch(r"\d{4}\.([1-9]|1[0-2])", number) for number in numbers)
        if any(len(it) == 1 for it in after) and ("10" in after or are_months):
            return True
    return False


def _differ_in_numbers(paths: Sequence[str]) -> bool:
    return len({re.sub(_NUMBER, "0", path) for path in paths}) < len(paths)
