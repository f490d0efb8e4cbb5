"""A run: immutable records, grouped by partition."""

from collections.abc import Sequence

import numpy as np

from mpimr._base.classes import quick_dataclass
from mpimr._base.types import Array
from mpimr._base.units import KIB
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
    sizes = np.zeros(partitions, np.int64)
    for run in runs:
        sizes[run.partitions] += np.diff(run.offsets)
    cursors, places = sizes.cumsum() - sizes, []
    for run in runs:
        places.append(cursors[run.partitions])
        cursors[run.partitions] += np.diff(run.offsets)

    blob = Spool(context).reserve_on_disk(int(sizes.sum()))
    buffer = np.empty(min(max(context.budget.run, 64 * KIB), blob.size), np.uint8)
    for start in range(0, blob.size, len(buffer)):
        out = buffer[: blob.size - start]
        for run, begins in zip(runs, places, strict=True):
            _fill(out, run, begins - start)
        blob.write(start, out)
        context.poll()
    present = np.flatnonzero(sizes)
    merges = max(run.merges for run in runs) + 1
    return Run(blob, present.astype(np.int32), np.append(0, sizes[present].cumsum()), merges)


def _fill(out: Array, run: Run, begins: Array) -> None:
    """Copies the parts of the run's extents that fall within `out`, using one read."""
    first, last = max(int(begins.searchsorted(0, "right")) - 1, 0), begins.searchsorted(len(out))
    begins, offsets = begins[first:last], run.offsets[first : last + 1]
    if len(begins):
        low, high = (np.clip(edge - begins, 0, np.diff(offsets)) for edge in (0, len(out)))
        starts = offsets[:-1] + low
        span = Blob(run.blob.read(int(starts[0]), int(offsets[-2] + high[-1])))
        span.gather(starts - starts[0], high - low, out, np.maximum(begins, 0))
