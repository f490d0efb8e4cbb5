"""Arrays by their labels: groups, rechunking, and functions of blocks."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from bench.case import Case
from bench.cases.arrays import RASTER, Field
from bench.contestants import Argument, Mpimr, Script
from bench.inputs import Input, Matrix
from bench.targets import faster, peak_under, within
from bench.workspace import BENCH, Workspace

JOBS = BENCH / "jobs" / "labelled.py"


@dataclass(frozen=True)
class Daily(Input):
    """Maps of 180x360 float32 in deflated netCDF, a map in each chunk."""

    days: int

    def name(self, scale: float) -> str:
        return f"daily_{round(self.days * scale)}.nc"

    def size(self, scale: float) -> int:
        return round(self.days * scale * 180 * 360 * 3)

    def write(self, path: Path, workspace: Workspace) -> None:
        import netCDF4

        random, days = np.random.default_rng(1), np.arange(round(self.days * workspace.scale))
        axes = {
            "time": (days, "days since 2001-01-01"),
            "lat": (np.arange(-89.5, 90), "degrees_north"),
            "lon": (np.arange(0.5, 360), "degrees_east"),
        }
        with netCDF4.Dataset(path, "w") as file:
            for name, (values, units) in axes.items():
                file.createDimension(name, len(values))
                file.createVariable(name, "f8", name)[:], file[name].units = values, units
            tas = file.createVariable(
                "tas", "f4", [*axes], "zlib", complevel=1, chunksizes=(1, 180, 360)
            )
            for day in days:
                season = 15 * np.sin(day / 58.1) * axes["lat"][0][:, None] / 90
                tas[day] = 280 + season + 8 * random.random((180, 360), np.float32)


@dataclass(frozen=True)
class Zones(Input):
    """400 squares, on the grid of a raster."""

    raster: Field

    def name(self, scale: float) -> str:
        return f"zones_of_{self.raster.name(scale)}"

    def size(self, scale: float) -> int:
        return self.raster.size(scale) // 100

    def write(self, path: Path, workspace: Workspace) -> None:
        import rasterio

        with rasterio.open(self.raster.provide(workspace)) as given:
            profile = given.profile | {"dtype": "int16", "nodata": None, "predictor": 1}
            down, across = (np.arange(side, dtype=np.int32) * 20 // side for side in given.shape)
        with rasterio.open(path, "w", **profile) as file:
            file.write((20 * down[:, None]).astype("i2") + across.astype("i2"), 1)


def case(name: str, title: str, job: tuple[Argument, ...], peers: dict[Script, float]) -> Case:
    ours = Mpimr("mpimr", (*job, "--memory-per-rank", "256M"), next(iter(peers)).output)
    targets = [*(faster(by, peer.name) for peer, by in peers.items()), peak_under(400)]
    return Case(name, title, [ours, *peers], targets, tolerance=1e-4, floor=False)


def xarray(what: str, output: str = "out.nc") -> Script:
    return Script("xarray", ("xarray_labelled", what, CUBE), output, peer="xarray")


def cdo(operator: str) -> Script:
    return Script("CDO", ("cdo_operator", operator, CUBE), "out.nc", peer="cdo")


CUBE, VOLUME = Daily(3652), Field((512, 512, 512), ".npy", ())
TALL, ZONES = Matrix(5_000_000, 100, ".npy", "float32"), Zones(RASTER)
MONTHS, SERIES = ("--by", "time.month"), ("--chunks", "time=all,lat=20,lon=20", "--compress")

CASES = [
    case(
        "by-month",
        "Ten years of daily maps, by month",
        ("aggregate", CUBE, *MONTHS),
        {xarray("by"): 4, cdo("ymonmean"): 1.5},
    ),
    case(
        "per-month",
        "Their monthly means",
        ("aggregate", CUBE, "--per", "month"),
        {xarray("per"): 4, cdo("monmean"): 1.5},
    ),
    case(
        "area-mean",
        "Their mean by area",
        ("aggregate", CUBE, "--over", "lat,lon", "--weights", "area"),
        {cdo("fldmean"): 1.5},
    ),
    case(
        "rechunk",
        "The same to Zarr, in chunks along time",
        ("convert", CUBE, *SERIES),
        {xarray("rechunk", "out.zarr"): 3},
    ),
    replace(
        case(
            "anomalies",
            "Their anomalies, by blockwise",
            (f"{JOBS}:anomalies", CUBE),
            {xarray("anomalies"): 2},
        ),
        tolerance=1e-3,
    ),
    case(
        "zones",
        "Means of 400 zones over 20000x20000",
        ("aggregate", RASTER, "--zones", ZONES),
        {Script("rasterio", ("rasterio_zones", RASTER, ZONES), "out.npy", peer="rasterio"): 1.5},
    ),
    case(
        "halo",
        "A Gaussian over 512x512x512 float32, by blockwise",
        (f"{JOBS}:smooth", VOLUME),
        {Script("SciPy", ("scipy_smooth", VOLUME), "out.npy", peer="scipy"): 1.3},
    ),
    case(
        "gram",
        "The Gram matrix of 5,000,000x100 float32",
        (f"{JOBS}:gram", TALL),
        {Script("NumPy", ("numpy_gram", TALL), "out.npy", peer="numpy"): 1},
    ),
    Case(
        "century",
        "A hundred years of daily maps by month, and ten",
        [
            Mpimr(name, ("aggregate", cube, *MONTHS, "--memory-per-rank", "256M"), "out.nc", name)
            for name, cube in (("mpimr", Daily(36520)), ("a tenth", CUBE))
        ],
        [within(12, of="a tenth"), peak_under(400)],
        repeats=3,
        floor=False,
    ),
]
