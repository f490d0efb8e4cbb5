"""A table of one column of numbers or arrays, as one .npy file or as parts."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np

from mpimr._arrays.form import ArrayForm
from mpimr._base.errors import Error
from mpimr._base.types import Column, Field, Order, Pair, mask_of
from mpimr._engine.context import Context
from mpimr._engine.dataset import Dataset
from mpimr._engine.source import Batch, cut
from mpimr._engine.splits import Split
from mpimr._formats.format import TableSink
from mpimr._formats.npy.header import read_header, write_header
from mpimr._output.file import Output, find_offsets
from mpimr._output.parts import PartFolder
from mpimr._storage.access import open_input
from mpimr._tables.table import Table


class ColumnSink(TableSink):
    def __init__(self, output: Output, context: Context, shape: Pair | None) -> None:
        self._output, self._context = output, context
        self._rows = Dataset("the rows").open(output.state, context)

    def add(self, order: Order, names: Sequence[str], columns: list[Column]) -> None:
        fields = [*map(Field.of, columns)]
        if len(fields) > 1 or not fields[0].is_number:
            found = ", ".join(
                f"{name} ({field})" for name, field in zip(names, fields, strict=True)
            )
            raise Error(
                f"{self._output.path} takes one column of numbers, or of NumPy arrays of one "
                f"shape, but the job has {found}. Yield None as the key, or write .parquet"
            )
        if mask_of(columns[0]) is not None:
            raise Error(f"{self._output.path} cannot hold a missing value; write .parquet")
        self._rows.add(columns, order)

    def complete(self, names: Sequence[str], fields: Sequence[Field]) -> None:
        output, dataset = self._output, self._rows
        starts, rows = find_offsets([(o, b.rows) for o, b in dataset.held], self._context.world)
        dataset.fields = (field,) = [fields[-1] if fields[-1].is_number else Field("int")]
        width = ArrayForm((1, *field.shape), field.dtype).size
        count = (
            min(output.parts_for(rows * width), rows or 1) if isinstance(output, PartFolder) else 1
        )
        edges = [rows * number // count for number in range(count + 1)]

        def lay_out(number: int, path: str) -> int:
            shape = edges[number + 1] - edges[number], *field.shape
            return write_header(ArrayForm(shape, field.dtype), path)

        offsets = output.create_files(count, rows * width, lay_out)
        mine = sorted(zip(starts, dataset.held, strict=True), key=lambda pair: -pair[0])
        dataset.held.clear()
        for number, (first, stop) in enumerate(pairwise(edges)):
            if not mine or mine[-1][0] >= stop:
                continue
            with output.open_file(number) as write:
                while mine and (start := mine[-1][0]) < stop:
                    values = np.asarray(mine[-1][1][1].column(0, field))
                    own = values[max(first - start, 0) : stop - start]
                    write(offsets[number] + max(start - first, 0) * width, own)
                    if start + len(values) > stop:  # the next part has the rest
                        break
                    mine.pop()
                    self._context.poll()
        output.complete(rows * width)


class StoredColumn(Table):
    format = "npy"

    def __init__(self, path: str, names: Sequence[str]) -> None:
        with open_input(path) as file:
            (self.rows, *self._shape), _, self._dtype = read_header(file)
            self._offset = file.tell()
        self._width = ArrayForm((1, *self._shape), self._dtype).size
        self.path, self.names, self.size = path, [*names], self.rows * self._width

    def splits(self, context: Context) -> Iterator[Split]:
        return cut([self.rows], context, self._width)

    def batches(self, split: Split, context: Context) -> Iterator[Batch]:
        step = context.budget.batch // self._width + 1
        with open_input(self.path) as file:
            file.seek(self._offset + split.start * self._width)
            for start in range(split.start, split.stop, step):
                values = np.empty((min(step, split.stop - start), *self._shape), self._dtype)
                if file.readinto(values.reshape(-1).view(np.uint8).data) != values.nbytes:
                    raise Error(f"{self.path} is cut short")
                yield self.batch(start, [values])
                context.trace.advance(values.nbytes)
