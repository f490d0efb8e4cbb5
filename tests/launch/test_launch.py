"""Starting ranks: retries, signals, hosts, configuration files, batch scripts and the doctor."""

import os
import re
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import mpimr as mr
from harness import ROOT, cli, finish, python, read_matrix, refusal, start
from mpimr._base.errors import UsageError
from mpimr._cli.invocation import parse_invocation
from mpimr._cli.main import dispatch
from mpimr._engine.assign import assign, rate_slowness
from mpimr._engine.resources import default_budget
from mpimr._launch.mpirun import parse_hosts
from mpimr._launch.slurm import REQUEUE, RESUMABLE

# Each launch leaves a mark. In the first few, the rank that maps line 700 is killed.
JOB = """
import os, pathlib, signal, time
import mpimr as mr

@mr.job(reduce=mr.sum)
def frail(line, *, deaths: int = 0, nap: float = 0.0):
    if line == "700":
        with open("launches", "a") as marks:
            marks.write("x")
        if os.path.getsize("launches") <= deaths:
            os.kill(os.getpid(), signal.SIGKILL)
    if nap:
        pathlib.Path("begun").touch()
        time.sleep(nap)
    yield "sum", int(line)
"""
RUN = ("run", "job.py", "in.txt", "-o", "out.tsv", "--split-size", "50")


@pytest.fixture
def job():
    Path("job.py").write_text(JOB)
    Path("in.txt").write_text("".join(f"{n}\n" for n in range(1000)))


def test_a_job_is_launched_again_after_each_death(job):
    done = cli(*RUN, "-n", 2, "--retries", 2, "--deaths", 2, "--checkpoint", "saved")
    assert done.stderr.count("starting again") == 2
    assert Path("out.tsv").read_text() == "sum\t499500\n"


def test_retries_run_out(job):
    assert "a rank died" in refusal(*RUN, "--retries", 1, "--deaths", 9)
    assert Path("launches").read_text() == "xx" and not Path("out.tsv").exists()


def test_bad_input_is_not_tried_again(job):
    Path("in.txt").write_text("700\noops\n")
    assert "oops" in refusal(*RUN, "-n", 2, "--retries", 2)
    assert Path("launches").read_text() == "x"


def test_python_retries_too(job):
    call = "mr.run('job.py', 'in.txt', output='out.tsv', deaths=1, ranks=2, retries=1)"
    python("-c", f"import mpimr as mr; {call}")
    assert Path("out.tsv").read_text() == "sum\t499500\n"


def test_usr1_reaches_the_ranks_and_a_suspended_job_is_not_tried_again(job):
    options = ("-n", 2, "--retries", 2, "--checkpoint", "saved", "--nap", 0.05)
    process = start("-m", "mpimr", *RUN, *options)
    while not Path("begun").exists() and process.poll() is None:
        time.sleep(0.02)
    process.send_signal(signal.SIGUSR1)
    assert "starting again" not in finish(process, status=75).stderr


def test_retries_under_a_plain_launcher_are_refused(job):
    assert "use -n" in refusal(*RUN, "--retries", 1, ranks=2, status=2)


def test_a_rank_that_leaves_early_does_not_hang_the_others(job):
    script = """
import mpimr as mr
from mpimr._launch.join import join
for _ in range(1 if join().rank == 1 else 2):
    mr.run("wordcount", "in.txt", overwrite=True, quiet=True)
"""
    done = python("-c", script, ranks=3, status=1, timeout=30)
    assert done.stderr.count("mpimr: error: rank 1 has ended") == 1


def test_doctor_starts_ranks_and_looks_at_files(job):
    report = cli("doctor", "in.txt", "absent").stdout
    launcher, library = (line for line in report.splitlines() if line.startswith(("Laun", "MPI")))
    assert library.split(None, 1)[1] in launcher
    assert "in.txt: seen directly" in report and "absent: missing" in report
    assert "2 ranks on 1 host" in report


def test_hosts_are_counted():
    assert parse_hosts("a:4, me@b.example,a:2") == {"a": 6, "me@b.example": 1}


@pytest.mark.parametrize("text", ["a:0", "a:x", "a,,b", "-oProxyCommand=x", "a;b", "a b"])
def test_what_is_not_a_host_is_refused(text):
    with pytest.raises(UsageError, match="--hosts takes"):
        parse_hosts(text)


def test_a_config_file_gives_any_option_and_the_command_line_wins():
    Path("c.toml").write_text(
        'inputs = ["m.npy"]\noutput = "c.h5"\nwindow = 3\nstride = 3\nmemory-per-rank = "64M"\n'
        "overwrite = true\nmap_ranks = 1\n"
    )
    np.save("m.npy", np.arange(16).reshape(4, 4))
    assert dispatch(["run", "--config", "c.toml", "maxpool", "--stride", "1", "-q"]) == 0
    assert read_matrix("c.h5").tolist() == [[10, 11], [14, 15]]


@pytest.mark.parametrize("hosts", ['"a:2,b:1"', '["a:2", "b:1"]', "{ a = 2, b = 1 }"])
def test_a_config_file_names_hosts(hosts):
    Path("c.toml").write_text(f"hosts = {hosts}")
    assert parse_invocation("run", "", ["maxpool", "--config=c.toml"]).engine.hosts == "a:2,b:1"


@pytest.mark.parametrize(
    ("text", "message"),
    [("windw = 3", "no option 'windw'"), ("window = ", "line 1"), ("ranks = 0", "from 1 up")],
)
def test_a_bad_config_file_is_refused(text, message):
    Path("c.toml").write_text(text + "\n")
    with pytest.raises(UsageError, match=message):
        parse_invocation("run", "", ["maxpool", "--config=c.toml"])


def script_of(capfd, *words):
    assert dispatch(["submit", "--dry-run", *words]) == 0
    return capfd.readouterr().out


def test_a_batch_script_passes_on_awkward_words_as_they_are(capfd):
    name = 'it\'s "$(touch oops)" `touch oops`;\n#SBATCH \\.csv'
    Path("launcher").write_text("#!/bin/sh\nprintf '%s\\0' \"$@\"")
    os.chmod("launcher", 0o755)
    options = ("--launcher", "./launcher 'a b'", "--module", "x; touch oops", "--nodes", "2")
    script = script_of(capfd, *options, "maxpool", name, "--time=5", "--nodata", "-1", "--ceil")
    assert script.split("set -e")[0].split()[3:] == ["#SBATCH", "--nodes=2", "#SBATCH", "--time=5"]
    ran = subprocess.run(["bash", "-c", f"module() {{ :; }}\n{script}"], capture_output=True)
    command = [sys.executable, "-m", "mpimr", "run", "maxpool", name, "--nodata=-1", "--ceil"]
    assert ran.stdout.decode().split("\0") == ["a b", *command, ""]
    assert not Path("oops").exists()


def test_a_script_with_a_checkpoint_requeues_as_the_one_to_copy_does(capfd):
    submitted = script_of(capfd, "maxpool", "m.csv", "--checkpoint", "saved")
    for script in (submitted, (ROOT / "slurm" / "long.sbatch").read_text()):
        assert script.endswith(f" &\n{REQUEUE}\n")
        assert all(f"#SBATCH {option}\n" in script for option in RESUMABLE)


@pytest.mark.parametrize(
    "words",
    [
        "--partition 'a\nb' maxpool",
        "--sbatch exclusive maxpool",
        "--tasks 3 -n 4 maxpool",
        "--hosts a maxpool",
        "--launcher srun --retries 1 maxpool",
        "maxpool m.csv --missing none",
    ],
)
def test_a_bad_submission_is_refused(words):
    assert dispatch(["submit", "--dry-run", *shlex.split(words)]) == 2


def test_memory_follows_the_allocation(monkeypatch):
    monkeypatch.setenv("SLURM_MEM_PER_CPU", "100")
    monkeypatch.setenv("SLURM_CPUS_ON_NODE", "8")
    assert default_budget(ranks_here=4) == 100 << 20


def test_partitions_stay_on_their_host_where_balance_allows():
    hosts = np.array(["a", "a", "b", "b"])
    holders = np.repeat([0, 2], 40)  # one rank of each host has mapped everything
    owners = assign(np.full(80, 10), holders, dict.fromkeys(range(4), 1), hosts.tolist())
    assert (hosts[owners] == hosts[holders]).all() and np.bincount(owners).tolist() == [20] * 4

    owners = assign(np.full(80, 10), 0 * holders, dict.fromkeys(range(1, 4), 1), hosts.tolist())
    assert sorted(np.bincount(owners)) == [0, 26, 27, 27]


@pytest.mark.parametrize("holders", [None, np.full(84, 2)])
def test_a_rank_that_mapped_slowly_reduces_less(holders):
    reducers = rate_slowness([1.5, 1.0, 5.0, 0.6, 1.0, None], range(5))
    assert reducers == {0: 1, 1: 1, 2: 5, 3: 1, 4: 1}
    owners = assign(np.full(84, 10), holders, reducers, ["a"] * 6)
    assert np.bincount(owners).tolist() == [20, 20, 4, 20, 20]


SHARING = """
import sys
from mpimr.__main__ import main
from mpimr._launch import join

join.MANY_RANKS, opened = 2, []
sys.addaudithook(lambda event, values: event == "open" and opened.append(str(values[0])))
status = main()
reads = sum("numpy" in path or "h5py" in path for path in opened) > 20
sys.stdout.write(f"{join.launched_rank()} {reads} ")  # in one piece
sys.exit(status)
"""


def test_in_a_large_job_only_rank_0_reads_the_libraries():
    Path("in.txt").write_text("b a b")
    said = python("-c", SHARING, "run", "wordcount", "in.txt", "-o", "o.tsv", ranks=3).stdout
    assert sorted(re.findall(r"\d (?:True|False)", said)) == ["0 True", "1 False", "2 False"]
    assert Path("o.tsv").read_text() == "a\t1\nb\t2\n"


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("90", 90), ("2:30", 150), ("1:00:00", 3600), ("1-00:00:00", 86400), ("2-12", 216000)],
)
def test_slurms_spellings_of_time(text, seconds):
    assert mr.Engine(time_limit=text, checkpoint="saved").time_limit == seconds
