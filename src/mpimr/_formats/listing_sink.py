"""An array as a table: a row for each cell, with its coordinates. No data is a missing value."""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from mpimr._arrays.axes import STATISTIC, axes_of, coordinates_of, readable
from mpimr._arrays.form import ArrayForm
from mpimr._arrays.source import has_data
from mpimr._base.boxes import grid, grow, shape_of
from mpimr._base.types import Array, Column, Field, with_mask
from mpimr._engine.context import Context
from mpimr._ext.text import Text
from mpimr._formats.format import RawSink
from mpimr._formats.npy import open_npy
from mpimr._formats.npy.header import write_header
from mpimr._formats.registry import open_table_sink
from mpimr._output.file import Output


class ListingSink(RawSink):
    """Takes blocks into a hidden array, which the ranks then list in order.

    A first axis of statistics becomes a column for each.
    """

    def __init__(self, output: Output, form: ArrayForm, context: Context) -> None:
        hidden = output.beside(".cells.npy")
        super().__init__(hidden, form, partial(write_header, form))
        self._listed, self._context = output, context

    def complete(self) -> None:
        super().complete()
        world, form = self._context.world, self.form
        table = open_table_sink(self._listed, self._context)
        array, marks = world.once(lambda: (open_npy(self._output.partial), self._marks()))
        axes, name = axes_of(form), form.labels.name if form.labels else "result"
        skipped = int(axes[0] == STATISTIC)
        values = (
            marks.pop(STATISTIC).tolist()
            if skipped
            else ["value" if name in (*axes, "result") else name]
        )
        shape, names = form.shape[skipped:], [*axes[skipped:], *values]
        steps = grow([1] * len(shape), shape, self._context.budget.chunk // 2)
        for number, box in enumerate(grid(tuple(map(range, shape)), steps)):
            if number % world.size != world.rank and number:  # the first tells all the types
                continue
            places = np.indices(shape_of(box)).reshape(len(box), math.prod(shape_of(box)))
            columns: list[Column] = [
                marks[axis][at + side.start] if axis in marks else at + side.start
                for axis, at, side in zip(axes[skipped:], places, box, strict=True)
            ]
            cells = array.read_box((*[range(len(values))] * skipped, *box)).reshape(len(values), -1)
            columns += map(self._column, values, cells)
            if number % world.size == world.rank:
                table.add((number,), names, columns)
                self._context.counters["output_rows"] += cells.shape[1]
            self._context.poll()
        fields = [*map(Field.of, columns)]
        table.complete(names, fields)
        self._listed.written = replace(
            self._listed.written, columns=dict(zip(names, fields, strict=True))
        )

    def _marks(self) -> dict[str, Array | Text]:
        """What the table says for each index of an axis that has a coordinate."""
        along = {n: readable(c) for n, c in coordinates_of(self.form).items() if c.axes == (n,)}
        return {
            n: Text.of(v.tolist(), True) if v.dtype.kind in "OUT" else v for n, v in along.items()
        }

    def _column(self, name: str, values: Array) -> Column:
        if name == "count" and axes_of(self.form)[0] == STATISTIC:
            return values.astype(np.int64)
        present = has_data(values, self.form.fill)
        return with_mask(values, None if present is None else ~present)
