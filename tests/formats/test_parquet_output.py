"""The Parquet that the ranks encode, against what PyArrow makes of the same rows."""

import os

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from harness import python
from mpimr._base.settings import Engine
from mpimr._base.types import Field, with_mask
from mpimr._engine.context import Context
from mpimr._ext.lists import Lists
from mpimr._ext.text import Text
from mpimr._formats.parquet import encoder, writer
from mpimr._formats.registry import open_output, open_table_sink
from mpimr._tables.arrow import arrow_schema, record_batch


def random_columns(count, distinct, missing, seed=0):
    random = np.random.default_rng(seed)

    def picks():
        return random.integers(distinct, size=count).repeat(random.choice([1, 1, 40], count))[
            :count
        ]

    floats = np.append([np.nan, -0.0, 0.0, np.inf], random.normal(size=distinct))
    words = Text.of([f"\u00e9{n}" * (n % 5) for n in range(distinct)], True)
    sizes = random.integers(4, size=count)
    columns = {
        "int": random.integers(-(2**63), 2**63, distinct)[picks()],
        "float": floats[picks()],
        "text": words[picks()],
        "bytes": Text(words.data, words.spans)[picks()],
        "day": (picks() - 9).astype("M8[D]"),
        "time": (picks() * 10**11 - 5).astype("M8[us]"),
        "ints": Lists.packed(random.integers(distinct, size=sizes.sum()), sizes),
        "cubes": picks().repeat(12).reshape(count, 2, 3, 2) / 4,
    }
    return {n: with_mask(c, random.random(count) < missing) for n, c in columns.items()}


def write(columns, bounds, orders, **engine):
    """Adds the rows between each two bounds. Returns the table that the file should hold."""
    context, fields = Context.alone(Engine(**engine)), [*map(Field.of, columns.values())]
    output = open_output("out.parquet", "table", context)
    sink, schema = open_table_sink(output, context), arrow_schema(zip(columns, fields, strict=True))
    batches = []
    for order, start, stop in zip(orders, bounds, bounds[1:], strict=False):
        sink.add((order,), [*columns], part := [c[start:stop] for c in columns.values()])
        batches.append((order, record_batch(part, fields, schema)))
    sink.complete([*columns], fields)
    output.publish({})
    return pa.Table.from_batches([b for _, b in sorted(batches, key=lambda b: b[0])], schema)


def describe(group):
    """repr tells 0.0 from -0.0."""
    chunks = map(group.column, range(group.num_columns))
    return [
        (c.path_in_schema, c.num_values, s.null_count, s.has_min_max and repr((s.min, s.max)))
        for c in chunks
        for s in [c.statistics]
    ]


@pytest.mark.parametrize("distinct", [1, 300, 5000])
@pytest.mark.parametrize("missing", [0, 0.2, 1])
def test_values_and_statistics_are_those_of_pyarrow(distinct, missing, monkeypatch):
    monkeypatch.setattr(writer, "GROUP_ROWS", 1200)
    monkeypatch.setattr(writer, "PAGE_ROWS", 30)
    monkeypatch.setattr(encoder, "PAGE_SIZE", 5000)
    monkeypatch.setattr(encoder, "SAMPLE_SIZE", 200)
    random = np.random.default_rng(distinct)
    bounds = [0, *random.permutation([0, 1, 2, 9, 50, 400, 1500] * 2).cumsum().tolist()]
    columns = random_columns(bounds[-1], distinct, missing)
    expected = write(columns, bounds, random.integers(6, size=14).tolist(), memory_per_rank="8M")

    file, row = pq.ParquetFile("out.parquet"), 0
    assert file.schema_arrow == expected.schema and file.schema_arrow.metadata is None
    assert repr(file.read().to_pylist()) == repr(expected.to_pylist())
    for group in map(file.metadata.row_group, range(file.num_row_groups)):
        pq.write_table(expected.slice(row, group.num_rows), "theirs.parquet")
        theirs = pq.ParquetFile("theirs.parquet")
        assert file.schema.equals(theirs.schema)
        facts = describe(theirs.metadata.row_group(0))
        floats = expected["float"].slice(row, group.num_rows).to_pylist()
        if any(x != x for x in floats):  # a reader would take NaN to lie between the extremes
            facts[1] = (*facts[1][:3], False)
        assert describe(group) == facts
        row += group.num_rows


@pytest.mark.parametrize(("step", "groups"), [(100, 3), (70_000, 3), (300_000, 1)])
def test_row_groups_and_size_do_not_follow_the_batches(step, groups):
    random, count = np.random.default_rng(0), 300_000
    columns = {"few": random.integers(100, size=count), "many": random.random(count)}
    bounds = [*range(0, count, step), count]
    expected = write(
        columns, bounds, random.permutation(len(bounds)).tolist() if step < 999 else [0] * 9
    )
    assert pq.read_table("out.parquet") == expected
    assert pq.read_metadata("out.parquet").num_row_groups == groups
    pq.write_table(expected, "theirs.parquet")
    assert os.path.getsize("out.parquet") < 1.05 * os.path.getsize("theirs.parquet")


def test_a_long_string_is_not_copied_into_the_footer():
    columns = {"long": Text.of(["b", "c" * 9000], True), "inside": Text.of(["a", "b"], True)}
    expected = write(columns, [0, 1, 2], [1, 0])
    assert pq.read_table("out.parquet") == expected
    found = describe(pq.read_metadata("out.parquet").row_group(0))
    assert [extremes for *_, extremes in found] == [False, "('a', 'b')"]


def test_a_small_result_of_several_ranks_is_one_row_group_and_needs_no_hdf5():
    with open("in.txt", "w") as file:
        file.writelines(f"w{n % 1000}\n" for n in range(20_000))
    script = "import sys, mpimr; mpimr.run('wordcount', 'in.txt', output='out.parquet')"
    python("-c", f"{script}; assert 'h5py' not in sys.modules", ranks=3)
    file = pq.ParquetFile("out.parquet")
    assert file.num_row_groups == 1
    expected = {"key": sorted(f"w{n}" for n in range(1000)), "value": [20] * 1000}
    assert file.read().to_pydict() == expected
