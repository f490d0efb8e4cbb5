"""A step's result that stays in memory reads just as the file that it stands for."""

import datetime
import multiprocessing
import os
import pickle
import time
from collections import Counter
from pathlib import Path

import h5py
import numpy as np
import pytest

import mpimr as mr
from harness import compute
from mpimr._api.temporary import Temporary
from mpimr._ext.codec import pack
from mpimr._inputs import kept
from mpimr._kinds.tables.mappers import Mappers
from records import rows

NUMBERS = range(3000)
SQUARES = [(n, n * n) for n in NUMBERS]


@mr.job(batch=True, columns=["n", "square"])
def squares(n):
    yield n, n * n


@mr.job(batch=True, sort=False, columns=["n", "square"])
def copy(n, square):
    yield n, square


def every_type(n):
    day = datetime.date(2000, 1, 1) + datetime.timedelta(n)
    value = n / 7, f"é{n}" + "\0" * (n == 77), b"\xff" * (n % 3), day, [n] * (n % 4), np.ones(2) * n
    yield n % 10, tuple(None if n % (11 + i) == 0 else field for i, field in enumerate(value))


def run_steps(function, **engine):
    """Runs `function()` as the body of a chain, and returns what it does."""
    returned = []

    @mr.steps
    def chain(numbers, *, output):
        returned.append(function())
        mr.run(squares, numbers, output=output)

    compute(chain, range(1), **engine)
    return returned[0]


def temporary_files():
    return sorted(path.name for path in Path().glob(".mpimr-*.steps/*"))


@pytest.fixture(params=["dealt", "local"])
def either_way(request, monkeypatch):
    if request.param == "local":
        monkeypatch.setattr(kept, "SMALL", 0)
        monkeypatch.setattr(kept, "IMBALANCE", 100)


@pytest.mark.parametrize(("sort", "memory"), [(False, "48K"), (True, "1G")])
def test_the_next_job_gets_what_a_file_would_give(either_way, sort, memory, once):
    first = mr.job(sort=sort, columns=[*"kftbdla"])(every_type)
    declared = mr.table(d=datetime.date | None, k=float, t=bytes | None)
    readers = [
        mr.job(sort=False)(lambda *row: [(None, row)]),
        mr.job()(lambda t, k: [(k, t)]),
        mr.job(input=declared, sort=False, batch=True)(lambda d, k, t: [(k, (d, t))]),
    ]

    def both():
        results = [mr.run(first, range(400), output=name) for name in (None, "file.h5")]
        found = [[it.read(), *(mr.run(job, it).read() for job in readers)] for it in results]
        assert not once(temporary_files)
        return [[{k: (v.dtype, v.tolist()) for k, v in it.items()} for it in f] for f in found]

    from_memory, from_file = run_steps(both, memory_per_rank=memory, split_size=500)
    assert from_memory == from_file
    assert len(from_file[1]["value0"][1]) == 400


def test_errors_name_the_row(either_way):
    def fail(reader):
        with pytest.raises(mr.Error) as caught:
            mr.run(reader, mr.run(squares, NUMBERS))
        return str(caught.value)

    def failures():
        assert "the result of step 1 (squares), row 2500" in fail(
            mr.job()(lambda n, s: [(n, 1 / (n - 2500))])
        )
        assert "is hdf5, but this job reads text" in fail(mr.job(input=mr.lines())(lambda x: ()))
        assert "cube" in fail(mr.job(input=mr.table(cube=int))(lambda cube: ()))

    run_steps(failures)


def test_neither_a_mapper_nor_a_restart_changes_the_result(either_way):
    @mr.job(batch=True, reduce=mr.sum)
    def spoil(n, square):
        square *= -1
        yield n[:] * 0, square

    late_value = mr.job(sort=False)(lambda n, square: [(n, 1 if n == 2999 else None)])

    def twice():
        result = mr.run(squares, NUMBERS)
        result.read()["square"][:] = 0
        for _ in range(2):
            assert rows(mr.run(spoil, result).read()) == [(0, -sum(s for _, s in SQUARES))]
        marked = mr.run(late_value, result, split_size=2000)
        assert rows(marked.read()) == [(n, 1 if n == 2999 else None) for n in NUMBERS]
        assert rows(mr.run(copy, result, limit=1234).read()) == SQUARES[:1234]

    run_steps(twice)


def test_rows_go_to_the_ranks_that_map(world, monkeypatch):
    @mr.job(batch=True, reduce=mr.count)
    def where(n, square):
        time.sleep(0.005)
        yield n * 0 + world.rank, None

    def ranks():
        on_one = mr.run(squares, NUMBERS, reduce_ranks=1)
        assert mr.run(where, on_one).read()["key"].tolist() == [*range(world.size)]
        spread = mr.run(squares, NUMBERS)
        assert rows(mr.run(where, spread, map_ranks=1).read()) == [(0, len(NUMBERS))]

    monkeypatch.setattr(kept, "SMALL", 0)
    run_steps(ranks)


def test_a_local_split_tells_its_partition(world, monkeypatch):
    seen, map_splits = [], Mappers.map

    def look(mappers, splits, sources, emit):
        ((_, source),) = sources
        for split in source.local_splits():
            for batch in source.batches(split, mappers._context):
                keys = batch.columns[0].astype(int)
                partitions, _ = source.partitioning.find(pack([keys], len(keys)))
                assert {*partitions.tolist()} == {source.order_of(split)[0]}
                seen.extend(keys.tolist())
        map_splits(mappers, splits, sources, emit)

    monkeypatch.setattr(Mappers, "map", look)
    by_hash = mr.job(reduce=mr.sum, sort=False)(lambda n: [(n, 1)])
    reader = mr.job(input=mr.table(key=float))(lambda key: ())
    run_steps(lambda: mr.run(reader, mr.run(by_hash, NUMBERS)))
    with world.together():
        assert sorted(world.merge(seen, np.concatenate)) == [*NUMBERS]


def test_live_results_share_one_budget_and_dead_ones_give_it_back(world):
    def spilled(keep):
        results = [
            mr.run(copy, "in.h5") if keep else mr.run(copy, "in.h5").counters for _ in "1234567"
        ]
        assert not keep or all(rows(result.read()) == SQUARES for result in results)
        return [getattr(result, "counters", result)["spilled_bytes"] > 0 for result in results]

    compute(squares, NUMBERS, output="in.h5")
    engine = {"memory_per_rank": "256K", "map_ranks": 1}
    assert run_steps(lambda: spilled(True), **engine) == [False] * 2 + [True] * 5
    assert run_steps(lambda: spilled(False), **engine) == [False] * 7


@pytest.mark.mpi
def test_one_rank_reads_while_the_others_wait_in_their_own_mpi_call(world, once):
    from mpi4py import MPI

    def on_last(function):
        last = world.size - 1
        return MPI.COMM_WORLD.bcast(function() if world.rank == last else None, last)

    def stored(result):
        with h5py.File(result) as file:
            assert file.attrs["job"] == "squares"
            return file["result/square"][:].tolist()

    def read():
        result = mr.run(squares, NUMBERS, memory_per_rank="32K")
        result = result if world.rank == world.size - 1 else None
        total = mr.job(setup={"table": lambda: on_last(result and result.read)})
        assert (
            len(mr.run(total(lambda n, *, table: [(n, table["n"])]), [1]).read()["value"][0])
            == 3000
        )
        assert rows(on_last(result and result.read)) == SQUARES
        assert not once(temporary_files)
        assert on_last(lambda: stored(result)) == [square for _, square in SQUARES]

    run_steps(read)


def test_a_result_reaches_the_functions_of_a_later_step(once):
    import pyarrow as pa

    def look_up(n, *, earlier, shared):
        assert sum(len(batch["n"]) for batch in earlier.batches()) == len(shared["n"])
        yield n, pa.table(earlier)["square"][n].as_py()

    def read():
        job = mr.job(side={"shared": lambda *, earlier: earlier.read()})(look_up)
        assert rows(mr.run(job, range(9), earlier=mr.run(squares, NUMBERS)).read()) == SQUARES[:9]
        assert not once(temporary_files)

    run_steps(read)


def test_a_path_is_written_once_and_stays(world, once, monkeypatch):
    writes, write = [], Temporary._write
    monkeypatch.setattr(Temporary, "_write", lambda *a: writes.append(1) or write(*a))

    def take():
        path = mr.run(squares, NUMBERS).path
        loaded = pickle.loads(pickle.dumps(mr.run(squares, NUMBERS)))
        name = mr.job(reduce=mr.count)(lambda n, square: [(mr.input_file(), None)])
        (named,) = mr.run(name, mr.run(squares, NUMBERS)).read()["key"]
        assert (named, world.merge(len(writes), sum)) == ("the result of step 3 (squares)", 2)
        listing = mr.job(input=mr.files())(lambda path: [(path, None)])
        (listed,) = mr.run(listing, mr.run(squares, NUMBERS)).read()["key"]
        for each in (path, loaded, listed):
            assert rows(mr.run(copy, each).read()) == SQUARES

    run_steps(take)
    assert once(os.listdir) == ["out.h5"]


def test_a_file_that_the_user_changes_is_what_later_steps_read(once):
    def change(result):
        with h5py.File(result.path, "r+") as file:
            file["result/square"][0] = -1

    def read():
        once(change, result := mr.run(squares, NUMBERS))
        assert result.read()["square"][0] == mr.run(copy, result).read()["square"][0] == -1

    run_steps(read)


def test_jobs_that_need_files_get_them_and_dead_files_go(once):
    @mr.job(columns=["row", "col", "value"])
    def cells(n):
        yield (n // 8, n % 8), n

    @mr.steps
    def inner(path, *, output):
        assert os.path.isfile(path)
        mr.run(copy, mr.run(copy, path), output=output)

    def loop():
        result = mr.run(cells, range(64))
        for _ in range(3):
            result = mr.run("maxpool", result, window=2)
        assert once(temporary_files) == ["3-maxpool.h5", "4-maxpool.h5"]
        bands, result = result.batches(), None
        assert rows(mr.run(inner, mr.run(squares, NUMBERS)).read()) == SQUARES
        assert [band.tolist() for band in bands] == [[[63]]]

    run_steps(loop)


def test_a_forked_process_reads_a_result_that_has_a_path(world):
    def child(result):
        try:
            os._exit(rows(result.read()) != SQUARES)
        except mr.Error as error:
            os._exit(2 if "`path` before forking" in str(error) else 3)

    def fork(result):
        process = multiprocessing.get_context("fork").Process(target=child, args=[result])
        process.start()
        process.join(30)
        return process.exitcode

    def both():
        held, written = mr.run(squares, NUMBERS), mr.run(squares, NUMBERS)
        assert written.path.exists()
        return fork(held), fork(written)

    assert run_steps(both) == (2 * (world.size > 1), 0)


def test_a_result_that_outlives_its_chain_says_so():
    result = run_steps(lambda: mr.run(squares, NUMBERS))
    assert result.counters["output_rows"] == len(NUMBERS)
    with pytest.raises(mr.Error, match="no such file"):
        result.read()


def test_results_are_files_if_mpi_allows_no_threads(world, once, monkeypatch):
    def count():
        result = mr.run(squares, NUMBERS)
        return Counter(once(temporary_files)), rows(result.read())

    monkeypatch.setattr(world, "can_serve", False)
    assert run_steps(count) == ({"1-squares.h5": 1}, SQUARES)


def test_an_empty_result(either_way):
    def read():
        nothing = mr.run(mr.job(columns=["n", "square"])(lambda n: ()), NUMBERS)
        assert rows(mr.run(copy, nothing).read()) == rows(nothing.read()) == []
        assert rows(mr.run(copy, nothing.path).read()) == []

    run_steps(read)
