"""The mean temperature at each station, a batch at a time."""

from collections.abc import Iterator

import numpy as np

import mpimr as mr


@mr.job(
    input=mr.table(station=str, celsius=float),
    reduce=mr.mean,
    batch=True,
    columns=["station", "celsius"],
)
def station_means(station: mr.Text, celsius: np.ndarray) -> Iterator[tuple]:
    yield station, celsius
