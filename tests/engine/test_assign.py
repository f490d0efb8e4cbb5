"""Partitions are shared fairly, and their waves keep to the limit."""

import numpy as np
import pytest

from mpimr._engine.assign import assign, make_waves


@pytest.mark.parametrize("seed", range(12))
def test_random_partitions(seed):
    draw = np.random.default_rng(seed)
    ranks, each = draw.integers(1, 40), draw.choice([8, 32, 300])
    weights = (draw.pareto(draw.choice([1.2, 9]), ranks * each) * 2**20).astype(np.int64)
    weights[draw.random(len(weights)) < 0.1] = 0
    holders = [None, draw.integers(ranks, size=len(weights)), 0 * weights][seed % 3]
    reducers = dict.fromkeys(range(ranks), 1)
    owners = assign(weights, holders, reducers, [f"host{rank // 4}" for rank in reducers])
    assert np.bincount(owners, weights).max() <= max(
        1.1 * weights.sum() / ranks, 1.02 * weights.max()
    )

    limit = 3 << 20
    waves = make_waves(weights, weights, owners, reducers, limit)
    assert sorted(np.concatenate([wave.partitions for wave in waves])) == [*np.flatnonzero(weights)]
    for wave in waves:
        assert (np.diff(wave.owners) >= 0).all() and (owners[wave.partitions] == wave.owners).all()
        loads, counts = np.bincount(wave.owners, wave.counts), np.bincount(wave.owners)
        assert ((loads <= limit) | (counts == 1)).all()
    for rank in reducers:
        own = np.concatenate([wave.partitions[wave.owners == rank] for wave in waves])
        assert (np.diff(own) > 0).all()
