"""Our decoder of Parquet's pages, against PyArrow's reading of the same files."""

from datetime import date, datetime
from decimal import Decimal
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import mpimr as mr
from harness import cli
from mpimr._engine.context import Context
from mpimr._formats.parquet import decoder
from mpimr._formats.parquet.reader import ParquetTable
from reading import read

TYPES = {
    "small": int,
    "large": int,
    "single": float,
    "double": float,
    "price": float,
    "text": str,
    "category": str,
    "raw": bytes,
    "day": date,
    "second": datetime,
    "zoned": datetime,
}
WRITERS = [
    {},
    {"use_dictionary": False, "compression": "none"},
    {"data_page_version": "2.0", "compression": "zstd", "store_decimal_as_integer": True},
    {"data_page_version": "2.0", "use_dictionary": False},
    {"dictionary_pagesize_limit": 300, "version": "1.0"},
    {"compression": "gzip"},
    {"use_dictionary": False, "column_encoding": {"large": "DELTA_BINARY_PACKED"}},
]


def make_table(missing, count=1500):
    random = np.random.default_rng(0)
    n = random.integers(-100, 100, count).repeat(random.choice([1, 1, 30], count))[:count]
    words = [f"\u00e9{i}" * (i % 4) for i in n.tolist()]
    columns = {
        "small": (n, pa.int8()),
        "large": (n * 10**16, pa.int64()),
        "single": (n / 8, pa.float32()),
        "double": (n / 7, pa.float64()),
        "price": ([Decimal(i * 1001).scaleb(-2) for i in n.tolist()], pa.decimal128(9, 2)),
        "text": (words, pa.string()),
        "category": (words, pa.dictionary(pa.int32(), pa.string())),
        "raw": ([word.encode()[1:] for word in words], pa.binary()),
        "day": (n.astype("M8[D]"), pa.date32()),
        "second": (n.astype("M8[s]"), pa.timestamp("s")),
        "zoned": (n.astype("M8[ms]"), pa.timestamp("ms", "Asia/Tokyo")),
    }
    arrays = {
        name: pa.array(values, type, mask=random.random(count) < missing)
        for name, (values, type) in columns.items()
    }
    schema = pa.schema(pa.field(name, a.type, missing > 0) for name, a in arrays.items())
    return pa.table(arrays, schema)


def write(table, **options):
    pq.write_table(table, "t.parquet", 1000, data_page_size=200, write_batch_size=70, **options)
    return "t.parquet"


def plain(value):
    if isinstance(value, datetime) and value.tzinfo:
        return value.replace(tzinfo=None) - value.utcoffset()
    return float(value) if isinstance(value, Decimal) else value


@pytest.mark.parametrize("options", WRITERS, ids=str)
@pytest.mark.parametrize("missing", [0, 1e-9, 0.3, 1])
@pytest.mark.parametrize("memory", ["1G", "100K"])
def test_values(options, missing, memory):
    path = write(table := make_table(missing), **options)
    declared = mr.table(**{name: type | None for name, type in TYPES.items()})
    expected = [tuple(map(plain, row.values())) for row in table.to_pylist()]
    assert read(declared, path, memory_per_rank=memory) == expected


@pytest.mark.parametrize("missing", [0, 0.3])
def test_undeclared_columns_come_as_from_pyarrow(missing, monkeypatch):
    def types(*columns):
        yield repr([(type(c).__name__, getattr(c, "dtype", None)) for c in columns]), None

    def describe():
        found = mr.run(mr.job(batch=True, reduce=mr.count)(types), path, overwrite=True).read()
        return next(iter(found.values())).tolist(), repr(read(mr.table(), path))

    path = write(make_table(missing))
    ours = describe()
    monkeypatch.setattr(decoder, "is_usual", lambda chunk: False)
    assert ours == describe()


@pytest.mark.parametrize("options", WRITERS[:5], ids=str)
def test_a_damaged_page_gives_an_error_or_what_pyarrow_gives(options, monkeypatch):
    def outcome():
        try:
            return repr(read(declared, path.name))
        except (mr.Error, UnicodeDecodeError):
            return None

    path = Path(write(make_table(0.1, 200).select(["large", "raw"]), **options))
    declared = mr.table(large=int | None, raw=bytes | None)
    whole, random = path.read_bytes(), np.random.default_rng(0)
    pages = len(whole) - 8 - int.from_bytes(whole[-8:-4], "little")
    for place in random.integers(6, pages, 60):
        path.write_bytes(whole[:place] + random.bytes(1) + whole[place + 1 :])
        ours = outcome()
        with monkeypatch.context() as patch:
            patch.setattr(decoder, "is_usual", lambda chunk: False)
            theirs = outcome()
        assert ours == theirs or theirs is None, place


@pytest.mark.parametrize(("groups", "ranks", "splits"), [(20, 64, 60), (1, 64, 16), (20, 2, 20)])
def test_groups_are_shared_until_every_rank_has_some(groups, ranks, splits):
    pq.write_table(pa.table({"n": np.arange(100 * groups)}), "t.parquet", row_group_size=100)
    table = ParquetTable("t.parquet")
    (context := Context.alone()).mappers = range(ranks)
    table.plan_splits(1, context)
    assert len([*table.splits(None)]) == splits


@pytest.mark.parametrize("compression", ["snappy", "gzip"])
def test_ranks_share_one_row_group(compression):
    table = pa.table({"n": np.arange(30_000), "word": [str(n % 9) for n in range(30_000)]})
    pq.write_table(table, "t.parquet", compression=compression, data_page_size=5000)
    Path("job.py").write_text(
        "import os, mpimr as mr\n@mr.job(batch=True, sort=False)\n"
        "def job(n, word):\n    yield n, (word, os.getpid())\n"
    )
    cli("run", "job.py", "t.parquet", "-o", "out.parquet", ranks=3)
    numbers, words, mappers = pq.read_table("out.parquet").to_pydict().values()
    assert [numbers, words] == [*table.to_pydict().values()]
    assert len({*mappers}) == 3


@pytest.mark.parametrize("shape", [b"[3, 4, 5]", b"round", b"\xff"])
def test_another_programs_metadata_named_shape(shape):
    pq.write_table(pa.table({"n": [1, 2]}, metadata={b"shape": shape}), "t.parquet")
    assert read(mr.table(n=int), "t.parquet") == [(1,), (2,)]
