"""A checkpoint that is damaged costs only time, and one of another run is refused."""

import os
from pathlib import Path

import numpy as np
import pytest
from resuming import TIGHT, by_inches, stop_once

import mpimr as mr
import reference
from harness import assert_same, cli, write_cells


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
