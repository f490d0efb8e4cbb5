"""What help, errors and the web form offer is what a job can write."""

import re
import sys
from pathlib import Path

import numpy as np
import pytest

import mpimr as mr
from harness import compute
from mpimr._cli.main import dispatch
from mpimr._formats.registry import INPUT_FORMATS, formats

SUFFIXES = [suffix for format in formats() for suffix in format.suffixes]


@pytest.fixture(autouse=True)
def inputs():
    np.save("in.npy", np.arange(16).reshape(4, 4))
    Path("in.txt").write_text("b a b\n")


def help_for(job, capsys, flag="--help"):
    assert dispatch(["run", job, flag]) == 0
    return " ".join(capsys.readouterr().out.split())


@pytest.mark.parametrize(
    ("job", "input", "options", "start"),
    [
        ("maxpool", "in.npy", {}, "the format:"),
        ("maxpool", "in.npy", {"sparse": True}, "with --sparse"),
        ("wordcount", "in.txt", {}, "the format:"),
        ("sort", "in.txt", {}, "the format:"),
    ],
)
def test_help_and_errors_list_what_can_be_written(job, input, options, start, capsys):
    offered = re.search(rf"{start} ([.\w, ]+\w)", help_for(job, capsys))[1]
    results = []
    for suffix in SUFFIXES:
        if suffix in offered.split(", "):
            results.append(compute(job, input, output="out" + suffix, **options))
            np.testing.assert_equal(results[-1], results[0])
        else:
            with pytest.raises(mr.UsageError, match=f"this job writes {offered};"):
                compute(job, input, output="out" + suffix, **options)
    assert len(results) >= 5


def test_help_lists_what_can_be_read(capsys):
    assert f"one of {', '.join(INPUT_FORMATS)} (" in help_for("maxpool", capsys, "--help-all")


def test_a_format_without_its_extra_is_not_offered(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "tifffile", None)
    assert ".tif" not in help_for("maxpool", capsys)
    with pytest.raises(mr.UsageError, match=r"pip install 'mpimr\[tiff\]'"):
        compute("maxpool", "in.npy", output="out.tif")
