"""Padding that repeats an array's own cells, as PyTorch's modes do."""

import numpy as np

from mpimr._arrays.source import ArraySource
from mpimr._base.types import Array, Box

# For indices on either side of an axis of n cells, the cells that they stand for.
FOLDS = {
    "replicate": lambda i, n: np.clip(i, 0, n - 1),
    "circular": lambda i, n: i % n,
    "reflect": lambda i, n: n - 1 - abs(i % max(2 * n - 2, 1) - (n - 1)),
}


def read_padded(source: ArraySource, box: Box, mode: str | None) -> Array:
    """A box that may reach past the array's edges. Each cell that it needs is read once."""
    sides = zip(box, source.shape, strict=True)
    if all(side.start >= 0 and side.stop <= length for side, length in sides):
        return source.read_box(box)
    assert mode
    wanted = [
        FOLDS[mode](np.arange(r.start, r.stop), n) for r, n in zip(box, source.shape, strict=True)
    ]
    needed = [*map(np.unique, wanted)]

    def read(first: Box) -> Array:
        """The needed cells that have these ranges along the first axes."""
        if len(first) == len(box):
            return source.read_box(first)
        indices = needed[len(first)]
        runs = np.split(indices, np.flatnonzero(np.diff(indices) > 1) + 1)
        parts = [read((*first, range(run[0], run[-1] + 1))) for run in runs]
        return np.concatenate(parts, len(first)) if len(parts) > 1 else parts[0]

    values = read(())
    for axis, (ours, held) in enumerate(zip(wanted, needed, strict=True)):
        if not np.array_equal(ours, held):
            values = values.take(held.searchsorted(ours), axis)
    return values
