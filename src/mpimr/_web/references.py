"""Finds the other files that HDF5's library or GDAL would open when it reads a file."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import h5py

from mpimr._base.errors import Error
from mpimr._formats.hdf5.files import open_file
from mpimr._formats.raster import gdal
from mpimr._storage.listing import sidecar_names


def referenced_files(path: Path, allowed: Callable[[Path], bool]) -> list[Path]:
    """The targets of external links, external storage and virtual datasets.

    Raises ValueError unless each is `allowed`, and is certain to be the file that the library
    takes: when its first choice fails, it goes on to search other folders.
    """
    if not h5py.is_hdf5(path):
        return _of_raster(path, allowed)
    try:
        with open_file(str(path)) as file:
            references = set(_references(file))
    except (OSError, RuntimeError, KeyError, TypeError, ValueError):
        raise ValueError("cannot be read as HDF5") from None

    targets = []
    for kind, name in sorted(references):
        target, stored = path.parent / name, kind == "external storage"
        if not allowed(target):
            raise ValueError(f"has {kind} that leads outside the data folder")
        # Raw storage is sought from the working directory, and % makes a name a pattern.
        ambiguous = "%" in name or (not os.path.isabs(name) and (stored or path.is_symlink()))
        if ambiguous or not os.path.isfile(target) or not (stored or h5py.is_hdf5(target)):
            raise ValueError(
                f"has {kind} whose file cannot be told for certain; "
                "give it the full path of a file in the data folder"
            )
        targets.append(target.parent.resolve() / target.name)
    return targets


def _of_raster(path: Path, allowed: Callable[[Path], bool]) -> list[Path]:
    """The files that a .vrt names, and those that GDAL looks for beside any raster."""
    try:
        names = [*gdal.named_in(str(path))] if gdal.is_vrt(str(path)) else []
    except Error:
        raise ValueError("refers to something that is not a file in the data folder") from None
    names += filter(os.path.exists, sidecar_names(str(path), is_raster=True))
    targets = [Path(name).absolute() for name in names]
    if not all(map(allowed, targets)):
        raise ValueError("refers to something that is not a file in the data folder")
    return [target.parent.resolve() / target.name for target in targets]


def _references(file: Any) -> Iterator[tuple[str, str]]:
    """Yields (kind, file name). It uses h5py's low-level API, which follows no reference."""
    links: list[tuple[bytes, int]] = []
    file.id.links.visit(lambda name, info: links.append((name, info.type)), info=True)
    for name, kind in links:
        if kind == h5py.h5l.TYPE_EXTERNAL:
            yield "an external link", os.fsdecode(file.id.links.get_val(name)[0])
        elif kind == h5py.h5l.TYPE_HARD:
            item = h5py.h5o.open(file.id, name)
            if isinstance(item, h5py.h5d.DatasetID):
                yield from _storage(item.get_create_plist())


def _storage(settings: Any) -> Iterator[tuple[str, str]]:
    for i in range(settings.get_external_count()):
        yield "external storage", os.fsdecode(settings.get_external(i)[0])
    if settings.get_layout() == h5py.h5d.VIRTUAL:
        for i in range(settings.get_virtual_count()):
            if (name := settings.get_virtual_filename(i)) != ".":  # which means the same file
                yield "a virtual dataset", name
