"""Thrift's compact protocol, in which Parquet writes its footer and the headers of its pages.

A struct is a dict from the numbers of its fields, as parquet.thrift gives them, to their values.
"""

from typing import Any

Struct = dict[int, Any]


class I64(int):
    """A plain `int` is written as an i32."""


_TRUE, _FALSE = 1, 2
_TYPES = {int: 5, I64: 6, bytes: 8, list: 9, dict: 12}


def varint(number: int) -> bytes:
    out = bytearray()
    while number >= 128:
        out.append(number & 127 | 128)
        number >>= 7
    out.append(number)
    return bytes(out)


def encode(value: Any) -> bytes:
    """A field that is None is left out. Fields must be in order, and at most 15 apart."""
    if isinstance(value, int):
        return varint(value << 1 ^ value >> 63)
    if isinstance(value, bytes):
        return varint(len(value)) + value
    if isinstance(value, list):
        head = bytes([min(len(value), 15) << 4 | _TYPES[type(value[0]) if value else dict]])
        return head + varint(len(value)) * (len(value) >= 15) + b"".join(map(encode, value))
    out, last = bytearray(), 0
    for number, field in value.items():
        if isinstance(field, bool):
            out.append(number - last << 4 | (_TRUE if field else _FALSE))
        elif field is not None:
            out.append(number - last << 4 | _TYPES[type(field)])
            out += encode(field)
        last = last if field is None else number
    return bytes(out) + b"\0"
