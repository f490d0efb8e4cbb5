"""Checkpoints: a job that is stopped or killed resumes to the same result and counters."""

import json
import os
import random
import signal
import subprocess
import time
from collections import Counter
from pathlib import Path

import h5py
import numpy as np
import pytest

import mpimr as mr
import reference
from harness import assert_same, cli, compute, finish, read_matrix, start, write_cells
from mpimr._recovery.progress import Portion

KILLS = int(os.environ.get("MPIMR_KILLS", 1))  # jobs of each kind that are killed until they end
STABLE = ("cells", "records", "input_bytes", "unlisted_cells", "output_rows", "bad_records", "mine")
TIGHT = {"memory_per_rank": "64K", "split_size": 3000}


def stable(counters):
    return {name: counters[name] for name in STABLE if name in counters}


def by_inches(job, *inputs, output="out.h5", between=lambda runs: None, **options):
    """Runs a job with no time at all, again and again. Returns the result and the runs it took."""
    options |= {"checkpoint": "saved", "time_limit": 0, "quiet": True}
    for runs in range(1, 1000):
        try:
            return mr.run(job, *inputs, output=output, **options), runs
        except mr.Error as error:
            if error.status != 75:
                raise
        assert not Path(output).exists()
        between(runs)
    pytest.fail("the job makes no headway")


def stop_once(job, *inputs, **options):
    with pytest.raises(mr.Error, match="same command resumes"):
        mr.run(job, *inputs, checkpoint="saved", time_limit=0, quiet=True, **options)


@pytest.fixture
def matrix():
    return np.random.default_rng(0).integers(-99, 99, (41, 37))


@pytest.fixture
def words():
    drawn = [f"w{n}" for n in np.random.default_rng(0).zipf(1.3, 3000) % 400]
    Path("in.txt").write_text("\n".join(" ".join(drawn[i : i + 6]) for i in range(0, 3000, 6)))
    return drawn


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


@pytest.mark.parametrize("damage", ["cut", "flip", "delete", "copy", "output", "plan"])
def test_damage_costs_only_time(matrix, damage):
    def spoil(runs):
        if runs != 9:
            return
        save = sorted(Path("saved").glob("*.save"))[1]
        data = bytearray(save.read_bytes())
        data[-20] ^= 1
        {
            "cut": lambda: os.truncate(save, len(data) // 2),
            "flip": lambda: save.write_bytes(data),
            "delete": save.unlink,
            "copy": lambda: save.with_stem(save.stem + "0").write_bytes(save.read_bytes()),
            "output": lambda: next(Path().glob(".mpimr-*.partial")).unlink(),
            "plan": lambda: os.truncate("saved/mpimr-plan", 30),
        }[damage]()

    write_cells("in.csv", matrix, "shuffled")
    result, runs = by_inches("sumpool", "in.csv", between=spoil, **TIGHT)
    assert runs > 9
    assert_same(result.read(), reference.pool(matrix, "sum", 2))
    assert result.counters["cells"] == matrix.size


@pytest.mark.parametrize("damage", ["cut", "zero", "bit", "header", "none"])
@pytest.mark.parametrize(("job", "output"), [("convert", "o.h5"), ("matmul", "o.npy")])
def test_saved_work_in_the_output_is_checked(job, output, damage, capfd):
    np.save("a.npy", matrix := np.random.default_rng(0).integers(1, 9, (200, 200)))
    inputs, options = ["a.npy"] * (1 + (job == "matmul")), {"memory_per_rank": "128K"}
    for _ in range(3):
        stop_once(job, *inputs, output=output, split_size=20_000, **options)
    partial = next(Path().glob(".mpimr-*.partial"))
    data = np.fromfile(partial, np.uint8)
    expected = matrix @ matrix if job == "matmul" else matrix
    first = data.tobytes().index(expected[0, :4].tobytes())
    if damage == "cut":
        data = data[: first + 9]
    elif damage == "zero":
        data[first:] = 0
    elif damage != "none":
        data[first if damage == "bit" else 1] ^= 1
    data.tofile(partial)
    result = mr.run(job, *inputs, output=output, checkpoint="saved", split_size=20_000, **options)
    assert_same(result.read(), expected)
    said = capfd.readouterr().err
    assert ("did again" in said) == (damage != "none")
    assert damage not in ("bit", "none") or "resumed from" in said


def test_another_runs_checkpoint_is_refused_with_the_reason(matrix):
    write_cells("in.csv", matrix)
    stop_once("maxpool", "in.csv", output="o.h5", **TIGHT)
    for job, options, reason in [
        ("minpool", {}, "another job"),
        ("maxpool", {"window": 3}, "another --window"),
        ("maxpool", {"output": "p.h5"}, "another output"),
    ]:
        with pytest.raises(mr.UsageError, match=reason):
            mr.run(job, "in.csv", checkpoint="saved", **{"output": "o.h5"} | options)
    write_cells("in.csv", matrix + 1)
    with pytest.raises(mr.UsageError, match="another input"):
        mr.run("maxpool", "in.csv", output="o.h5", checkpoint="saved")


def test_changed_code_is_refused(words):
    source = "import mpimr as mr\n@mr.job(reduce=mr.sum)\ndef f(line):\n    yield line, {}\n"
    Path("job.py").write_text(source.format(1))
    stop_once("job.py", "in.txt", split_size=3000)
    Path("job.py").write_text(source.format(2))
    with pytest.raises(mr.UsageError, match="another job code"):
        mr.run("job.py", "in.txt", checkpoint="saved")


@pytest.mark.parametrize(
    "use", ["helper.step()", "sum(WEIGHT for _ in 'x')", "BOX.weight", "Box.default"]
)
def test_a_change_in_what_the_code_refers_to_is_refused(words, use):
    Path("job.py").write_text(
        "import helper, mpimr as mr\nfrom helper import BOX, WEIGHT, Box\n"
        f"@mr.job(reduce=mr.sum)\ndef f(line):\n    yield line, {use}\n"
    )
    helper = "WEIGHT = {}\nclass Box: default = WEIGHT\nBOX = Box()\nBOX.weight = WEIGHT\n"
    command = ("run", "job.py", "in.txt", "--checkpoint", "saved", "--time-limit", 0)
    for weight, status in [(1, 75), (1, 75), (20, 2)]:
        Path("helper.py").write_text(helper.format(weight) + "def step(): return WEIGHT\n")
        err = cli(*command, "--split-size", 3000, status=status).stderr
    assert "another job code" in err


def test_another_kernel_in_a_layer_is_refused(matrix):
    write_cells("in.csv", matrix)
    for _ in range(2):
        stop_once("pipeline", "in.csv", layer=[mr.Conv2d(np.ones((2, 2)))], **TIGHT)
    with pytest.raises(mr.UsageError, match="another --layer"):
        mr.run("pipeline", "in.csv", layer=[mr.Conv2d(np.eye(2))], checkpoint="saved")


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


def test_a_lost_manifest_leaves_nothing_behind(matrix):
    @mr.steps
    def twice(cells, *, output):
        mr.run("maxpool", mr.run("maxpool", cells, window=2), output=output, window=2)

    np.save("in.npy", matrix)
    stop_once(twice, "in.npy", output="o.npy", split_size=300)
    Path("saved/mpimr-plan").write_bytes(b"torn")
    mr.run(twice, "in.npy", output="o.npy", checkpoint="saved", quiet=True)
    assert np.array_equal(np.load("o.npy"), matrix[:40, :36].reshape(10, 4, 9, 4).max(axis=(1, 3)))
    assert sorted(os.listdir()) == ["in.npy", "o.npy"]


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


SLOW_JOB = """
import time
import mpimr as mr

def total(word, counts):
    time.sleep(0.001)
    mr.increment("mine")
    yield word, sum(counts)

@mr.job(reduce=total)
def count(line):
    time.sleep(0.001)
    for word in line.split():
        yield word, 1
"""
SAVING = ["--checkpoint", "saved", "--checkpoint-every", 0.01, "--stats", "stats.json", "-q"]


def wait_for(condition, process):
    deadline = time.monotonic() + 60
    while process.poll() is None and not condition():
        assert time.monotonic() < deadline
        time.sleep(0.002)


def saves():
    return {path.name for path in Path("saved").glob("*.save")}


def ranks_of(launcher):
    """The Python processes that descend from a launcher."""
    table = subprocess.check_output(["ps", "-e", "-o", "pid=,ppid=,comm="], text=True)
    rows = [line.split(None, 2) for line in table.splitlines()]
    family = {launcher.pid}
    for _ in range(3):
        family |= {int(pid) for pid, parent, _ in rows if int(parent) in family}
    return [int(pid) for pid, _, name in rows if int(pid) in family and "python" in name.lower()]


def test_usr1_saves_and_another_rank_count_resumes(words):
    Path("job.py").write_text(SLOW_JOB.replace("0.001", "0.004"))
    command = ["run", "job.py", "in.txt", "-o", "o.tsv", *SAVING]
    process = start("-m", "mpimr", *command, ranks=2)
    wait_for(saves, process)
    process.send_signal(signal.SIGUSR1)
    assert finish(process, 75).stderr.count("same command resumes") == 1
    cli(*command, ranks=3)
    assert Path("o.tsv").read_text() == "".join(
        f"{w}\t{n}\n" for w, n in sorted(Counter(words).items())
    )
    assert json.loads(Path("stats.json").read_text())["counters"]["resumed_bytes"] > 0


@pytest.mark.timeout(300)
@pytest.mark.parametrize("seed", range(KILLS))
@pytest.mark.parametrize("kind", ["built-in", "user"])
@pytest.mark.slow
def test_kills_at_random_moments(words, kind, seed):
    if kind == "user":
        Path("job.py").write_text(SLOW_JOB)
        job, options = ["job.py", "in.txt"], {}
    else:
        write_cells("in.csv", np.random.default_rng(seed).normal(size=(300, 300)), "shuffled")
        job, options = ["avgpool", "in.csv"], {"memory_per_rank": "400K"}
    plain = mr.run(*job, output="plain.h5", quiet=True, **options)

    rng = random.Random(seed)
    command = [
        "run",
        *job,
        "-o",
        "o.h5",
        *SAVING,
        *(f"--memory-per-rank={v}" for v in options.values()),
    ]
    for _ in range(2):
        before = saves()
        process = start("-m", "mpimr", *command, ranks=rng.choice([1, 2, 3]))
        wait_for(lambda before=before: saves() - before, process)
        time.sleep(rng.random() * 0.4)
        ranks = ranks_of(process)
        for pid in rng.sample(ranks, min(rng.choice([1, 3]), len(ranks))):
            subprocess.run(["kill", "-9", str(pid)], capture_output=True)  # it may have ended
        finish(process, None)
        if Path("o.h5").exists():
            break
    if not Path("o.h5").exists() or Path("saved/mpimr-plan").exists():
        cli(*command, ranks=rng.choice([1, 2, 3]))

    if kind == "user":
        assert cli("cat", "o.h5").stdout == cli("cat", "plain.h5").stdout
    else:
        assert_same(read_matrix("o.h5"), plain.read())
    with h5py.File("o.h5") as file:
        assert stable(json.loads(file.attrs["counters"])) == stable(plain.counters)
    assert not [*Path().glob(".mpimr-*"), *Path().glob("saved/*.save")]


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
