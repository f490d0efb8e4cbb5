"""Inputs from plain arithmetic, since NumPy's random streams may change."""

import math

import numpy as np


def noise(shape, below, seed=0):
    bits = np.arange(1, math.prod(shape) + 1, dtype=np.uint64) + np.uint64(seed << 32)
    for _ in range(2):
        bits *= np.uint64(0x9E3779B97F4A7C15)
        bits ^= bits >> np.uint64(29)
    return (bits % np.uint64(below)).astype(np.int64).reshape(shape)


def shuffled(items):
    return [items[i] for i in np.argsort(noise((len(items),), 1 << 60), kind="stable")]


def rows(table):
    """The rows of a dict of columns, as tuples."""
    return [*zip(*(column.tolist() for column in table.values()), strict=True)]


def listed(matrix):
    """A matrix's cells that are not 0, as (row, col, value)."""
    return [(r, c, matrix[r, c].item()) for r, c in np.argwhere(matrix).tolist()]
