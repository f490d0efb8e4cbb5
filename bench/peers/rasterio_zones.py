"""The means of 400 zones with rasterio and NumPy, by strips. Arguments: RASTER ZONES OUTPUT"""

import sys

import numpy as np
import rasterio

sums, counts = np.zeros((2, 400))
values, zones = (rasterio.open(path, num_threads="all_cpus") for path in sys.argv[1:3])
for top in range(0, values.height, 256):
    window = (top, min(top + 256, values.height)), (0, values.width)
    own = zones.read(1, window=window).ravel().astype(np.intp)
    sums += np.bincount(own, values.read(1, window=window).ravel(), 400)
    counts += np.bincount(own, minlength=400)
np.save(sys.argv[3], sums / counts)
