"""Runs Streaming jobs in this process, and reads their parts."""

import os
import shlex
from pathlib import Path

import pytest

import mpimr as mr
from mpimr._cli.main import dispatch

TINY = {"memory_per_rank": "32K", "split_size": "5K"}
LIB = "org.apache.hadoop.mapred.lib."
COMPARATOR = f"mapreduce.job.output.key.comparator.class={LIB}KeyFieldBasedComparator"


def write(name, content, mode=0o644):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    Path(name).chmod(mode)
    return name


def parts(folder="out", suffix=""):
    names = sorted(os.listdir(folder))
    assert names == ["_SUCCESS", *(f"part-{i:05}{suffix}" for i in range(len(names) - 1))]
    assert Path(folder, "_SUCCESS").read_bytes() == b""
    return [Path(folder, name).read_bytes() for name in names[1:]]


def stream(content, **options):
    mr.run("streaming", write("in", content), output="out", overwrite=True, quiet=True, **options)
    return parts()


def failure(content="a\n", kind=mr.Error, **options):
    before = {*os.listdir(), "in"}
    with pytest.raises(kind) as caught:
        stream(content, **options)
    assert set(os.listdir()) == before
    assert "unexpected fault" not in str(caught.value)
    return str(caught.value)


def hadoop(line, suffix=""):
    """The parts from a command line in Hadoop's spelling."""
    assert dispatch(["run", "streaming", *shlex.split(line), "-output", "out", "--overwrite"]) == 0
    return parts(suffix=suffix)
