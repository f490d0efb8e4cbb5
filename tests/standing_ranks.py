"""Ranks that are started once for many small jobs, each of which is quicker than their start."""

import os
import pickle
from contextlib import contextmanager
from pathlib import Path

import cloudpickle

import mpimr as mr
from harness import finish, start, until

IDLE_SECONDS = 300  # after which the ranks take it that the tests were killed


@contextmanager
def standing_ranks(count, folder):
    """Gives a function like `harness.compute`, which runs its job on these ranks."""
    request, answer = folder / "request", folder / "answer"

    def compute(job, *inputs, output="out.h5", **options):
        options |= {"output": output, "overwrite": True, "quiet": True}
        _publish(request, (os.getcwd(), job, inputs, options))
        until(lambda: answer.exists() or process.poll() is not None)
        assert answer.exists(), finish(process, status=None).stderr
        if isinstance(found := pickle.loads(_take(answer)), mr.Error):
            raise found
        return found

    process = start("-m", "mpi4py", __file__, folder, ranks=count)  # which aborts on an exception
    try:
        yield compute
    finally:
        _publish(request, None)
        finish(process)


def _publish(path, value):
    path.with_suffix(".new").write_bytes(cloudpickle.dumps(value))
    path.with_suffix(".new").rename(path)


def _take(path):
    data = path.read_bytes()
    path.unlink()
    return data


def _serve(request, answer):
    from mpi4py import MPI

    world = MPI.COMM_WORLD
    while True:
        until(request.exists, IDLE_SECONDS)  # since a wait in MPI would spin
        world.barrier()
        if not (asked := pickle.loads(world.bcast(None if world.rank else _take(request)))):
            return
        folder, job, inputs, options = asked
        os.chdir(folder)
        try:
            found = mr.run(job, *inputs, **options).read()
        except mr.Error as error:
            found = error
        world.barrier()
        if world.rank == 0:
            _publish(answer, found)


if __name__ == "__main__":
    import sys

    _serve(Path(sys.argv[1], "request"), Path(sys.argv[1], "answer"))
