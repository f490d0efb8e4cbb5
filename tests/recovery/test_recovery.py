"""Checkpoints: a job that its time limit stops resumes to the same result and counters."""

import json
import os
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from resuming import TIGHT, by_inches, stable, stop_once

import mpimr as mr
import reference
from harness import assert_same, compute, write_cells
from mpimr._recovery.progress import Portion


def median(key, values):
    mr.increment("mine")
    yield key, float(np.median(values))


def lengths(line):
    for word in line.split():
        mr.increment("mine")
        yield word, len(line)


@pytest.mark.parametrize(
    ("order", "output"), [("rows", "o.h5"), ("shuffled", "o.npy"), ("columns", "o.csv")]
)
def test_pooling_resumes_after_every_step(matrix, order, output):
    write_cells("in.csv", matrix, order)
    options = {"window": 5, "stride": 3, **TIGHT}
    result, runs = by_inches("maxpool", "in.csv", output=output, **options)
    assert runs > 8
    assert_same(result.read(), reference.pool(matrix, "max", 5, 3))
    assert sorted(os.listdir()) == ["in.csv", output]
    assert stable(result.counters) == stable(mr.run("maxpool", "in.csv", **options).counters)


@pytest.mark.parametrize(
    ("settings", "output"),
    [
        ({"reduce": mr.mean}, "o.h5"),
        ({"reduce": median}, "o.tsv"),
        ({"reduce": mr.sum, "top": 9}, "o.h5"),
        ({"sort": False}, "o.h5"),
        ({}, "o.csv"),
    ],
    ids=["fold", "python", "top", "map-only", "sorted-map-only"],
)
def test_tables_resume_after_every_step(words, settings, output):
    job = mr.job(**settings)(lengths)
    result, runs = by_inches(job, "in.txt", output=output, split_size=3000)
    plain = mr.run(job, "in.txt", output="plain" + output)
    assert runs > 3
    np.testing.assert_equal(result.read(), plain.read())
    assert stable(result.counters) == stable(plain.counters)


def test_a_late_float_discards_what_was_saved(matrix):
    lines = Path(write_cells("in.csv", np.tile(matrix, (6, 1)))).read_text().splitlines()
    lines[-900] = lines[-900].rpartition(",")[0] + ",500.5"
    Path("in.csv").write_text("\n".join(lines))
    result, _ = by_inches("sumpool", "in.csv", split_size=20000)
    assert_same(result.read(), compute("sumpool", "in.csv", output="plain.h5"))
    assert result.read().dtype == np.float64


def test_a_chain_does_not_repeat_finished_steps(words):
    @mr.job(reduce=mr.count)
    def by_count(word, count):
        yield count, None

    @mr.steps
    def histogram(text, *, output):
        mr.run(by_count, mr.run("wordcount", text), output=output)

    result, _ = by_inches(histogram, "in.txt", split_size=3000)
    table = result.read()
    assert dict(zip(*table.values(), strict=True)) == Counter(Counter(words).values())
    assert sorted(os.listdir()) == ["in.txt", "out.h5"]


def test_a_pipeline_keeps_its_passes_under_another_budget():
    matrix = np.random.default_rng(0).integers(1, 99, (150, 140))
    write_cells("in.csv", matrix, "shuffled")
    layers = ["sumpool --window 21 --stride 1"] * 2
    stop_once("pipeline", "in.csv", layer=layers, memory_per_rank="8M", split_size=100_000)
    result = mr.run("pipeline", "in.csv", layer=layers, memory_per_rank="64M", checkpoint="saved")
    assert_same(result.read(), reference.pool(reference.pool(matrix, "sum", 21, 1), "sum", 21, 1))


def test_a_product_that_resumes_with_less_memory_takes_smaller_blocks(capfd):
    np.save("a.npy", matrix := np.random.default_rng(0).integers(-9, 9, (300, 300)))
    options = {"algorithm": "blocked", "checkpoint": "saved"}
    stop_once("matmul", "a.npy", "a.npy", algorithm="blocked", memory_per_rank="4M")
    result = mr.run("matmul", "a.npy", "a.npy", memory_per_rank="256K", **options)
    assert_same(result.read(), matrix @ matrix)
    assert "resumed" not in capfd.readouterr().err


@pytest.mark.parametrize(
    ("job", "options"),
    [
        ("matmul", {"algorithm": "two-pass"}),
        ("matmul", {"algorithm": "one-pass"}),
        ("sumpool", {"algorithm": "quotient"}),
        ("sumpool", {"algorithm": "scan"}),
        ("sumpool", {"missing": "zero", "sparse": True}),
    ],
    ids=lambda value: value if isinstance(value, str) else str(next(iter(value.values()))),
)
def test_work_by_cells_resumes_after_every_step(matrix, job, options):
    square = matrix[:20, :20]
    write_cells("in.csv", square, "shuffled")
    inputs = ["in.csv"] * (1 + (job == "matmul"))
    result, runs = by_inches(job, *inputs, output="o.csv", split_size=900, **options)
    plain = mr.run(job, *inputs, output="plain.csv", **options)
    assert runs > 4
    assert Path("o.csv").read_text() == Path("plain.csv").read_text()
    expected = square @ square if inputs[1:] else reference.pool(square, "sum", 2)
    if "sparse" in options:
        assert_same(result.read()["value"], expected[expected != 0])
    else:
        assert_same(result.read(), expected)
    assert stable(result.counters) == stable(plain.counters)


@pytest.mark.parametrize("reducers", [0, 3])
def test_no_streaming_task_runs_twice(words, reducers):
    script = f"sh -c 'echo >> {Path('ran').resolve()}; cat'"
    options = {"mapper": script, "reducer": script if reducers else None, "reduce_tasks": reducers}
    _, runs = by_inches("streaming", "in.txt", output="out", split_size=3000, **options)
    tasks = len(Path("ran").read_text())
    mr.run("streaming", "in.txt", output="plain", split_size=3000, **options)
    assert runs >= tasks == len(Path("ran").read_text()) - tasks
    for part in Path("plain").iterdir():
        assert Path("out", part.name).read_text() == part.read_text()


def test_a_resumed_chain_has_the_counters_and_bad_records_of_its_first_step(capfd):
    Path("in.txt").write_text("".join(f"{n % 7}\n" for n in range(999)) + "oops\n")

    @mr.job(reduce=mr.count)
    def first(line):
        yield int(line), None
        mr.increment("mine")

    @mr.steps
    def chain(text, *, output):
        second = mr.job(reduce=mr.count)(lambda key, count: [(count, None)])
        mr.run(second, mr.run(first, text), output=output)

    mr.run(
        chain, "in.txt", output="plain.h5", max_bad_records=1, stats="plain.json", checkpoint="c"
    )
    _, runs = by_inches(chain, "in.txt", max_bad_records=1, split_size=900, stats="resumed.json")
    plain, resumed = (json.loads(Path(f"{name}.json").read_text()) for name in ("plain", "resumed"))
    assert runs > 4 and stable(resumed["counters"]) == stable(plain["counters"])
    assert (resumed["counters"]["mine"], resumed["counters"]["bad_records"]) == (999, 1)
    assert "in.txt:1000" in capfd.readouterr().err


def test_a_resumed_chain_spares_a_result_that_is_not_its_own(words):
    stop_once("wordcount", "in.txt", output="o.h5", split_size=3000)
    Path("o.h5").write_text("another job's")
    with pytest.raises(mr.UsageError, match="pass --overwrite"):
        mr.run("wordcount", "in.txt", output="o.h5", checkpoint="saved")
    assert Path("o.h5").read_text() == "another job's"


@pytest.mark.parametrize(("to_start", "per_byte"), [(3, 1e-8), (0, 1e-3), (0, 1e-8), (3, 1e-3)])
def test_portions_are_short_but_outweigh_the_cost_of_starting_one(to_start, per_byte):
    portion, times = Portion(1 << 16, seconds=1), []
    for _ in range(60):
        times.append(to_start + per_byte * portion.size)
        portion.adjust(portion.size, times[-1])
    assert max(2 * to_start, 0.4) <= np.mean(times[-10:]) <= max(12 * to_start, 2)


def test_only_its_own_files_are_removed(words):
    Path("saved").mkdir()
    Path("saved/notes.save").write_text("mine")
    by_inches("wordcount", "in.txt", split_size=3000)
    assert os.listdir("saved") == ["notes.save"]


def test_a_time_limit_needs_a_checkpoint(words):
    with pytest.raises(mr.UsageError, match="needs --checkpoint"):
        mr.run("wordcount", "in.txt", time_limit=5)


@pytest.mark.parametrize("reduce", [None, mr.count])
@pytest.mark.slow
def test_a_sort_from_a_sample_resumes_after_every_step(reduce):
    numbers = np.random.default_rng(0).integers(3000, size=12_000)
    Path("in.csv").write_text(
        "n,note\n" + "".join(f'{n},"a\n{i}"\n' for i, n in enumerate(numbers))
    )
    job = mr.job(reduce=reduce, batch=True)(lambda n, note: [(n, note)])
    settings = {"memory_per_rank": "512K", "split_size": 20_000}
    result, runs = by_inches(job, "in.csv", output="o.csv", **settings)
    plain = mr.run(job, "in.csv", output="plain.csv") if reduce else None
    assert runs > 16 and result.counters["records"] == len(numbers)
    if plain:
        assert Path("o.csv").read_text() == Path("plain.csv").read_text()
    else:
        expected = sorted(((n, f"a\n{i}") for i, n in enumerate(numbers)), key=lambda row: row[0])
        assert [*zip(*result.read().values(), strict=True)] == expected
