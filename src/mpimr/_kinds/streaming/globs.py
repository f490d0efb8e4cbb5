"""Rewrites the patterns of Hadoop's -input as mpimr's own."""

import glob
import os
import re
from collections.abc import Iterator

from mpimr._base.errors import UsageError
from mpimr._base.urls import is_web
from mpimr._storage.paths import find

MOST_ALTERNATIVES = 10_000
_TOKEN = re.compile(r"\\.|\[[!^]?+.[^\]]*\]|\*+|.", re.DOTALL)


def split_patterns(text: str) -> list[str]:
    """Cuts a list at the commas that are not within braces or brackets."""
    return ["".join(tokens) for tokens in _at_commas(_TOKEN.findall(text))]


def translate_pattern(pattern: str) -> list[str]:
    """Names that together match each of the pattern's files once."""
    if is_web(pattern) or os.path.exists(pattern):
        return [pattern]
    alternatives = [*_alternatives(pattern)]
    if len(alternatives) == 1:
        return alternatives
    # Every input must match something, but only one of Hadoop's alternatives need do so.
    names: list[str] = []
    seen: set[str] = set()
    for each in alternatives:
        found = {p for p in find(each) if not os.path.basename(p).startswith(("_", "."))}
        if found:
            names += sorted(found - seen) if found & seen else [each]
            seen |= found
    return names or [glob.escape(pattern)]  # which will be reported as missing


def _alternatives(pattern: str) -> Iterator[str]:
    """The pattern with each choice among its braces."""
    pending, count = [_TOKEN.findall(pattern)], 1
    while pending:
        if "{" not in (tokens := pending.pop()):
            yield "".join(_translate_token(token, pattern) for token in tokens)
            continue
        start = tokens.index("{")
        stop = next((at for at, depth in _depths(tokens) if at > start and not depth), None)
        if stop is None:
            raise UsageError(f"-input {pattern} has a {{ that is not closed")
        choices = _at_commas(tokens[start + 1 : stop])
        if (count := count + len(choices) - 1) > MOST_ALTERNATIVES:
            raise UsageError(f"-input {pattern} has over {MOST_ALTERNATIVES:,} alternatives")
        pending += [tokens[:start] + choice + tokens[stop + 1 :] for choice in reversed(choices)]


def _translate_token(token: str, pattern: str) -> str:
    if token[0] == "\\":
        return glob.escape(token[-1])
    if token[0] == "[" and "\\" in token:
        raise UsageError(f"-input {pattern}: a backslash within [] is not supported")
    return "*" if token[0] == "*" else re.sub(r"^\[\^", "[!", token)  # Hadoop has no **


def _depths(tokens: list[str]) -> Iterator[tuple[int, int]]:
    """Each token's index, and how many braces are open after it."""
    depth = 0
    for at, token in enumerate(tokens):
        depth = max(depth + (token == "{") - (token == "}"), 0)
        yield at, depth


def _at_commas(tokens: list[str]) -> list[list[str]]:
    cuts = [at for at, depth in _depths(tokens) if tokens[at] == "," and not depth]
    return [tokens[a + 1 : b] for a, b in zip([-1, *cuts], [*cuts, len(tokens)], strict=True)]
