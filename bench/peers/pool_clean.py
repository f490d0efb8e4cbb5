"""Filters documents into two folders, in a pool of processes. Arguments: FOLDER OUTPUT/*.jsonl"""

import multiprocessing
import os
import sys
from pathlib import Path

import orjson


def clean(shard: Path, output: Path) -> None:
    kept, rejected = (open(it / shard.name, "wb", 1 << 20) for it in (output, Path("rejected")))  # noqa: SIM115
    with open(shard, "rb", 1 << 20) as lines, kept, rejected:
        for page in map(orjson.loads, lines):
            if page["metadata"]["score"] < 0.2 or len(page["text"]) < 200:
                rejected.write(orjson.dumps(page | {"reason": "poor"}) + b"\n")
            else:
                kept.write(orjson.dumps(page) + b"\n")
        for file in kept, rejected:  # as mpimr does
            file.flush()
            os.fsync(file.fileno())


if __name__ == "__main__":
    source, output = Path(sys.argv[1]), Path(sys.argv[2]).parent
    output.mkdir()
    os.mkdir("rejected")
    with multiprocessing.Pool(len(os.sched_getaffinity(0))) as pool:
        pool.starmap(clean, [(shard, output) for shard in source.iterdir()], 1)
