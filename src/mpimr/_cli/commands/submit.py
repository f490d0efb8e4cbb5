"""Submit a job to Slurm, and print its id.

It takes all that `mpimr run` does. With --checkpoint, the job saves its work two minutes before
the time limit, and requeues itself until it is done.
"""

import os
import sys

from mpimr._base.errors import UsageError
from mpimr._base.options import options_of, resolve
from mpimr._base.urls import has_secret, urls_in
from mpimr._cli.invocation import Invocation, parse_invocation
from mpimr._formats.registry import check_output
from mpimr._launch.slurm import BatchScript, submit
from mpimr._storage.paths import expand


def main(arguments: list[str]) -> None:
    call = parse_invocation("submit", __doc__, arguments, options_of(BatchScript))
    if any(has_secret(url) for word in call.words for url in urls_in(word)):
        raise UsageError(
            "a URL has a password or a query, which the batch script would give away; "
            "put it in a file of your own, and name that with --config"
        )
    batch = BatchScript(**call.extras)
    script = batch.script(call.job.name, call.engine, call.words)
    if call.inputs:  # a demo has options of its own
        resolve(call.job._options(), call.options, call.job.name)
    if batch.dry_run:
        sys.stdout.buffer.write(os.fsencode(script))
        return
    # With a dependency, the inputs may not exist until the other job has run.
    if call.inputs and not any(
        word.startswith(("--dependency", "-d")) for word in batch.sbatch or ()
    ):
        _check_files(call)
    print(submit(script, batch.requests(call.job.name, call.engine)))


def _check_files(call: Invocation) -> None:
    """Reports a bad input or output now, and not after hours in the queue."""
    output = call.job.name + call.job.suffix if call.output is None else call.output
    check_output(output, None, expand(call.inputs), call.engine.overwrite)
