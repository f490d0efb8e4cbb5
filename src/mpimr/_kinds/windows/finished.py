"""Windows that a mapper has already computed, as records for the tiles that own them."""

import struct
from collections.abc import Iterator

import numpy as np

from mpimr._base.boxes import overlap, within
from mpimr._base.classes import quick_dataclass
from mpimr._base.types import Array
from mpimr._kinds.windows.tiling import Tiling

TILE_KEY = struct.Struct(">II")
FINISHED_TAG = 255  # a record's first byte; no record of plain cells starts with it
_HEADER = struct.Struct("<B3s9q")

Rectangle = tuple[range, range]


@quick_dataclass
class Finished:
    windows: Rectangle
    values: Array
    consumed: Rectangle  # the cells that only these windows cover, which are not shuffled

    def records(self, tiling: Tiling) -> Iterator[tuple[bytes, bytes]]:
        sides = [
            [
                (tile, overlap(windows, side.windows(tile)), overlap(consumed, side.home(tile)))
                for tile in range(
                    side.owner(windows.start), (side.axis.span(windows)[-1] >> side.bits) + 1
                )
            ]
            for side, windows, consumed in zip(
                (tiling.down, tiling.across), self.windows, self.consumed, strict=True
            )
        ]
        for down, rows, cell_rows in sides[0]:
            for across, cols, cell_cols in sides[1]:
                values = self.values[
                    :, within(rows, self.windows[0]), within(cols, self.windows[1])
                ]
                ends = [
                    end for r in (rows, cols, cell_rows, cell_cols) for end in (r.start, r.stop)
                ]
                header = _HEADER.pack(FINISHED_TAG, values.dtype.str.encode(), len(values), *ends)
                yield TILE_KEY.pack(down, across), header + values.tobytes()

    @classmethod
    def decode(cls, record: bytes) -> "Finished":
        _, dtype, channels, *ends = _HEADER.unpack_from(record)
        rows, cols, cell_rows, cell_cols = map(range, ends[::2], ends[1::2])
        values = np.frombuffer(record, dtype.decode(), offset=_HEADER.size)
        return cls(
            (rows, cols), values.reshape(channels, len(rows), len(cols)), (cell_rows, cell_cols)
        )


def narrowest(values: Array) -> Array:
    """Casts integers to the smallest dtype that holds them. Other values are unchanged."""
    if values.dtype.kind not in "iu":
        return values
    least, most = int(values.min()), int(values.max())
    return values.astype(
        np.min_scalar_type(min(least, -most - 1) if least < 0 else most), copy=False
    )


def remaining(windows: Rectangle, done: list[Rectangle]) -> Iterator[Rectangle]:
    """Yields rectangles that cover the part of `windows` that is not in `done`."""
    rows, cols = windows
    edges = sorted({rows.start, rows.stop, *(end for r, _ in done for end in (r.start, r.stop))})
    gaps: dict[range, int] = {}  # the gaps in the previous strip, and the row where each began
    for top in edges:
        left, here = cols.start, []
        spans = sorted((c.start, c.stop) for r, c in done if top in r)
        for start, stop in [*spans, (cols.stop, cols.stop)] if top < rows.stop else []:
            if start > left:
                here.append(range(left, start))
            left = stop
        yield from ((range(began, top), gap) for gap, began in gaps.items() if gap not in here)
        gaps = {gap: gaps.get(gap, top) for gap in here}
