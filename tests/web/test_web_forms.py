"""What the form and the picker offer, and what is caught before a job is queued."""

import html
import json
import re
from pathlib import Path

import numpy as np
import pytest

import mpimr as mr
from mpimr._web import picker
from mpimr._web.job_catalog import ENGINE_FIELDS
from mpimr._web.preflight import field_at_fault
from web_harness import Stepped, form_key, make_root, submit


@pytest.fixture
def server():
    make_root()
    return Stepped()


@pytest.fixture
def unplanned(monkeypatch):
    monkeypatch.setattr("mpimr._web.starting.find_fault", lambda *_: None)


def hidden(page):
    found = re.findall(r'<input type="hidden" name="(\w+)" value="([^"]*)"', page.text)
    return {name: html.unescape(value) for name, value in found}


def test_a_form_that_is_sent_twice_starts_one_job(unplanned):
    make_root()
    ann = Stepped(user_queue_limit=5).browser()
    first, second = (hidden(ann.get("/new/sort")) for _ in range(2))
    sent = [first, first, first | {"ranks": 2}, second, first]
    jobs = [submit(ann, "sort", "books", **fields).location for fields in sent]
    assert jobs == [f"/jobs/{number}" for number in (1, 1, 2, 3, 1)]


@pytest.mark.parametrize("inputs", ["books\nbooks/two.txt", "gate.txt\nalias.txt"])
def test_a_repeated_input_is_a_fault_of_its_field(server, inputs):
    Path("root/alias.txt").symlink_to("gate.txt")
    ann = server.browser()
    page = submit(ann, "sort", inputs, **hidden(ann.get("/new/sort")))
    assert page.status_code == 400 and not server.site.runs.active()
    assert re.search(
        r'id="inputs-note">\s*<p class="fault"[^>]*>.* among the inputs twice', page.text
    )


def test_a_matrix_may_be_multiplied_by_itself(server):
    assert submit(server.script("ann"), "matmul", "cells.csv\ncells.csv").json == {"id": 1}


def test_a_job_is_planned_before_it_is_queued(server):
    ann = server.browser()
    page = submit(ann, "maxpool", "cells.csv", job_padding="2", **hidden(ann.get("/new/maxpool")))
    assert page.status_code == 400 and not server.site.runs.active()
    assert re.search(r'id="job.padding-note">\s*<p class="fault"[^>]*>--padding is at', page.text)
    assert not [*Path("root/.mpimr-serve").glob("plan-*")]


@pytest.mark.parametrize(
    ("message", "key"),
    [
        ("--padding is at most half of --window", "job.padding"),
        ("--stride is wrong for this --window", "job.window"),
        ("the window 50x50 is larger than the matrix", "job.window"),
        ("`window` is from 1 up", "job.window"),
        ("data/k.txt:1: not a matrix of numbers", "job.kernel"),
        ("data/window.csv is not a matrix; see --input-format", "inputs"),
    ],
)
def test_a_fault_goes_to_the_filled_field_that_it_names(server, message, key):
    catalog, form = (
        server.site.catalog,
        {"job.window": "5", "job.padding": "9", "job.kernel": "k.txt"},
    )
    fields = catalog["maxpool"].fields + catalog["conv2d"].fields + ENGINE_FIELDS
    assert field_at_fault(message, fields, form) == key


def test_sizes_are_taken_as_their_hint_spells_them(server):
    ann = server.script("ann")
    for size in ("3x5x5", "lat=4,lon=4", "time=all", "allx2"):
        assert submit(ann, "maxpool", "cells.csv", job_window=size).status_code == 201
    for size in ("../outside", "a=b", "books"):
        assert [*submit(ann, "maxpool", "cells.csv", job_window=size).json["fields"]] == [
            "job.window"
        ]


def test_no_more_ranks_map_than_the_job_has(server):
    refused = submit(server.script("ann"), "sort", "books", ranks=1, engine_map_ranks=2)
    assert refused.json["fields"] == {"engine.map_ranks": "the job has only 1 rank"}


@pytest.mark.parametrize("switch", [None, "sparse", "compress"])
def test_a_format_is_offered_only_if_the_job_can_write_it(server, switch):
    for offer in server.site.catalog["maxpool"].formats:
        options = {"output": f"out{offer.suffix}", "quiet": True} | (
            {switch: True} if switch else {}
        )
        if all((key == f"job.{switch}") == on for key, on in offer.needs.items()):
            assert mr.run("maxpool", np.ones((4, 4)), **options).path.exists()
        else:
            with pytest.raises(mr.UsageError):
                mr.run("maxpool", np.ones((4, 4)), **options)


def test_a_chain_is_offered_no_format_that_its_form_refuses():
    make_root()
    ann = Stepped(job=["mpimr.jobs.examples.pagerank:pagerank"]).script("ann")
    offered = re.findall(r'<option [^>]*value="(\.\w+)"', ann.get("/new/pagerank").text)
    assert {submit(ann, "pagerank", "books", format=s).status_code for s in offered} == {201}


@pytest.mark.parametrize(
    ("job", "fields"),
    [
        ("sort", {"inputs": "books\r\n@1"}),
        ("conv2d", {"inputs": "cells.csv", "job_kernel": "@01"}),
        ("pipeline", {"inputs": "cells.csv", "job_layer": "relu\nconv2d --kernel='@1' --flip"}),
    ],
)
def test_a_result_is_kept_while_a_job_needs_it(server, job, fields):
    for _ in range(2):
        server.finished("convert", "cells.csv")
    ann = server.script("ann")
    assert submit(ann, job, **fields).json == {"id": 3}
    refused = ann.post("/jobs/1/delete")
    assert refused.status_code == 409 and f"job 3 ({job})" in refused.json["error"]
    assert ann.post("/jobs/2/delete").status_code == 200
    browser = server.browser()
    page = browser.post("/jobs/1/delete", data={"csrf": form_key(browser.get("/"))})
    assert page.status_code == 409 and 'href="/jobs/3"' in page.text
    ann = server.script("ann")
    ann.post("/jobs/3/cancel")
    assert ann.post("/jobs/1/delete").status_code == 200


def test_whatever_the_picker_lists_can_be_chosen(server):
    names = ["a\xa0b", "\xa0a", "a\xa0", " a ", "a", "a\u200db", "a\u2028b", "@1", "a[1]", "a1"]
    for name in names:
        Path("root", name).write_text(json.dumps(name))
    ann = server.script("ann")
    listed = {entry["name"]: entry["value"] for entry in ann.get("/files").json["entries"]}
    for name in names:
        form = {"inputs": listed[name], "job.kernel": listed[name]}
        arguments = server.site.validator.validate("ann", "conv2d", form).arguments
        assert arguments == ["conv2d", f"data/{name}", f"--kernel=data/{name}"]
    assert submit(ann, "sort", ann.get("/files").json["value"]).status_code == 201


def test_the_picker_reaches_every_file_and_result(server, monkeypatch):
    monkeypatch.setattr(picker, "MAX_LISTED", 2)
    for source in ("books", "gate.txt", "books"):
        server.finished("sort", source, ".txt")
    ann = server.script("ann")
    first = ann.get("/files").json
    second = ann.get(f"/files?skip={first['next']}").json
    assert [(page["more"], page["more_results"]) for page in (first, second)] == [(1, 1), (0, 0)]
    values = [each["value"] for key in ("entries", "results") for each in first[key] + second[key]]
    assert values == ["books", "cells.csv", "gate.txt", "@3", "@2", "@1"]
    assert [each["value"] for each in ann.get("/files?find=GATE").json["results"]] == ["@2"]
