"""A run: immutable records, grouped by partition."""

from collections.abc import Iterator, Sequence

import numpy as np

from mpimr._base.classes import quick_dataclass
from mpimr._base.direct import aligned, whole_blocks
from mpimr._base.types import Array
from mpimr._base.units import KIB, MIB, clamp
from mpimr._engine.blob import Blob
from mpimr._engine.context import Context
from mpimr._engine.spool import Spool


@quick_dataclass
class Run:
    """Records of the ascending `partitions`; the i-th has the bytes offsets[i]:offsets[i + 1]."""

    blob: Blob
    partitions: Array
    offsets: Array
    merges: int = 0  # how many times its oldest records have been merged

    @property
    def index_size(self) -> int:
        return self.partitions.nbytes + self.offsets.nbytes + KIB

    def extents(self, partitions: Array) -> tuple[Array, Array]:
        """The start and size of each of these partitions' records."""
        starts = self.offsets[self.partitions.searchsorted(partitions, "left")]
        return starts, self.offsets[self.partitions.searchsorted(partitions, "right")] - starts


def merge(runs: Sequence[Run], partitions: int, context: Context) -> Run:
    """Merges runs into one on disk. Each partition's records keep the order of the runs."""
    sizes, places = _lay_out(runs, partitions)
    blob, start = Spool(context).reserve_on_disk(int(sizes.sum())), 0
    for block in _blocks([*runs], places, blob.size, context):
        blob.write(start, block[: blob.size - start])
        start += len(block)
        context.poll()
    return _merged(runs, sizes, blob)


def merge_behind(runs: Sequence[Run], partitions: int, spool: Spool, context: Context) -> Run:
    """As `merge`, for runs in memory. A thread does it, which the run's blob can wait for."""
    sizes, places = _lay_out(runs, partitions)
    size = int(sizes.sum())
    return _merged(runs, sizes, spool.direct.append(size, _blocks([*runs], places, size, context)))


def _lay_out(runs: Sequence[Run], partitions: int) -> tuple[Array, list[Array]]:
    """The size of each partition in the merged run, and where each run's extents go."""
    sizes = np.zeros(partitions, np.int64)
    for run in runs:
        sizes[run.partitions] += np.diff(run.offsets)
    cursors, places = sizes.cumsum() - sizes, []
    for run in runs:
        places.append(cursors[run.partitions])
        cursors[run.partitions] += np.diff(run.offsets)
    return sizes, places


def _merged(runs: Sequence[Run], sizes: Array, blob: Blob) -> Run:
    present, merges = np.flatnonzero(sizes), max(run.merges for run in runs) + 1
    return Run(blob, present.astype(np.int32), np.append(0, sizes[present].cumsum()), merges)


def _blocks(runs: list[Run], places: list[Array], size: int, context: Context) -> Iterator[Array]:
    """The merged bytes, in one aligned buffer after another. It empties `runs` at the end."""
    buffer = aligned(min(clamp(context.budget.run, 64 * KIB, 8 * MIB), size))
    for start in range(0, size, len(buffer)):
        out = buffer[: size - start]
        for run, begins in zip(runs, places, strict=True):
            first = max(int(begins.searchsorted(start, "right")) - 1, 0)
            if first < (last := int(begins.searchsorted(start + len(out)))):
                _fill(out, run, begins[first:last] - start, run.offsets[first : last + 1])
        buffer[len(out) :] = 0
        yield buffer[: whole_blocks(len(out))]
    runs.clear()


def _fill(out: Array, run: Run, begins: Array, offsets: Array) -> None:
    """Copies the parts of these extents of a run that fall within `out`, using one read."""
    starts, stops, places = offsets[:-1].copy(), offsets[1:].copy(), np.maximum(begins, 0)
    # Only the first and the last can stick out.
    stops[-1] = min(stops[-1], starts[-1] + len(out) - begins[-1])
    starts[0] = min(starts[0] + places[0] - begins[0], stops[0])
    span = Blob(run.blob.read(int(starts[0]), int(stops[-1])))
    span.gather(starts - starts[0], stops - starts, out, places)
