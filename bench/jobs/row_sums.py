"""The sum of each row, a batch of cells at a time."""

from collections.abc import Iterator

import numpy as np

import mpimr as mr


@mr.job(input=mr.cells(), reduce=mr.sum, batch=True)
def row_sums(row: np.ndarray, col: np.ndarray, value: np.ndarray) -> Iterator[tuple]:
    yield row, value
