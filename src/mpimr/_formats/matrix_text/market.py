"""The header of a Matrix Market file. Its entries are cells, or dense text of one column."""

import re

from mpimr._base.classes import quick_dataclass
from mpimr._base.errors import Error
from mpimr._base.types import Pair
from mpimr._base.units import show_shape
from mpimr._ext.parse import MAX_SIDE
from mpimr._text.head import Row

_WORDS = re.compile(
    r"matrixmarket matrix (coordinate|array) (real|double|(?:unsigned-)?integer|pattern|complex)"
    r" (general|symmetric|skew-symmetric|hermitian)"
)


@quick_dataclass
class Market:
    array: bool  # every value, column by column, with no indices
    field: str
    symmetry: str
    shape: Pair
    entries: int

    @property
    def mirror(self) -> int:
        """The factor from a cell to its mirror image across the diagonal, or 0 if there is none."""
        return {"general": 0, "skew-symmetric": -1}.get(self.symmetry, 1)


def read_market(path: str, lines: list[Row]) -> tuple[Market, Row]:
    """Also returns the last line of the header."""

    def fault(row: Row, text: str) -> Error:
        return Error(f"{path}:{row.line}: {text}: {row.text[:100]!r}")

    banner = lines[0]
    match = _WORDS.fullmatch(" ".join(banner.text[:200].lower().lstrip(" \t%").split()))
    if not match or match.groups()[:2] == ("array", "pattern"):
        raise fault(banner, "not the banner of a Matrix Market matrix")
    array, field, symmetry = match[1] == "array", match[2], match[3]
    if field == "complex":
        raise fault(banner, "complex values cannot be read; save each part as a real matrix")

    line = next((line for line in lines if not line.marked), banner)
    words = line.text[:200].split()
    if len(words) != 3 - array or not all(word.isdecimal() for word in words):
        raise fault(line, "expected the numbers of rows, columns" + ("" if array else ", entries"))
    rows, cols, *declared = map(int, words)
    if not 0 < min(rows, cols) <= max(rows, cols) <= MAX_SIDE:
        raise fault(line, f"a side is from 1 to {MAX_SIDE}")
    if symmetry != "general" and rows != cols:
        raise fault(line, f"a {symmetry} matrix is square, not {show_shape((rows, cols))}")
    triangle = rows * (rows + (-1 if symmetry == "skew-symmetric" else 1)) // 2
    entries = declared[0] if declared else rows * cols if symmetry == "general" else triangle
    if array and entries > MAX_SIDE:
        raise fault(line, f"the array form has at most {MAX_SIDE} entries")
    return Market(array, field, symmetry, (rows, cols), entries), line
