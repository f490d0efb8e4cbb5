"""A job touches only its own output, and leaves nothing more readable than it was."""

import errno
import os
import stat
import struct
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
import zarr

import mpimr as mr
from harness import cli, compute, on_one_rank_and_two, on_two_ranks_in_ci

COUNT = mr.job(reduce=mr.count)(lambda line: [(line, 1)])
ACL = "system.posix_acl_access"


@pytest.fixture(autouse=True)
def _inputs(_in_a_folder_of_its_own):
    Path("in.txt").write_text("".join(f"w{n % 7}\n" for n in range(3000)))
    np.save("in.npy", np.arange(16.0).reshape(4, 4))
    before = os.umask(0o022)
    yield
    os.umask(before)


def mode(path):
    return stat.S_IMODE(os.stat(path).st_mode)


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def test_check_writes_only_to_its_own_folder():
    Path("job.py").write_text("""import mpimr as mr
count = mr.job(reduce=mr.count)(lambda line: [(line, 1)])
total = mr.job(reduce=mr.sum)(lambda word, n: [(1, n)])

@mr.steps
def release(text, *, output):
    more = {"overwrite": True, "stats": "stats.json", "checkpoint": "saved"}
    mr.run(count, text, output="release/*.parquet", **more)
    assert mr.run(total, "release", output=output).read()["value"][0] == EXPECTED
EXPECTED = int(open("expected").read())
""")
    Path("expected").write_text("3000")
    cli("run", "job.py:release", "in.txt")
    Path("expected").write_text("101")  # so a later step reads the sample's own first result
    before = contents()
    cli("check", "job.py:release", "in.txt", "--sample", 100)
    assert contents() == before


@on_one_rank_and_two
@pytest.mark.parametrize("stranger", ["array", "notes.txt", "result/notes.txt"])
def test_a_store_with_anything_else_in_it_is_not_replaced(stranger, ranks):
    compute("maxpool", "in.npy", output="s.zarr")
    if stranger == "array":
        zarr.open_group("s.zarr", use_consolidated=False).create_array("mine", data=np.ones(3))
    else:
        Path("s.zarr", stranger).write_text("mine")
    before = contents()
    with pytest.raises(mr.UsageError, match=r"holds .*(mine|notes\.txt).*name another output"):
        compute("minpool", "in.npy", output="s.zarr", ranks=ranks)
    assert contents() == before


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
@pytest.mark.parametrize("version", [2, 3])
def test_a_store_of_one_variable_is_replaced(version):
    one = xr.DataArray(np.ones((2, 2)), {"y": [0, 1], "x": [0, 1]}, name="v")
    one.assign_coords(height=2).to_zarr("s.zarr", zarr_format=version)
    assert compute("maxpool", "in.npy", output="s.zarr", window=4).tolist() == [[15]]


@on_two_ranks_in_ci
@pytest.mark.parametrize("output", ["o.tsv", "o/*.tsv"])
@pytest.mark.parametrize("has_older", [True, False])
def test_two_steps_do_not_write_one_output(output, has_older, ranks):
    @mr.steps
    def twice(text, *, output, again: bool):
        mr.run(COUNT, ["first"], output=output)
        mr.run(COUNT, ["last"], output=output, **({"overwrite": True} if again else {}))

    if has_older:
        compute(COUNT, ["older"], output=output)
    before = contents()
    with pytest.raises(mr.UsageError, match=r"in two of its steps.*overwrite=True"):
        compute(twice, "in.txt", output=output, again=False, ranks=ranks)
    assert contents() == before
    assert compute(twice, "in.txt", output=output, again=True)["key"].tolist() == ["last"]
    assert not [*Path().glob(".mpimr*")]


@pytest.mark.parametrize("output", ["o.tsv", "o/*.tsv"])
@pytest.mark.parametrize("has_older", [True, False])
def test_a_chain_that_wrote_twice_and_fails_leaves_what_was_there(output, has_older):
    @mr.steps
    def twice(text, *, output):
        mr.run(COUNT, ["first"], output=output)
        mr.run(COUNT, ["last"], output=output, overwrite=True)
        raise mr.Error("as planned")

    if has_older:
        compute(COUNT, ["older"], output=output)
    before = contents()
    with pytest.raises(mr.Error, match="as planned"):
        compute(twice, "in.txt", output=output)
    assert contents() == before


def test_a_step_that_asks_for_ranks_stays_in_its_chain():
    Path("job.py").write_text("""import mpimr as mr
@mr.steps
def chain(text, *, output):
    mr.run("wordcount", text, output="side.csv", ranks=2, overwrite=True)
    mr.run("sort", text, output=output, ranks=2)
""")
    Path("side.csv").write_text("mine")
    cli("run", "job.py", "in.txt", "-o", "o.txt", "--explain")
    assert Path("side.csv").read_text() == "mine"
    cli("run", "job.py", "in.txt", "-o", "o.txt")
    assert Path("o.txt").read_text().split() == sorted(Path("in.txt").read_text().split())


@on_one_rank_and_two
@pytest.mark.parametrize("name", ["o.h5", "o.parquet", "o/*.csv", "o.zarr", "o.nc"])
def test_a_result_keeps_the_permissions_of_the_one_that_it_replaces(name, ranks):
    job = (COUNT, "in.txt") if name in ("o.h5", "o.parquet", "o/*.csv") else ("maxpool", "in.npy")
    more = {"output": name, "stats": "o.json", "report": "o.html", "overwrite": True}
    path = mr.run(*job, **more).path
    assert all(mode(each) == (0o755 if each.is_dir() else 0o644) for each in Path().rglob("*"))
    private = [path, *path.rglob("*"), Path("o.json"), Path("o.html")]
    group = 4321 if os.geteuid() == 0 else os.getgroups()[-1]
    for each in private:
        each.chmod(0o710 if each.is_dir() else 0o640)
        os.chown(each, -1, group)
    mr.run(*job, **more, ranks=ranks)
    for each in private:
        assert (mode(each), each.stat().st_gid) == (0o710 if each.is_dir() else 0o640, group)


def acl(*entries):
    return struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)


def test_access_lists_are_kept_and_inherited():
    one_reader = acl((1, 6, -1), (2, 4, 1234), (4, 0, -1), (16, 4, -1), (32, 0, -1))
    compute(COUNT, "in.txt")
    compute(COUNT, "in.txt", output="plain.h5")
    os.setxattr("out.h5", ACL, one_reader)
    compute(COUNT, "in.txt")
    assert os.getxattr("out.h5", ACL) == one_reader

    os.setxattr(".", "system.posix_acl_default", one_reader)
    compute(COUNT, "in.txt", output="new.h5")
    compute(COUNT, "in.txt", output="plain.h5")
    assert os.getxattr("new.h5", ACL) == one_reader
    assert ACL not in os.listxattr("plain.h5")


@on_one_rank_and_two
def test_unfinished_work_is_private(ranks):
    @mr.steps
    def chain(text, matrix, *, output):
        assert mr.run(COUNT, text).path
        mr.run(fails_late, matrix, output=output)

    @mr.stencil(window=1)
    def fails_late(tile):
        if tile.max() > 80_000:
            raise mr.Error("as planned")
        return tile

    np.save("in.npy", np.arange(90_000).reshape(300, 300))
    settings = {"checkpoint": "saved", "checkpoint_every": 0, "memory_per_rank": "64K"}
    with pytest.raises(mr.Error, match="as planned"):
        compute(chain, "in.txt", "in.npy", **settings, ranks=ranks)
    made = [path for path in Path().rglob("*") if not path.name.startswith("in.")]
    assert {".steps", ".partial", ".save", ".h5"} <= {path.suffix for path in made}
    assert [path for path in made if mode(path) & 0o077] == []


@pytest.mark.parametrize("output", ["o.h5", "o/*.csv"])
def test_a_file_system_that_cannot_sync_a_folder(output, monkeypatch):
    def fsync(descriptor):
        if stat.S_ISDIR(os.fstat(descriptor).st_mode):
            raise OSError(errno.EINVAL, "Invalid argument")

    monkeypatch.setattr(os, "fsync", fsync)
    assert compute(COUNT, "in.txt", output=output, checkpoint="saved")["value"].sum() == 3000


@on_two_ranks_in_ci
@pytest.mark.parametrize("output", ["o.h5", "o/*.csv"])
def test_a_result_whose_file_was_replaced_raises(output, ranks):
    job = mr.job()(lambda n, *, rate: [(n, rate)])
    more = {"output": output, "overwrite": True, "quiet": True}
    *older, last = [mr.run(job, [1], rate=rate, **more, ranks=ranks) for rate in (1, 2, 3)]
    copy = mr.job()(lambda key, value: [(key, value)])
    for use in (
        mr.Result.read,
        os.fspath,
        lambda it: [*it.batches()],
        lambda it: compute(copy, it),
    ):
        for result in older:
            with pytest.raises(mr.Error, match="has been replaced"):
                use(result)
    assert compute(copy, older[0].path)["value"].tolist() == [3]
    os.chdir("..")
    assert last.read()["value"].tolist() == [3]


def test_a_matrix_whose_file_was_replaced_raises():
    first = mr.run("maxpool", "in.npy", output="o.npy")
    compute("minpool", "in.npy", output="o.npy")
    with pytest.raises(mr.Error, match="has been replaced"):
        first[0]
