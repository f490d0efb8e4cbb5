"""What the seeded tests of compiled code share. MPIMR_FUZZ_SEED makes another run of them."""

import importlib
import os
import random

from mpimr._ext.cpu import SUPPORTED

SEED = int(os.environ.get("MPIMR_FUZZ_SEED", 0))
ROUNDS = 120


def draws(rounds=ROUNDS):
    return (random.Random(f"{SEED} {number}") for number in range(rounds))


def builds(name):
    """Each build of a module that this processor runs. Only the kernels have one for AVX-512."""
    levels = SUPPORTED if name == "kernels" else SUPPORTED[:2]
    return [importlib.import_module(f"mpimr._ext.{name}_{level}") for level in levels]


def level_of(build):
    return build.__name__.rpartition("_")[2]
