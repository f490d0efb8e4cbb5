"""No request makes a job read outside the root, or run what the operator did not list."""

import os
from pathlib import Path

import h5py
import numpy as np
import pytest
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st

import mpimr as mr
from mpimr._storage.paths import expand
from mpimr._web import root as root_module
from mpimr._web.root import PathChecker, Root
from web_harness import MATRIX, Stepped, make_root, submit

OUTSIDE = "outside the data folder"


@pytest.fixture
def root():
    return make_root()


@pytest.fixture
def server(root):
    return Stepped(job=["listed.py:grep"], allow_text=["grep.pattern"])


@pytest.fixture
def ann(server):
    return server.script("ann")


def refusal(client, job, inputs, **fields):
    response = submit(client, job, inputs, **fields)
    assert response.status_code == 400, response.text
    assert client.get("/").json["jobs"] == []
    return response.json["error"]


def arguments(server, job, **fields):
    form = {"inputs": "cells.csv"} | {f"job.{key}": value for key, value in fields.items()}
    return server.site.validator.validate("ann", job, form).arguments[2:]


def test_names_that_leave_the_root(root, ann):
    (root / "link.txt").symlink_to("../outside/secret.txt")
    (root / "door").symlink_to("../outside")
    (root / "deep/er").mkdir(parents=True)
    (root / "deep/er/link").symlink_to(root.parent / "outside")
    (root / "queue").symlink_to(".mpimr-serve")
    (root / "odd:").symlink_to("../outside")
    for name in [
        "../outside/secret.txt",
        "books/../../outside/secret.txt",
        f"{root.parent}/outside/secret.txt",
        f"{root}/../outside/secret.txt",
        f"{root}//{root.parent}/outside",
        "cells.csv:/../../outside",
        *["link.txt", "link.txt:/x", "door", "door/secret.txt", "door/absent", "door/*"],
        *[
            "*.txt",
            "d*/secret.txt",
            "deep",
            "deep/**",
            "deep/**/*.txt",
            "**/one.txt",
            "l?nk.txt",
            "[l]ink.txt",
        ],
        *["queue", "queue/queue.sqlite", "odd:/secret.txt", "od*:/secret.txt"],
        "cells.csv\nlink.txt",
    ]:
        assert OUTSIDE in refusal(ann, "wordcount", name), name


@pytest.mark.parametrize("name", [".mpimr-serve/runs", ".m*/queue.sqlite", "books/.hidden"])
def test_hidden_files_are_not_served(ann, name):
    assert "start with a dot" in refusal(ann, "wordcount", name)


def test_a_state_folder_with_a_plain_name_is_private_too(root):
    ann = Stepped(state="root/state").script("ann")
    for name in ("state/queue.sqlite", "st*/*", "./"):
        assert OUTSIDE in refusal(ann, "wordcount", name)
    assert "state" not in [entry["name"] for entry in ann.get("/files").json["entries"]]


def test_names_that_stay_inside(root, ann):
    (root / "alias.txt").symlink_to("books/one.txt")
    (root / "door").symlink_to("../outside")
    (root / "books/_logs").symlink_to("../../outside")
    (root / "--config=x").write_text("word\n")
    for name in ["alias.txt", "books", "books/", "./books/*.txt", "*.csv", f"{root}/books"]:
        assert submit(ann, "wordcount", name).status_code == 201, name
    assert submit(ann, "wordcount", "--config=x").status_code == 201


def test_odd_inputs(root, ann, monkeypatch):
    os.mkfifo(root / "pipe")
    (root / "books/loop").symlink_to(root / "books")
    (root / "self").symlink_to("self")
    assert "not a regular file" in refusal(ann, "sort", "pipe")
    assert "not a regular file" in refusal(ann, "sort", "self")
    assert "a link to a folder that holds it" in refusal(ann, "sort", "books")
    assert "cannot be printed" in refusal(ann, "sort", "a\0b")
    assert "no such file" in refusal(ann, "sort", "x" * 5000)
    assert "depth" in refusal(ann, "sort", "**/" * 5000)
    assert "at most 200 lines" in refusal(ann, "sort", "cells.csv\n" * 201)
    monkeypatch.setattr(root_module, "MAX_ENTRIES", 3)
    assert "more than 3 files" in refusal(ann, "sort", "*")


def test_whatever_the_engine_would_read_is_inside(root):
    for folder in ("a/b", "a/_c", "b/a"):
        (root / folder).mkdir(parents=True)
        (root / folder / "f").write_text("inside\n")
    for link in ("a/b/_f", "a/_c/g", "b/a/.f", "b/g"):
        (root / link).symlink_to(root.parent / "outside/secret.txt")
    (root / "b/a/b").symlink_to(root / "a")
    parts = st.sampled_from(["a", "b", "f", "g", "_c", "*", "**", "?", "_*", "[ab]", "[._]f", ""])
    accepted = set()

    @settings(max_examples=300)
    @given(st.lists(parts, min_size=1, max_size=4).map("/".join).filter(bool))
    def check(name):
        try:
            relative = PathChecker(Root(root, root / ".state")).input(name)
            files = expand([f"root/{relative}"])
        except mr.Error:
            return
        accepted.add(name)
        assert all(Path(file).resolve().is_relative_to(root) for file in files)

    check()
    assert len(accepted) > 10


def refer(path, kind, target, **settings):
    with h5py.File(path, "w", **settings) as file:
        group = file.create_group("deep")
        if kind == "link":
            group["m"] = h5py.ExternalLink(target, "m")
        elif kind == "storage":
            group.create_dataset("m", (2, 2), "u1", external=[(target, 0, 4)])
        else:
            layout = h5py.VirtualLayout(MATRIX.shape, MATRIX.dtype)
            layout[:] = h5py.VirtualSource(target, "m", MATRIX.shape)
            group.create_virtual_dataset("m", layout)


@pytest.mark.parametrize("kind", ["link", "storage", "virtual"])
def test_hdf5_references(root, ann, kind):
    for path in ("outside/m.h5", "root/m.h5"):
        with h5py.File(path, "w") as file:
            file["m"] = MATRIX
    (root / "alias.h5").symlink_to("../outside/m.h5")
    for target in (f"{root.parent}/outside/m.h5", "../outside/m.h5", "alias.h5"):
        refer("root/a.h5", kind, target, userblock_size=1024)
        for name in ("a.h5", "a.h5:/deep/m", "a.*"):
            assert OUTSIDE in refusal(ann, "maxpool", name)
        assert OUTSIDE in refusal(ann, "conv2d", "cells.csv", job_kernel="a.h5")

    refer("root/books/a.dat", kind, f"{root.parent}/outside/m.h5")
    assert OUTSIDE in refusal(ann, "maxpool", "books")
    refer("root/b.h5", "link", "books/a.dat")
    assert OUTSIDE in refusal(ann, "maxpool", "b.h5")
    # The library would go on to look for a missing file in the working directory.
    refer("root/a.h5", kind, "absent.h5")
    assert "for certain" in refusal(ann, "maxpool", "a.h5")

    refer("root/a.h5", kind, str(root / "m.h5"))
    assert submit(ann, "maxpool", "a.h5:/deep/m").status_code == 201


def test_the_files_of_a_raster(root, ann):
    for path in ("outside/m.asc", "root/m.asc"):
        Path(path).write_text("ncols 1\nnrows 1\nxllcorner 0\nyllcorner 0\ncellsize 1\n7\n")
    mosaic = '<VRTDataset><SourceFilename relativeToVRT="1">{}</SourceFilename></VRTDataset>'
    (root / "outer.vrt").write_text(mosaic.format("inner.vrt"))
    for source in ("../outside/m.asc", root.parent / "outside/m.asc", "absent.asc"):
        (root / "inner.vrt").write_text(mosaic.format(source))
        for name in ("inner.vrt", "outer.vrt"):
            assert "not a file in the data folder" in refusal(ann, "maxpool", name)

    (root / "inner.vrt").write_text(mosaic.format("m.asc"))
    (root / "m.asc.msk").symlink_to("../outside/m.asc")
    assert "not a file in the data folder" in refusal(ann, "maxpool", "outer.vrt")
    (root / "m.asc.msk").unlink()
    assert submit(ann, "maxpool", "outer.vrt").status_code == 201


@pytest.mark.parametrize("link", ["t/.zattrs", "t/0.0", "_x/0"])
def test_the_files_of_a_zarr_store(root, ann, link):
    zarr.open_group(root / "a.zarr", zarr_format=2).create_array("t", shape=(2, 2), dtype="u1")
    (path := root / "a.zarr" / link).parent.mkdir(exist_ok=True)
    path.unlink(missing_ok=True)
    path.symlink_to(root.parent / "outside/secret.txt")
    for name in ("a.zarr", "a.zarr/t", "a.zarr:/t"):
        assert OUTSIDE in refusal(ann, "maxpool", name)
    path.unlink()
    assert submit(ann, "maxpool", "a.zarr").status_code == 201


def test_a_file_in_an_option(root, server, ann):
    (root / "link.npy").symlink_to("../outside/secret.txt")
    for name in ("../outside/secret.txt", f"{root.parent}/outside/secret.txt", "link.npy"):
        for job, fields in [
            ("conv2d", {"job_kernel": name}),
            ("conv2d", {"job_kernel": "box:3", "job_bias": name}),
            ("grep", {"job_stop": name}),
            ("aggregate", {"job_weights": name}),
            ("aggregate", {"job_zones": name}),
            ("pipeline", {"job_layer": f"relu\nconv2d --kernel {name}"}),
            ("pipeline", {"job_layer": f"conv2d --kernel box:3 '--bias={name}'"}),
        ]:
            assert OUTSIDE in refusal(ann, job, "cells.csv", **fields)
        assert "takes a" in refusal(ann, "maxpool", "cells.csv", job_window=name)
        assert "takes a" in refusal(ann, "maxpool", "cells.csv", job_dtype=name)
        assert "takes a" in refusal(ann, "maxpool", "cells.csv", engine_input_format=name)
    for layer in ("conv2d --ker k", "listed.py:grep", "relu x", "streaming --mapper id", "'"):
        assert "layer" in refusal(ann, "pipeline", "cells.csv", job_layer=layer)
    assert "not a single file" in refusal(ann, "conv2d", "cells.csv", job_kernel="books")

    np.save(root / "my k.npy", np.ones((3, 3)))
    assert arguments(server, "conv2d", kernel="gaussian:7", bias="-1, .5", flip="true") == [
        "--kernel=gaussian:7",
        "--bias=-1, .5",
        "--flip",
    ]
    assert arguments(server, "pipeline", layer="conv2d --flip --kernel 'my k.npy'\r\nrelu") == [
        "--layer=conv2d --flip '--kernel=mpimr-root/my k.npy'",
        "--layer=relu",
    ]


@pytest.mark.parametrize(
    "url", ["s3://a/b", "https://me:secret@a.test/b", "simplecache::cells.csv"]
)
def test_no_field_takes_a_url(root, server, ann, url):
    (path := root / url).parent.mkdir(parents=True, exist_ok=True)
    path.write_text("1\n")  # so that it would do as a path
    cases = [("sort", "inputs", f"books\n{url}"), ("sort", "inputs", f"./{url}")]
    cases += [("pipeline", "job.layer", f"conv2d --kernel {url[:2]}''{url[2:]}")]
    cases += [
        (job, field.key, url)
        for job in ("conv2d", "aggregate", "dedup", "grep")
        for field in server.site.catalog[job].all_fields
    ]
    for job, key, value in cases:
        fault = ann.post(f"/new/{job}", data={"inputs": "books", key: value}).json["fields"][key]
        assert "takes no URL" in fault and url not in fault
    assert ann.get("/").json["jobs"] == []
    assert "takes no URL" in ann.get("/files", query_string={"in": url}).json["error"]
    assert url not in [entry["name"] for entry in ann.get("/files").json["entries"]]


def test_only_what_is_on_offer(root, server, ann):
    (root / "mine.py").write_text("open('ran', 'w')")
    for job in ("streaming", "mine.py", "mine.py:job", "os:system", "gated"):
        assert submit(ann, job, "cells.csv").status_code == 404
    assert "streaming" not in ann.get("/new").json
    for name in [
        "scratch",
        "hosts",
        "checkpoint",
        "report",
        "stats",
        "config",
        "overwrite",
        "memory_per_rank",
    ]:
        assert "no field" in refusal(ann, "sort", "cells.csv", **{f"engine_{name}": "1"})
    assert "no field" in refusal(ann, "grep", "cells.csv", job_command="true")
    assert "no field" in refusal(ann, "grep", "cells.csv", job_tag="as a matrix has")
    assert "“Separator” takes" in refusal(ann, "maxpool", "cells.csv", job_separator="/etc")
    assert "one of" in refusal(ann, "sort", "cells.csv", format="/../x.txt")
    assert arguments(server, "grep", pattern="-x $(y) /z") == ["--pattern=-x $(y) /z"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"job": ["streaming"]}, "runs commands"),
        ({"job": ["mpimr.jobs.streaming:streaming"]}, "runs commands"),
        ({"job": ["listed.py:needy"]}, "--allow-text needy.pattern"),
        ({"job": ["listed:gated"]}, "only from this folder"),
        ({"allow_text": ["conv2d.kernel"]}, "not JOB.OPTION"),
        ({"state": "."}, "must not be the root"),
        ({"root": "absent"}, "not a folder"),
    ],
)
def test_unsafe_settings_are_refused(root, settings, message):
    with pytest.raises(mr.UsageError, match=message):
        Stepped(**settings)


def test_inputs_are_checked_again_at_the_start(root, server, ann):
    number = submit(ann, "wordcount", "books").json["id"]
    (root / "books/late.txt").symlink_to(root.parent / "outside/secret.txt")
    job = server.settle(ann, number)
    assert (job["state"], job["error"]) == ("failed", f"books/late.txt leads {OUTSIDE}")


def test_the_picker_shows_only_the_root(root, ann):
    (root / "door").symlink_to("../outside")
    assert [e["name"] for e in ann.get("/files").json["entries"]] == [
        "books",
        "cells.csv",
        "gate.txt",
    ]
    assert [e["value"] for e in ann.get("/files?in=books&find=TW").json["entries"]] == [
        "books/two.txt"
    ]
    for folder in ("door", "..", str(root.parent), ".mpimr-serve", "cells.csv"):
        assert ann.get("/files", query_string={"in": folder}).status_code == 404


def test_a_slash_after_a_files_name_does_not_make_a_pattern_of_it(root):
    (root / "run[1]").write_text("inside\n")
    (root / "run1").symlink_to("../outside")
    name = PathChecker(Root(root, root / ".state")).input("run[1]/")
    assert expand([f"{root}/{name}"]) == [f"{root}/run[1]"]
