"""What a user asked for."""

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
