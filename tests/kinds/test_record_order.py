"""What depends on the place of a record or a row: ids, groups of lines, batches and shuffles."""

import gzip
from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from corpora import run, run_in_pieces, save

import mpimr as mr
from harness import compute, on_two_ranks_in_ci, stops
from mpimr._output import parts
from records import rows

READS = [(f"@r{n}", "ACGT" * (n % 9 + 1), "+", "@III" * (n % 9 + 1)) for n in range(300)]
FASTQ = "".join(line + "\n" for read in READS for line in read)


@pytest.mark.parametrize("suffix", ["jsonl", "jsonl.gz", "csv", "parquet"])
def test_ids_grow_and_are_the_same_on_any_splits(suffix):
    for file in range(3):
        numbers, path = range(200 * file, 200 * file + 200), f"in/{file}.{suffix}"
        save(({"n": n, "s": "x"} for n in numbers), path)
        if suffix == "csv":
            Path(path).write_text("n,s\n" + "".join(f'{n},"a\nb"\n' for n in numbers))
        elif suffix == "parquet":
            pq.write_table(pa.table({"n": [*numbers]}), path, row_group_size=30)

    def ids(batch, **options):
        job = mr.job(input=mr.table(n=int), batch=batch)(lambda n: [(mr.record_id(), n)])
        return rows(compute(job, "in", **options))

    plain = ids(False)
    assert [n for _, n in plain] == [*range(600)]
    assert plain == ids(True, split_size=77, memory_per_rank="16K", ranks=2)
    assert plain == ids(True, max_bad_records=1) == ids(False, split_size=500)


@pytest.mark.parametrize("size", [1, 7, 1000])
def test_batches_of_one_size(size):
    Path("in.txt").write_text("".join(f"{n}\n" for n in range(2500)))

    @mr.job(batch_size=size, sort=False)
    def sizes(lines, *, fails=""):
        assert fails not in lines
        yield mr.record_id(), (lines, len(lines))

    found = compute(sizes, "in.txt", memory_per_rank="16K", split_size="1M", checkpoint="saved")
    assert found["value0"].tolist() == [*map(str, range(2500))]
    assert found["value1"].tolist() == [size] * (2500 // size * size) + [2500 % size] * (
        2500 % size
    )
    assert (np.diff(found["key"]) > 0).all()
    with stops("in.txt:1235"):
        compute(sizes, "in.txt", memory_per_rank="16K", fails="1234")


@on_two_ranks_in_ci
@pytest.mark.parametrize("name", ["plain", "crlf", "gzip", "blank end", "no end"])
def test_groups_of_lines(name, ranks):
    text = {"crlf": FASTQ.replace("\n", "\r\n"), "blank end": FASTQ + "\n", "no end": FASTQ[:-1]}
    data = text.get(name, FASTQ).encode()
    Path("in.fastq").write_bytes(gzip.compress(data) if name == "gzip" else data)
    options = {"split_size": 333, "memory_per_rank": "16K", "ranks": ranks}
    job = mr.job(input=mr.lines(group=4), sort=False)
    assert rows(compute(job(lambda a, b, c, d: [(a, (b, c, d))]), "in.fastq", **options)) == READS
    whole = compute(job(lambda read: [(None, read)]), "in.fastq")["value"].tolist()
    assert whole == [*map("\n".join, READS)]


def test_a_file_that_ends_inside_a_record():
    Path("in.fastq").write_text(FASTQ + "@last\nACGT\n")
    job = mr.job(input=mr.lines(group=4), reduce=mr.count)(lambda read: [(None, None)])
    with stops("in.fastq:1201: the file ends inside a record, after 2 of 4 lines"):
        compute(job, "in.fastq")
    assert rows(compute(job, "in.fastq", max_bad_records=1)) == [(300,)]


def test_a_shuffle_is_random_and_the_same_anywhere():
    def shuffled(seed, **options):
        job = mr.job(batch=True, shuffle=seed)(lambda n: [(None, np.maximum(n, 2500))])
        return compute(job, range(5000), **options)["value"]

    order = shuffled(0)
    assert sorted(order) == [2500] * 2501 + [*range(2501, 5000)]
    assert 1100 < np.count_nonzero(np.diff(order) == 0) < 1400  # copies are spread too
    assert abs(np.corrcoef(order, range(5000))[0, 1]) < 0.05
    assert np.array_equal(order, shuffled(0, ranks=3, split_size=999, memory_per_rank="64K"))
    assert not np.array_equal(order, shuffled(1))


def test_a_shuffle_after_a_reducer_resumes():
    job = mr.job(reduce=mr.sum, shuffle=5)(lambda n: [(f"k{n % 50}", n)])
    result, runs = run_in_pieces(job, range(500), output="a.h5", split_size=800)
    assert runs > 2
    assert rows(result.read()) == rows(compute(job, range(500))) != sorted(rows(result.read()))


@pytest.mark.parametrize("shape", [(), (3, 2)])
def test_a_column_as_npy(shape, monkeypatch):
    monkeypatch.setattr(parts, "LARGEST_PART", 500)
    job = mr.job(sort=False)(lambda n: [(None, np.full(shape, n, np.uint16)[()])])
    expected = np.array([np.full(shape, n, np.uint16) for n in range(1000)])
    result = run(job, range(1000), output="out/*.npy", split_size=888)
    found = [np.load(path, mmap_mode="r") for path in sorted(Path("out").glob("*.npy"))]
    assert len(found) > 3
    np.testing.assert_array_equal(np.concatenate(found), expected, strict=True)
    np.testing.assert_array_equal(result.read()["value"], expected, strict=True)
    run(job, range(1000), output="out.npy", ranks=2)
    np.testing.assert_array_equal(np.load("out.npy"), expected, strict=True)
    for pair, fault in ((1, 2), "one column"), ((None, "a"), "one column"), ((None, [1]), "list"):
        with stops(fault):
            run(mr.job()(lambda n, pair=pair: [pair]), range(3), output="bad.npy")


@pytest.mark.parametrize("memory", ["32K", "1G"])
def test_quantiles_and_the_largest(memory):
    draw = np.random.default_rng(0)
    data = np.column_stack([draw.zipf(1.6, 6000) % 40, draw.normal(size=6000).round(2)])
    shares, job = (0, 0.013, 0.5, 0.75, 1), lambda key, value: [(key, value)]
    groups = {key: data[data[:, 0] == key, 1] for key in sorted(Counter(data[:, 0]))}
    quantiles = mr.job(batch=True, reduce=tuple(map(mr.quantile, shares)))(job)
    expected = [(key, *np.quantile(values, shares)) for key, values in groups.items()]
    assert rows(compute(quantiles, data, memory_per_rank=memory)) == expected
    expected = [(key, v) for key, values in groups.items() for v in sorted(values)[::-1][:3]]
    data = np.vstack([data, [[1, np.nan], [99, np.nan]]])
    largest = mr.job(batch=True, reduce=mr.largest(3))(job)
    assert rows(compute(largest, data, memory_per_rank=memory, ranks=2)) == expected


def test_the_largest_tuples():
    job = mr.job(reduce=mr.largest(2))(lambda word: [(word[0], (len(word) % 9 or None, word))])
    found = compute(job, ["ab", "abc", "abd", "abe", "b", "abcdefghi"], memory_per_rank="1K")
    assert rows(found) == [("a", 3, "abe"), ("a", 3, "abd"), ("b", 1, "b")]
