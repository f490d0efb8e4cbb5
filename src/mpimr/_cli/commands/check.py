"""Say whether a job gives the same answer however it is split.

It runs a sample of the input several times, on this host, and names the cause if two answers
differ. It writes no result. The exit status is 0 if all agree, and 1 if not.
"""

import os
import sys
import tempfile
import textwrap
from dataclasses import fields, replace

from mpimr._base.errors import Error, Interrupted, UsageError
from mpimr._base.options import Option, at_least, options_of, resolve
from mpimr._base.reading import Reading
from mpimr._base.settings import Engine
from mpimr._base.units import GIB, show_count
from mpimr._cli.invocation import Invocation, parse_invocation
from mpimr._comm.world import World
from mpimr._kinds.tables.job import TableJob
from mpimr._launch.join import launched_size
from mpimr._tools.check.sample import sample_files
from mpimr._tools.check.trial import Trial
from mpimr._tools.check.variations import Check, Rounding, has_mpirun
from mpimr._tools.diff.verdict import Tolerance

_OPTIONS = [
    Option("sample", int, 20_000, "how many records of each input to use", converter=at_least(1)),
    *(replace(option, default=1e-9) for option in options_of(Tolerance)),
]
_KEPT_SETTINGS = (*(each.name for each in fields(Reading)), "max_bad_records", "scratch")


def main(arguments: list[str]) -> int:
    sys.dont_write_bytecode = True  # leave no __pycache__ beside the job
    os.environ["PYTHONDONTWRITEBYTECODE"] = "1"
    call = parse_invocation("check", __doc__, arguments, _OPTIONS)
    if launched_size() is not None:
        raise UsageError("mpimr check starts its own ranks; run it without a launcher")
    if not call.inputs:
        raise UsageError(f"{call.job.name} needs an input")
    own = resolve(_OPTIONS, call.extras, "check")
    with World().together(), tempfile.TemporaryDirectory(prefix="mpimr-") as folder:
        plain = _plain_trial(call, own.pop("sample"), folder)
        try:
            check = Check(call.job, plain, Rounding(**own), folder)
        except Error as error:
            if plain.inputs == call.inputs or isinstance(error, Interrupted):
                raise
            # The cut may have spoiled the file, as it does one whose header counts its lines.
            print("The job fails on the sample, so this is on the whole input.", flush=True)
            check = Check(call.job, replace(plain, inputs=call.inputs), Rounding(**own), folder)
        return _report(call.job.name, check)


def _plain_trial(call: Invocation, records: int, folder: str) -> Trial:
    """The baseline: one process, one split of each file, one partition and no combiner."""
    kept = {name: getattr(call.engine, name) for name in _KEPT_SETTINGS}
    engine = Engine(**kept, split_size=GIB, no_combine=True, quiet=True)
    inputs = call.inputs
    if not isinstance(call.job, TableJob):
        inputs = [
            sample_files(name, records, os.path.join(folder, f"sample-{number}"), engine)
            for number, name in enumerate(inputs)
        ]
    return Trial(call.name, inputs, call.options, engine, records)


def _report(name: str, check: Check) -> int:
    counters = check.counters
    amounts = [show_count(counters[f"{n}s"], n) for n in ("record", "cell") if f"{n}s" in counters]
    print(
        f"Checking {name} on {', '.join(amounts) or 'a sample'}, against a plain run:", flush=True
    )
    for variation in check.variations():
        finding = check.examine(variation)
        print(f"  {'DIFFERS' if finding else 'same':9}{variation.name}", flush=True)
        if finding:
            print(f"\nA is the plain run, and B the one with {variation.name}.")
            print(*finding.details, "", textwrap.fill(finding.cause + ".", 96), sep="\n")
            return 1
    if not has_mpirun():
        print("  not run  several ranks, as there is no mpirun; so kept state may go unseen")
    if counters.get("output_rows") == 0:
        print("The result is empty, so this shows little; try a larger --sample.")
    print(f"{name} gave the same answer every time.")
    return 0
