"""A stencil whose halos are thick."""

import numpy as np
from scipy.ndimage import maximum_filter

import mpimr as mr


@mr.stencil(window="17x17x17")
def largest(tile: np.ndarray) -> np.ndarray:
    return maximum_filter(tile, 17)[8:-8, 8:-8, 8:-8]
