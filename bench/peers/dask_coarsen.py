"""Max pooling of an HDF5 dataset with Dask's coarsen. Arguments: MATRIX WINDOW OUTPUT"""

import sys

import dask.array as da
import h5py
import numpy as np

source, window, output = sys.argv[1:]
window = int(window)

with h5py.File(source) as file:
    # Bands of whole rows and whole windows: each is one contiguous read, and needs no rechunking.
    matrix = da.from_array(file["result"], chunks=(128 * window, -1))
    pooled = da.coarsen(np.max, matrix, {0: window, 1: window}, trim_excess=True)
    pooled.to_hdf5(output, "/result", chunks=None)
