"""Writes PNG images with a palette."""

import struct
import zlib

import numpy as np

from mpimr._base.types import Array


def encode(pixels: Array, palette: Array) -> bytes:
    """`pixels` are bytes that index `palette`, whose rows are red, green, blue and opacity."""
    height, width = pixels.shape
    lines = np.zeros((height, 1 + width), np.uint8)  # each begins with its filter: none
    lines[:, 1:] = pixels
    colours = palette.astype(np.uint8)
    chunks = [
        b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 3, 0, 0, 0),
        b"PLTE" + colours[:, :3].tobytes(),
        b"tRNS" + colours[:, 3].tobytes(),
        b"IDAT" + zlib.compress(lines.data, 3),
        b"IEND",
    ]
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
        for chunk in chunks
    )
