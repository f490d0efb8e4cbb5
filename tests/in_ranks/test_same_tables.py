"""Jobs of keys and values give plain Python's answer on any ranks."""

import math
import os
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import mpimr as mr
from harness import compute
from records import grouped, rows

pytestmark = pytest.mark.mpi

WORDS = [f"w\u00e9{n}" for n in np.random.default_rng(0).zipf(1.3, 3000) % 400]
LINES = [" ".join(WORDS[i : i + 6]) for i in range(0, len(WORDS), 6)]
COUNTS = sorted(Counter(WORDS).items())


@pytest.fixture(autouse=True)
def _text(_in_a_folder_of_its_own, once):
    once(Path("in.txt").write_text, "\n".join(LINES), "utf-8")


def ones(line):
    for word in line.split():
        yield word, 1


def total(word, counts):
    yield word, sum(counts)


@pytest.mark.parametrize(
    ("output", "engine"),
    [
        ("o.h5", {}),
        ("o.tsv", {"memory_per_rank": "32K", "split_size": 500}),
        ("o.csv", {"no_combine": True}),
    ],
)
def test_wordcount(output, engine):
    assert rows(compute("wordcount", "in.txt", output=output, **engine)) == COUNTS


def test_top_words():
    expected = sorted(COUNTS, key=lambda item: -item[1])[:50]
    assert rows(compute("wordcount", "in.txt", top=50, split_size=900)) == expected


def test_sort():
    mr.run("sort", "in.txt", quiet=True, split_size=900, memory_per_rank="64K")
    assert Path("sort.txt").read_bytes().splitlines() == sorted(map(str.encode, LINES))


@pytest.mark.parametrize("output", ["o.csv", "o.csv.gz", "o.jsonl.zst", "o/*.csv"])
def test_sorted_text_is_written_between_waves(output):
    job = mr.job(columns=["word", "size"])(lambda line: [(w, len(w)) for w in line.split()])
    found = compute(job, "in.txt", output=output, split_size=900, memory_per_rank="256K")
    assert rows(found) == sorted((word, len(word)) for word in WORDS)


def test_python_reducer_and_combiner():
    job = mr.job(reduce=total, combine=total)(ones)
    assert rows(compute(job, "in.txt", split_size=900)) == COUNTS


@pytest.mark.parametrize("sort", [False, True])
def test_a_map_only_job_keeps_the_order_of_the_input(sort):
    job = mr.job(sort=sort)(lambda line: [(len(line), line)])
    expected = [(len(line), line) for line in (sorted(LINES, key=len) if sort else LINES)]
    assert rows(compute(job, "in.txt", split_size=300)) == expected


def test_rows_with_equal_keys_are_in_the_order_of_their_groups():
    job = mr.job(reduce=lambda word, counts: [(sum(counts), word)])(ones)
    assert rows(compute(job, "in.txt")) == sorted((count, word) for word, count in COUNTS)


def test_a_batch_reducer():
    def totals(words, counts, starts):
        yield words, np.add.reduceat(counts, starts)

    job = mr.job(reduce=totals, combine=totals, batch_reduce=True)(ones)
    assert rows(compute(job, "in.txt", split_size=900)) == COUNTS


def test_ranks_that_saw_no_record_learn_the_types():
    @mr.job(reduce=mr.sum)
    def first_line(line):
        if line == LINES[0]:
            yield from (((n, b"\xff"), np.full((2, 2), n / 2)) for n in range(40))

    expected = [(n, b"\xff", [[n / 2] * 2] * 2) for n in range(40)]
    assert rows(compute(first_line, "in.txt", split_size=900)) == expected


@pytest.mark.mpi(min_size=2)
def test_types_that_differ_only_between_ranks_are_refused(world):
    job = mr.job(reduce=mr.count)(lambda line: [("a" if world.rank else 1, None)])
    with pytest.raises(mr.Error, match=r"key int.*key str.*one type"):
        compute(job, "in.txt", split_size=900)


def test_integers_of_one_rank_widen_to_the_floats_of_another(world):
    job = mr.job(reduce=mr.max)(lambda line: [(line, 1.0 if world.rank else 1)])
    found = compute(job, "in.txt", split_size=900)
    assert rows(found) == [(line, 1) for line in sorted({*LINES})]


def test_a_join(once):
    def match(word, counts, labels):
        for label in labels:
            yield word, (label, len(counts))

    job = mr.job(reduce=match)(ones)
    job.also()(lambda line: [tuple(line.split())])
    once(Path("labels.txt").write_text, "w\u00e91 one\nabsent none\n", "utf-8")
    expected = [("absent", "none", 0), ("w\u00e91", "one", WORDS.count("w\u00e91"))]
    assert rows(compute(job, "in.txt", "labels.txt", split_size=900)) == expected


def test_a_partitioner_orders_an_unsorted_result():
    job = mr.job(reduce=mr.sum, partition=lambda w, n: len(w) % n, partitions=3, sort=False)(ones)
    assert rows(compute(job, "in.txt")) == sorted(COUNTS, key=lambda item: len(item[0]) % 3)


def test_side_data_is_made_once_and_setup_on_each_rank(world):
    def made(name):
        mr.increment(name)
        return world.rank

    @mr.job(
        reduce=mr.count, side={"shared": lambda: made("side")}, setup={"own": lambda: made("setup")}
    )
    def who(line, *, shared, own):
        mr.increment("lines")
        yield (shared, own), None

    result = mr.run(who, "in.txt", quiet=True, split_size=900)
    assert [row[:2] for row in rows(result.read())] == [(0, rank) for rank in range(world.size)]
    counted = [result.counters[name] for name in ("side", "setup", "lines")]
    assert counted == [1, world.size, len(LINES)]


@pytest.mark.mpi(min_size=2)
@pytest.mark.parametrize("overlap", [False, True])
def test_the_first_ranks_map_and_the_last_reduce(world, overlap):
    mappers = world.size // 2 + overlap
    reducers = world.size - world.size // 2

    def where(word, ranks):
        for rank in set(ranks):
            yield rank, world.rank

    job = mr.job(reduce=where)(lambda line: [(word, world.rank) for word in line.split()])
    found = compute(job, "in.txt", map_ranks=mappers, reduce_ranks=reducers, split_size=900)
    assert {*found["key"]} == {*range(mappers)}
    assert {*found["value"]} == {*range(world.size - reducers, world.size)}


def test_the_allowance_of_bad_records_is_for_all_ranks_together():
    bad = set(LINES[::100])
    count = sum(line in bad for line in LINES)
    job = mr.job(reduce=mr.sum)(lambda line: [(0, 1 // (line not in bad))])
    assert rows(compute(job, "in.txt", max_bad_records=count, split_size=900)) == [
        (0, len(LINES) - count)
    ]
    with pytest.raises(mr.Error, match=f"--max-bad-records {count - 1}"):
        compute(job, "in.txt", max_bad_records=count - 1, split_size=900)


def test_steps(once):
    @mr.steps
    def spectrum(*inputs, output):
        counts = mr.run("wordcount", *inputs)
        most = counts.read()["value"].max()
        invert = mr.job(reduce=mr.min)(lambda word, count: [(most - count, word)])
        mr.run(invert, counts, output=output)

    most = max(count for _, count in COUNTS)
    expected = [(key, min(words)) for key, words in grouped((most - n, w) for w, n in COUNTS)]
    assert rows(compute(spectrum, "in.txt")) == expected
    assert sorted(once(os.listdir)) == ["in.txt", "out.h5"]


def test_types_that_only_one_split_shows():
    def rare(line):
        yield len(line) % 3, ("a", [0.5]) if line == LINES[-1] else (None, [])

    expected = [(key, *value) for line in LINES for key, value in rare(line)]
    assert rows(compute(mr.job(sort=False)(rare), "in.txt", split_size=300)) == expected


@pytest.mark.parametrize("memory", ["32K", "1G"])
def test_reducers_that_need_every_value(memory):
    def sizes(line):
        for word in line.split():
            yield word == "w\u00e91", None if word.endswith("0") else int(word[2:]) / 7

    job = mr.job(reduce=(mr.median, mr.count_distinct, mr.fsum), descending=True)(sizes)
    groups = grouped(pair for line in LINES for pair in sizes(line) if pair[1] is not None)
    expected = [(key, np.median(v), len({*v}), math.fsum(v)) for key, v in groups[::-1]]
    assert rows(compute(job, "in.txt", split_size=900, memory_per_rank=memory)) == expected


@pytest.mark.parametrize("memory", ["32K", "1G"])
def test_a_compiled_join(memory):
    job = mr.job(reduce=mr.join("left"))(ones)
    job.also()(lambda line: [("w\u00e91", line)] * (line == LINES[-1]))
    expected = [(word, 1, LINES[-1] if word == "w\u00e91" else None) for word in sorted(WORDS)]
    assert rows(compute(job, "in.txt", "in.txt", memory_per_rank=memory)) == expected
