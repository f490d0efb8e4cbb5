"""Only hashes and ids are shuffled. Documents are read twice: to be hashed, and passed on."""

import hashlib
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import numpy as np

import mpimr as mr
from mpimr._ext.minhash import band_hashes

Pairs = Iterator[tuple[Any, Any]]


@mr.steps(outputs=["removed"])
def dedup(
    *inputs: str,
    output: str,
    field: Annotated[str, "the string to compare, such as text or page.body"] = "text",
    near: Annotated[bool, "also remove near copies, by MinHash"] = False,
    shingle: Annotated[int, "for --near: the words in a shingle"] = 5,
    bands: Annotated[int, "for --near: documents match if they agree in any of these"] = 14,
    band_size: Annotated[int, "for --near: the hashes in a band"] = 8,
    removed: Annotated[str | None, "the table to write the removed documents to"] = None,
) -> None:
    """Keep the first of each set of documents with the same text, whole and in order."""
    if not (0 < shingle <= 100 and bands > 0 and band_size > 0 and bands * band_size <= 10_000):
        raise mr.UsageError(
            "--shingle is from 1 to 100, and --bands times --band-size from 1 to 10,000"
        )
    hashes = mr.run(_hashes, *inputs, field=field, minhash=[shingle, bands, band_size] * near)
    matches = mr.run(_matches, hashes, mr.run(_shared, mr.run(_firsts, hashes)))
    pairs = mr.run(_pairs, matches)
    del matches
    if near:
        pairs = mr.run("components", pairs)
    ids = mr.run(_ids, hashes, pairs)
    del hashes, pairs
    mr.run(_unique, *inputs, output=output, ids=ids.path, removed=removed)


dedup.suffix = ".jsonl"


@mr.job(input=mr.documents(), batch=True, sort=False, columns=["id", "hashes"])
def _hashes(documents: mr.Documents, *, field: str, minhash: list[int]) -> Pairs:
    """Hashes of 128 bits: one for each band, or one of the whole text."""
    try:
        texts = documents.texts(field)
    except ValueError as error:
        raise mr.Error(f"{error}; name the right one with --field") from None
    if minhash:
        yield mr.record_id(), band_hashes(texts, *minhash)
        return
    data = texts.data.data
    digests = [hashlib.sha256(data[start:stop]).digest() for start, stop in texts.spans.tolist()]
    yield mr.record_id(), np.frombuffer(b"".join(digests), np.int64).reshape(-1, 2, 2)[:, :1]


def _by_hash(id: Any, hashes: Any) -> Pairs:
    yield tuple(hashes.reshape(-1, 2).T), id.repeat(hashes.shape[1])


@mr.job(
    batch=True, reduce=(mr.min, mr.count), sort=False, columns=["high", "low", "first", "count"]
)
def _firsts(id: Any, hashes: Any) -> Pairs:
    return _by_hash(id, hashes)


@mr.job(batch=True, sort=False, columns=["high", "low", "first"])
def _shared(high: Any, low: Any, first: Any, count: Any) -> Pairs:
    yield (high[count > 1], low[count > 1]), first[count > 1]


@mr.job(batch=True, reduce=mr.join(), sort=False, columns=["high", "low", "id", "first"])
def _matches(id: Any, hashes: Any) -> Pairs:
    return _by_hash(id, hashes)


@_matches.also(batch=True)
def _first_by_hash(high: Any, low: Any, first: Any) -> Pairs:
    yield (high, low), first


@mr.job(batch=True, sort=False, columns=["source", "target"], suffix=".parquet")
def _pairs(id: Any, first: Any) -> Pairs:
    """A copy, and an earlier document that it matches."""
    yield id[id != first], first[id != first]


@mr.job(batch=True, suffix=".npy")
def _ids(id: Any, hashes: Any) -> Pairs:
    """Lists each document's id once, and a copy's twice, in order. A bad record is not listed."""
    yield id, None


@_ids.also(batch=True)
def _copies(id: Any, first: Any) -> Pairs:
    yield id[id != first], None


@mr.job(input=mr.documents(), batch=True, sort=False, outputs=["removed"])
def _unique(documents: mr.Documents, *, ids: Path) -> Pairs:
    listed, own = np.load(ids, mmap_mode="r"), mr.record_id()  # mapped anew, to free its pages
    counts = listed.searchsorted(own, "right") - listed.searchsorted(own)
    mr.write("removed", documents[counts > 1])
    yield None, documents[counts == 1]
