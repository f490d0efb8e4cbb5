"""Word count as a first job would be written: one record at a time."""

from collections.abc import Iterator

import mpimr as mr


@mr.job(reduce=mr.sum)
def count_words(line: str) -> Iterator[tuple[str, int]]:
    for word in line.split():
        yield word, 1
