"""Jobs over documents and reads, as users write them."""

from collections.abc import Iterator

import numpy as np

import mpimr as mr


@mr.job(input=mr.documents(), outputs=["rejected"], sort=False)
def clean(page: dict) -> Iterator[tuple]:
    if page["metadata"]["score"] < 0.2 or len(page["text"]) < 200:
        mr.write("rejected", page | {"reason": "poor"})
    else:
        yield None, page


def encode(bases: np.ndarray) -> np.ndarray:
    """The 21-mers of each row, at two bits a base. Their length doubles at each step."""
    ones = bases >> 1 & 3
    twos = ones[:, :-1] << 2 | ones[:, 1:]
    fours = twos[:, :-2] << 4 | twos[:, 2:]
    eights = fours[:, :-4].astype(np.uint16) << 8 | fours[:, 4:]
    sixteens = eights[:, :-8].astype(np.uint32) << 16 | eights[:, 8:]
    fives = fours[:, 16:-1].astype(np.uint16) << 2 | ones[:, 20:]
    return (sixteens[:, :-5].astype(np.int64) << 10 | fives).reshape(-1)


@mr.job(input=mr.lines(bytes, group=4), batch=True, reduce=mr.count, columns=["kmer", "count"])
def kmers(name: mr.Text, bases: mr.Text, plus: mr.Text, quality: mr.Text) -> Iterator[tuple]:
    yield encode(np.frombuffer(b"".join(bases), np.uint8).reshape(len(bases), -1)), None
