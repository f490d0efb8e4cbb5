"""Filter shards of JSON lines in a pool of processes. Arguments: FOLDER OUTPUT/*.jsonl.gz"""

import gzip
import io
import multiprocessing
import os
import sys
from pathlib import Path

import orjson

LEVEL = 3  # as in mpimr


def keep_large(shard: Path, part: Path) -> None:
    with io.BufferedReader(gzip.open(shard), 1 << 20) as lines:
        kept = [line for line in lines if orjson.loads(line)["amount"] >= 750]
    part.write_bytes(gzip.compress(b"".join(kept), LEVEL))


if __name__ == "__main__":
    source, output = Path(sys.argv[1]), Path(sys.argv[2]).parent
    output.mkdir()
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else None
    with multiprocessing.Pool(cores) as pool:
        pool.starmap(keep_large, [(shard, output / shard.name) for shard in source.iterdir()], 1)
