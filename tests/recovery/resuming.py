"""Ways to stop a job that has a checkpoint, and to compare it with one that never stopped."""

from pathlib import Path

import pytest

import mpimr as mr

STABLE = ("cells", "records", "input_bytes", "unlisted_cells", "output_rows", "bad_records", "mine")
TIGHT = {"memory_per_rank": "64K", "split_size": 3000}


def stable(counters):
    return {name: counters[name] for name in STABLE if name in counters}


def by_inches(job, *inputs, output="out.h5", between=lambda runs: None, **options):
    """Runs a job with no time at all, again and again. Returns the result and the runs it took."""
    options |= {"checkpoint": "saved", "time_limit": 0, "quiet": True}
    for runs in range(1, 1000):
        try:
            return mr.run(job, *inputs, output=output, **options), runs
        except mr.Error as error:
            if error.status != 75:
                raise
        assert not Path(output).exists()
        between(runs)
    pytest.fail("the job makes no headway")


def stop_once(job, *inputs, **options):
    with pytest.raises(mr.Error, match="same command resumes"):
        mr.run(job, *inputs, checkpoint="saved", time_limit=0, quiet=True, **options)
