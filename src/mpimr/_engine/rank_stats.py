"""What a rank tells rank 0 about itself. Its size does not grow with the ranks or the splits."""

import os
import resource
import sys
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Literal, NamedTuple, get_args

import numpy as np

from mpimr._base.types import Array

# Time that is in no other phase is "plan": sampling the input, laying out the output, and so on.
Phase = Literal["read", "map", "shuffle", "reduce", "spill", "write", "checkpoint", "plan", "wait"]
PHASES: tuple[str, ...] = get_args(Phase)
PEERS = 32  # traffic is counted between at most so many groups of ranks
LIVE_COUNTERS = 64  # the most of a user's counters that are reported while the job runs


class Key(NamedTuple):
    records: int
    name: str
    share: float  # of all the records of its step


@dataclass
class RankStats:
    """Times are those of the whole run; the rest leaves out attempts that were abandoned."""

    phases: dict[str, float] = field(default_factory=dict)  # seconds in each
    counters: dict[str, int] = field(default_factory=dict)
    user_counters: dict[str, int] = field(default_factory=dict)
    splits: int = 0  # unlike the counters, these leave out what a checkpoint restored
    mapped_bytes: int = 0
    received_bytes: int = 0
    split_seconds: float = 0
    slowest_split: float = 0
    sent: list[int] = field(default_factory=list)  # bytes, to each group of ranks
    heaviest: Key = Key(0, "", 0)  # noqa: RUF009  # the key with the most records
    peak_memory: int = 0
    cpu_seconds: float = 0
    cores: int = 0  # of its host
    # The time, and the seconds in each of PHASES by then: since the last update.
    marks: list[tuple[float, ...]] = field(default_factory=list)

    def plus(self, counters: Mapping[str, int], own: Mapping[str, int], sent: Array) -> "RankStats":
        """With these amounts added, and the state of this process."""
        to_groups = np.add.reduceat(sent, range(0, len(sent), group_size(len(sent), PEERS)))
        first = dict(islice(own.items(), LIVE_COUNTERS))
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        return replace(
            self,
            counters=add_counters([self.counters, counters]),
            user_counters=add_counters([self.user_counters, first]),
            sent=(to_groups + (self.sent or 0)).tolist(),
            peak_memory=peak if sys.platform == "darwin" else peak * 1024,
            cores=os.cpu_count() or 1,
        )


def group_size(ranks: int, most: int) -> int:
    """How many neighbouring ranks are taken together, for there to be at most `most` groups."""
    return -(-ranks // most)


def add_counters(counters: Iterable[Mapping[str, int]]) -> Counter[str]:
    total: Counter[str] = Counter()
    for counter in counters:
        total.update(counter)  # unlike +, this keeps zeros and negatives
    return total
