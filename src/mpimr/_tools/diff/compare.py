"""Compares two results on the engine, so within its memory budget and on any number of ranks."""

from mpimr._base.errors import Error, Interrupted, Replan
from mpimr._base.settings import Engine
from mpimr._comm.world import World
from mpimr._engine.context import Context, replanning
from mpimr._engine.trace import Trace
from mpimr._storage.access import sharing
from mpimr._storage.paths import expand
from mpimr._tools.diff.matrices import compare_matrices
from mpimr._tools.diff.operand import Operand
from mpimr._tools.diff.tables import compare_tables
from mpimr._tools.diff.verdict import Tolerance, Verdict

_MAY_BE_CELLS = "the results may be cells"


def compare(
    a: str, b: str, tolerance: Tolerance, engine: Engine, world: World, may_be_cells: bool = True
) -> Verdict:
    """With `may_be_cells`, two tables of row, col and value are matrices. Collective."""

    def attempt(context: Context) -> Verdict:
        with world.together():
            sides = world.once(lambda: [Operand.open(expand([name]), context) for name in (a, b)])
            with sharing([path for side in sides for path in side.paths], a, context):
                return _compare(sides, tolerance, context)

    return replanning(attempt, Context(world, engine, Trace(world), {_MAY_BE_CELLS: may_be_cells}))


def _compare(sides: list[Operand], tolerance: Tolerance, context: Context) -> Verdict:
    if context.engine.input_format or any(side.is_matrix for side in sides):
        if not all(side.is_text or side.is_matrix or side.may_be_matrix for side in sides):
            a, b = ("a matrix" if side.is_matrix else "a table" for side in sides)
            return Verdict((a, b), ["A table and a matrix cannot agree."])
        return compare_matrices(sides, tolerance, context)
    cells = context.corrections[_MAY_BE_CELLS] and all(side.may_be_matrix for side in sides)
    if cells and not context.world.once(lambda: any(map(Operand.has_missing, sides))):
        try:
            with context.world.together():
                return compare_matrices(sides, tolerance, context)
        except Interrupted:
            raise
        except Error:  # a later line is no cell, or a cell repeats
            raise Replan({_MAY_BE_CELLS: False}) from None
    return compare_tables(sides, tolerance, context)
