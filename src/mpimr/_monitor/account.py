"""What a rank tells rank 0 about itself. Its size does not grow with the ranks or the splits."""

from dataclasses import dataclass, field
from typing import NamedTuple

# Time that is in no other phase is "plan": sampling the input, laying out the output, and so on.
PHASES = ("read", "map", "shuffle", "reduce", "spill", "write", "checkpoint", "plan", "wait")
PEERS = 32  # traffic is counted between at most so many groups of ranks


class Key(NamedTuple):
    records: int
    name: str


@dataclass
class Account:
    """Times are those of the whole run; the rest is of its last attempt."""

    phases: dict[str, float] = field(default_factory=dict)  # seconds in each
    counters: dict[str, int] = field(default_factory=dict)
    user_counters: dict[str, int] = field(default_factory=dict)
    split_seconds: float = 0  # of all that were finished
    slowest_split: float = 0
    sent: list[int] = field(default_factory=list)  # bytes, to each group of ranks
    heaviest: Key = Key(0, "")  # noqa: RUF009  # of those that it reduced
    peak_memory: int = 0
    cores: int = 0  # of its host
    # The time, and the seconds in each of PHASES by then: from the last account's end to now.
    marks: list[tuple[float, ...]] = field(default_factory=list)


def group_size(ranks: int, most: int) -> int:
    """How many neighbouring ranks are taken together, for there to be at most `most` groups."""
    return -(-ranks // most)
