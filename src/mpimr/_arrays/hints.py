"""What a format's reader may know of the job that opens a file."""

from typing import NamedTuple

from mpimr._engine.context import Context

HOLES = "cells with no data"  # the correction of a guess that there are none


class Hints(NamedTuple):
    """Unlike a `Context`, it can be sent to whichever rank opens the file."""

    memory: int  # a rank's budget
    # A name, or "", for each axis that the job's windows cover. It helps to choose a variable.
    window_axes: tuple[str, ...] = ()
    may_be_unbroken: bool = False  # whether to guess that integers have no cell without data
    takes_vectors: bool = False  # whether an array may have one axis
    variable: str | None = None  # the one to take, if the path names none; "all" for the first

    @classmethod
    def of(cls, context: Context, window_axes: tuple[str, ...] = ()) -> "Hints":
        may_guess = context.may_restart and HOLES not in context.corrections
        return cls(context.budget.total, window_axes, may_guess)
