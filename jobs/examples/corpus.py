"""From crawled pages to shuffled rows of tokens, with the rejected pages beside them.

mpimr run mpimr.jobs.examples.corpus:corpus crawl/ -o "tokens/*.npy" --rejected rejected.jsonl
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import mpimr as mr

Page = dict[str, Any]
Tokenize = Callable[[str], list[int]]
END = 256  # the token after a page, which also fills its last row


@mr.job(input=mr.documents(), outputs=["rejected"], sort=False, suffix=".jsonl.zst")
def _clean(page: Page, *, shortest: int) -> Iterator[tuple[None, Page]]:
    if len(text := page["text"]) < shortest:
        mr.write("rejected", page | {"reason": "short"})
    elif sum(map(str.isalpha, text)) < len(text) / 2:
        mr.write("rejected", page | {"reason": "few letters"})
    else:
        yield None, page


def _load_tokenizer() -> Tokenize:
    """A token for each byte. Load your model's tokenizer here: it runs once on each rank."""
    return lambda text: [*text.encode()]


@mr.job(input=mr.documents(), setup={"tokenize": _load_tokenizer}, shuffle=0)
def _tokens(page: Page, *, tokenize: Tokenize, length: int) -> Iterator[tuple[None, Any]]:
    tokens = [*tokenize(page["text"]), END]
    for row in np.array(tokens + [END] * (-len(tokens) % length), np.uint16).reshape(-1, length):
        yield None, row


@mr.steps(outputs=["rejected"])
def corpus(
    *pages: str, output: str, rejected: str | None = None, shortest: int = 200, length: int = 256
) -> None:
    """Filters, deduplicates and tokenizes pages of JSON lines or Parquet."""
    kept = mr.run(_clean, *pages, rejected=rejected, shortest=shortest)
    kept = mr.run("dedup", kept)
    kept = mr.run("dedup", kept, near=True)
    mr.run(_tokens, kept, output=output, length=length)


corpus.suffix = ".npy"
