"""Tables of records as inputs. NumPy draws their columns, and PyArrow writes them."""

import gzip
import json
import shutil
import sys
from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import astuple, dataclass, replace
from decimal import Decimal
from itertools import chain
from pathlib import Path
from typing import ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq
from numpy.random import Generator

from bench.inputs import Input
from bench.workspace import Workspace, call

BATCH = 1 << 20  # rows drawn at a time, which is also PyArrow's default row group
FEW_KEYS = 10_000  # more keys than this grow and shrink with the rows
SHARDS = 16


@dataclass(frozen=True)
class Table(Input):
    """Rows that each have one of `keys` keys. With as many keys as rows, all are distinct."""

    rows: int
    keys: int
    skewed: bool = False
    columns: int = 0  # filled up to this many with columns that no job reads

    suffix: ClassVar[str] = ".parquet"
    row_bytes: ClassVar[int] = 16

    @abstractmethod
    def batches(self, random: Generator) -> Iterator[dict[str, pa.Array | np.ndarray]]: ...

    def scaled(self, scale: float) -> "Table":
        keys = self.keys if self.keys <= FEW_KEYS else max(1, round(self.keys * scale))
        return replace(self, rows=max(1, round(self.rows * scale)), keys=keys)

    def name(self, scale: float) -> str:
        numbers = "_".join(str(int(field)) for field in astuple(self.scaled(scale)))
        return f"{type(self).__name__.lower()}_{numbers}{self.suffix}"

    def size(self, scale: float) -> int:
        return round(self.rows * scale * (self.row_bytes + 7 * self.columns))

    def write(self, path: Path, workspace: Workspace) -> None:
        random = np.random.default_rng(1)
        batches = self.scaled(workspace.scale).batches(random)
        tables = (_widen(pa.table(batch), self.columns, random) for batch in batches)
        first = next(tables)
        with self.writer(path, first.schema) as writer:
            for table in chain([first], tables):
                writer.write_table(table)

    def writer(self, path: Path, schema: pa.Schema) -> pq.ParquetWriter | pa.csv.CSVWriter:
        return pq.ParquetWriter(path, schema)

    def draw_keys(self, random: Generator) -> Iterator[np.ndarray]:
        """Each row's key as a number below `keys`, a batch at a time."""
        for start in range(0, self.rows, BATCH):
            count = min(BATCH, self.rows - start)
            if self.keys == self.rows:
                yield np.arange(start, start + count)
            elif self.skewed:  # Zipf's law: the share of key k falls as 1 / k
                yield (self.keys ** random.random(count)).astype(np.int64) - 1
            else:
                yield random.integers(0, self.keys, count)


@dataclass(frozen=True)
class Readings(Table):
    """Lines such as `name;-12.3`. A wide table has commas and a header instead."""

    shortest: int = 3  # letters in a name
    longest: int = 20
    quoted: bool = False

    suffix = ".csv"

    @property
    def row_bytes(self) -> int:
        return (self.shortest + self.longest) // 2 + 8

    def batches(self, random: Generator) -> Iterator[dict]:
        names = _words(random, self.keys, self.shortest, self.longest)
        if self.keys > FEW_KEYS:  # so many short names would not all differ
            names = _concatenate(names, np.arange(self.keys))
        if self.quoted:
            marks = random.choice([" ", "; ", ' "old" ', "\n"], self.keys, p=[0.7, 0.2, 0.08, 0.02])
            names = _concatenate(names, marks, _words(random, self.keys, 3, 8))
        degrees = pa.array(Decimal(tenths).scaleb(-1) for tenths in range(-400, 600))
        for keys in self.draw_keys(random):
            yield {"station": names.take(keys), "celsius": _sample(random, degrees, len(keys))}

    def writer(self, path: Path, schema: pa.Schema) -> pa.csv.CSVWriter:
        options = pa.csv.WriteOptions(
            include_header=bool(self.columns),
            delimiter="," if self.columns else ";",
            quoting_style="needed" if self.quoted else "none",
        )
        return pa.csv.CSVWriter(path, schema, write_options=options)


class Sales(Table):
    """A customer, which is a random int64, and an amount."""

    def batches(self, random: Generator) -> Iterator[dict]:
        for keys in self.draw_keys(random):
            yield {"customer": scramble(keys), "amount": _amounts(random, len(keys))}


class NamedSales(Table):
    """As `Sales`, but a customer is a text of about 25 bytes."""

    row_bytes = 30

    def batches(self, random: Generator) -> Iterator[dict]:
        for keys in self.draw_keys(random):
            yield {
                "customer": _concatenate("user", scramble(keys)),
                "amount": _amounts(random, len(keys)),
            }


class Customers(Table):
    """The customers of `Sales`, each with the name of its region."""

    def batches(self, random: Generator) -> Iterator[dict]:
        regions = _words(random, 50, 4, 12).cast(pa.string())
        for keys in self.draw_keys(random):
            yield {"customer": scramble(keys), "region": _sample(random, regions, len(keys))}


class Edges(Table):
    """A graph of `keys` nodes. A tenth have no way out, and a few have most of the ways in."""

    def batches(self, random: Generator) -> Iterator[dict]:
        sources = random.permutation(self.keys)[self.keys // 10 :]
        by_popularity = random.permutation(self.keys)
        for start in range(0, self.rows, BATCH):
            count = min(BATCH, self.rows - start)
            places = (self.keys * random.random(count) ** 3).astype(np.int64)
            yield {"source": random.choice(sources, count), "target": by_popularity[places]}


class Events(Table):
    """JSON lines of six fields, keyed by `page`. Some of the notes have escapes."""

    suffix = ".jsonl"
    row_bytes = 150

    def batches(self, random: Generator) -> Iterator[dict]:
        """Each field as its JSON text, since PyArrow has no writer of JSON."""
        pages = _concatenate('"/', _words(random, self.keys, 3, 20), '"')
        words = [*_words(random, 200, 2, 9).to_pylist(), '"new"', "café"]
        notes = pa.array(json.dumps(" ".join(note)) for note in random.choice(words, (50_000, 4)))
        for number, keys in enumerate(self.draw_keys(random)):
            ids = number * BATCH + np.arange(len(keys))
            yield {
                "id": ids,
                "time": _concatenate('"', np.datetime64("2024-01-01T00:00:00") + ids, '"'),
                "user": random.integers(0, 10**6, len(keys)),
                "page": pages.take(keys),
                "amount": _amounts(random, len(keys)),
                "note": _sample(random, notes, len(keys)),
            }

    def write(self, path: Path, workspace: Workspace) -> None:
        with open(path, "wb") as file:
            for batch in self.scaled(workspace.scale).batches(np.random.default_rng(1)):
                labels = [f'{", " if i else "{"}"{name}": ' for i, name in enumerate(batch)]
                lines = _concatenate(*chain(*zip(labels, batch.values(), strict=True)), "}\n")
                file.write(lines.buffers()[2][: pc.sum(pc.binary_length(lines)).as_py()])


@dataclass(frozen=True)
class Shards(Input):
    """The lines of a file, cut into a folder of gzip files."""

    source: Input

    def name(self, scale: float) -> str:
        return f"shards_of_{Path(self.source.name(scale)).stem}"

    def size(self, scale: float) -> int:
        return round(self.source.size(scale) * 1.3)  # with the source

    def write(self, path: Path, workspace: Workspace) -> None:
        source = self.source.provide(workspace)
        path.mkdir()
        with open(source, "rb") as file:
            for number in range(SHARDS):
                lines = file.read(source.stat().st_size // SHARDS + 1) + file.readline()
                (path / f"{number:02}{source.suffix}.gz").write_bytes(gzip.compress(lines, 6))


@dataclass(frozen=True)
class Tpch(Input):
    """A table of TPC-H in Parquet, from `tpchgen-cli`."""

    table: str
    factor: float = 3

    def name(self, scale: float) -> str:
        return f"tpch_{self.table}_{self.factor * scale:g}.parquet"

    def size(self, scale: float) -> int:
        megabytes = {"lineitem": 240, "orders": 65, "customer": 14}[self.table]
        return round(megabytes * 1e6 * self.factor * scale)

    def missing(self, workspace: Workspace) -> str | None:
        if self.path(workspace).exists() or _tpchgen():
            return None
        return "tpchgen-cli is not installed"

    def write(self, path: Path, workspace: Workspace) -> None:
        options = ["-s", f"{self.factor * workspace.scale:g}", "-T", self.table, "-o", path.parent]
        call(_tpchgen(), "parquet", *options, fault=f"could not generate {path.name}")
        path.with_name(f"{self.table}.parquet").rename(path)


def scramble(numbers: np.ndarray) -> np.ndarray:
    """A random-looking int64 for each 64-bit number. No two numbers get the same."""
    bits = numbers.view(np.uint64) + np.uint64(1)
    for odd in (0x9E3779B97F4A7C15, 0xD1B54A32D192ED03):
        bits *= np.uint64(odd)
        bits ^= bits >> np.uint64(32)
    return bits.view(np.int64)


def _tpchgen() -> str | None:
    """`make bench` installs it beside the interpreter, which need not be on the PATH."""
    beside = shutil.which("tpchgen-cli", path=Path(sys.executable).parent)
    return beside or shutil.which("tpchgen-cli")


def _words(random: Generator, count: int, shortest: int, longest: int) -> pa.Array:
    offsets = np.append(0, random.integers(shortest, longest + 1, count).cumsum())
    letters = random.integers(ord("a"), ord("z") + 1, offsets[-1], np.uint8)
    return pa.LargeStringArray.from_buffers(count, pa.py_buffer(offsets), pa.py_buffer(letters))


def _amounts(random: Generator, count: int) -> np.ndarray:
    return random.integers(0, 100_000, count) / 100


def _sample(random: Generator, values: pa.Array, count: int) -> pa.Array:
    return values.take(random.integers(0, len(values), count))


def _concatenate(*parts: str | np.ndarray | pa.Array) -> pa.Array:
    """The parts of each row as one text."""
    return pc.binary_join_element_wise(*(pc.cast(part, pa.large_string()) for part in (*parts, "")))


def _widen(table: pa.Table, columns: int, random: Generator) -> pa.Table:
    """Put integers, floats and words before, between and after the table's columns."""
    rows = len(table)
    for number in range(columns - table.num_columns):
        match number % 3:
            case 0:
                filler = pa.array(random.integers(0, 10**6, rows))
            case 1:
                filler = pa.array(_amounts(random, rows))
            case 2:
                filler = _sample(random, _words(random, 1000, 3, 12), rows)
        table = table.add_column(table.num_columns * (number % 3) // 2, f"other{number}", filler)
    return table
