"""Jobs whose results have awkward shapes."""

from collections.abc import Iterator

import numpy as np

import mpimr as mr

SALES = mr.table(customer=int, amount=float)


@mr.job(input=SALES, batch=True, reduce=mr.sum, top=1_000_000)
def long_top(customer: np.ndarray, amount: np.ndarray) -> Iterator[tuple]:
    yield customer, amount


@mr.job(input=SALES)
def large_arrays(customer: int, amount: float) -> Iterator[tuple]:
    yield customer, amount * np.arange(1 << 17)  # 1 MiB


@mr.job(input=SALES, batch=True, columns=["customer", "amount"])
def by_customer(customer: np.ndarray, amount: np.ndarray) -> Iterator[tuple]:
    yield customer, amount
