"""A mapper and a reducer in plain Python.

mpimr run mpimr.jobs.examples.inverted_index:inverted_index books/ -o index.tsv --shortest 4
"""

import re
from collections.abc import Iterator
from typing import Annotated

import mpimr as mr


def distinct(word: str, files: list[str]) -> Iterator[tuple[str, str]]:
    """Dropping repeats does no harm when done early or twice, so this is the combiner too."""
    for file in sorted(set(files)):
        yield word, file


@mr.job(reduce=distinct, combine=distinct, columns=["word", "file"])
def inverted_index(
    line: str, *, shortest: Annotated[int, "leave out words with fewer letters"] = 1
) -> Iterator[tuple[str, str]]:
    """The files in which each word occurs."""
    for word in re.findall(r"\w+", line.lower()):
        if len(word) >= shortest:
            yield word, mr.input_file()
