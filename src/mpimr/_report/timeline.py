"""What each rank was doing when, in a table whose size depends on neither ranks nor time."""

import math

import numpy as np

from mpimr._base.types import Array
from mpimr._engine.trace import PHASES, group_size

LANES, COLUMNS = 64, 640


class Timeline:
    """Seconds by lane, column and phase. When a run outgrows it, columns merge in pairs."""

    def __init__(self, ranks: int) -> None:
        self.group = group_size(ranks, LANES)  # ranks in a lane
        self._members = np.bincount(np.arange(ranks) // self.group)
        self._seconds = np.zeros((len(self._members), COLUMNS, len(PHASES)), np.float32)
        self._width = 1e-4  # seconds in a column

    def add(self, rank: int, marks: list[tuple[float, ...]]) -> None:
        times, *totals = np.array(marks).T
        self._extend_to(times[-1])
        first, last = int(times[0] / self._width), math.ceil(times[-1] / self._width)
        edges = np.arange(first, last + 1) * self._width
        at_edges = np.stack([np.interp(edges, times, total) for total in totals], 1)
        self._seconds[rank // self.group, first:last] += np.diff(at_edges, axis=0)

    def shares(self, end: float) -> Array:
        """The part of each column up to `end` that each lane spent in each phase."""
        self._extend_to(end)
        seconds = self._seconds[:, : max(round(end / self._width), 1)]
        return np.maximum(seconds, 0) / (self._width * self._members[:, None, None])

    def _extend_to(self, time: float) -> None:
        while time / self._width > COLUMNS:
            merged = self._seconds[:, 0::2] + self._seconds[:, 1::2]
            self._seconds = np.concatenate([merged, np.zeros_like(merged)], 1)
            self._width *= 2
