"""What a user asked for."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Request:
    """A run, as its summary and its result record it."""

    job: str
    inputs: list[str]
    options: dict[str, Any]
    output: str
    started: float


def files_in(value: Any) -> Iterator[str]:
    """Yields the files that an option's value names, such as a kernel or a command's script."""
    for item in value if isinstance(value, list | tuple) else [value]:
        if isinstance(item, str | os.PathLike):
            name = os.fspath(item)
            yield from filter(os.path.isfile, [name, *re.split(r"[\s=,'\"]+", name)])
