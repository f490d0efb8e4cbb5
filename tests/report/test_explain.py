"""--explain prints the plan that would run, and runs nothing."""

import os
import re
from pathlib import Path

import numpy as np
import pytest

import mpimr as mr
from harness import cli, write_cells
from mpimr._cli.main import dispatch

JOB = """
import mpimr as mr

def side():
    open("ran", "w").close()

@mr.job(reduce=mr.sum, side={"unused": side}, sort=False)
def job(line):
    yield line, 1
"""


@pytest.fixture(autouse=True)
def inputs():
    matrix = np.arange(900).reshape(30, 30)
    np.save("a.npy", matrix)
    write_cells("a.csv", matrix)
    Path("a.txt").write_text("to be or not to be\n" * 1000)
    Path("job.py").write_text(JOB)


@pytest.mark.parametrize(
    ("command", "stages"),
    [
        ("wordcount a.txt", ["map", "reduce"]),
        ("wordcount a.txt --top 2", ["map", "top"]),
        ("job.py a.txt", ["map"]),
        ("maxpool a.csv", ["tiles"]),
        ("maxpool a.npy", ["pass 1"]),
        ("maxpool a.csv --algorithm quotient", ["survey", "layer 1"]),
        ("matmul a.csv a.npy", ["left tiles", "multiply"]),
        ("matmul a.npy a.csv --algorithm two-pass", ["right survey", "join", "sums"]),
        ("streaming a.txt --mapper cat", ["streaming"]),
    ],
)
def test_stages(command, stages, capsys):
    before = sorted(os.listdir())
    files = "--checkpoint saved --report r.html --stats s.json"
    assert dispatch(["run", *command.split(), *files.split(), "--explain"]) == 0
    assert re.findall(r"^  \d\. (.*)", capsys.readouterr().out, re.MULTILINE) == stages
    assert sorted(os.listdir()) == before


def test_the_splits_are_those_of_a_run_and_are_printed_once():
    result = mr.run("maxpool", "a.csv", output="out.npy", split_size=1000, quiet=True)
    before = Path("out.npy").read_bytes()
    words = ["run", "maxpool", "a.csv", "-o", "out.npy", "--split-size", 1000, "--window", 5]
    assert cli(*words, "--explain", ranks=2).stdout == (
        "maxpool, on 2 ranks:\n"
        "  1. tiles\n"
        f"       reads   a.csv (cells, {os.path.getsize('a.csv') / 1024:.1f} KiB)\n"
        f"       splits  {result.counters['splits']}, of 1000 B down to "
        f"{os.path.getsize('a.csv') % 1000} B\n"
        "       writes  out.npy (npy)\n"
    )
    assert Path("out.npy").read_bytes() == before


def test_a_job_that_cannot_run_is_refused(capsys):
    assert dispatch(["run", "maxpool", "a.npy", "--window", "31", "--explain"]) == 1
    assert "does not fit" in capsys.readouterr().err


def test_a_job_keeps_its_own_option_of_that_name():
    Path("own.py").write_text(JOB.replace("job(line)", "job(line, *, explain=False)"))
    assert dispatch(["run", "own.py", "a.txt", "--explain", "-q"]) == 0
    assert os.path.exists("job.h5")


@pytest.mark.parametrize(
    ("words", "fault"),
    [
        (["maxpool", "stack.npy", "-o", "o.csv"], "a stack of matrices is written as"),
        (["maxpool", "stack.npy", "--sparse"], "--sparse writes one matrix"),
        (["conv2d", "cells.csv", "--kernel", "stack.npy", "-o", "o.txt"], "a stack of matrices"),
    ],
)
def test_a_stack_that_the_output_cannot_hold_is_refused_in_the_plan(words, fault, capsys):
    np.save("stack.npy", np.ones((3, 2, 2)))
    write_cells("cells.csv", np.ones((4, 4)))
    assert dispatch(["run", *words, "--explain"]) == 2
    assert fault in capsys.readouterr().err
