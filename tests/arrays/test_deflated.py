"""Chunks that mpimr inflates itself read as their libraries read them."""

from pathlib import Path

import h5py
import numcodecs
import numpy as np
import pytest
import zarr

import mpimr as mr
from harness import compute
from mpimr._arrays import stored

SHAPE, CHUNKS = (3, 330, 250), (2, 128, 128)


def values(dtype):
    return (np.random.default_rng(0).random(SHAPE) * 120).astype(dtype)


@pytest.fixture
def inflations(monkeypatch):
    calls, unshuffle = [], stored.unshuffle
    monkeypatch.setattr(stored, "unshuffle", lambda *a: calls.append(1) or unshuffle(*a))
    return calls


@pytest.mark.parametrize("dtype", ["u1", "<i2", ">f4", "<f8"])
@pytest.mark.parametrize("shuffle", [False, True])
def test_hdf5(dtype, shuffle, inflations):
    with h5py.File("in.h5", "w") as file:
        data = file.create_dataset(
            "a", SHAPE, dtype, chunks=CHUNKS, compression="gzip", shuffle=shuffle, fillvalue=7
        )
        data[:, :256] = values(dtype)[:, :256]  # the last chunks are never written
        raw = np.full(CHUNKS, 9, dtype).tobytes()
        data.id.write_direct_chunk((0, 0, 128), raw, filter_mask=3)
    with h5py.File("in.h5") as file:
        expected = file["a"][...]
    assert np.array_equal(compute("convert", "in.h5"), expected)
    assert bool(inflations) == shuffle


@pytest.mark.parametrize(
    "settings",
    [
        {"zarr_format": 2, "compressors": numcodecs.Zlib(1), "filters": [numcodecs.Shuffle(4)]},
        {"zarr_format": 2, "compressors": numcodecs.Zlib(1), "filters": [numcodecs.Shuffle(2)]},
        {"zarr_format": 2, "compressors": numcodecs.GZip(1)},
        {"zarr_format": 2, "compressors": numcodecs.GZip(1), "order": "F"},
        {"compressors": zarr.codecs.GzipCodec()},
        {
            "compressors": zarr.codecs.GzipCodec(),
            "serializer": zarr.codecs.BytesCodec(endian="big"),
        },
        {"compressors": zarr.codecs.GzipCodec(), "shards": (2, 256, 256)},
    ],
)
@pytest.mark.parametrize("dtype", ["<f4", ">i4"])
def test_zarr(settings, dtype):
    array = zarr.create_array(
        "in.zarr", shape=SHAPE, chunks=CHUNKS, dtype=dtype, fill_value=7, **settings
    )
    array[:, :256] = values(dtype)[:, :256]
    assert np.array_equal(compute("convert", "in.zarr"), array[...])


def test_a_damaged_chunk_is_an_error():
    with h5py.File("in.h5", "w") as file:
        data = file.create_dataset("a", data=values("f4"), chunks=CHUNKS, compression="gzip")
        at = data.id.get_chunk_info(1).byte_offset + 5000
    data = bytearray(Path("in.h5").read_bytes())
    data[at] ^= 1
    Path("in.h5").write_bytes(data)
    with pytest.raises(mr.Error, match="cannot be read as HDF5"):
        compute("convert", "in.h5")
