"""Every build of the vector code gives the same bits."""

import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

from harness import python, write_cells
from mpimr._ext import kernels
from mpimr._ext.cpu import SUPPORTED, VECTOR

SCRIPT = """
import hashlib, sys
import numpy as np
import mpimr as mr
from mpimr._ext.cpu import VECTOR

print(VECTOR)
rng = np.random.default_rng(0)
jobs = [(job, {"window": w, "stride": s}) for job in ("maxpool", "minpool", "sumpool", "avgpool")
        for w, s in ((5, 3), (2, 2), (3, 1))]
jobs += [("conv2d", {"kernel": kernel, "stride": stride}) for stride in (1, 3)
         for kernel in (rng.normal(size=(5, 5)), rng.normal(size=(3, 4)).astype("f"), "sobel-x")]
jobs += [("conv2d", {"kernel": rng.normal(size=(11, 6, 6)).astype(t), "stride": 1}) for t in "fd"]
for path in sys.argv[1:]:
    for job, options in jobs:
        found = mr.run(job, path, output="o.npy", overwrite=True, quiet=True, **options).read()
        print(path, job, options["stride"], hashlib.sha256(found).hexdigest())
"""


@pytest.fixture
def paths():
    rng = np.random.default_rng(0)
    shape = 29, 131  # leaves a tail after whole vectors of any width
    floats = rng.normal(size=shape) * 10.0 ** rng.integers(-9, 9, shape)
    odd = rng.choice([0.0, -0.0] * 40 + [np.nan, np.inf, -np.inf, 5e-324], shape)
    integers = rng.integers(-(2**40), 2**40, shape)
    paths = [write_cells("floats.csv", floats), write_cells("integers.csv", integers >> 30)]
    for matrix in (odd, floats.astype("f"), *map(integers.astype, ["u1", "i2", "i8"])):
        paths.append(f"{matrix.dtype}.npy")
        np.save(paths[-1], matrix)
    Path("digests.py").write_text(SCRIPT)
    return paths


@pytest.mark.slow
def test_the_same_bits(paths):
    digests = {}
    for build in SUPPORTED:
        done = python("digests.py", *paths, env={"MPIMR_VECTOR": build})
        name, *digests[build] = done.stdout.splitlines()
        assert name == build
        assert digests[build] == digests["portable"]
    assert len(digests["portable"]) == 20 * len(paths)


@pytest.mark.system
@pytest.mark.timeout(600)
def test_the_same_bits_on_another_processor(paths):
    command = [os.environ["MPIMR_OTHER_PYTHON"], "digests.py", *paths]
    theirs = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    assert theirs == python("digests.py", *paths, env={"MPIMR_VECTOR": "portable"}).stdout


def test_the_kernels_are_those_of_this_processor():
    assert kernels.correlate.__module__ == f"mpimr._ext.kernels_{VECTOR}"
