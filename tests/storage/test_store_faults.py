"""What goes wrong between a job and its store, and what must never be written down."""

import itertools
import json
import threading
from collections import Counter
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tifffile
import xarray as xr

import mpimr as mr
from bench.object_store import KEY, SECRET
from harness import assert_same, cli, compute, refusal, stops
from mpimr._base.errors import Suspended

pytestmark = pytest.mark.system
TEXT = b"".join(b"line %d of the text\n" % (n % 50) for n in range(20_000))
MATRIX = np.random.default_rng(0).random((256, 256), np.float32)
TINY = {"memory_per_rank": "2M"}


def counts(table):
    return dict(zip(table["key"].tolist(), table["value"].tolist(), strict=True))


@pytest.mark.parametrize("fault", [503, 500, "reset", "cut", "lost"])
@pytest.mark.parametrize("is_signed", [False, True])
def test_passing_faults_are_ridden_out(store, fault, is_signed):
    url = store.put("a.txt", TEXT)
    random = np.random.default_rng(0)
    store.proxy.fault = lambda request: fault if random.random() < 0.25 else None

    source = store.signed("a.txt") if is_signed else url
    found = compute("wordcount", source, output=store.url("out/*.csv"), **TINY)

    assert counts(found) == Counter(TEXT.decode().split())
    assert store.names() == ["a.txt", "out/_SUCCESS", "out/part-00000.csv"]
    assert not store.unfinished_uploads()


WRITERS = {
    "a.txt": lambda name: np.savetxt(name, MATRIX),
    "a.npy": lambda name: np.save(name, MATRIX),
    "a.tif": lambda name: tifffile.imwrite(name, MATRIX, compression="zlib", tile=(64, 64)),
    "a.nc": lambda name: xr.DataArray(MATRIX, name="a").to_netcdf(
        name, encoding={"a": {"zlib": True}}
    ),
    "a.zarr": lambda name: xr.DataArray(MATRIX, name="a").to_zarr(name, zarr_format=2),
    "a.parquet": lambda name: pq.write_table(
        pa.table(
            [*np.indices(MATRIX.shape).reshape(2, -1), MATRIX.ravel()], ["row", "col", "value"]
        ),
        name,
    ),
}


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize(
    "status, words", [(500, "500 InternalError, in 10 tries"), (403, "403 AccessDenied; check")]
)
def test_no_library_hides_a_fault_in_the_middle_of_an_array(store, name, status, words):
    def fault(request):
        first, last = map(int, (request.range or "bytes=0-0")[6:].split("-"))
        return status if first <= 100_000 <= last or request.path.endswith("/a/0.0") else None

    WRITERS[name](name)
    store.proxy.fault = fault
    with stops(f"^cannot read {store.url(name)}", words):
        compute("maxpool", store.put(name), window=2, **TINY)
    assert max(Counter(store.proxy.requests).values()) <= 20
    assert not Path("out.h5").exists()


def test_a_missing_object_and_a_refusal_each_get_one_message(store):
    url = store.put("a.txt", TEXT)
    for name in (store.url("b.txt"), store.url("*.csv"), "s3://no-such-bucket/a"):
        with stops(f"{name.replace('*', '.')}: no such object, folder or bucket"):
            compute("wordcount", name)
    wrong = {"AWS_SECRET_ACCESS_KEY": "another-secret"}
    message = refusal("run", "wordcount", url, ranks=3, env=wrong)
    assert "403; check the credentials" in message and "another-secret" not in message
    none = {"AWS_ACCESS_KEY_ID": "", "AWS_SECRET_ACCESS_KEY": ""}
    assert "no credentials were found" in refusal("run", "wordcount", url, env=none)


@pytest.mark.parametrize(
    "new, words",
    [
        (TEXT.upper(), "changed"),
        (TEXT[:99], "changed"),
        (TEXT * 2, "changed"),
        (None, "was removed"),
    ],
    ids=["as long", "shorter", "longer", "removed"],
)
@pytest.mark.parametrize("name", ["in/a.txt", "in"])
def test_an_object_that_changes_fails_the_job(store, name, new, words):
    def change(request):
        if request.range and next(numbers) == 4:
            store.put("in/a.txt", new) if new else store.remove("in/a.txt")

    store.put("in/a.txt", TEXT)
    numbers, store.proxy.fault = itertools.count(), change
    with stops(f"in.* {words} while it was being read"):
        compute("wordcount", store.url(name), **TINY)
    assert not Path("out.h5").exists()


def test_a_server_that_sends_no_ranges_is_refused(store):
    store.put("a.txt", TEXT)
    store.put("short.txt", b"a b\n")
    store.proxy.fault = lambda request: "whole"
    with stops("does not send ranges"):
        compute("wordcount", store.signed("a.txt"))
    assert counts(compute("wordcount", store.signed("short.txt"))) == {"a": 1, "b": 1}


def resumed(job, source, **options):
    """Stops once, and returns a function that goes on."""
    settings = {"checkpoint": "saved", "split_size": "32K", "quiet": True} | options
    with pytest.raises(Suspended):
        mr.run(job, source, time_limit=0, **settings)
    return lambda source=source: mr.run(job, source, **settings)


def test_a_checkpoint_knows_an_object_by_its_version(store):
    go_on = resumed("wordcount", store.put("a.txt", TEXT), output=store.url("words.parquet"))
    store.put("a.txt", TEXT.upper())
    with stops("from a run with another input"):
        go_on()
    assert store.names() == ["a.txt"]

    store.put("a.txt", TEXT)
    assert counts(go_on().read()) == Counter(TEXT.decode().split())
    assert [*Path().iterdir()] == []


def test_a_checkpoint_keeps_the_tiles_of_a_result_for_a_store(store):
    np.save("a.npy", MATRIX)
    result = resumed("convert", store.put("a.npy"), output=store.url("b.npy"), **TINY)()
    assert result.counters["resumed_bytes"]
    assert_same(result.read(), MATRIX)


def test_secrets_are_written_nowhere(store):
    @mr.job(reduce=mr.count)
    def lines(line, *, hook=None):
        assert hook == {"url": signed}
        yield line, 1

    store.put("a.txt", TEXT)
    signed = store.signed("a.txt")
    secrets = parse_qs(signed.partition("?")[2])["X-Amz-Signature"][0], KEY, SECRET

    def leaks(*texts):
        files = [path.read_bytes() for path in Path().rglob("*") if path.is_file()]
        return [
            s for s in secrets for data in [*files, *map(str.encode, texts)] if s.encode() in data
        ]

    go_on = resumed(lines, signed, hook={"url": signed}, report="r.html", stats="s.json")
    assert not leaks()
    assert go_on(signed + "&").counters["resumed_bytes"]  # another spelling, as after a new signing
    assert json.loads(Path("s.json").read_text())["inputs"][0].endswith("/a.txt")

    done = cli("run", "-n", 2, "wordcount", signed, "--report", "r.html")
    explained = cli("run", "wordcount", signed, "--explain")
    refused = [
        refusal("run", "wordcount", signed.replace("a.txt", "b.txt"), "-o", "b.h5"),
        refusal("run", "maxpool", signed),
        refusal("cat", "a", signed, status=2),
        refusal("run", "wordcount", "a", "--top", signed, status=2),
        refusal("run", "wordcount", " " + signed, "-o", "b.h5"),
        refusal("run", "wordcount", f"http://me:a/{SECRET}@127.0.0.1/a", status=2),
        cli("diff", signed, signed).stdout,
        refusal("submit", "wordcount", signed, "--dry-run", status=2),
        refusal("run", "wordcount", f"s3://{KEY}:{SECRET}@data/a.txt", status=2),
    ]
    script = cli("submit", "wordcount", store.url("a.txt"), "--dry-run").stdout
    assert not leaks(done.stderr, explained.stdout, cli("info", signed).stdout, script, *refused)


def test_cat_never_mixes_two_versions(store):
    def change(request):
        if request.range and next(numbers) == 2:
            store.put("a.txt", TEXT.upper() * 60)

    numbers, store.proxy.fault = itertools.count(), change
    done = cli("cat", store.put("a.txt", TEXT * 60), status=1)
    assert "changed while it was being read" in done.stderr and "LINE" not in done.stdout


def test_a_mask_that_is_refused_is_not_taken_for_none(store):
    WRITERS["a.tif"]("a.tif")
    store.put("a.tif.msk", Path("a.tif").read_bytes())
    store.proxy.fault = lambda request: 403 if ".msk" in request.path else None
    with stops("a.tif.msk", "403"):
        compute("maxpool", store.put("a.tif"), window=2)


def test_a_signed_url_gives_what_its_object_does(store):
    @mr.job(input=mr.table(v=int, y=int))
    def pairs(v, y):
        yield y, v

    store.put("y=2/a.csv", b"v\n1\n")
    store.put("empty.txt", b"")
    assert counts(compute(pairs, store.signed("y=2/a.csv"))) == {2: 1}
    assert not counts(compute("wordcount", store.signed("empty.txt")))
    with stops("among the inputs twice"):
        compute(pairs, store.signed("y=2/a.csv"), store.signed("y=2/a.csv") + "&")


def test_a_key_may_look_like_a_dataset(store):
    store.put("odd/c:/d.txt", b"inner\n")
    store.put("odd/c", b"outer\n")
    assert counts(compute("wordcount", store.url("odd"))) == {"inner": 1, "outer": 1}


def test_a_signed_raster_is_refused_as_it_may_have_a_mask(store):
    WRITERS["a.tif"]("a.tif")
    store.put("a.tif")
    with stops("does not cover any mask"):
        compute("maxpool", store.signed("a.tif"), window=2)


def test_a_zarr_store_on_the_web_that_loses_a_chunk_fails_the_job():
    @mr.job(input=mr.cells(), batch=True, reduce=mr.count)
    def removing(row, col, value):
        Path("a.zarr/a/39.0").unlink(missing_ok=True)
        yield value, None

    ones = xr.DataArray(np.ones((40, 500)), name="a")
    ones.to_zarr("a.zarr", zarr_format=2, encoding={"a": {"chunks": (1, 500)}})
    with ThreadingHTTPServer(("127.0.0.1", 0), SimpleHTTPRequestHandler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/a.zarr"
        try:
            assert_same(compute("convert", url), ones.values)
            with stops("39.0 was removed"):
                compute(removing, url, split_size="4K")
        finally:
            server.shutdown()
