"""Demos: a built-in job that is given no input generates a small one."""

import os
import shlex
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from mpimr._base.errors import UsageError
from mpimr._base.options import flag_of
from mpimr._cli.invocation import Invocation
from mpimr._comm.world import World
from mpimr._tools.generate import Lines, Matrix, Words, generate

FOLDER = "mpimr-demo"


class Demo(NamedTuple):
    inputs: dict[str, Matrix | Words | Lines | str]  # a string is the file's text
    options: dict[str, Any] = {}  # noqa: RUF012


_CELLS: dict[str, Any] = {"matrix.csv": Matrix(shape=(1000, 1000))}
_WORDS: dict[str, Any] = {"words.txt": Words(size=1 << 20, vocabulary=5000)}
_POOL = Demo(_CELLS, {"window": 5, "stride": 3})
DEMOS = {
    **dict.fromkeys(("maxpool", "minpool", "avgpool", "sumpool"), _POOL),
    "conv2d": Demo(_CELLS, {"kernel": "gaussian:5", "stride": 3}),
    "pipeline": Demo(_CELLS, {"layer": ["conv2d --kernel sobel-x", "relu", "maxpool --window 2"]}),
    "aggregate": Demo({"cube.npy": Matrix(shape=(300, 200))}, {"over": "row", "stat": "mean,max"}),
    "convert": Demo(_CELLS),
    "matmul": Demo({"a.npy": Matrix(shape=(300, 200)), "b.npy": Matrix(shape=(200, 100), seed=1)}),
    "wordcount": Demo(_WORDS),
    "sort": Demo({"lines.txt": Lines(size=1 << 20)}),
    "dedup": Demo({"pages.jsonl": '{"text": "to be"}\n{"text": "or not"}\n{"text": "to be"}\n'}),
    "components": Demo({"edges.csv": "source,target\n1,2\n3,4\n5,2\n"}),
    "streaming": Demo(_WORDS, {"mapper": "tr ' ' '\\n'", "reducer": "uniq -c"}),
}


def prepare(call: Invocation, world: World) -> Invocation:
    """Makes the demo's input, and returns the call that runs on it. Collective."""
    if call.name not in DEMOS:
        raise UsageError(f"{call.job.name} needs an input")
    demo = DEMOS[call.name]
    world.once(lambda: os.makedirs(FOLDER, exist_ok=True))
    inputs = [os.path.join(FOLDER, name) for name in demo.inputs]
    engine = replace(call.engine, stats=None, report=None, checkpoint=None, time_limit=None)
    for path, data in zip(inputs, demo.inputs.values(), strict=True):
        if isinstance(data, str):
            world.once(partial(Path(path).write_text, data))
        else:
            generate(data, path, replace(engine, overwrite=True, quiet=True), world)
    return replace(
        call,
        inputs=inputs,
        output=call.output or os.path.join(FOLDER, call.name + call.job.suffix),
        options=demo.options | call.options,
        engine=call.engine if call.output else replace(call.engine, overwrite=True),
    )


def command(call: Invocation, world: World) -> str:
    """The demo's full command line, for the user to adapt."""
    words = ["mpirun", "-n", str(world.size)] * (world.size > 1) + ["python", "-m", "mpimr", "run"]
    words += [call.name, *call.inputs, "-o", call.output or "", "--overwrite"]
    for name, value in call.options.items():
        for each in value if isinstance(value, list) else [value]:
            words += [flag_of(name)] + [str(each)] * (each is not True)
    return shlex.join(words)
