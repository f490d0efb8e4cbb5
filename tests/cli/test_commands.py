"""The command line."""

import json
import os
import re
import shlex
import subprocess
from pathlib import Path

import numpy as np
import pytest

import mpimr as mr
import reference
from harness import assert_same, cell_lines, cli, finish, python, read_matrix, start, write_cells
from mpimr._cli.demo import DEMOS
from mpimr._cli.main import dispatch

MATRIX = np.arange(-20, 50).reshape(7, 10)
JOBS = '''
import time
from typing import Annotated
import mpimr as mr

@mr.job(reduce=mr.sum)
def tagged(line, *, scratch: Annotated[str, "100% the job's own"] = "", by: float = 1.0):
    """Tags each line."""
    mr.increment("my lines")
    yield scratch, by

@mr.job(reduce=mr.count)
def sleepy(line):
    time.sleep(0.09)
    yield 0, None
'''


@pytest.fixture(autouse=True)
def _inputs(_in_a_folder_of_its_own):
    write_cells("in.csv", MATRIX)
    Path("mine.py").write_text(JOBS)


@pytest.fixture
def mpimr(capfd):
    """Runs a command line in this process."""

    def call(line, status=0):
        ended, captured = dispatch(shlex.split(line)), capfd.readouterr()
        assert ended == status, captured.err
        return captured

    return call


def cells_of(path):
    row, col, value = np.loadtxt(path, int, delimiter=",", unpack=True)
    matrix = np.zeros((row.max() + 1, col.max() + 1), int)
    matrix[row, col] = value
    return matrix


def test_the_demo_on_six_ranks(mpimr):
    ended = cli("run", "maxpool", ranks=6)
    matrix = cells_of("mpimr-demo/matrix.csv")
    assert matrix.shape == (1000, 1000)
    expected = np.lib.stride_tricks.sliding_window_view(matrix, (5, 5))[::3, ::3].max(axis=(2, 3))
    assert_same(read_matrix("mpimr-demo/maxpool.h5"), expected)
    assert not ended.stdout
    assert ended.stderr.count("6 ranks") == 1

    launch, _, command = ended.stderr.splitlines()[-1].partition("python -m mpimr")
    assert launch.split() == ["mpirun", "-n", "6"]
    mpimr(command)
    assert_same(read_matrix("mpimr-demo/maxpool.h5"), expected)


def test_every_listed_job_has_help_and_a_demo(mpimr):
    names = [line.split()[0] for line in mpimr("list").out.splitlines()]
    assert {"maxpool", "minpool", "avgpool", "sumpool", "conv2d", "wordcount", "sort"} <= {*names}
    for name in names:
        assert "--memory-per-rank" in mpimr(f"run {name} --help").out
        assert name in DEMOS
        for _ in range(2):  # a demo replaces its own output
            assert f"mpimr-demo/{name}" in mpimr(f"run {name}").err


def test_every_command_has_help(mpimr):
    names = re.findall(r"^  (\w+)", mpimr("--help").out, re.M)
    assert {"run", "list", "generate", "cat", "info"} <= {*names}
    for name in names:
        assert f"usage: mpimr {name}" in mpimr(f"{name} --help").out
    assert mpimr("--version").out == f"mpimr {mr.__version__}\n"


def test_importing_starts_no_mpi():
    python("-c", "import sys, mpimr; mpimr.run, mpimr.job; assert 'mpi4py.MPI' not in sys.modules")


def test_run_starts_its_own_ranks_and_passes_on_their_status():
    ended = cli("run", "-n", 3, "minpool", "in.csv")
    assert "3 ranks" in ended.stderr
    assert_same(read_matrix("minpool.h5"), reference.pool(MATRIX, "min", 2))
    assert cli("run", "minpool", "in.csv", "-n", 2, status=2).stderr.count("--overwrite") == 1


def test_the_summary(mpimr):
    Path("in.csv").write_text("".join(cell_lines(MATRIX)[3:]))
    ended = mpimr("run maxpool in.csv --window 4x3 --stride 2 --stats stats.json")
    for fact in [
        "7x10",
        "2x4",
        "window 4x3",
        "stride 2x2",
        "3 cells unlisted",
        "16 past",
        "--ceil",
    ]:
        assert fact in ended.err
    assert re.search(r"(?s)67 cells.*B/s.*shuffled.*spilled", ended.err)
    counters = json.loads(Path("stats.json").read_text())["counters"]
    assert (counters["cells"], counters["input_bytes"]) == (67, os.path.getsize("in.csv"))
    assert "my lines: 67" in mpimr("run mine.py:tagged in.csv").err
    assert mpimr("run minpool in.csv --quiet") == ("", "")


def test_a_long_run_shows_progress_under_mpirun():
    err = cli("run", "mine.py:sleepy", "in.csv", "--split-size", 20, ranks=2).stderr
    assert re.search(r"sleepy.* \d+%", err)
    assert "\r" not in err and "\x1b" not in err


def test_engine_options_stand_anywhere_but_a_jobs_own_win_after_it(mpimr):
    mpimr("run --scratch . -o a.tsv mine.py:tagged in.csv --by -1e3 mine.py --scratch x -q")
    assert Path("a.tsv").read_text() == f"x\t{-1e3 * (70 + JOBS.count(chr(10)))}\n"
    assert "--scratch" in mpimr("run --scratch x mine.py:tagged in.csv", status=2).err
    shown = mpimr("run mine.py:tagged --help").out
    assert "Tags each line." in shown and "100% the job's own" in shown


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("frobnicate", 2, "frobnicate"),
        ("run", 2, "JOB"),
        ("run maxpol in.csv", 2, "maxpool"),
        ("run mine.py in.csv", 2, "mine.py:tagged"),
        ("run mine.py:tagged", 2, "needs an input"),
        ("run absent.py in.csv", 2, "absent.py"),
        ("run absent.module:job in.csv", 2, "absent.module"),
        ("run maxpool in.csv --over", 2, "--over"),
        ("run maxpool in.csv --win 2", 2, "--win"),
        ("run maxpool in.csv --memory-per-rank lots", 2, "512M"),
        ("run maxpool in.csv --map-ranks 2", 2, "--map-ranks"),
        ("run maxpool in.csv -n 0", 2, "from 1 up"),
        ("run conv2d in.csv", 2, "--kernel"),
        ("run maxpool in.csv -o out.xlsx", 2, ".h5"),
        ("run wordcount in.csv -o out.npy", 2, ".tsv"),
        ("run maxpool in.csv -o absent/out.h5", 2, "does not exist"),
        ("run maxpool in.csv -o ./in.csv --overwrite", 2, "is an input"),
        ("run maxpool in.csv --stats in.csv", 2, "is an input"),
        ("run maxpool in.csv -o out.h5 --stats ./out.h5", 2, "--stats"),
        ("run maxpool in.csv --report mine.py", 2, "a .html file to write, not mine.py"),
        ("run maxpool in.csv -np 0", 2, "from 1 up"),
        ("run maxpool absent.csv", 1, "absent.csv"),
        ("run maxpool mine.py", 1, "mine.py:"),
        ("run maxpool in.csv --window 8", 1, "7x10"),
        ("cat absent.h5", 1, "absent.h5"),
        ("info absent.h5", 1, "absent.h5"),
        ("generate matrix out.csv", 2, "--shape"),
        ("generate matrix in.csv --shape 2", 2, "--overwrite"),
    ],
)
def test_a_mistake_gets_one_line_and_its_status(mpimr, line, status, message):
    out, err = mpimr(line, status)
    assert re.fullmatch(f"mpimr: error: .*{re.escape(message)}.*\n", err)
    assert not out
    assert sorted(os.listdir()) == ["in.csv", "mine.py"]


def test_a_job_file_that_fails_to_load_shows_its_traceback(mpimr):
    Path("mine.py").write_text("import mpimr as mr\nmr.jobb\n")
    assert 'mine.py", line 2' in mpimr("run mine.py in.csv", status=1).err


def test_an_existing_output_is_refused_before_any_work(mpimr):
    Path("in.csv").write_text("this would fail\n")
    for job in ("maxpool", "wordcount"):
        Path(f"{job}.h5").write_text("older")
        assert "--overwrite" in mpimr(f"run {job} in.csv", status=2).err
        assert Path(f"{job}.h5").read_text() == "older"


def test_cat_and_info(mpimr):
    mpimr("run sumpool in.csv --window 3")
    assert mpimr("cat sumpool.h5").out == "".join(cell_lines(reference.pool(MATRIX, "sum", 3)))
    shown = mpimr("info sumpool.h5").out
    assert all(fact in shown for fact in ("2x3", "int64", "sumpool", "window", "in.csv"))
    assert "7x10" in mpimr("info in.csv").out

    Path("in.txt").write_text("b \u00e9 a\nb", "utf-8")
    mpimr("run wordcount in.txt")
    assert mpimr("cat wordcount.h5").out == "a\t1\nb\t2\n\u00e9\t1\n"


def test_cat_into_a_closed_pipe_is_silent(mpimr):
    mpimr("generate matrix big.h5 --shape 500")
    process = start("-m", "mpimr", "cat", "big.h5")
    subprocess.run(["head", "-1"], stdin=process.stdout, capture_output=True, check=True)
    process.stdout.close()
    assert process.stderr.read() == ""
    assert process.wait(30) == 0


def test_generate_gives_the_same_cells_in_any_order_and_format(mpimr):
    options = "--shape 37x29 --low -5 --high 5 --seed 3"
    mpimr(f"generate matrix m.npy {options}")
    matrix = np.load("m.npy")
    assert (matrix.shape, matrix.min(), matrix.max()) == ((37, 29), -5, 5)
    for order in ("rows", "columns", "shuffled"):
        mpimr(f"generate matrix {order}.csv {options} --order {order}")
        lines = Path(f"{order}.csv").read_text().splitlines(keepends=True)
        assert sorted(lines) == sorted(cell_lines(matrix))
        assert (lines == cell_lines(matrix, order.replace("shuffled", "rows"))) == (
            order != "shuffled"
        )


@pytest.mark.parametrize("data", ["matrix --shape 700 --order shuffled", "words --size 3M"])
def test_generate_gives_the_same_file_on_any_ranks(mpimr, data):
    kind, *options = data.split()
    suffix = ".csv" if kind == "matrix" else ".txt"
    process = start("-m", "mpimr", "generate", kind, "three" + suffix, *options, "-n", 3)
    mpimr(f"generate {kind} one{suffix} {' '.join(options)}")
    mpimr(f"generate {kind} other{suffix} {' '.join(options)} --seed 1")
    finish(process)
    one, three, other = (Path(name + suffix).read_bytes() for name in ("one", "three", "other"))
    assert (one == three, one == other) == (True, False)


@pytest.mark.parametrize("words", ["matrix out.txt --shape 700x900", "words out.txt --size 5M"])
def test_generate_gives_the_same_file_in_many_stages(mpimr, words, monkeypatch):
    cli("generate", *words.split(), ranks=3)
    expected = Path("out.txt").read_bytes()
    monkeypatch.setattr("mpimr._tools.generate.PIECES_HELD", 2)
    mpimr(f"generate {words} --overwrite")
    assert Path("out.txt").read_bytes() == expected


def test_generate_refuses_a_range_that_has_no_integer():
    words = ["matrix", "m.npy", "--shape", "3", "--low", "0.1", "--high", "0.9"]
    assert "a range of int64" in cli("generate", *words, status=2).stderr


def test_help_fits_a_screen_and_the_rest_is_shown_where_it_applies(mpimr, monkeypatch):
    monkeypatch.setenv("COLUMNS", "100")
    short, whole = (mpimr(f"run maxpool {flag}").out for flag in ("--help", "--help-all"))
    assert short.count("\n") < 40 and "--window" in short and "--separator" not in short
    assert all(word in whole for word in ("recovery:", "--separator", "--window", "--retries"))
    assert "--na " not in whole and "--na " in mpimr("run --help-all").out
    for name in re.findall(r"^\s*(\w+)  ", mpimr("list").out, re.M):
        assert "--retries" in mpimr(f"run {name} --help-all").out
