"""The result of a step that named no output: a file, or a table that becomes one on request."""

import json
import os
import shutil
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from mpimr._base.errors import Error
from mpimr._base.settings import Engine
from mpimr._base.types import Column, Field, Order
from mpimr._base.units import MIB
from mpimr._comm.world import World
from mpimr._engine.context import Context
from mpimr._engine.dataset import Dataset
from mpimr._engine.trace import Trace
from mpimr._formats.format import TableSink
from mpimr._formats.hdf5.files import brief
from mpimr._inputs.files import Access, File, Input
from mpimr._inputs.kept import KeptTable, Rows
from mpimr._output.file import Output
from mpimr._output.written import Written


class Temporary(Input):
    """Its flags are this rank's own, until the ranks agree on them at the start of a step."""

    def __init__(self, name: str, path: str, is_kept: bool, engine: Engine) -> None:
        self.name, self.path, self._engine = name, path, engine
        self.table: KeptTable | None = None  # set once a kept result is complete
        self.is_needed = True  # whether anything refers to it
        self.is_handed_out = False  # if so, the user may read the file at any time, or change it
        self.is_written = not is_kept

    def taken_as(self, access: Access) -> Input:
        self.is_handed_out |= access == "path"
        if self.table and access == "table" and not self.is_handed_out:
            return self.table
        self.write()
        return File(self.path, self.written)

    def hand_out(self) -> None:
        """Makes the path valid until the job ends. Any rank may call it, alone or not."""
        self.is_handed_out, table = True, self.table
        # A host that lacks the folder cannot open the file. The next step writes it for the rest.
        if not table or self.is_written or not os.path.isdir(os.path.dirname(self.path)):
            return
        while not os.path.exists(self.path):  # the first rank to ask writes it, and others wait
            if provenance := table.ask(partial(_claim, table, True))():
                try:
                    rows = table.read(range(table.rows), [*table.fields], MIB)
                    self._write(World(), rows, provenance)
                except Error:  # which the user may catch, so another rank gets its turn
                    table.ask(partial(_claim, table, False))()
                    raise
            time.sleep(0.001)
            table.world.poll()
        self.is_written = True

    def write(self) -> None:
        """Writes the file, each rank its own rows. Collective."""
        if (table := self.table) and not self.is_written:
            self._write(
                table.world, table.select(range(table.rows), [*table.fields]), table.provenance
            )
            self.is_written = True

    def _write(self, world: World, batches: Iterable[Rows], provenance: str) -> None:
        from mpimr._formats.hdf5.table_sink import Hdf5TableSink

        assert self.table
        engine = replace(self._engine, map_ranks=None, reduce_ranks=None)
        context, fields = Context(world, engine, Trace(world), {}), self.table.fields
        context.budget.free = context.budget.run  # kept tables, or a running job, have the rest
        with context.cleanup:
            output = Output(self.path, context)
            output.is_durable, output.is_private = False, True
            sink = Hdf5TableSink(output, context, None)
            for start, columns in batches:
                sink.add((start,), [*fields], columns)
            sink.complete([*fields], [*fields.values()])
            world.once(lambda: output.publish(json.loads(provenance)))

    def free(self, world: World, keeps_file: bool) -> None:
        if self.table:
            self.table.free()
            self.table = None
        if self.is_written and not (self.is_handed_out or keeps_file) and world.rank == 0:
            self.remove_file()

    def remove_file(self) -> None:
        shutil.rmtree(self.path, ignore_errors=True)
        with suppress(OSError):
            os.unlink(self.path)


def _claim(table: KeptTable, wanted: bool) -> str | None:
    """Runs on rank 0. The one rank that may write the file gets the provenance to put in it."""
    with table.world.exclusive():
        was_claimed, table.is_claimed = table.is_claimed, wanted
    return None if was_claimed else table.provenance


class KeptOutput(Output):
    """The output of a step whose table stays in a dataset."""

    def __init__(self, temporary: Temporary, context: Context) -> None:
        self.path, self.written, self.own_sink = temporary.name, Written(), partial(_KeptSink, self)
        self._temporary, self._context = temporary, context

    def keep(self, rows: Dataset, fields: dict[str, Field]) -> None:
        """Collective."""
        self._temporary.table = KeptTable(rows, fields, self.partitioning, self._context.world)

    def publish(self, provenance: dict[str, Any]) -> int:
        # As text, since an option may be an earlier result, which must not be kept alive.
        table = self._temporary.table
        assert table
        self._temporary.remove_file()  # of an earlier run, whose step is done again
        table.provenance = json.dumps(provenance, default=brief)
        return table.size


class _KeptSink(TableSink):
    def __init__(self, output: KeptOutput, context: Context) -> None:
        self._output, self._rows = output, Dataset(output.path).open("output", context)

    def add(self, order: Order, names: Sequence[str], columns: list[Column]) -> None:
        self._rows.add(columns, order)

    def complete(self, names: Sequence[str], fields: Sequence[Field]) -> None:
        self._output.keep(self._rows, dict(zip(names, fields, strict=True)))
