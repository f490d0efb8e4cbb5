"""Whatever stops a job, it ends soon with one message, and leaves the folder as it found it."""

import os
import resource
import signal
import time
from pathlib import Path

import numpy as np
import pytest

import mpimr as mr
from harness import cell_lines, cli, compute, finish, python, read_matrix, refusal, start
from mpimr._launch import mpirun
from records import rows

MATRIX = np.random.default_rng(0).integers(0, 2**40, (150, 150))

# Each rank says when it is at work. With `how`, rank 1 then raises, and the culprit may be stuck.
JOB = """
import os, signal, time
import numpy as np
import mpimr as mr

RANK = int(os.environ.get("PMI_RANK") or os.environ.get("OMPI_COMM_WORLD_RANK") or 0)

@mr.stencil(window=1)
def slow(tile, *, how: str = "", culprit: int = 0):
    if tile.size > 4:  # not the trial
        with open(f"../started/{RANK}", "w") as file:
            file.write(str(os.getpid()))
        if how == "stuck" and RANK == culprit:
            signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
            time.sleep(600)
        if how and RANK == 1:
            while len(os.listdir("../started")) < 3:
                time.sleep(0.01)
            raise LookupError("as planned")
        time.sleep(0.05 if how else 600)
    return tile

@mr.steps
def chain(*inputs, output, how: str = "", culprit: int = 0):
    first = mr.run("maxpool", *inputs, window=1)
    mr.run(slow, first, output=output, how=how, culprit=culprit)
"""
SLOW = ["in.npy", "-o", "out.h5", "--overwrite", "--memory-per-rank", "8K", "--split-size", "1"]


@pytest.fixture(autouse=True)
def _untouched(_in_a_folder_of_its_own, monkeypatch):
    """A folder with inputs and an older result, which must be the same afterwards."""
    for folder in ("started", "work", "work/scratch"):
        os.mkdir(folder)
    monkeypatch.chdir("work")
    Path("job.py").write_text(JOB)
    Path("in.csv").write_text("".join(cell_lines(MATRIX, "shuffled")))
    np.save("in.npy", MATRIX)
    Path("out.h5").write_text("older")
    before = sorted(Path().rglob("*"))
    yield
    assert sorted(Path().rglob("*")) == before
    assert Path("out.h5").read_text() == "older"


def started(ranks):
    """The ranks' process ids, once all are at work."""
    deadline = time.monotonic() + 60
    while time.monotonic() < deadline:
        found = [path.read_text() for path in sorted(Path("../started").iterdir())]
        if len(found) == ranks and all(found):
            return [*map(int, found)]
        time.sleep(0.02)
    pytest.fail("the ranks did not start")


def test_a_bad_line_is_shown_once():
    lines = cell_lines(MATRIX)
    lines[12_344] = "82,44,twelve\n"
    Path("in.csv").write_text("".join(lines))
    err = refusal("run", "maxpool", "in.csv", "-o", "out.h5", "--overwrite", ranks=3)
    assert "in.csv:12345" in err and "82,44,twelve" in err
    assert len(err.splitlines()) == 1


@pytest.mark.parametrize(
    "line", ["1,2", "1,2,3,4", "-1,2,3", "1.5,2,3", "1,2,3x", "1,2,--3", "1,2,1e", "1,2,0x10"]
)
def test_a_bad_line_is_refused_or_skipped_and_counted(line):
    lines = cell_lines(MATRIX[:40, :40])
    Path("in.csv").write_text("".join([*lines[:700], line + "\n", *lines[700:]]))
    with pytest.raises(mr.Error, match=r"in.csv:701\b") as caught:
        compute("maxpool", "in.csv", split_size=3000)
    assert line in str(caught.value)
    result = mr.run("maxpool", "in.csv", output="../skipped.h5", window=1, max_bad_records=1)
    assert result.counters["bad_records"] == 1
    np.testing.assert_array_equal(result.read(), MATRIX[:40, :40], strict=True)


@pytest.mark.parametrize(
    ("job", "output", "options", "message"),
    [
        ("maxpool", "out.h5", {"window": 1}, "cannot write out.h5"),
        ("maxpool", "new.npy", {"window": 1}, "cannot write new.npy"),
        ("maxpool", "new.csv", {"window": 1}, "cannot write new.csv"),
        ("wordcount", "out.h5", {}, "cannot write out.h5"),
        ("sort", "out.h5", {}, "cannot write out.h5"),
        ("maxpool", "new.tif", {"window": 1}, "cannot write new.tif"),
        ("wordcount", "new.parquet", {}, "cannot write new.parquet"),
        (
            "maxpool",
            "out.h5",
            {"memory_per_rank": "64K"},
            "cannot spill to .*/scratch: .*--scratch",
        ),
    ],
)
def test_a_full_disk(job, output, options, message):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, limits[1]))
    try:
        with pytest.raises(mr.Error, match=message):
            compute(job, "in.csv", output=output, scratch="scratch", **options)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.parametrize("culprit", [0, 2])
def test_a_full_disk_on_one_rank(culprit):
    # The limit is set once MPI has made its own files.
    script = f"""if True:
        import resource, sys
        from mpimr.__main__ import main
        from mpimr._launch.join import join
        if join().rank == {culprit}:
            resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
        sys.exit(main())
    """
    words = ["run", "maxpool", "in.csv", "--window", 1, "-o", "out.h5", "--overwrite"]
    err = python("-c", script, *words, ranks=3, status=1).stderr
    assert err == "mpimr: error: cannot write out.h5: File too large\n"


def test_an_exception_shows_its_own_traceback_once():
    err = refusal("run", "job.py:slow", *SLOW, "--how", "raise", ranks=3)
    assert err.count("Traceback") == err.count('File "') == 1
    assert "job.py" in err and "LookupError: as planned" in err


@pytest.mark.parametrize(("job", "culprit"), [("slow", 0), ("chain", 2)])
@pytest.mark.slow
def test_a_stuck_rank_does_not_hang_the_job(job, culprit):
    words = ["run", f"job.py:{job}", *SLOW, "--how", "stuck", "--culprit", culprit]
    assert "as planned" in refusal(*words, ranks=3, timeout=45)


@pytest.mark.parametrize(
    ("launch", "number"),
    [
        ("alone", signal.SIGINT),
        ("alone", signal.SIGTERM),
        ("-n", signal.SIGINT),
        ("mpirun", signal.SIGINT),
        ("mpirun", signal.SIGTERM),
    ],
)
def test_a_signal(launch, number):
    words = ["-m", "mpimr", "run", "job.py:slow", *SLOW, *(["-n", 2] if launch == "-n" else [])]
    process = start(*words, ranks=2 if launch == "mpirun" else None)
    started(1 if launch == "alone" else 2)
    os.killpg(process.pid, number)  # as a terminal does
    ended = finish(process, status=None, timeout=20)
    assert ended.returncode != 0
    muted = launch == "mpirun" and "Open MPI" in mpirun.describe(mpirun.find_mpirun())
    assert ended.stderr.count("mpimr: error: interrupted") in (1, not muted)
    assert "Traceback" not in ended.stderr


def test_a_signal_to_a_rank_that_waits_for_a_stuck_one():
    script = """if True:
        import os, pathlib, sys
        from mpimr.__main__ import main
        from mpimr._launch.join import join
        if join().rank:
            pathlib.Path("../started/1").write_text(str(os.getpid()))
        sys.exit(main())
    """
    words = ["run", "job.py:slow", *SLOW, "--how", "stuck", "--map-ranks", 1]
    process = start("-c", script, *words, ranks=2)
    os.kill(started(2)[1], signal.SIGTERM)
    assert finish(process, status=130, timeout=30).stderr.count("interrupted by SIGTERM") == 1


@pytest.mark.parametrize("caught_by", [Exception, ()], ids=["the mapper", "max_bad_records"])
def test_ctrl_c_is_not_a_bad_record(caught_by):
    @mr.job(reduce=mr.count)
    def job(line):
        try:
            if line.startswith("7,7,"):
                signal.raise_signal(signal.SIGINT)
        except caught_by:
            return
        yield 0, None

    with pytest.raises(mr.Error, match=r"^interrupted"):
        compute(job, "in.csv", max_bad_records=5)


def test_scratch_is_used_and_given_back():
    open_files = len(os.listdir("/dev/fd"))
    engine = mr.Engine(memory_per_rank="512K", scratch="scratch", quiet=True)
    result = mr.run("wordcount", "in.csv", output="../words.h5", engine=engine)
    assert len(rows(result.read())) == MATRIX.size
    assert result.counters["spilled_bytes"] > 0
    assert len(os.listdir("/dev/fd")) == open_files


@pytest.mark.parametrize(
    "variables",
    [
        {"OMPI_COMM_WORLD_SIZE": "4", "OMPI_COMM_WORLD_RANK": "0"},
        {"SLURM_STEP_NUM_TASKS": "4", "SLURM_PROCID": "0"},
    ],
    ids=["another MPI's mpirun", "srun without PMI"],
)
def test_a_launcher_that_does_not_match_is_refused(variables):
    assert "mpimr run -n" in refusal("run", "maxpool", env=variables, status=2)


class TestWithNoMpi:
    @pytest.fixture
    def env(self):
        return {"MPI4PY_LIBMPI": os.path.abspath("absent.so")}

    def test_one_process_works(self, env):
        cli("run", "maxpool", "in.npy", "--window", 150, "-o", "../pooled.h5", env=env)
        assert read_matrix("../pooled.h5") == MATRIX.max()

    def test_several_copies_are_refused(self, env):
        assert "mpimr[mpich]" in refusal("run", "maxpool", env=env, ranks=2, status=2)


@pytest.mark.parametrize(
    ("job", "limit"),
    [("sort", 1000), ("sort", 300_000), ("wordcount", 300_000), ("wordcount", 1_500_000)],
)
def test_a_disk_that_fills_while_ragged_text_is_written(job, limit):
    """The words' draft fits in the largest limit, and the file converted from it does not."""
    Path("../long.txt").write_text("".join(f"{n}\n" for n in range(40_000)) + "x" * 9999)
    limits = resource.RLIMIT_FSIZE, (limit, limit)
    words = ["run", job, "../long.txt", "-o", "out.h5", "--overwrite"]
    err = refusal(*words, preexec_fn=lambda: resource.setrlimit(*limits))
    assert err == "mpimr: error: cannot write out.h5: File too large\n"
