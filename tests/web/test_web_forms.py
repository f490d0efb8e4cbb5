"""What the form and the picker offer, and what is caught before a job is queued."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

import mpimr as mr
from mpimr._web import picker
from mpimr._web.preflight import field_at_fault
from web_harness import Stepped, form_key, hidden, make_climate, make_root, submit


@pytest.fixture
def server():
    make_root()
    return Stepped()


@pytest.fixture
def unplanned(monkeypatch):
    monkeypatch.setattr("mpimr._web.starting.find_fault", lambda *_: None)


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
    assert re.search(r'id="job.padding-note">\s*<p class="fault"[^>]*>“Padding” is at', page.text)
    assert not [*Path("root/.mpimr-serve").glob("plan-*")]


@pytest.mark.parametrize(
    ("message", "key"),
    [
        ("--padding is at most half of --window", "job.padding"),
        ("--stride is wrong for this --window", "job.window"),
        ("the window 50x50 is larger than the matrix", "job.window"),
        ("`window` is from 1 up", "job.window"),
        ("k.txt:1: not a matrix of numbers", "job.kernel"),
        ("window.csv is not a matrix; see --input-format", "inputs"),
        ("a mean over latitude needs --weights: area", "job.weights"),
    ],
)
def test_a_fault_goes_to_the_filled_field_that_it_names(server, message, key):
    catalog, form = (
        server.site.catalog,
        {"job.window": "5", "job.padding": "9", "job.kernel": "k.txt"},
    )
    fields = [f for job in ("maxpool", "conv2d", "aggregate") for f in catalog[job].all_fields]
    assert field_at_fault(message, fields, form) == key


def test_sizes_are_taken_as_their_hint_spells_them(server):
    ann = server.script("ann")
    for size in ("3x5x5", "lat=4,lon=4", "time=all", "allx2"):
        assert submit(ann, "maxpool", "cells.csv", job_window=size).status_code == 201
    for size in ("../outside", "a=b", "books"):
        assert [*submit(ann, "maxpool", "cells.csv", job_window=size).json["fields"]] == [
            "job.window"
        ]


@pytest.mark.parametrize("typed", ["lat=4 lon=4", "lat = 4 , lon=4", " lat=4,  lon =4"])
def test_blanks_may_part_the_sizes_of_axes(server, typed):
    form = {"inputs": "cells.csv", "job.window": typed}
    assert server.site.validator.validate("ann", "maxpool", form).arguments[2:] == [
        "--window=lat=4,lon=4"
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
        ("maxpool", {"inputs": "@1:/result"}),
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
        assert arguments == ["conv2d", f"mpimr-root/{name}", f"--kernel=mpimr-root/{name}"]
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


def test_the_variables_of_an_input(server):
    make_climate()
    server.finished("convert", "climate/two.nc", ".nc", variables="all")
    mr.run("convert", "root/climate/two.nc", output="root/s.zarr", variables="all", quiet=True)
    ann = server.script("ann")

    def listed(name):
        return ann.get("/variables", query_string={"input": name}).json["variables"]

    for name in ("climate/two.nc", "climate", "climate/*.nc", "s.zarr", "@1"):
        assert [(v["value"], v["meaning"], v["sizes"], v["chosen"]) for v in listed(name)] == [
            (f"{name}:/pr", "mm", "time=3, lat=8, lon=12", False),
            (f"{name}:/tas", "K", "time=3, lat=8, lon=12", False),
        ]
        assert submit(ann, "maxpool", f"{name}:/tas").status_code == 201
        assert listed(f"{name}:/tas")[1]["ranges"] == [
            "time 2001-01-01 to 2001-03-01",
            "lat -70 to 70 degrees_north",
            "lon 0 to 330 degrees_east",
        ]
    assert not ann.get("/files?find=zarr").json["entries"][0]["folder"]

    Path("root/cut.nc").write_bytes(Path("root/climate/two.nc").read_bytes()[:999])
    Path("root/climate").rename("outside/climate")
    Path("root/link.nc").symlink_to("../outside/climate/two.nc")
    for name in ("cells.csv", "cut.nc", "absent", "link.nc", "../outside/climate", "@9", ""):
        assert listed(name) == []
    assert server.script("bob").get("/variables?input=@1").json["variables"] == []


def test_a_slow_file_still_lists_all_its_variables(server, monkeypatch):
    make_climate()
    monkeypatch.setattr(picker, "TIME_LIMIT", 0)
    pr, tas = server.script("ann").get("/variables?input=climate:/tas").json["variables"]
    assert pr == {"name": "pr", "value": "climate:/pr", "chosen": False} and tas["ranges"]
