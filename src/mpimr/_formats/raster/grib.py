"""GRIB, in which each band is a message with its own variable, level, time and grid."""

import mmap
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from mpimr._arrays.labels import Coordinate, Labels
from mpimr._base.errors import Error
from mpimr._storage.copies import local_path

_TIME = {"standard_name": "time", "units": "seconds since 1970-01-01", "calendar": "standard"}


def describe(path: str, file: Any, labels: Labels) -> Labels:
    """One variable on one level is a series in time. Anything else stays bands, with names."""
    with (
        open(local_path(path), "rb") as stream,
        mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as data,
    ):
        if len({*_grids(data)}) > 1:  # GDAL would give them all the first one's
            raise Error(f"{path} has messages on different grids; save each grid on its own")
    tags = [file.tags(band) for band in file.indexes]
    names, levels, units, titles, moments = (
        [each.get(f"GRIB_{key}", "") for each in tags]
        for key in ("ELEMENT", "SHORT_NAME", "UNIT", "COMMENT", "VALID_TIME")
    )
    bands = tuple(map("{} {}".format, names, levels))
    labels = replace(labels, bands=bands)
    if len({*zip(names, units, strict=True)}) == 1:
        attributes = {"units": units[0].strip("[]"), "long_name": titles[0].partition(" [")[0]}
        labels = replace(labels, name=names[0] or labels.name, attributes=attributes)
    if not all(moments):
        return labels
    times = np.array([int(moment.split()[0]) for moment in moments])
    axes: tuple[str, ...] = ("band",)
    if len({*times}) == 1:
        axes, times = (), times[0]
    elif len({*bands}) == 1:
        axes, labels = ("time",), replace(labels, axes=("time", "y", "x"), bands=())
    time = Coordinate("time", axes, partial(np.asarray, times), _TIME)
    return replace(labels, coordinates={"time": time})


def _grids(data: mmap.mmap) -> Iterator[bytes]:
    """The section of each message that defines its grid. GDAL does not show them."""

    def number(at: int, size: int) -> int:
        return int.from_bytes(data[at : at + size], "big")

    start = data.find(b"GRIB", 0)
    while start >= 0:
        if number(start + 7, 1) == 1:
            stop, at = start + number(start + 4, 3), start + 8 + number(start + 8, 3)
            if number(start + 15, 1) & 0x80:  # it has a grid. What follows that lists the levels
                yield data[at + 5 : at + min(number(at, 3), 32)]
        else:
            stop, at = start + number(start + 8, 8), start + 16
            while at + 5 < min(stop, len(data)) and (size := number(at, 4)):
                if number(at + 4, 1) == 3:
                    yield data[at + 12 : at + size]
                at += size
        start = data.find(b"GRIB", min(max(stop, start + 4), len(data)))
