"""The HDF5 results that were recorded: how each was made, and what it must hold."""

from datetime import date, datetime
from functools import partial

import numpy as np
import xarray as xr

import mpimr as mr
import reference
from released.samples import listed, noise

CELLS = noise((12, 10), 199) - 99
STACK = (noise((3, 8, 6), 64) / 4).astype(np.float32)
GAPS = np.where(noise((12, 10), 3, 1), -1, noise((12, 10), 50))
FEW = np.pad(np.where(noise((10, 8), 6, 2), 0, CELLS[:10, :8]), (0, 2))  # its last rows are empty
COORDINATES = {
    "time": np.arange(3).astype("M8[D]").astype("M8[ns]"),
    "lat": np.arange(8.0),
    "lon": np.arange(6) * 2.5,
}

# A name: the job, its input and options, and the result.
MATRICES = {
    "dense": ("maxpool", CELLS, {}, reference.pool(CELLS, "max", 2)),
    "stack": ("maxpool", STACK, {}, np.stack([reference.pool(m, "max", 2) for m in STACK])),
    "nodata": ("maxpool", GAPS, {"nodata": -1}, reference.pool(GAPS, "max", 2, valid=GAPS != -1)),
    "sparse": ("sumpool", FEW, {"sparse": True}, reference.pool(FEW, "sum", 2)),
}

# A name: the rows of `key` and `value`, in order. Each is stored in another way.
TABLES = {
    "fixed-text": [("", 0), ("be", 2), ("naïve", -(2**62)), ("to", 7), ("日本", 1)],
    "ragged-text": [(f"k{n:03}", n / 4) for n in range(400)] + [("é" * 3000, 0.5)],
    "text-with-nul": [("a", 1), ("a\0", 2), ("a\0b", 3)],
    "bytes-with-nul": [(b"", 0), (b"\0", 1), (b"a\0b", 2), (b"\xff\xfe\0", 3)],
    "array-values": [(n, [[n, n + 0.5], [-1.25, 2.0 * n]]) for n in map(float, range(5))],
    "empty": [],
}

# Those that need format 2.
TYPED = {
    "missing": [("a", 1, None), ("b", None, "x"), (None, 3, "")],
    "dates": [(date(1969, 12, 31), datetime(2024, 2, 29, 23, 59, 59, 1), None)] * 2,
    "lists": [(1, [1, -(2**63)], [0.5]), (2, [], None), (3, None, [1.5, 2.5])],
}


def write_all():
    run = partial(mr.run, quiet=True)
    for name, (job, matrix, options, _) in MATRICES.items():
        np.save("in.npy", matrix)
        run(job, "in.npy", output=f"{name}.h5", **options)
    with open("in.txt", "w") as file:
        file.write("one line\n")
    for name in TABLES:
        run(constant, "in.txt", output=f"{name}.h5", table=name)
    for name in TYPED:
        run(typed, "in.txt", output=f"{name}.h5", table=name)
    cube = xr.DataArray(STACK, COORDINATES, name="t", attrs={"units": "K"})
    cube.to_netcdf("in.nc")
    run("convert", "in.nc", output="labelled.h5")


@mr.job(sort=False)
def typed(line, *, table: str):
    for key, *value in TYPED[table]:
        yield key, tuple(value)


@mr.job()
def constant(line, *, table: str):
    for key, value in TABLES[table]:
        yield key, np.array(value) if isinstance(value, list) else value


def printed(name):
    """The fields of each line of `mpimr cat`."""
    if name in TABLES:
        return [(key, *np.ravel(value).tolist()) for key, value in TABLES[name]]
    matrix = MATRICES[name][-1]
    if name == "sparse":
        return listed(matrix)
    return [(*place, matrix[place].item()) for place in np.ndindex(matrix.shape)]
