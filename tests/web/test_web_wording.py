"""Errors name paths and fields as the form has them, and advise only what can be done there."""

import re
from pathlib import Path

import pytest

from mpimr._web.folder import Folder
from mpimr._web.wording import why_failed
from web_harness import Stepped, make_root, submit


@pytest.fixture
def server():
    make_root()
    return Stepped()


@pytest.mark.parametrize(
    ("said", "typed"),
    [
        ("name one as mpimr-root/a/two.nc:/path", "name one as a/two.nc:/path"),
        ("mpimr-root/data/my data/x:1: 'data/y'", "data/my data/x:1: 'data/y'"),
        ("mpimr-job-12/result.nc:/pr, and mpimr-root/@12", "@12:/pr, and ./@12"),
        ("cannot open '/runs/3/mpimr-root/a.nc'", "cannot open 'a.nc'"),
        ("<code>mpimr-root/</code>", "<code>./</code>"),
    ],
)
def test_paths(said, typed):
    assert Folder(Path("/runs/3")).as_typed(said) == typed


@pytest.mark.parametrize(
    ("said", "shown"),
    [
        ("Pass --index-base 1 if they do", "Set “Index base” to 1 if they do"),
        ("pass --no-header if so; see --dtype", "set “Header” to false if so; see “Dtype”"),
        (
            "a:1: not a number: 'x --shape y'; see --shape",
            "a:1: not a number: 'x --shape y'; see “Shape”",
        ),
        (
            "/tmp is full. Name another folder with --scratch, or raise --memory-per-rank",
            "/tmp is full",
        ),
        ("rank 1 is silent. See --checkpoint and --retries", "rank 1 is silent"),
        ("`mpimr run convert` makes one", "the job convert makes one"),
    ],
)
def test_flags(server, said, shown):
    assert why_failed(said, server.site.catalog["maxpool"].all_fields) == shown


@pytest.mark.parametrize(
    ("said", "words"),
    [
        ("a rank died or could not be started (the launcher's status is 9)", "killed or crashed"),
        ("a last print\nthe job was ended by a signal: Killed", "killed or crashed"),
        ("interrupted by SIGTERM", "stopped from outside"),
        ("it needs --memory-per-rank 9M", "whoever runs this server"),
    ],
)
def test_ends_that_are_not_the_forms_fault(said, words):
    assert words in (shown := why_failed(said, ())) and not re.search("--|SIG", shown)


def test_a_table_job_has_the_fields_that_its_errors_advise(server):
    form = {"inputs": "cells.csv", "engine.quote": "none", "engine.na": "?\n-"}
    arguments = server.site.validator.validate("ann", "components", form).arguments
    assert arguments[:3] == ["--quote=none", "--na=?", "--na=-"]


@pytest.mark.parametrize(
    ("kernel", "advice"),
    [("sobel", "sobel-x or sobel-y"), ("Gaussian", "gaussian:5"), ("k.npy", "one of sobel-x, ")],
)
def test_an_unknown_kernel(server, kernel, advice):
    fault = submit(server.script("ann"), "conv2d", "cells.csv", job_kernel=kernel).json["error"]
    assert f"nor a file in the data folder; try {advice}" in fault
