"""Means of windows with xarray on Dask. Arguments: CUBE NAME=SIZE,... OUTPUT"""

import sys

import xarray

source, window, output = sys.argv[1:]
sizes = dict(each.split("=") for each in window.split(","))

cube = xarray.open_dataset(source, chunks={})  # as the file is chunked
if "all" in sizes.values():
    pooled = cube.mean([*sizes], keepdims=True)
else:
    pooled = cube.coarsen({name: int(size) for name, size in sizes.items()}, boundary="trim").mean()
pooled.to_netcdf(output)
