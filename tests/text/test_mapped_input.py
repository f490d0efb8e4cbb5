"""Cells are parsed from a mapping of their file where it is cached, and else read."""

import os
import signal
from pathlib import Path

import numpy as np
import pytest

import mpimr as mr
import reference
from harness import assert_same, cell_lines, compute, python, write_cells
from mpimr._storage import page_cache
from mpimr._text import chunks

MATRIX = np.random.default_rng(0).integers(-99, 999, (150, 333))


@pytest.fixture
def mappings(monkeypatch):
    """Takes every file for cached, as some file systems cannot tell. Lists what is mapped."""
    made, guard = [], page_cache.Guard
    monkeypatch.setattr(os, "preadv", lambda *arguments: 1)
    monkeypatch.setattr(page_cache, "Guard", lambda it: made.append(len(it)) or guard(it))
    return made


@pytest.mark.parametrize("order", ["rows", "columns", "shuffled"])
@pytest.mark.parametrize(("memory", "split"), [("64K", 5000), ("256K", 10**5), ("1G", None)])
def test_every_seam(order, memory, split, mappings):
    path = write_cells("in.csv", MATRIX, order)
    result = mr.run(
        "sumpool", path, window=5, stride=3, memory_per_rank=memory, split_size=split, quiet=True
    )
    assert_same(result.read(), reference.pool(MATRIX, "sum", (5, 5), (3, 3)))
    assert result.counters["cells"] == MATRIX.size
    assert sum(mappings) > os.path.getsize(path) * 0.9


def test_what_is_not_cached_is_read(mappings, monkeypatch):
    def would_wait(*arguments):
        raise BlockingIOError

    monkeypatch.setattr(os, "preadv", would_wait)
    assert_same(compute("convert", write_cells("in.csv", MATRIX)), MATRIX)
    assert not mappings


def test_a_bad_line_is_named(mappings):
    lines = cell_lines(MATRIX)
    lines[30000] = "90,30,x\n"
    Path("in.csv").write_text("".join(lines))
    with pytest.raises(mr.Error, match=r"in.csv:30001: a value is not a number: '90,30,x'"):
        compute("maxpool", "in.csv")


@pytest.mark.parametrize("order", ["rows", "shuffled"])
@pytest.mark.parametrize("left", [0, 8192, 20001, -6000, -4200])
def test_a_file_that_shrinks_under_its_mapping(order, left, mappings, monkeypatch):
    size, guard = os.path.getsize(write_cells("in.csv", MATRIX, order)), page_cache.Guard
    monkeypatch.setattr(
        page_cache, "Guard", lambda it: os.truncate("in.csv", left % size) or guard(it)
    )
    with pytest.raises(mr.Error, match=r"in.csv (changed|shrank).* while it was being read"):
        compute("maxpool", "in.csv", split_size=size)
    assert os.listdir() == ["in.csv"]


def test_a_file_that_is_rewritten_under_its_mapping(mappings, monkeypatch):
    size, made = os.path.getsize(write_cells("in.csv", MATRIX)), chunks._map_chunk

    def rewritten(*arguments):
        chunk = made(*arguments)
        Path("in.csv").write_bytes(b"7" * size)
        return chunk

    monkeypatch.setattr(chunks, "_map_chunk", rewritten)
    with pytest.raises(mr.Error, match=r"in.csv changed"):
        compute("maxpool", "in.csv", split_size=size, max_bad_records=9)


@pytest.mark.parametrize("cause", ["own[5000]", "os.kill(os.getpid(), signal.SIGBUS)"])
def test_another_bus_error_is_still_fatal(cause):
    Path("own.py").write_text(
        "import mmap, os, signal\nfrom mpimr._ext.guard import Guard\n"
        "guard, file = Guard(mmap.mmap(-1, 4096)), open('own', 'w+b')\n"
        "file.truncate(9000); own = mmap.mmap(file.fileno(), 9000); file.truncate(0)\n" + cause
    )
    python("own.py", status=-signal.SIGBUS)
