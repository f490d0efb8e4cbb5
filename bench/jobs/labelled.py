"""Functions of blocks, as users write them."""

from collections.abc import Iterator

import numpy as np
from xarray import DataArray

import mpimr as mr


@mr.blockwise(whole="time")
def anomalies(tas: DataArray) -> DataArray:
    return tas.groupby("time.month") - tas.groupby("time.month").mean()


@mr.blockwise(halo=8)
def smooth(volume: DataArray) -> np.ndarray:
    from scipy.ndimage import gaussian_filter

    return gaussian_filter(volume.values, 2)


@mr.job(input=mr.blocks(whole="col"), reduce=mr.sum)
def gram(x: DataArray) -> Iterator[tuple]:
    yield None, x.values.T @ x.values
