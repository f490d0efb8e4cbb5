from collections.abc import Iterator
from typing import Annotated

import mpimr as mr


@mr.steps
def wordcount(
    *inputs: str,
    output: str,
    lower: Annotated[bool, "count words in lower case"] = False,
    top: Annotated[int | None, "keep only the commonest words, this many"] = None,
) -> None:
    """How often each word occurs."""

    @mr.job(input=mr.words(), batch=True, reduce=mr.count, top=top)
    def count(words: mr.Text) -> Iterator[tuple[mr.Text, None]]:
        yield words.lower() if lower else words, None

    mr.run(count, *inputs, output=output)
