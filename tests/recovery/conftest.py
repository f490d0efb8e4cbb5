"""Inputs for the tests of checkpoints."""

from pathlib import Path

import numpy as np
import pytest


@pytest.fixture
def matrix():
    return np.random.default_rng(0).integers(-99, 99, (41, 37))


@pytest.fixture
def words():
    drawn = [f"w{n}" for n in np.random.default_rng(0).zipf(1.3, 3000) % 400]
    Path("in.txt").write_text("\n".join(" ".join(drawn[i : i + 6]) for i in range(0, 3000, 6)))
    return drawn
