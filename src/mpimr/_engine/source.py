"""What a stage reads. A source of files is opened on rank 0, and broadcast to the others."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from mpimr._base.boxes import ceil_div
from mpimr._base.classes import quick_dataclass
from mpimr._base.types import Array, Column, mask_of, with_mask
from mpimr._base.units import KIB, MIB, clamp, show_count
from mpimr._engine.context import Context
from mpimr._engine.splits import Split


@quick_dataclass
class Batch:
    """Some records of one file, as columns. The next batch may reuse their memory."""

    columns: list[Column]
    path: str
    describe: Callable[[int], str]  # says where a record is and what it holds, for an error
    # Gives a number for each record that grows through its file: its offset, or its row.
    places: Callable[[], Array] | None = None

    def __len__(self) -> int:
        return len(self.columns[0])

    def only(self, rows: Array) -> "Batch":
        columns, places = [column[rows] for column in self.columns], self.places
        return Batch(
            [with_mask(column, mask_of(column)) for column in columns],
            self.path,
            lambda record: self.describe(int(rows[record])),
            places and (lambda: places()[rows]),
        )


def rows_from(start: int, columns: Sequence[Column]) -> Callable[[], Array]:
    """The places of records that are consecutive rows."""
    return partial(np.arange, start, start + len(columns[0]))


class Source(ABC):
    """Records that ranks can read in parallel, a split each."""

    path: str  # of its first file
    format: str  # its name, for people
    size: int  # in bytes
    files = 1
    is_pending = False  # True if an earlier stage of the plan has yet to write it
    names: Sequence[str] = ()  # of the columns, if they are known
    obeys: Collection[str] = ()  # the options for a table in text that decide how it is read
    stored_types: Mapping[str, Any] = {}  # Arrow's, of a Parquet file's columns
    partitioning: Any = None  # how the job that made its local splits spread the rows among them

    @abstractmethod
    def splits(self, context: Context) -> Iterator[Split]:
        """The splits that any rank can read. Rank 0 hands them out, and may trim them."""

    def local_splits(self) -> Iterable[Split]:
        """The splits that only this rank can read, because it holds their records."""
        return ()

    def order_of(self, split: Split) -> tuple[int, ...] | None:
        """The order with which a job added a local split's rows. It starts with their partition."""
        return None

    @abstractmethod
    def batches(self, split: Split, context: Context) -> Iterator[Batch]: ...

    def prefetch(self, split: Split) -> None:  # noqa: B027
        """Says that this rank will read a split soon, from a store that is slow to answer."""

    def locate(self, split: Split) -> str:
        """Where a split is, for a message."""
        return self.path

    def read_all(self, context: Context) -> Iterator[Batch]:
        """Every batch in order, on this rank alone."""
        for split in self.splits(context.for_one_mapper()):
            yield from self.batches(split, context)

    def verify(self, context: Context) -> None:  # noqa: B027
        """Runs the checks that need the whole input, once it has been mapped. Collective."""

    def confirm(self, context: Context) -> None:  # noqa: B027
        """Raises `Replan` if a wrong guess has given this rank records that are not in the input.

        It is called when a map fails, since such a record may be the cause.
        """


class FirstRecords(Source):
    """The first `count` records of some sources, for --limit. One rank reads them."""

    def __init__(self, sources: Sequence[Source], count: int) -> None:
        self.sources, self._count = sources, count
        self.path, self.format = sources[0].path, f"the first {show_count(count, 'record')}"
        self.obeys = {name for source in sources for name in source.obeys}
        self.size = min(sum(source.size for source in sources), 100 * count)

    def splits(self, context: Context) -> Iterator[Split]:
        yield Split(0, 0, 1, self.size, whole=True)

    def batches(self, split: Split, context: Context) -> Iterator[Batch]:
        left = self._count
        for batch in (each for source in self.sources for each in source.read_all(context)):
            yield batch if len(batch) <= left else batch.only(np.arange(left))
            if (left := left - len(batch)) <= 0:
                return


def cut(
    lengths: Sequence[int], context: Context, unit: int = 1, is_final: bool = False
) -> Iterator[Split]:
    """Splits of inputs that are `lengths` units long, with `unit` bytes in each.

    They shrink as the work runs out, so that the ranks end together with few splits in all.
    Unless they are final, each may have shares for all the ranks of a host.
    """
    ranks, left = len(context.mappers), unit * sum(lengths)
    # A small input is shared too, since its mapper may be slow.
    smallest = clamp(left // (16 * ranks), 1 if ranks > 1 else 4 * KIB, 4 * MIB)
    for number, length in enumerate(lengths):
        start = 0
        while start < length:
            size = context.engine.split_size or clamp(left // (4 * ranks), smallest, 128 * MIB)
            step = max(size // unit, 1)
            stop = min(start + step * (1 if is_final else context.ranks_per_dealer), length)
            yield Split(
                number, start, stop, unit * (stop - start), shares=ceil_div(stop - start, step)
            )
            left, start = left - unit * (stop - start), stop
