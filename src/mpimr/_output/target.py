"""What the name of an output asks for: a format, a codec, and a file or a folder of parts."""

import os
from collections.abc import Callable
from typing import Any, NamedTuple

from mpimr._base.types import Array


def _gzip(data: Array) -> Any:
    from isal import isal_zlib

    return isal_zlib.compress(data.data, 2, wbits=31)


def _zstd(data: Array) -> Any:
    import pyarrow as pa

    return pa.Codec("zstd", 3).compress(data.data)


class Codec(NamedTuple):
    """Streams of it can be joined end to end, so each rank compresses its own pieces."""

    name: str
    compress: Callable[[Array], Any]


CODECS = {".gz": Codec("gzip", _gzip), ".zst": Codec("zstd", _zstd)}


class OutputName(NamedTuple):
    path: str  # of the file, or of the folder
    suffix: str  # such as ".csv", which picks the format
    packing: str  # a key of CODECS, or ""
    has_parts: bool

    @classmethod
    def of(cls, name: str) -> "OutputName":
        """From a name such as `a.h5`, `a.csv.gz` or `DIR/*.parquet`."""
        folder, file = os.path.split(name.rstrip(os.sep))
        packing = next((end for end in CODECS if file.lower().endswith(end)), "")
        stem, suffix = os.path.splitext(file.lower().removesuffix(packing))
        return cls((folder or ".") if stem == "*" else name, suffix, packing, stem == "*")

    @property
    def codec(self) -> Codec | None:
        return CODECS.get(self.packing)
