"""Hadoop's codecs, for the parts of a result."""

import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple, Protocol

from mpimr._base.units import KIB

_BLOCK = 128 * KIB  # Hadoop reads Snappy and LZ4 blocks into a buffer of twice this size


class Compressor(Protocol):
    def compress(self, data: bytes, /) -> bytes: ...

    def flush(self) -> bytes: ...


class Codec(NamedTuple):
    suffix: str
    start: Callable[[], Compressor]


class _Blocks:
    """Compresses each block on its own. If `framed`, its size before and after comes first."""

    def __init__(self, name: str, framed: bool) -> None:
        import pyarrow as pa

        self._codec, self._framed, self._held = pa.Codec(name), framed, bytearray()

    def compress(self, data: bytes, /) -> bytes:
        self._held += data
        return b"".join(self.flush() for _ in range((len(self._held) - 1) // _BLOCK))

    def flush(self) -> bytes:
        block = bytes(self._held[:_BLOCK])
        del self._held[:_BLOCK]
        packed = self._codec.compress(block, asbytes=True)
        if not self._framed:
            return packed
        return struct.pack(">II", len(block), len(packed)) + packed if block else bytes(4)


def _zlib(window_bits: int) -> Compressor:
    import zlib

    return zlib.compressobj(wbits=window_bits)


def _bzip2() -> Compressor:
    import bz2

    return bz2.BZ2Compressor()


CODECS = {
    "DefaultCodec": Codec(".deflate", partial(_zlib, 15)),
    "DeflateCodec": Codec(".deflate", partial(_zlib, 15)),
    "GzipCodec": Codec(".gz", partial(_zlib, 31)),
    "BZip2Codec": Codec(".bz2", _bzip2),
    "ZStandardCodec": Codec(".zst", partial(_Blocks, "zstd", framed=False)),
    "SnappyCodec": Codec(".snappy", partial(_Blocks, "snappy", framed=True)),
    "Lz4Codec": Codec(".lz4", partial(_Blocks, "lz4_raw", framed=True)),
}


def find_codec(name: str) -> Codec:
    if not (codec := CODECS.get(name.strip().rpartition(".")[2])):
        raise ValueError(f"one of {', '.join(CODECS)}")
    return codec


@contextmanager
def compressing(
    write: Callable[[bytes], None], codec: Codec | None
) -> Iterator[Callable[[bytes], None]]:
    """Yields a function that writes through the codec, if there is one."""
    if not codec:
        yield write
        return
    compressor = codec.start()
    yield lambda data: write(compressor.compress(data))
    write(compressor.flush())
