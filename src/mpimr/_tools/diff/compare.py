"""Compares two results on the engine, so within its memory budget and on any number of ranks."""

import os
import tempfile
import time
from dataclasses import replace
from typing import Any

from mpimr._api.driver import run_work
from mpimr._base.errors import Error, Interrupted, Replan
from mpimr._base.request import Request
from mpimr._base.settings import Engine
from mpimr._comm.world import World
from mpimr._engine.context import Context
from mpimr._io.output import Output
from mpimr._kinds.work import Inputs, Work, Written
from mpimr._tools.diff.matrices import compare_matrices
from mpimr._tools.diff.operand import Operand
from mpimr._tools.diff.tables import compare_tables
from mpimr._tools.diff.verdict import Tolerance, Verdict

_MAY_BE_CELLS = "the results may be cells"


class _NoOutput(Output):
    def publish(self, provenance: dict[str, Any]) -> int:
        return 0


class _Comparison(Work):
    formats = ()
    verdict: Verdict

    def __init__(self, tolerance: Tolerance, may_be_cells: bool) -> None:
        self._tolerance, self._may_be_cells = tolerance, may_be_cells

    def open_output(self, path: str, context: Context) -> Output:
        return _NoOutput(path, context)

    def run(self, inputs: Inputs, output: Output, context: Context) -> Written:
        sides = context.world.once(lambda: [Operand.open(paths, context) for paths in inputs])
        self.verdict = self._compare(sides, context)
        return Written()

    def _compare(self, sides: list[Operand], context: Context) -> Verdict:
        if context.engine.input_format or any(side.is_matrix for side in sides):
            if not all(side.is_text or side.is_matrix or side.may_be_matrix for side in sides):
                a, b = ("a matrix" if side.is_matrix else "a table" for side in sides)
                return Verdict((a, b), ["A table and a matrix cannot agree."])
            return compare_matrices(sides, self._tolerance, context)
        may_be_cells = context.corrections.get(_MAY_BE_CELLS, self._may_be_cells)
        if may_be_cells and all(side.may_be_matrix for side in sides):
            try:
                with context.world.together():
                    return compare_matrices(sides, self._tolerance, context)
            except Interrupted:
                raise
            except Error:  # a later line is no cell, or a cell repeats
                raise Replan({_MAY_BE_CELLS: False}) from None
        return compare_tables(sides, self._tolerance, context)


def compare(
    a: str, b: str, tolerance: Tolerance, engine: Engine, world: World, may_be_cells: bool = True
) -> Verdict:
    """With `may_be_cells`, two tables of row, col and value are matrices. Collective."""
    work = _Comparison(tolerance, may_be_cells)
    with tempfile.TemporaryDirectory(prefix="mpimr-") as folder:
        request = Request("diff", [a, b], {}, os.path.join(folder, "none"), time.monotonic())
        run_work(work, [a, b], request, replace(engine, quiet=True), world)
    return work.verdict
