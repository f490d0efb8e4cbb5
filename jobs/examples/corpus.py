"""Filters a corpus and removes its exact duplicates, from shards to shards.

mpimr run mpimr.jobs.examples.corpus:corpus "crawl/*.jsonl.gz" -o "kept/*.jsonl.zst"
"""

from collections.abc import Iterator
from hashlib import sha256

import mpimr as mr

Page = tuple[str, str]  # its URL and its text


def one_copy(digest: bytes, copies: Iterator[Page]) -> Iterator[tuple[None, Page]]:
    yield None, min(copies)  # the least URL, so that every run keeps the same copy


@mr.job(
    input=mr.table(url=str, text=str | None),
    reduce=one_copy,
    stream_values=True,  # a page such as "Not found" may have millions of copies
    sort=False,
    columns=["url", "text"],
)
def corpus(url: str, text: str | None, *, shortest: int = 200) -> Iterator[tuple[bytes, Page]]:
    """Keeps one copy of each text that is long enough."""
    if text is None or len(text) < shortest:
        mr.increment("too short")
    else:
        yield sha256(text.encode()).digest(), (url, text)
