"""Arrays as climate science, GIS and microscopy keep them, against the tools of those fields."""

import importlib.util
import math
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from bench.case import Case
from bench.contestants import Argument, Mpimr, Script
from bench.inputs import FilterBank, Input, Matrix
from bench.targets import faster, peak_under
from bench.workspace import BENCH, Workspace

LIBRARIES = {".nc": "netCDF4", ".zarr": "zarr", ".tif": "rasterio", ".npy": "numpy"}


@dataclass(frozen=True)
class Field(Input):
    """A smooth field with noise on it, which compresses about as measurements do."""

    shape: tuple[int, ...]
    suffix: str
    chunks: tuple[int, ...]
    dtype: str = "float32"

    def scaled(self, scale: float) -> tuple[int, ...]:
        return (*self.shape[:-2], *(4 * round(n * math.sqrt(scale) / 4) for n in self.shape[-2:]))

    def name(self, scale: float) -> str:
        shape, chunks = ("x".join(map(str, sides)) for sides in (self.scaled(scale), self.chunks))
        return f"field_{shape}_{self.dtype}_in_{chunks}{self.suffix}"

    def size(self, scale: float) -> int:
        return math.prod(self.scaled(scale)) * np.dtype(self.dtype).itemsize

    def files(self, workspace: Workspace) -> list[Path]:
        path = self.path(workspace)
        return [each for each in (path, *path.rglob("*")) if each.is_file()]

    def missing(self, workspace: Workspace) -> str | None:
        library = LIBRARIES[self.suffix]
        return None if importlib.util.find_spec(library) else f"{library} is not installed"

    def write(self, path: Path, workspace: Workspace) -> None:
        shape, random = self.scaled(workspace.scale), np.random.default_rng(1)
        values = np.empty(shape, self.dtype)
        wave = 280 + 20 * np.sin(np.arange(shape[-1], dtype=np.float32) / 90)
        for plane in values:
            plane[...] = wave + 8 * random.random(plane.shape, np.float32)
        chunks = tuple(map(min, self.chunks, shape))
        if self.suffix == ".npy":
            np.save(path, values)
        elif self.suffix == ".tif":
            _write_geotiff(path, values, chunks)
        else:
            _write_cube(path, values, chunks)


def _write_geotiff(path: Path, values: np.ndarray, tile: tuple[int, ...]) -> None:
    import rasterio

    place = {"crs": "EPSG:32633", "transform": rasterio.Affine(30, 0, 5e5, 0, -30, 4e6)}
    layout = {"tiled": True, "blockysize": tile[0], "blockxsize": tile[1], "compress": "deflate"}
    form = "GTiff", *values.shape[::-1], 1
    with rasterio.open(
        path, "w", *form, dtype=values.dtype, num_threads="all_cpus", **place, **layout
    ) as file:
        file.write(values, 1)


def _write_cube(path: Path, values: np.ndarray, chunks: tuple[int, ...]) -> None:
    import xarray

    axes = dict(zip(("time", "lat", "lon"), map(np.arange, values.shape), strict=True))
    cube = xarray.Dataset({"sst": ([*axes], values)}, axes)
    if path.suffix == ".nc":
        cube.to_netcdf(path, encoding={"sst": {"zlib": True, "complevel": 1, "chunksizes": chunks}})
    else:
        cube.to_zarr(path, zarr_format=2, encoding={"sst": {"chunks": chunks}})


def against(
    name: str,
    title: str,
    ours: tuple[Argument, ...],
    peer: Script,
    speed: float,
    tolerance: float = 1e-6,
) -> Case:
    job = Mpimr("mpimr", (*ours, "--memory-per-rank", "256M"), peer.output)
    return Case(name, title, [job, peer], [faster(speed, peer.name), peak_under(400)], tolerance)


def coarsened(name: str, title: str, cube: Field, window: str) -> Case:
    peer = Script("xarray", ("xarray_coarsen", cube, window), "out.nc", peer="xarray")
    return against(
        name, f"{title}, 96x720x1440 float32", ("avgpool", cube, "--window", window), peer, 2
    )


MAPS = Field((96, 720, 1440), ".nc", chunks=(1, 720, 1440))
IMAGE = Matrix(8000, 8000, ".npy", "float32")
FEATURES, BANK = Field((64, 1500, 1500), ".npy", ()), FilterBank(filters=64, side=3, channels=64)
RASTER = Field((20000, 20000), ".tif", chunks=(256, 256))
STACK = Field((128, 512, 512), ".npy", ())
VOLUME = Field((1000, 1000, 1000), ".zarr", (128, 128, 128), "uint16")

CASES = [
    coarsened(
        "coarsen", "Means of 4x4 in deflated netCDF, a map in each chunk", MAPS, "lat=4,lon=4"
    ),
    coarsened(
        "coarsen-series",
        "The same, with chunks along time",
        replace(MAPS, chunks=(96, 90, 90)),
        "lat=4,lon=4",
    ),
    coarsened("time-mean", "The mean over time in deflated netCDF", MAPS, "time=all"),
    coarsened(
        "time-mean-zarr", "The mean over time in Zarr", replace(MAPS, suffix=".zarr"), "time=all"
    ),
    against(
        "gaussian",
        "gaussian:101 over 8000x8000 float32",
        ("conv2d", IMAGE, "--kernel", "gaussian:101", "--padding", "same", "--dtype", "float32"),
        Script("SciPy", ("scipy_gaussian", IMAGE, 101), "out.npy", peer="scipy"),
        3,
    ),
    against(
        "deep-layer",
        "A 3x3 layer from 64 channels to 64 over 1500x1500 float32",
        ("conv2d", FEATURES, "--kernel", BANK),
        Script("PyTorch", ("torch_layer", FEATURES, BANK), "out.npy", peer="torch"),
        2,
        tolerance=1e-4,  # both add 576 products in float32
    ),
    against(
        "geotiff",
        "Means of 4x4 from and to a tiled, deflated GeoTIFF of 20000x20000 float32",
        ("avgpool", RASTER, "--window", 4, "--compress"),
        Script("GDAL", ("gdal_average", RASTER, 4), "out.tif", peer="rasterio"),
        1.5,
    ),
    against(
        "thick-halos",
        "A stencil of 17x17x17 over 128x512x512 float32",
        (BENCH / "jobs" / "largest.py", STACK),
        Script("SciPy", ("scipy_largest", STACK, 17), "out.npy", peer="scipy"),
        1,
    ),
    against(
        "volume",
        "maxpool 3x3x3 over a 1000x1000x1000 uint16 Zarr",
        ("maxpool", VOLUME, "--window", "3x3x3"),
        Script("Dask", ("dask_volume", VOLUME, 3), "out.npy", peer="dask"),
        3,
    ),
]
