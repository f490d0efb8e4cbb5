"""Users' own jobs: inputs, reducers, joins, options and chains."""

import os
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from small_jobs import TINY, TOTALS, digits, run, total, yielding

import mpimr as mr
from harness import compute, python, write_cells
from records import rows

pytestmark = pytest.mark.usefixtures("numbers")

# Inputs and batches


def test_lines_and_words():
    Path("in.txt").write_bytes("a b\r\n\n\t\u00e9\u00a0c".encode())
    for reader, expected in [
        (None, ["a b", "", "\t\u00e9\u00a0c"]),
        (mr.lines(bytes), [b"a b\r", b"", "\t\u00e9\u00a0c".encode()]),
        (mr.words(), ["a", "b", "\u00e9\u00a0c"]),
    ]:
        found = run(lambda item: [(item, None)], input=reader, sort=False)
        assert found == [(item,) for item in expected]


@pytest.mark.parametrize("batch", [False, True])
@pytest.mark.parametrize("path", ["in.csv", "in.npy"])
def test_cells(path, batch):
    matrix = np.random.default_rng(0).integers(-99, 99, (30, 20))
    write_cells("in.csv", matrix, "shuffled")
    np.save("in.npy", matrix)
    found = run(
        lambda row, col, value: [(col, value * row)],
        path,
        input=mr.cells(),
        batch=batch,
        reduce=mr.sum,
        engine=TINY,
    )
    assert found == [*enumerate(np.arange(30) @ matrix)]


@pytest.mark.parametrize("suffix", [".h5", ".csv", ".tsv", ".txt", ".parquet"])
def test_a_mapper_of_several_parameters_gets_a_results_columns(suffix):
    job = mr.job(reduce=mr.sum)(lambda line, stem="k": [(f"{stem}{line[-1]}", int(line))])
    first = mr.run(job, "in.txt", output="first" + suffix, quiet=True)
    assert run(lambda key, value: [(key, value)], first) == [(f"k{k}", v) for k, v in TOTALS]


def test_only_the_named_columns_of_a_table_are_read():
    def pair(first, second):
        yield first, second

    pq.write_table(pa.table({"n": [1, 2], "odd": [[1], None], "word": ["a", "b"]}), "in.parquet")
    assert run(pair, "in.parquet", input=mr.table("word", "n")) == [("a", 1), ("b", 2)]
    os.rename("out.h5", "in.h5")
    assert run(pair, "in.h5", input=mr.table("value", "key")) == [(1, "a"), (2, "b")]
    for path, has in [("in.h5", "key, value"), ("in.txt", "1")]:
        with pytest.raises(mr.Error, match=f"no column 'word'; it has {has}"):
            run(pair, path, input=mr.table("word", "n"))


def test_a_batch_mapper_may_filter_repeat_and_yield_often():
    def mapper(lines):
        numbers = np.asarray(lines).astype(int)
        yield ("odd", 1), numbers[numbers % 2 == 1]
        yield (lines[numbers == 7], numbers[numbers == 7]), -1

    assert run(mapper, batch=True, reduce=mr.sum, engine=TINY) == [("7", 7, -1), ("odd", 1, 500**2)]
    with pytest.raises(mr.Error, match="different lengths"):
        run(lambda lines: [(lines, np.arange(3))], batch=True)


def test_a_job_that_yields_nothing_has_an_empty_result():
    assert run(yielding(), reduce=total) == []
    assert run(digits, reduce=lambda key, values: ()) == []


def test_cells_of_dense_text_know_their_file():
    @mr.job(input=mr.cells(), reduce=mr.sum)
    def by_file(row, col, value):
        yield mr.input_file(), value

    Path("a.txt").write_text("1 1 1 1\n")
    Path("b.txt").write_text("2 2 2 2\n")
    assert rows(compute(by_file, "a.txt", "b.txt")) == [("a.txt", 4), ("b.txt", 8)]


@pytest.mark.parametrize("pattern", ["_out", "_out/**", "_out/**/part-*", "_o*/*"])
def test_a_wildcard_passes_over_hadoops_own_folders(pattern):
    os.makedirs("_out/_temporary/0")
    Path("_out/_temporary/0/part-0").write_text("attempt\n")
    Path("_out/part-0").write_text("final\n")
    assert rows(compute("wordcount", pattern)) == [("final", 1)]


# Reducers


@pytest.mark.parametrize("engine", [{}, TINY, {"no_combine": True}], ids=str)
@pytest.mark.parametrize("batch", [False, True])
def test_a_combiner_changes_only_what_is_shuffled(engine, batch):
    def totals(keys, values, starts):
        yield keys, np.add.reduceat(values, starts)

    reducer = totals if batch else total
    job = mr.job(reduce=reducer, combine=reducer, batch_reduce=batch, sort=False)(digits)
    result = mr.run(job, "in.txt", quiet=True, **engine)
    assert sorted(rows(result.read())) == TOTALS
    if engine != TINY:
        assert result.counters["shuffled_records"] == (1000 if engine else 10)


def test_a_combiner_must_keep_the_types():
    with pytest.raises(mr.Error, match="one type"):
        run(digits, reduce=total, combine=lambda key, values: [(key, str(values))])


def test_a_key_too_large_for_memory_is_streamed_or_refused():
    def hot(line):
        yield "hot", int(line)

    expected = [("hot", 500500)]
    assert run(hot, reduce=total, combine=total, engine=TINY) == expected
    assert run(hot, reduce=mr.sum, engine=TINY | {"no_combine": True}) == expected
    with pytest.raises(mr.Error, match=r"'hot'.*combiner.*--memory-per-rank"):
        run(hot, reduce=total, engine=TINY)


def test_a_partitioner_must_name_a_partition():
    for chosen, message in [(3, "gave 3"), (-1, "gave -1"), (0.5, "TypeError")]:
        with pytest.raises(mr.Error, match=message):
            run(digits, reduce=total, partitions=3, partition=lambda key, count, n=chosen: n)


def test_top_keeps_the_greatest_values():
    found = run(digits, reduce=mr.sum, top=3)
    assert found == sorted(TOTALS, key=lambda row: -row[1])[:3]


def test_top_puts_nan_last():
    found = run(yielding((1, np.nan), (2, -np.inf), (3, -np.nan), (4, 0.5)), top=3)
    assert repr(found) == "[(4, 0.5), (2, -inf), (1, nan)]"


@pytest.mark.parametrize("batch", [False, True])
@pytest.mark.parametrize("value", [0, 7.5, "ab", {"a": 1}, np.ones(2)], ids=str)
def test_returning_in_place_of_yielding(value, batch):
    with pytest.raises(mr.Error, match=r"in.txt:1\b.*it returned .*`yield key, value`"):
        run(lambda line: value, batch=batch)
    with pytest.raises(mr.Error, match=r"the key.*it returned .*`yield key, value`"):
        run(digits, reduce=lambda *groups: value, batch_reduce=batch)


@pytest.mark.parametrize("kind", [int, float])
def test_long_stretches_of_one_key(kind):
    @mr.job(input=mr.cells(), batch=True, reduce=mr.sum)
    def by_class(row, col, value):
        yield (row % 3).astype(kind), value

    np.save("in.npy", matrix := np.random.default_rng(0).integers(99, size=(20, 50)))
    expected = [(n, matrix[n::3].sum()) for n in range(3)]
    assert rows(compute(by_class, "in.npy", memory_per_rank="64K")) == expected


# Several inputs


def joined(reducer, right, *inputs):
    Path("right.txt").write_text("3\n77\n3\n")
    job = mr.job(reduce=reducer, sort_values=callable(reducer))(digits)
    job.also()(right)
    return rows(compute(job, *inputs or ["in.txt", "right.txt"]))


def test_a_join_gets_each_input_apart():
    def named(key, left, right):
        yield key, (len(left), "+".join(right))

    def starred(key, *sides):
        yield from named(key, *sides)

    expected = [*((key, 100, "3+3" * (key == 3)) for key in range(10)), (77, 0, "77")]
    for reducer in (named, starred):
        assert joined(reducer, lambda line: [(int(line), line)]) == expected
    with pytest.raises(mr.Error, match="keys of one type"):
        joined(named, lambda line: [(line, line)])
    with pytest.raises(mr.UsageError, match="one input for each"):
        joined(named, digits, "in.txt")


@pytest.mark.parametrize("reducer", [total, mr.sum])
def test_a_plain_reducer_gets_all_inputs_together(reducer):
    found = joined(reducer, lambda line: [(int(line), -1)])
    assert found == [*((key, value - 2 * (key == 3)) for key, value in TOTALS), (77, -1)]


# Options, counters and chains


def test_keyword_only_parameters_of_any_function_are_options():
    def scaled(key, values, *, factor: float, table):
        yield key, table["offset"] + factor * len(values)

    def load(*, offset: Annotated[int, "help"] = 0):
        return {"offset": offset}

    @mr.job(reduce=scaled, side={"table": load})
    def job(line, *, only: list[str], case: Literal["a", "b"] = "a", scratch: str = "mine"):
        if line in only:
            yield f"{line} {case} {scratch}", None

    given = {"only": ["5"], "factor": "0.5"}
    assert rows(compute(job, "in.txt", **given, offset=2, scratch="x")) == [("5 a x", 2.5)]
    for options, message in [
        ({"only": []}, "needs --factor"),
        (given | {"case": "c"}, "one of a, b"),
        (given | {"offset": 1.5}, "whole number"),
        (given | {"table": {}}, "no option 'table'"),
    ]:
        with pytest.raises(mr.UsageError, match=message):
            compute(job, "in.txt", **options)


def test_counters_are_right_after_a_restart():
    @mr.job(input=mr.cells(), reduce=mr.sum)
    def job(row, col, value):
        mr.increment("seen")
        mr.increment("down", -2)
        yield 0, value

    lines = [f"{n},0,{0.5 if n == 1500 else 1}\n" for n in range(20_000)]  # no sample sees it
    Path("in.csv").write_text("".join(lines))
    result = mr.run(job, "in.csv", quiet=True, split_size=4000)
    assert rows(result.read()) == [(0, 19_999.5)]
    assert (result.counters["seen"], result.counters["down"]) == (20_000, -40_000)


def test_a_job_is_still_a_function():
    job = mr.job(reduce=mr.sum)(lambda line: [mr.increment("calls") or (line, 1)])
    assert job("a") == [("a", 1)]


def test_a_loop_in_plain_python():
    result = mr.run(mr.job(reduce=mr.sum)(digits), "in.txt", quiet=True)
    halve = mr.job(reduce=mr.sum)(lambda key, value: [(key // 2, value)])
    for step in range(4):
        result = mr.run(halve, result, output=f"{step}.h5", quiet=True)
    assert rows(result.read()) == [(0, 500500)]


def test_steps_leave_only_the_output_whether_or_not_they_fail():
    @mr.steps
    def chain(*inputs, output, divisor: int):
        sums = mr.run(mr.job(reduce=mr.sum)(digits), *inputs)
        step = 10 // divisor
        mr.run(mr.job()(lambda key, value: [(key + step, value)]), sums, output=output)

    with pytest.raises(mr.Error, match="ZeroDivisionError"):
        compute(chain, "in.txt", divisor=0)
    assert os.listdir() == ["in.txt"]
    assert rows(compute(chain, "in.txt", divisor=5)) == [(k + 2, v) for k, v in TOTALS]
    assert sorted(os.listdir()) == ["in.txt", "out.h5"]
    with pytest.raises(mr.Error, match="output=output"):
        compute(mr.steps(lambda path, *, output: None), "in.txt")


NOTEBOOK = """
import collections, dataclasses, threading
import mpimr as mr

@dataclasses.dataclass
class Scale:
    factor: int

def last(line):
    return line[-1]

@mr.job(reduce=mr.sum, side={"scales": lambda: collections.defaultdict(lambda: Scale(3))})
def job(line, *, scales):
    yield last(line), scales[line].factor * isinstance(scales[line], Scale)

engine = mr.Engine(ranks=2, split_size=200, overwrite=True, quiet=True)
print(mr.run(job, "in.txt", engine=engine).read()["value"].tolist())
try:
    mr.run(mr.job(side={"lock": threading.Lock})(last), "in.txt", engine=engine)
except mr.Error as error:
    print(error)
"""


def test_a_job_with_no_file_runs_on_several_ranks_with_its_side_data():
    totals, refused = python("-c", NOTEBOOK).stdout.splitlines()
    assert totals == str([300] * 10)
    assert "'lock' cannot be sent" in refused and "`setup`" in refused
