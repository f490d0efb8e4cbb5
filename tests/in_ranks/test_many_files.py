"""Many files are probed by all ranks, with the answers and errors that one rank would give."""

import gzip
import json
import os
from pathlib import Path

import numpy as np
import pytest

import mpimr as mr
from harness import compute
from mpimr._storage.streams import TextFile
from records import rows

COUNT = 150
SPELLINGS = {
    "csv": lambda n: f"key,value\n{n % 7},{n}\n".encode(),
    "tsv": lambda n: (
        f"value\tkey\n{n}\t{n % 7}\n" if n % 9 else f"key\tvalue\n{n % 7}\t{n}"
    ).encode(),
    "csv.gz": lambda n: gzip.compress(f"key,value\n{n % 7},{n}\n".encode()),
    "jsonl": lambda n: json.dumps({"key": n % 7, "value": n}).encode() * (n > 0),
}


@mr.job(batch=True, reduce=mr.sum)
def totals(key, value):
    yield key, value


def write(suffix, spell):
    os.mkdir("in")
    for n in range(COUNT):
        Path(f"in/{n:03}.{suffix}").write_bytes(spell(n))


@pytest.mark.parametrize("suffix", SPELLINGS)
def test_tables(world, once, monkeypatch, suffix):
    once(write, suffix, SPELLINGS[suffix])
    probed, stored = [], TextFile.stored
    monkeypatch.setattr(TextFile, "stored", lambda path: probed.append(path) or stored(path))
    assert rows(compute(totals, "in")) == [(k, sum(range(k, COUNT, 7))) for k in range(7)]
    with world.together():
        counts = world.merge(len(probed), list)
    assert min(counts) >= 16 and COUNT <= sum(counts) <= COUNT + 1 + world.size  # with the result


def test_the_error_is_that_of_the_first_bad_file(once):
    once(write, "csv", lambda n: SPELLINGS["csv"](n) + b"Total,3\n" * (n in (70, 140)))
    with pytest.raises(mr.Error, match=r"in/070\.csv: the last line may be a total"):
        compute(totals, "in")


def test_arrays(once):
    whole = np.arange(COUNT * 6).reshape(-1, 3)
    once(lambda: [np.save(f"{n}.npy", whole[2 * n : 2 * n + 2]) for n in range(COUNT)])
    assert np.array_equal(compute("convert", "*.npy"), whole)
