"""Preparing text for training: filters, deduplication, components and k-mers."""

import gzip
import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.random import Generator

from bench.case import Case
from bench.contestants import Argument, Mpimr, Script
from bench.inputs import Input, Tenth
from bench.tables import Edges, Table
from bench.targets import faster, peak_under, within
from bench.workspace import BENCH, Workspace

JOBS = BENCH / "jobs" / "corpora.py"
SHARDS, WORDS = 8, 400


@dataclass(frozen=True)
class Pages(Input):
    """Shards of JSON lines. A fifth of the pages copy an earlier one, with so many `changes`."""

    count: int
    changes: int
    suffix: str

    def name(self, scale: float) -> str:
        return f"pages_{round(self.count * scale)}_{self.changes}_{self.suffix.replace('.', '_')}"

    def size(self, scale: float) -> int:
        return round(self.count * scale * 7 * WORDS)

    def write(self, path: Path, workspace: Workspace) -> None:
        path.mkdir()
        count, random = round(self.count * workspace.scale), np.random.default_rng(1)
        letters = (random.integers(97, 123, n, np.uint8) for n in random.integers(2, 10, 50_000))
        vocabulary = np.array([word.tobytes().decode() for word in letters], object)
        for shard, ids in enumerate(np.array_split(np.arange(count), SHARDS)):
            opener = gzip.open if self.suffix.endswith(".gz") else open
            with opener(path / f"{shard}.{self.suffix}", "wt") as file:
                for id in ids.tolist():
                    is_copy = id % 5 == 4
                    own = np.random.default_rng(5 * random.integers(id // 5 + 1) if is_copy else id)
                    words = vocabulary[(50_000 * own.random(WORDS) ** 4).astype(int)]
                    words[random.integers(WORDS, size=self.changes * is_copy)] = "changed"
                    text = "\n".join(map(" ".join, words.reshape(8, -1).tolist()))
                    meta = {"url": f"https://example.org/{id}", "score": round(random.random(), 4)}
                    file.write(json.dumps({"id": str(id), "text": text, "metadata": meta}) + "\n")


@dataclass(frozen=True)
class Reads(Input):
    """FASTQ: reads of 150 bases from a random genome, which they cover 30 times."""

    count: int

    def name(self, scale: float) -> str:
        return f"reads_{round(self.count * scale)}.fastq"

    def size(self, scale: float) -> int:
        return round(self.count * scale * 315)

    def write(self, path: Path, workspace: Workspace) -> None:
        count, random = round(self.count * workspace.scale), np.random.default_rng(1)
        genome = random.choice(np.frombuffer(b"ACGT", np.uint8), 5 * count + 150).tobytes()
        with open(path, "wb") as file:
            for number, start in enumerate(random.integers(5 * count, size=count).tolist()):
                file.write(b"@%d\n%b\n+\n%b\n" % (number, genome[start : start + 150], b"I" * 150))


class Chain(Table):
    """One path through all the nodes, with its edges in a random order."""

    def batches(self, random: Generator) -> Iterator[dict]:
        nodes, order = random.permutation(self.rows + 1), random.permutation(self.rows)
        yield {"source": nodes[order], "target": nodes[order + 1]}


def case(
    name: str, title: str, job: tuple[Argument, ...], data: Input, peers: dict[Script, float]
) -> Case:
    """`peers` has the target against each."""

    def ours(label: str, data: Input, answer: str) -> Mpimr:
        return Mpimr(
            label, (*job, data, "--memory-per-rank", "256M"), next(iter(peers)).output, answer
        )

    contestants = [ours("mpimr", data, "result"), ours("a tenth", Tenth(data), "tenth"), *peers]
    targets = [faster(by, peer.name) for peer, by in peers.items()]
    targets += [peak_under(400), within(12, of="a tenth")]
    return Case(name, title, contestants, targets, floor=False)


def components(name: str, title: str, edges: Input) -> Case:
    peer = Script("SciPy", ("scipy_components", edges), "out.parquet", peer="scipy")
    return case(name, title, ("components",), edges, {peer: 1})


NEAR, EXACT = Pages(80_000, 1, "jsonl.gz"), Pages(720_000, 0, "jsonl")
READS, PACKED, PLAIN = Reads(400_000), "out/*.jsonl.gz", "out/*.jsonl"

CASES = [
    case(
        "dedup-near",
        "dedup --near: 80,000 pages of 400 words, a fifth near copies, from and to gzip shards",
        ("dedup", "--near"),
        NEAR,
        {
            Script("rensa", ("rensa_dedup", NEAR), PACKED, peer="rensa"): 1.5,
            # It reorders what it writes, so its answer is not compared.
            Script("datatrove", ("datatrove_dedup", NEAR), PACKED, "its own", "datatrove"): 10,
        },
    ),
    case(
        "dedup-exact",
        "dedup of 2 GB of JSON lines",
        ("dedup",),
        EXACT,
        {Script("DuckDB", ("duckdb_dedup", EXACT), PLAIN, peer="duckdb"): 1.5},
    ),
    case(
        "filter-documents",
        "A filter over 2 GB of documents, with two outputs",
        (f"{JOBS}:clean", "--rejected", "rejected/*.jsonl"),
        EXACT,
        {Script("orjson pool", ("pool_clean", EXACT), PLAIN, peer="orjson"): 1.2},
    ),
    components("components", "components of 20 million edges", Edges(20_000_000, 4_000_000)),
    components("components-path", "components of one path of a million nodes", Chain(10**6, 10**6)),
    case(
        "kmers",
        "The 21-mers of 400,000 reads in FASTQ, by a batch mapper",
        (f"{JOBS}:kmers",),
        READS,
        {Script("NumPy", ("numpy_kmers", READS), "out.parquet", peer="numpy"): 1.5},
    ),
]
