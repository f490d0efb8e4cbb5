"""The compiled loops of window jobs against NumPy and plain Python, on seeded cases."""

import struct

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from fuzzing import builds, draws, level_of
from mpimr._ext.parse import CELL
from mpimr._ext.text import Text
from mpimr._ext.tiles import Assembler, Scatter

DTYPES = ["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f4", "f8"]


@pytest.mark.parametrize("build", builds("kernels"), ids=level_of)
def test_pools(build):
    for draw in draws(300):
        dtype, how = np.dtype(draw.choice(DTYPES)), draw.choice(["max", "min", "sum"])
        dtype = np.dtype(draw.choice(["i4", "i8"])) if how == "sum" else dtype
        window, stride = ([draw.choice([1, 2, 3, 5, 17]) for _ in "rc"] for _ in "ws")
        shape = window[0] + draw.randrange(9), window[1] + draw.choice([0, 7, 130, 2500])
        tile = np.frombuffer(draw.randbytes(shape[0] * shape[1] * dtype.itemsize), dtype)
        tile = tile.reshape(shape)[:, : max(shape[1] - draw.randrange(2), window[1])]
        windows = sliding_window_view(tile, window)[:: stride[0], :: stride[1]]
        out = np.empty(windows.shape[:2], dtype)
        build.pool(how, tile, window, stride, out)
        np.testing.assert_array_equal(out, getattr(windows, how)(axis=(2, 3)).astype(dtype))


def shuffled(scatter, cells):
    """The packets of each tile."""
    tiles, done = {}, 0
    while done < len(cells):
        done = scatter.add(cells, done)
        for key, packet in zip(*scatter.drain(), strict=True):
            tiles.setdefault(struct.unpack(">II", key), []).append(packet)
    return tiles


def test_cells_reach_every_tile_that_holds_them():
    for draw in draws():
        rng = np.random.default_rng(draw.getrandbits(32))
        bits, halo = ([draw.randrange(low, 5) for _ in "rc"] for low in (1, 0))
        reach = [(1 << n) + more for n, more in zip(bits, halo, strict=True)]
        shift, real = draw.choice([(reach[1] - 1).bit_length(), 24]), draw.random() < 0.3
        cells = np.empty(draw.choice([1, 50, 3000]), CELL)
        cells["row"], cells["col"] = rng.integers(0, 20, (2, len(cells))) + draw.choice([0, 2**30])
        low, high = draw.choice([(0, 256), (-(2**15), 2**15), (-(2**31), 2**31)])
        values = rng.integers(low, high, len(cells))
        values[draw.randrange(len(cells))] = draw.choice([0, 256, -1, 2**15, 2**40 + 1])
        values = values / 2 if real else values
        cells["value"] = values.view(np.int64)

        scatter = Scatter(bits, halo, shift, real, draw.choice([16, 5000]), draw.choice([1, 99]))
        tiles = shuffled(scatter, cells)
        rows, cols = cells["row"].astype(int), cells["col"].astype(int)
        assert scatter.extent == (rows.min(), cols.min(), rows.max(), cols.max())
        for (down, across), packets in tiles.items():
            r, c = rows - (down << bits[0]), cols - (across << bits[1])
            inside = (r >= 0) & (r < reach[0]) & (c >= 0) & (c < reach[1])
            sums, counts = np.zeros(reach, values.dtype), np.zeros(reach, int)
            np.add.at(sums, (r[inside], c[inside]), values[inside])
            np.add.at(counts, (r[inside], c[inside]), 1)

            tile, listed = np.empty(reach, np.int64), np.zeros(reach, np.uint8)
            adding, middle = Assembler(shift, "float" if real else "int"), len(packets) // 3
            for part in packets[:middle], packets[middle:]:
                assert adding.add(Text.of(part), tile, listed) is None
            assert (listed == (counts > 0)).all()
            assert ((tile * listed).view(sums.dtype) == sums).all()
            twice = Assembler(shift, "refuse").add(Text.of(packets), tile, 0 * listed)
            assert counts[twice] > 1 if twice else counts.max() == 1
        assert tiles.keys() == {
            (down, across)
            for row, col in {*zip(rows.tolist(), cols.tolist(), strict=True)}
            for down in range(max(row - halo[0], 0) >> bits[0], (row >> bits[0]) + 1)
            for across in range(max(col - halo[1], 0) >> bits[1], (col >> bits[1]) + 1)
        }
