"""The scripts in slurm/, and `mpimr submit`, on a real Slurm."""

import json
import shlex
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

from harness import ROOT, assert_same, read_matrix, until, write_cells
from mpimr._launch import mpirun
from slurm_cluster import slurm_cluster

pytestmark = pytest.mark.system

MATRIX = np.random.default_rng(0).integers(0, 1000, (120, 120))
POOLED = MATRIX.reshape(60, 2, 60, 2).max(axis=(1, 3))
SLOW_JOB = """
import pathlib, time
import mpimr as mr

@mr.job(reduce=mr.sum)
def slow(line):
    pathlib.Path("begun").touch()
    time.sleep(0 if pathlib.Path("hurry").exists() else 0.02)
    yield int(line) % 7, int(line)
"""


@pytest.fixture(scope="module")
def slurm():
    with slurm_cluster() as cluster:
        yield cluster


@pytest.fixture(scope="module")
def launchers():
    if mpirun.describe(mpirun.find_mpirun()).startswith("Open MPI"):
        return {"srun": "srun --mpi=pmix", "mpirun": "mpirun --bind-to none"}
    return {"srun": "srun --mpi=pmi2", "mpirun": "mpirun"}


def sbatch(slurm, script, *words, options=(), **variables):
    script = ROOT / "slurm" / f"{script}.sbatch"
    return slurm.run("sbatch", "--parsable", *options, script, *words, **variables)


def submit(slurm, *words, **settings):
    return slurm.run(sys.executable, "-m", "mpimr", "submit", *words, **settings)


@pytest.mark.parametrize("launcher", ["srun", "mpirun"])
def test_one_job(slurm, launchers, launcher):
    write_cells("m.csv", MATRIX)
    job = sbatch(slurm, "job", "maxpool", "m.csv", LAUNCHER=launchers[launcher])
    assert "on 6 ranks" in slurm.finish(job)
    assert slurm.show(job)["NodeList"] == "n[1-3]"
    assert_same(read_matrix("maxpool.h5"), POOLED)


def test_an_srun_that_does_not_know_the_mpi_is_refused(slurm, launchers):
    log = slurm.finish(sbatch(slurm, "job", "maxpool", LAUNCHER="srun"), "FAILED")
    assert log.count("mpimr: error:") == 1 and launchers["srun"] in log


@pytest.mark.parametrize("way", ["srun", "mpirun", "submit"])
def test_a_job_that_is_warned_of_its_limit_is_requeued_and_resumes(slurm, launchers, way):
    Path("slow.py").write_text(SLOW_JOB)
    Path("in.txt").write_text("".join(f"{n}\n" for n in range(10_000)))
    words = ("slow.py", "in.txt", "-o", "out.tsv", "--split-size", "100")
    if way == "submit":
        job = submit(slurm, "--nodes", 3, "--checkpoint", "saved", *words)
    else:
        job = sbatch(slurm, "long", *words, LAUNCHER=launchers[way])
    until(Path("begun").exists, 90)
    slurm.run("scancel", "--batch", "--signal=USR1", job)  # as --signal=B:USR1 does
    until(lambda: slurm.show(job)["JobState"] == "PENDING", 30)
    assert not Path("out.tsv").exists()

    Path("hurry").touch()
    log = slurm.finish(job)
    assert slurm.show(job)["Restarts"] == "1" and "resumed" in log
    sums = dict(map(int, line.split()) for line in Path("out.tsv").read_text().splitlines())
    assert sums == {key: sum(range(key, 10_000, 7)) for key in range(7)}
    assert not [*Path().glob("checkpoint-*"), *Path().glob("saved")]


def test_the_sweep_runs_each_shape(slurm, launchers):
    shutil.copytree(ROOT / "bench", "bench", ignore=shutil.ignore_patterns("data", "results"))
    words = ("--sides", 100, "--data", "data", "--out", "out")
    options = ("--nodes=3", "--ntasks-per-node=2", "--array=0-1%1")
    mpi = {"SLURM_MPI_TYPE": launchers["srun"].rpartition("=")[2]}
    slurm.finish(sbatch(slurm, "sweep", *words, options=options, SHAPES="3x1 2x2", **mpi))
    for shape, ranks in (("3x1", 3), ("2x2", 4)):
        outcomes = [json.loads(path.read_text()) for path in Path("out", shape).glob("*.case.json")]
        assert outcomes and all(each["samples"] and not each["errors"] for each in outcomes)
        assert all(
            f"-n {ranks} " in text for each in outcomes for text in each["commands"].values()
        )


def test_submit_keeps_awkward_words_as_they_are(slurm):
    name = 'it\'s "$(touch oops)" `x` #1; a\\b'
    write_cells(f"{name}\n.csv", MATRIX)
    slurm_options = ("--nodes", 2, "--tasks-per-node", 2, "--time", "5", "--job-name", name)
    job = submit(slurm, *slurm_options, "maxpool", f"{name}\n.csv", "-o", f"{name}.h5")
    assert "on 4 ranks" in slurm.finish(job)
    assert slurm.run("squeue", "--noheader", "--states=all", "--jobs", job, "--format=%j") == name
    assert_same(read_matrix(f"{name}.h5"), POOLED)
    assert not Path("oops").exists()


def test_submit_passes_on_slurms_refusal(slurm):
    assert "invalid partition" in submit(slurm, "--partition", "none", "maxpool", status=1)


def test_memory_defaults_to_half_of_a_ranks_share(slurm, launchers):
    allocation = ("--nodes=1", "--ntasks=2", "--mem=800M")
    doctor = (sys.executable, "-m", "mpimr", "doctor")
    report = slurm.run("salloc", *allocation, *launchers["srun"].split(), *doctor)
    assert "200.0 MiB for each rank" in report


def test_flags_beat_what_the_submitting_shell_has(slurm):
    write_cells("m.csv", MATRIX)
    stale = {"SBATCH_PARTITION": "none", "SBATCH_TIMELIMIT": "1", "SLURM_NTASKS": "7"}
    job = submit(
        slurm, "--nodes", 2, "--partition", "main", "--time", 9, "maxpool", "m.csv", **stale
    )
    assert "on 2 ranks" in slurm.finish(job)
    assert slurm.show(job)["TimeLimit"] == "00:09:00"


@pytest.mark.parametrize(("flag", "ranks"), [("", "1 rank"), ("-n 3", "3 ranks")])
def test_a_run_typed_in_an_srun_shell(slurm, flag, ranks):
    write_cells("m.csv", MATRIX)
    typed = f"{sys.executable} -m mpimr run {flag} maxpool m.csv; true"
    shell = shlex.join(["srun", "--ntasks=3", "--pty", "bash", "-c", typed])
    assert f"on {ranks}" in slurm.run("script", "--quiet", "--command", shell, "/dev/null")
    assert_same(read_matrix("maxpool.h5"), POOLED)


def test_a_task_of_an_array_requeues_only_itself(slurm):
    Path("slow.py").write_text(
        SLOW_JOB.replace('"begun"', 'os.environ["SLURM_ARRAY_TASK_ID"]').replace(
            "pathlib, time", "os, pathlib, time"
        )
    )
    Path("in.txt").write_text("".join(f"{n}\n" for n in range(10_000)))
    words = ("slow.py", "in.txt", "--overwrite", "--split-size", "100")
    options = ("--array=0-1", "--nodes=1", "--ntasks-per-node=1")
    job = sbatch(slurm, "long", *words, options=options, LAUNCHER="srun")
    until(lambda: Path("0").exists() and Path("1").exists(), 90)
    slurm.run("scancel", "--batch", "--signal=USR1", f"{job}_1")  # which has the array's own id
    until(lambda: slurm.show(f"{job}_1")["JobState"] == "PENDING", 30)
    assert slurm.show(f"{job}_0")["Restarts"] == "0"
    slurm.run("scancel", job)


FREEZING = """
import os, signal
import mpimr as mr

@mr.job(reduce=mr.count)
def job(line):
    if os.environ["SLURMD_NODENAME"] == "n2":
        os.kill(os.getpid(), signal.SIGSTOP)
    yield 0, None
"""


def test_a_retry_leaves_out_the_silent_node(slurm):
    Path("job.py").write_text(FREEZING)
    Path("in.txt").write_text("line\n" * 999)
    flags = ("--nodes", 3, "--silence-limit", 3, "--retries", 1)
    log = slurm.finish(submit(slurm, *flags, "job.py", "in.txt", "-o", "o.tsv"))
    assert "starting again without n2" in log and "on 2 ranks" in log
    assert Path("o.tsv").read_text() == "0\t999\n"
