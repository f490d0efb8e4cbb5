"""A batch job that reads every column of a table."""

from collections.abc import Iterator

import numpy as np

import mpimr as mr


@mr.job(input=mr.table(kind=int, amount=float, note=str), batch=True, reduce=mr.sum)
def kind_totals(kind: np.ndarray, amount: np.ndarray, note: mr.Text) -> Iterator[tuple]:
    yield kind, amount + note.sizes()
