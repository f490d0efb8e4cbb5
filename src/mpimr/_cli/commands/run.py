"""Run a job. With no input, a built-in one runs a demo.

Engine options may stand before or after JOB. `mpimr run JOB --help` shows the job's own.
"""

import gc
import signal
import sys
from contextlib import nullcontext

from mpimr._api.driver import explaining
from mpimr._api.run import run
from mpimr._base.errors import Interrupted
from mpimr._base.options import Option
from mpimr._cli.invocation import parse_invocation
from mpimr._comm.signals import STOPS
from mpimr._launch.join import join, must_launch

COLLECTIVE = True
_EXPLAIN = Option("explain", bool, False, "print the plan, and run nothing")


def main(arguments: list[str]) -> int:
    try:
        return _run(arguments)
    except Interrupted:
        for number in STOPS:  # this rank's own copy of the signal may still arrive
            signal.signal(number, signal.SIG_IGN)
        raise


def _run(arguments: list[str]) -> int:
    world = join()
    with world.guarding_exit(), world.together():
        call = parse_invocation("run", __doc__, arguments, [_EXPLAIN])
        if not must_launch(call.engine, world):
            gc.freeze()  # so that collecting after the job need not visit what was imported
            advice = None
            if not call.inputs:
                from mpimr._cli import demo

                call = demo.prepare(call, world)
                advice = demo.command(call, world)
            with explaining(call.engine) if call.extras else nullcontext(call.engine) as engine:
                run(call.job, *call.inputs, output=call.output, engine=engine, **call.options)
            if advice and world.rank == 0 and not call.engine.quiet:
                print(f"\nThat was a demo. To adapt it:\n  {advice}", file=sys.stderr)
            return 0

    from mpimr._launch import mpirun

    return mpirun.run(call.engine, ["run", *arguments])
