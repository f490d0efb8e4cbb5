"""Documents for tests, and plain ways to read them back."""

import gzip
import json
import random
from decimal import Decimal
from pathlib import Path

import pyarrow as pa

import mpimr as mr


def save(documents, path="in.jsonl"):
    Path(path).parent.mkdir(exist_ok=True)
    text = "".join(json.dumps(document) + "\n" for document in documents).encode()
    Path(path).write_bytes(gzip.compress(text) if path.endswith(".gz") else text)
    return path


def load(path, exact=False):
    files = sorted(Path(path).glob("part-*")) if Path(path).is_dir() else [Path(path)]
    lines = (line for file in files for line in pa.input_stream(file).read().splitlines())
    return [json.loads(line, parse_float=Decimal if exact else float) for line in lines]


def words(draw, count):
    return ["".join(draw.choices("abcdefghijklmnopqrstuvwxyz", k=6)) for _ in range(count)]


def pages(count, seed=0):
    """Every fifth is a copy of an earlier one, and the one before that a near copy."""
    draw, texts = random.Random(seed), []
    for number in range(count):
        earlier = texts[draw.randrange(number // 5 + 1) * 5] if number % 5 > 2 else ""
        kinds = {3: earlier.upper() + " more", 4: earlier}
        texts.append(kinds.get(number % 5) or " ".join(words(draw, 200)))
    return [
        {"id": number, "text": text, "meta": {"n": [number]}} for number, text in enumerate(texts)
    ]


def run(job, *inputs, output="out.jsonl", **options):
    return mr.run(job, *inputs, output=output, **{"overwrite": True, "quiet": True} | options)


def run_in_pieces(job, *inputs, **options):
    """Stops as soon as it can, again and again. Returns the result and the number of runs."""
    for runs in range(1, 500):
        try:
            return run(
                job, *inputs, checkpoint="saved", time_limit=0, overwrite=False, **options
            ), runs
        except mr.Error as error:
            if type(error).__name__ != "Suspended":
                raise
    raise AssertionError("it makes no progress")
