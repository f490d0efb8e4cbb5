"""Jobs in which one key has far more values than fit in memory."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

import mpimr as mr


def one_key(row: np.ndarray, col: np.ndarray, value: np.ndarray) -> Iterator[tuple]:
    yield 0, value


def total(key: int, values: Iterator[float]) -> Iterator[tuple]:
    yield key, sum(values)


streamed = mr.job(input=mr.cells(), batch=True, reduce=total, stream_values=True)(one_key)
streamed_in_order = mr.job(
    input=mr.cells(), batch=True, reduce=total, stream_values=True, sort_values=True
)(one_key)
compiled_sum = mr.job(input=mr.cells(), batch=True, reduce=mr.sum)(one_key)
median = mr.job(input=mr.cells(), batch=True, reduce=mr.median)(one_key)


@mr.job(input=mr.cells(), batch=True, reduce=mr.join())
def join(row: np.ndarray, col: np.ndarray, value: np.ndarray) -> Iterator[tuple]:
    yield np.where(col % 2, row, 0), value  # key 0 has half of the rows


@join.also(input=mr.cells(), batch=True)
def first_column(row: np.ndarray, col: np.ndarray, value: np.ndarray) -> Iterator[tuple]:
    yield row[col == 0], value[col == 0]


@mr.job(batch=True, reduce=mr.sum)
def differences(key: np.ndarray, left: np.ndarray, right: np.ndarray) -> Iterator[tuple]:
    yield key, left - right


@mr.steps
def skewed_join(array: str, *, output: Path) -> None:
    mr.run(differences, mr.run(join, array, array), output=output)
