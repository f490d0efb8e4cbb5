"""A slow task stops soon after the time limit, and a later run goes on from the same record."""

import gzip
import os
import random
import time
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import mpimr as mr
from harness import on_one_rank_and_two
from mpimr._recovery import progress
from records import rows

COUNT = 60
STABLE = "records", "input_bytes", "bad_records", "output_rows", "calls"


def write(name, count=COUNT):
    if name.endswith(".parquet"):
        pq.write_table(pa.table({"n": [None, *range(count)], "s": ["x"] * (count + 1)}), name)
    else:
        text = ("n,s\n,x\n" + "".join(f'{n},"a\nb"\n' for n in range(count))).encode()
        Path(name).write_bytes(gzip.compress(text) if name.endswith(".gz") else text)


def by_record(n, s):
    mr.increment("calls")
    time.sleep(0.002)
    yield n % 20, (n, n if n > 40 else None)


def by_batch(n, s):
    mr.increment("calls", len(n))
    yield n % 20, n


def by_key(key, values):
    mr.increment("calls")
    time.sleep(0.005)
    yield key // 2, sum(value[0] for value in values)


def by_keys(keys, values, starts):
    yield keys, starts * 0


@pytest.mark.parametrize(
    ("mapper", "settings", "name", "loses"),
    [
        (by_record, {"sort": False}, "in.csv", True),
        (by_record, {"sort": False}, "in.parquet", False),
        (by_record, {}, "in.csv.gz", True),
        (by_record, {"reduce": by_key, "partitions": 2}, "in.csv", False),
        (by_record, {"reduce": by_key, "partitions": 2}, "in.parquet", True),
        (by_batch, {"batch": True, "reduce": mr.sum}, "in.csv.gz", False),
        (by_batch, {"batch": True, "reduce": mr.sum}, "in.parquet", True),
        (by_batch, {"batch": True, "reduce": by_keys, "batch_reduce": True}, "in.csv", True),
    ],
)
@pytest.mark.slow
def test_stopping_inside_every_task(name, mapper, settings, loses, monkeypatch):
    monkeypatch.setattr(progress, "LEAST_WORK", 0)
    write(name)
    job, draw = mr.job(input=mr.table(n=int, s=str), **settings)(mapper), random.Random(0)
    more = {"max_bad_records": 1, "quiet": True, "split_size": 400}
    plain = mr.run(job, name, output="plain.h5", **more)
    for runs in range(999):
        try:
            result = mr.run(job, name, checkpoint="saved", time_limit=0, **more)
            break
        except mr.Error as error:
            assert error.status == 75
        if loses and runs in (2, 5):
            os.remove(draw.choice(sorted(Path("saved").glob("*.save"))))
    assert runs > 3
    assert rows(result.read()) == rows(plain.read())
    assert [result.counters[n] for n in STABLE] == [plain.counters[n] for n in STABLE]


@on_one_rank_and_two
@pytest.mark.slow
def test_a_row_group_that_would_take_hours(ranks):
    def slows_down(n, s):
        with open("calls", "a") as log:
            log.write(".")
        time.sleep(0.1 * (n > 2000 and not os.path.exists("hurry")))
        yield 0, n

    write("in.parquet", 20_000)
    job = mr.job(input=mr.table(n=int, s=str), reduce=mr.sum)(slows_down)
    more = {"checkpoint": "saved", "max_bad_records": 1, "quiet": True, "ranks": ranks}
    with pytest.raises(mr.Error, match="stopped early"):
        mr.run(job, "in.parquet", time_limit=1, **more)
    Path("hurry").touch()
    assert rows(mr.run(job, "in.parquet", **more).read()) == [(0, sum(range(20_000)))]
    assert os.path.getsize("calls") == 20_000
