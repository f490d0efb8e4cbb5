"""Max pooling of a Zarr volume with Dask's coarsen. Arguments: STORE WINDOW OUTPUT"""

import sys

import dask.array as da
import numpy as np

source, window, output = sys.argv[1:]

volume = da.from_zarr(source, "sst")
pooled = da.coarsen(np.max, volume, dict.fromkeys(range(3), int(window)), trim_excess=True)
np.save(output, pooled.compute())
