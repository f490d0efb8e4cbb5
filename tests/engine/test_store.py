"""The store keeps its index within the budget, and every record in order."""

import numpy as np
import pytest

import mpimr as mr
from mpimr._engine.context import Context
from mpimr._engine.store import Store, read_records
from mpimr._ext.text import Text


@pytest.mark.parametrize(("partitions", "longest"), [(3, 40), (2000, 40), (50, 3000)])
def test_merged_runs(partitions, longest):
    context = Context.alone(mr.Engine(memory_per_rank="64K"))
    context.budget.index = 20_000
    store, draw = Store(context, partitions), np.random.default_rng(0)
    count = 400_000 // longest * 3
    keys = [b"%d" % n for n in range(count)]
    values = [draw.bytes(size) for size in draw.integers(longest, size=count)]
    places = draw.integers(partitions, size=count).astype(np.int32)
    store.add(Text.of(keys), Text.of(values), places)
    store.seal()

    assert len(store.runs) < 20
    assert store.runs[0].merges > 1
    found = [
        record
        for partition in range(partitions)
        for segment in store.segments(partition)
        for batch in read_records(*segment, context)
        for record in zip(*batch, strict=True)
    ]
    assert found == [(keys[i], values[i]) for i in np.argsort(places, kind="stable")]
