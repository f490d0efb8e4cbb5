"""Averages a GeoTIFF into another with GDAL, on all cores. Arguments: RASTER WINDOW OUTPUT"""

import sys

import rasterio
from rasterio.enums import Resampling

source, window, output = sys.argv[1:]
window = int(window)

with rasterio.Env(GDAL_NUM_THREADS="ALL_CPUS"), rasterio.open(source) as file:
    height, width = file.height // window, file.width // window
    values = file.read(out_shape=(file.count, height, width), resampling=Resampling.average)
    transform = file.transform * file.transform.scale(window)
    profile = file.profile | {"height": height, "width": width, "transform": transform}
    with rasterio.open(output, "w", **profile) as result:
        result.write(values)
