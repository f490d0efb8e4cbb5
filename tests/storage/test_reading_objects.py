"""Inputs in an object store give what the same files do."""

import gzip
import json
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import rasterio
import rasterio.shutil
import tifffile
import xarray as xr

import mpimr as mr
from harness import assert_same, cli, compute, stops

pytestmark = [pytest.mark.system, pytest.mark.filterwarnings("ignore::UserWarning")]
TINY = {"memory_per_rank": "2M"}  # so that objects come in pieces of 16 KiB
either_ranks = pytest.mark.parametrize("ranks", [None, 3])


def words(count, seed=0):
    numbers = np.random.default_rng(seed).zipf(1.3, (count // 10, 10)) % 5000
    return "".join(" ".join(f"w{n}" for n in line) + "\n" for line in numbers).encode()


def counted(*inputs, **options):
    table = compute("wordcount", *inputs, **options)
    return dict(zip(table["key"].tolist(), table["value"].tolist(), strict=True))


@either_ranks
@pytest.mark.parametrize("settings", [{}, TINY | {"split_size": "100K"}], ids=["usual", "tiny"])
def test_text_is_read_by_ranges(store, ranks, settings):
    plain, packed = words(400_000), words(300_000, seed=1)
    inputs = store.put("a.txt", plain), store.put("b.txt.gz", gzip.compress(packed))
    Path("c.txt").write_bytes(b"local words\n")

    found = counted(*inputs, "c.txt", ranks=ranks, **settings)

    assert found == Counter((plain + packed + b"local words").decode().split())
    assert all(r.range for r in store.proxy.requests if r.method == "GET" and ".txt" in r.path)


def test_a_large_text_is_fetched_about_once(store):
    text = words(500_000) * 20
    counted(store.put("a.txt", text), ranks=2, memory_per_rank="64M")
    assert len(text) < store.proxy.sent < 1.25 * len(text)


@mr.job(input=mr.table(key=int, value=float), reduce=mr.sum, batch=True)
def totals(key, value):
    yield key, value


def sums(*inputs, **options):
    table = compute(totals, *inputs, **options)
    return [column.tolist() for column in table.values()]


@either_ranks
@pytest.mark.parametrize("codec", ["snappy", "gzip"])  # which mpimr decodes, and PyArrow
def test_parquet_fetches_only_the_columns_that_are_read(store, ranks, codec):
    random = np.random.default_rng(0)
    key, value = random.integers(50, size=400_000), random.integers(1 << 30, size=400_000) / 4
    unread = {f"other{n}": random.random(len(key)) for n in range(4)}
    table = pa.table({"key": key, **unread, "value": value})
    pq.write_table(table, "t.parquet", row_group_size=90_000, compression=codec)

    found = sums(store.put("t.parquet"), ranks=ranks, memory_per_rank="8M")

    assert found == [[*range(50)], np.bincount(key, value).tolist()]
    assert store.proxy.sent < Path("t.parquet").stat().st_size / 2


def test_quoted_csv_and_json_lines(store):
    rows = [(n % 7, n / 2) for n in range(30_000)]
    csv = "key,note,value\n" + "".join(f'{k},"two\nlines",{v}\n' for k, v in rows)
    lines = "".join(json.dumps({"key": k, "value": v}) + "\n" for k, v in rows)
    expected = [[*range(7)], np.bincount(*zip(*rows, strict=True)).tolist()]
    for name, text in (("t.csv", csv), ("t.jsonl", lines)):
        assert sums(store.put(name, text.encode()), split_size="70K", **TINY) == expected


def test_folders_and_globs_go_past_a_thousand_objects(store):
    names = [f"logs/day={n % 3}/{n}.txt" for n in range(1100)]
    ignored = ["logs/_SUCCESS", "logs/.hidden/a.txt", "logs/_temporary/a.txt", "logs2/a.txt"]
    with ThreadPoolExecutor(4) as threads:
        [*threads.map(lambda name: store.put(name, f"{name}\n".encode()), names + ignored)]

    assert counted(store.url("logs/"), ranks=2) == dict.fromkeys(names, 1)
    assert len(store.proxy.requests) < 2.2 * len(names)
    assert {*counted(store.url("logs/*=1/10?.txt"))} == {
        f"logs/day=1/{n}.txt" for n in (100, 103, 106, 109)
    }
    assert len(counted(store.url("logs/**/10[0-3]?.txt"))) == 40
    assert len(counted(store.url("log*2"))) == 1


def test_folders_give_their_columns(store):
    for key in (1, 2):
        pq.write_table(pa.table({"value": [key, 10.0]}), "t.parquet")
        store.put(f"t/key={key}/part.parquet", Path("t.parquet").read_bytes())
    assert sums(store.url("t")) == [[1, 2], [11, 12]]

    store.put("t/_delta_log/0.json", b"{}")
    with stops("t is a table of Delta Lake"):
        sums(store.url("t/key=1/*.parquet"))


CUBE = np.random.default_rng(0).random((6, 200, 300), np.float32)


def labelled():
    places = {"lat": np.linspace(-80, 80, 200), "lon": np.arange(300.0)}
    return xr.Dataset(dict.fromkeys(("pr", "tas"), (("time", "lat", "lon"), CUBE)), places)


def write_cog(name):
    profile = {"count": 6, "height": 200, "width": 300, "dtype": "float32", "crs": "EPSG:4326"}
    with rasterio.open("plain.tif", "w", transform=rasterio.Affine.scale(0.1), **profile) as file:
        file.write(CUBE)
    rasterio.shutil.copy("plain.tif", name, driver="COG", blocksize=128, compress="deflate")


def chunked(**encoding):
    return {"encoding": dict.fromkeys(("pr", "tas"), encoding)}


ARRAYS = {
    "a.npy": lambda name: np.save(name, CUBE),
    "a.npz": lambda name: np.savez(name, CUBE),
    "plain.nc:/pr": lambda name: labelled().to_netcdf(name),
    "old.nc:/pr": lambda name: labelled().to_netcdf(name, format="NETCDF3_64BIT"),
    "maps.nc:/pr": lambda name: labelled().to_netcdf(
        name, **chunked(zlib=True, chunksizes=(1, 200, 150))
    ),
    "small.nc:/pr": lambda name: labelled().to_netcdf(
        name, **chunked(zlib=True, chunksizes=(2, 30, 30))
    ),
    "two.zarr:/pr": lambda name: labelled().to_zarr(
        name, zarr_format=2, **chunked(chunks=(2, 90, 100))
    ),
    "three.zarr/pr": lambda name: labelled().to_zarr(
        name, consolidated=False, **chunked(chunks=(2, 90, 100))
    ),
    "shards.zarr:/pr": lambda name: labelled().to_zarr(
        name, **chunked(chunks=(2, 50, 100), shards=(2, 200, 300))
    ),
    "cog.tif": write_cog,
    "pages.tif": lambda name: tifffile.imwrite(name, CUBE, compression="zlib", tile=(64, 64)),
}


@pytest.mark.parametrize("name", ARRAYS)
def test_arrays(store, name):
    ARRAYS[name](file := name.partition(":")[0].partition("/")[0])
    store.put(file)
    expected = CUBE.reshape(6, 100, 2, 150, 2).max((2, 4))
    is_shared = file in ("maps.nc", "old.nc", "two.zarr", "cog.tif")  # one for each library
    for settings in (TINY, {"ranks": 2} if is_shared else {}):
        assert_same(compute("maxpool", store.url(name), window=2, **settings), expected)


def test_labels_and_sidecars_come_along(store):
    labelled().to_zarr("a.zarr", zarr_format=2)
    mr.run("avgpool", store.put("a.zarr") + ":/tas", output="a.nc", window=2, quiet=True)
    with xr.open_dataset("a.nc") as found:
        assert_same(found.lon.values, np.arange(0.5, 300, 2))

    tifffile.imwrite("b.tif", np.array([[1, 9], [2, 3]], np.uint8))
    band = '<PAMRasterBand band="1"><NoDataValue>9</NoDataValue></PAMRasterBand>'
    store.put("b.tif.aux.xml", f"<PAMDataset>{band}</PAMDataset>".encode())
    assert compute("maxpool", store.put("b.tif"), window=2).tolist() == [[3]]


def test_a_selection_fetches_little(store):
    labelled().to_netcdf("a.nc", **chunked(zlib=True, chunksizes=(1, 200, 300)))
    found = compute("convert", store.put("a.nc") + ":/tas", select=["time=2"])
    assert_same(found.squeeze(), CUBE[2])
    assert store.proxy.sent < Path("a.nc").stat().st_size / 2


def test_an_object_leads_to_no_other_file(store):
    with h5py.File("inner.h5", "w") as file:
        file["x"] = np.ones((2, 2))
    with h5py.File("outer.h5", "w") as file:
        file["x"], file["linked"] = np.zeros((2, 2)), h5py.ExternalLink("inner.h5", "x")
        layout = h5py.VirtualLayout((2, 2), "f8")
        layout[:] = h5py.VirtualSource("inner.h5", "x", (2, 2))
        file.create_virtual_dataset("virtual", layout)
    tifffile.imwrite("a.tif", np.ones((2, 2), np.uint8))
    rasterio.shutil.copy(Path("a.tif").absolute(), "a.vrt", driver="VRT")
    for name in (
        store.put("outer.h5") + ":/linked",
        store.url("outer.h5:/virtual"),
        store.put("a.vrt"),
    ):
        with stops("local file"):
            compute("convert", name)


def test_a_mapper_of_whole_files_gets_a_copy(store, tmp_path):
    @mr.job(input=mr.files())
    def sizes(path):
        yield Path(path).name, len(Path(path).read_bytes()) + len([*scratch.iterdir()])

    (scratch := tmp_path / "scratch").mkdir()
    for size in (10, 20, 30):
        store.put(f"files/{size}.bin", bytes(size))
    found = compute(sizes, store.url("files"), scratch=scratch)
    assert [column.tolist() for column in found.values()] == [
        ["10.bin", "20.bin", "30.bin"],
        [11, 21, 31],  # one copy at a time
    ]


def test_the_tools_take_urls(store):
    np.save("a.npy", np.arange(4).reshape(2, 2))
    url = store.put("a.npy")
    assert "2x2" in cli("info", url).stdout
    assert cli("cat", url).stdout == "0,0,0\n0,1,1\n1,0,2\n1,1,3\n"
    cli("diff", url, "a.npy")
    cli("check", "wordcount", store.put("a.txt", words(1000)))
