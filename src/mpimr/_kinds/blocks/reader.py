"""`mr.blocks`: an array as the input of a mapper, a block at a time."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from mpimr._arrays.options import ArrayOptions
from mpimr._base.boxes import Tiles, corner_of
from mpimr._engine.context import Context
from mpimr._engine.source import Batch, Source, cut
from mpimr._engine.splits import Split
from mpimr._inputs.files import Input
from mpimr._inputs.matrix import open_array
from mpimr._inputs.readers import Reader
from mpimr._kinds.blocks.cutting import Axes, Cutting, Rules, Sizes, steady_budget
from mpimr._kinds.blocks.xarrays import Wrapper


def blocks(*, whole: Axes = (), halo: Sizes = 0, align: Sizes = 0) -> Reader:
    """Reads an array as large blocks, each a `DataArray`.

    whole, halo, align: as in `mr.blockwise`.

    >>> @mr.job(input=mr.blocks(whole="col"), reduce=mr.sum)
    ... def gram(x):
    ...     yield None, x.values.T @ x.values
    """

    def open_blocks(inputs: Sequence[Input], context: Context) -> list[Source]:
        source = open_array(inputs, ArrayOptions(), context, None)
        cutting = Rules(whole, halo, align).cutting([source])
        cutting.tiles = Tiles(cutting.shape, cutting.choose(*steady_budget(context)))
        return [_Blocks(cutting, Wrapper(source))]

    return Reader(open_blocks, is_matrix=True, is_cut_by_budget=True)


class _Blocks(Source):
    names, format = ("block",), "blocks of an array"

    def __init__(self, cutting: Cutting, wrapper: Wrapper) -> None:
        self._cutting, self._wrapper, (self._source,) = cutting, wrapper, cutting.sources
        self.path, self.size = self._source.path, self._source.size

    def splits(self, context: Context) -> Iterator[Split]:
        return cut([count := len(self._cutting.tiles)], context, max(self.size // count, 1))

    def batches(self, split: Split, context: Context) -> Iterator[Batch]:
        for number in range(split.start, split.stop):
            box, column = self._cutting.with_halo(self._cutting.tiles[number]), np.empty(1, object)
            with context.trace.phase("read"):
                column[0] = self._wrapper.wrap(self._source.read_box(box), box)
            where = f"{self.path}, the block from {corner_of(box)}"
            yield Batch([column], self.path, partial(_named, where), partial(np.full, 1, number))
            context.trace.advance(self.size // len(self._cutting.tiles))


def _named(where: str, record: int) -> str:
    return where
