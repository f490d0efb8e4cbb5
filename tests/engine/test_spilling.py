"""Whatever goes past the page cache comes back the same, even where direct I/O is refused."""

import errno
import fcntl
import os
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import mpimr as mr
from harness import compute
from mpimr._engine import scratch, spool, store
from mpimr._engine.context import Context
from mpimr._storage import cold, page_cache
from records import rows


@pytest.fixture(
    params=[
        "allowed",
        *(
            pytest.param(way, marks=pytest.mark.slow)
            for way in ("refused at once", "refused when used")
        ),
    ],
    autouse=True,
)
def direct(request, monkeypatch):
    def refusing(call):
        def refuse(descriptor, *arguments):
            if fcntl.fcntl(descriptor, fcntl.F_GETFL) & getattr(os, "O_DIRECT", 0):
                raise OSError(errno.EINVAL, "Invalid argument")
            return call(descriptor, *arguments)

        return refuse

    for module in (spool, store):
        monkeypatch.setattr(module, "CACHED", 0)
    if request.param == "refused at once":
        for module in (scratch, cold):
            monkeypatch.setattr(module, "bypass_cache", lambda descriptor: False)
    elif request.param == "refused when used":
        for name in ("preadv", "pwritev"):
            monkeypatch.setattr(os, name, refusing(getattr(os, name)))


def test_blobs_in_any_order():
    (context := Context.alone(mr.Engine(memory_per_rank="1M"))).budget.free = 0
    draw, kept, blobs = np.random.default_rng(0), [], spool.Spool(context)
    for _ in range(200):
        data = draw.integers(256, size=int(10 ** draw.uniform(0, 5.8)), dtype=np.uint8)
        kept.append((data, blobs.keep(*np.array_split(data, 3))))
        data, blob = kept[draw.integers(len(kept))]
        start, stop = sorted(draw.integers(len(data) + 1, size=2).tolist())
        assert np.array_equal(blob.read(start, stop), data[start:stop])
    for data, blob in kept + kept[::-7]:
        assert np.array_equal(blob.read(0, blob.size), data)
        starts, stops = np.sort(draw.integers(len(data) + 1, size=12)).reshape(-1, 2)[::-1].T.copy()
        sizes, out = stops - starts, np.empty((stops - starts).sum(), np.uint8)
        blob.gather(starts, sizes, out, sizes.cumsum() - sizes)
        assert out.tobytes() == b"".join(
            data[a:b].tobytes() for a, b in zip(starts, stops, strict=True)
        )
    assert context.counters["spilled_bytes"] == sum(len(data) for data, _ in kept)


def write_lines(count, order=lambda lines: lines):
    draw = np.random.default_rng(1)
    lines = [draw.bytes(size).hex().encode() + b"\n" for size in draw.integers(20, 60, count)]
    Path("in.txt").write_bytes(b"".join(order(lines)))
    return b"".join(sorted(lines))


@pytest.mark.parametrize("order", [list, sorted])
def test_a_sort_spills_each_record_once(order):
    expected = write_lines(400_000, order)
    result = mr.run("sort", "in.txt", output="out.txt", memory_per_rank="24M", quiet=True)
    assert Path("out.txt").read_bytes() == expected
    assert 0.6 * len(expected) < result.counters["spilled_bytes"] < 1.3 * len(expected)
    assert result.counters["input_bytes"] == len(expected)


def test_a_sum_and_its_parquet():
    keys = np.random.default_rng(2).integers(10**5, size=300_000) * 10**9
    job = mr.job(batch=True, reduce=mr.sum, sort=False)(lambda key: [(key, key // 10**9)])
    found = compute(job, keys, output="out.parquet", memory_per_rank="1M")
    assert sorted(rows(found)) == sorted(
        (k, n * k // 10**9) for k, n in Counter(keys.tolist()).items()
    )


def test_a_full_disk_is_named(monkeypatch):
    def fail(*arguments):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    write_lines(30_000)
    monkeypatch.setattr(os, "pwritev", fail)
    with pytest.raises(mr.Error, match=r"cannot spill to .*: No space left"):
        mr.run("sort", "in.txt", output="out.txt", memory_per_rank="1M", quiet=True)
    assert os.listdir() == ["in.txt"]


@pytest.mark.parametrize("piece", [4096, 1 << 21])
def test_text_that_is_not_cached(piece, monkeypatch):
    monkeypatch.setattr(cold, "PIECE", piece)
    monkeypatch.setattr(cold, "_spare", [])
    monkeypatch.setattr(page_cache, "LEAST_COLD", 1)
    monkeypatch.setattr(page_cache, "_is_cold", lambda *arguments: True)
    expected = write_lines(5000, lambda lines: [*lines[:-1], lines[-1].rstrip()])
    for memory in ("64K", "1G"):
        compute("sort", "in.txt", output="out.txt", memory_per_rank=memory, split_size=70_001)
        assert Path("out.txt").read_bytes() == expected


def test_two_threads_read_what_is_still_being_written():
    kept, draw = (
        spool.Spool(Context.alone(mr.Engine(memory_per_rank="1K"))),
        np.random.default_rng(0),
    )
    for _ in range(10):
        parts = [draw.integers(256, size=200_000, dtype=np.uint8) for _ in range(8)]
        blobs = [*map(kept.keep, parts)]
        with ThreadPoolExecutor(2) as threads:
            found = threads.map(lambda blob: blob.read(0, blob.size), blobs[::-1])
            assert np.array_equal([*found], parts[::-1])
