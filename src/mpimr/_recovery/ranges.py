"""The work that is done, as ranges that do not overlap."""

import bisect
from collections import defaultdict
from collections.abc import Iterator

Key = tuple[str, int]  # a stage's name, and one of its inputs or PARTITIONS
PARTITIONS = -1


class Ranges:
    def __init__(self) -> None:
        self._ranges: defaultdict[Key, list[tuple[int, int]]] = defaultdict(list)

    def add(self, key: Key, start: int, stop: int) -> None:
        bisect.insort(self._ranges[key], (start, stop))

    def of(self, key: Key) -> list[tuple[int, int]]:
        return self._ranges[key]

    def gaps(self, key: Key, start: int, stop: int) -> Iterator[tuple[int, int]]:
        """The parts of start:stop that are not done."""
        ranges = self._ranges[key]
        for i in range(bisect.bisect_right(ranges, start, key=lambda r: r[1]), len(ranges)):
            if ranges[i][0] >= stop:
                break
            if ranges[i][0] > start:
                yield start, ranges[i][0]
            start = ranges[i][1]
        if start < stop:
            yield start, stop

    def touches(self, key: Key, start: int, stop: int) -> bool:
        return start < stop and [*self.gaps(key, start, stop)] != [(start, stop)]
