"""The examples in docs/extending.md work as the page says."""

import re
import shutil
from functools import reduce
from operator import or_
from pathlib import Path

import numpy as np
import pytest

import mpimr as mr
import reference
from harness import ROOT, assert_same, cli, compute, refusal
from mpimr._kinds.tables import aggregates

PAGE = (ROOT / "docs" / "extending.md").read_text()
FORMAT, REDUCER, KIND = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)


def test_a_format_is_one_module_and_one_line():
    package = Path(shutil.copytree(Path(mr.__file__).parent, "site/mpimr"))
    shutil.copytree(ROOT / "jobs", package / "jobs", dirs_exist_ok=True)
    (package / "_io/formats/grid.py").write_text(FORMAT)
    registry = package / "_io/registry.py"
    registry.write_text(registry.read_text().replace('    "tiff",\n', '    "tiff",\n    "grid",\n'))
    env = {"PYTHONPATH": str(Path("site").absolute())}

    np.save("in.npy", matrix := np.arange(48.0).reshape(6, 8))
    cli("run", "convert", "in.npy", "-o", "a.grid", env=env, ranks=2)
    cli("run", "maxpool", "a.grid", "-o", "out.npy", env=env, ranks=2)
    assert_same(np.load("out.npy"), reference.pool(matrix, "max", (2, 2), (2, 2)))
    assert re.search(r"format: +grid\n +shape: +6x8", cli("info", "a.grid", env=env).stdout)
    assert "They agree" in cli("diff", "a.grid", "in.npy", env=env).stdout
    assert ".grid" in cli("run", "maxpool", "--help", env=env).stdout
    assert ".grid" in refusal("run", "maxpool", "in.npy", "-o", "x.y", status=2, env=env)
    assert ".grid" not in refusal("run", "sort", "in.npy", "-o", "x.y", status=2, env=env)


@pytest.mark.parametrize("memory", ["1K", "1G"])
def test_a_compiled_reducer(memory, monkeypatch):
    monkeypatch.setattr(aggregates, "AGGREGATES", dict(aggregates.AGGREGATES))
    exec(REDUCER, names := {})
    numbers = range(0, 30000, 21)
    Path("in.txt").write_text("".join(f"{number}\n" for number in numbers))

    @mr.job(reduce=names["bit_or"])
    def job(line):
        yield int(line) % 4, int(line)

    result = compute(job, "in.txt", memory_per_rank=memory)
    expected = [reduce(or_, (n for n in numbers if n % 4 == key)) for key in range(4)]
    assert result["value"].tolist() == expected


def test_a_kind_of_job():
    Path("kind.py").write_text(KIND)
    Path("in.txt").write_bytes(text := b"to be or not to be\n" * 500)
    cli("run", "kind.py", "in.txt", "-o", "out.npy", "--split-size", 1000, ranks=2)
    expected = np.bincount([*text.replace(b"\n", b"")], minlength=256)
    assert_same(np.load("out.npy"), expected[None])
