"""A loop of jobs, each a batch mapper with a compiled reducer.

mpimr run -n 4 mpimr.jobs.examples.kmeans:kmeans points.csv --start centres.txt -o centres.csv
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import numpy as np
from numpy.typing import NDArray

import mpimr as mr

Floats = NDArray[np.float64]


@mr.job(input=mr.csv(x=float, y=float), batch=True, reduce=mr.mean, columns=["cluster", "centre"])
def _move(x: Floats, y: Floats, *, centres: Floats) -> Iterator[tuple[NDArray[np.intp], Floats]]:
    """The mean of the points that are nearest to each centre."""
    distances = (x[:, None] - centres[:, 0]) ** 2 + (y[:, None] - centres[:, 1]) ** 2
    yield distances.argmin(axis=1), np.column_stack([x, y])


@mr.steps
def kmeans(
    *points: str,
    output: str,
    start: Annotated[Path, "the first centres, as a line of `x y` for each"],
    rounds: Annotated[int, "the most times that the centres move"] = 20,
) -> None:
    """The centres of clusters of points, from CSV files with the columns x and y."""
    centres = np.loadtxt(start, ndmin=2)
    for _ in range(rounds - 1):
        means = mr.run(_move, *points, centres=centres).read()  # a temporary result
        before = centres.copy()
        centres[means["cluster"]] = means["centre"]  # a centre with no points stays where it is
        if np.allclose(centres, before, rtol=1e-12, atol=0):
            break
    mr.run(_move, *points, centres=centres, output=output)
