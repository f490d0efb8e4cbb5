"""Groups and rechunking with xarray on Dask, and flox. Arguments: WHAT CUBE OUTPUT"""

import sys

import xarray as xr

what, source, output = sys.argv[1:]
tas = xr.open_dataarray(source, chunks={"time": 128}).drop_encoding()
if what == "rechunk":
    series = tas.chunk(time=-1, lat=20, lon=20)
    encoding = {"tas": {"compressors": {"id": "zstd", "level": 1}}}  # as in mpimr
    series.to_zarr(output, zarr_format=2, encoding=encoding)
else:
    means = (tas.resample(time="MS") if what == "per" else tas.groupby("time.month")).mean()
    (tas.groupby("time.month") - means if what == "anomalies" else means).to_netcdf(output)
