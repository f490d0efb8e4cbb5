"""Removes near copies with rensa, all in memory. Arguments: FOLDER OUTPUT/*.jsonl.gz"""

import multiprocessing
import os
import sys
from pathlib import Path

import orjson
from isal import igzip
from rensa import RMinHash

BANDS, ROWS = 14, 8


def sign(shard: Path) -> list[list[int]]:
    found = []
    for line in igzip.decompress(shard.read_bytes()).splitlines():
        words = orjson.loads(line)["text"].lower().split()
        minhash = RMinHash(BANDS * ROWS, 1)
        minhash.update([*map(" ".join, zip(*(words[n:] for n in range(5)), strict=False))])
        signature = minhash.digest()
        found.append([hash((n, *signature[n : n + ROWS])) for n in range(0, BANDS * ROWS, ROWS)])
    return found


def keep(shard: Path, part: Path, flags: list[bool]) -> None:
    lines = igzip.decompress(shard.read_bytes()).splitlines(keepends=True)
    kept = b"".join(line for line, flag in zip(lines, flags, strict=True) if flag)
    part.write_bytes(igzip.compress(kept, 2))


if __name__ == "__main__":
    shards, output = sorted(Path(sys.argv[1]).iterdir()), Path(sys.argv[2]).parent
    output.mkdir()
    with multiprocessing.Pool(len(os.sched_getaffinity(0))) as pool:
        seen, tasks = set(), []
        for shard, pages in zip(shards, pool.imap(sign, shards), strict=True):
            tasks.append((shard, output / shard.name, flags := []))
            for bands in pages:
                flags.append(seen.isdisjoint(bands))
                seen.update(bands)
        pool.starmap(keep, tasks, 1)
