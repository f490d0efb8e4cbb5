"""Sizes and shapes, as people type and read them."""

import operator
import re
from collections.abc import Sequence
from typing import Any

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30


def parse_size(value: Any) -> int:
    """Bytes, from a number or from text such as 512M or 1.5GiB."""
    match = re.fullmatch(r"(\d+\.?\d*) ?(?:([KMGT])I?)?B?", str(value).strip().upper())
    size = match and int(float(match[1]) * 1024 ** " KMGT".index(match[2] or " "))
    if not size:
        raise ValueError("a size such as 4096, 64K, 512M or 2G")
    return size


def parse_pair(value: Any) -> tuple[int, int]:
    """Rows and columns, from 5, "5x3" or (5, 3)."""
    try:
        if isinstance(value, str):
            sides = [int(side) for side in re.split("[xX\u00d7,]", value)]
        else:
            sides = [*map(operator.index, value if isinstance(value, Sequence) else [value])]
        rows, cols = sides * 2 if len(sides) == 1 else sides
    except (TypeError, ValueError):
        raise ValueError("a whole number, or ROWSxCOLS such as 5x3") from None
    return rows, cols


def show_size(size: float) -> str:
    power = min(max(int(size).bit_length() - 1, 0) // 10, 6)
    return f"{size / 1024**power:.1f} {' KMGTPE'[power]}iB" if power else f"{size:.0f} B"


def show_shape(shape: Sequence[int]) -> str:
    return "x".join(map(str, shape))


def show_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def clamp(value: int, least: int, most: int) -> int:
    return max(least, min(value, most))
