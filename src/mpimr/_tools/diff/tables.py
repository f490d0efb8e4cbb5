"""Compares tables as multisets of rows.

A first stage cancels the lines that both sides spell alike, which is usually all of them. A second
parses the rest, sorts them so that rows which may agree are neighbours, and pairs those off.
"""

import heapq
import itertools
import math
import re
import struct
from codecs import BOM_UTF8
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from mpimr._base.types import Array, Field
from mpimr._base.units import show_count
from mpimr._engine.context import Context
from mpimr._engine.dataset import Dataset
from mpimr._engine.groups import Groups, by_key
from mpimr._engine.plan import Plan, run_plan
from mpimr._engine.splits import Split
from mpimr._engine.stage import Stage, partitions_for
from mpimr._engine.store import Store
from mpimr._ext.codec import pack, unpack
from mpimr._ext.records import hash_partitions
from mpimr._ext.text import Text
from mpimr._text.lines import PlainText
from mpimr._tools.diff.lines import (
    MISSING,
    as_lines,
    is_csv,
    json_key,
    line_sources,
    missing_mark,
    respelled,
    unguarded,
)
from mpimr._tools.diff.operand import BothSides, Operand
from mpimr._tools.diff.verdict import SHOWN, Tolerance, Verdict

# A number stands alone between separators. One with a leading zero, such as 007, is a name.
_NUMBER = re.compile(
    rb"(?<![^\s,;:(\[])"
    rb"([-+]?(?:(?:(?:0|[1-9]\d{0,299})(?:\.\d*)?|\.\d+)(?:e[-+]?\d+)?|inf(?:inity)?|nan))"
    rb"(?![^\s,;)\]}])",
    re.IGNORECASE,
)
_COUNT = [Field("int")]
_WINDOW = 256  # how many rows of one key wait for a partner


class _Cancel(BothSides):
    """Leaves in `rest` each line that A has more often than B, or less, with the difference."""

    def __init__(self, operands: Sequence[Operand], context: Context) -> None:
        self.rest, self._operands = Dataset("the unmatched lines"), operands
        a, b = operands
        sides = context.world.once(
            lambda: [line_sources(a, b, context), line_sources(b, a, context)]
        )
        super().__init__(sides, self.rest, context)
        self.partitions = partitions_for(4 * self.size, context)
        self.rows = np.zeros(2, np.int64)

    def map(self, splits: Iterator[Split], store: Store) -> None:
        for number, batch in self.batches(splits):
            side = self._sides[number]
            missing = missing_mark(self._operands[1 - side])
            missing *= not is_csv(self._operands[side])
            lines = as_lines(batch.columns, isinstance(self.inputs[number], PlainText), missing)
            store.add(lines, pack([np.full(len(lines), 1 - 2 * side)], len(lines)))
            self.rows[side] += len(lines)

    def reduce(self, partition: int, groups: Iterator[Groups]) -> None:
        for key, parts in by_key(groups):
            if key is None:
                for part in parts:
                    self._keep(part.keys, _net(part))
            else:
                self._keep(Text.of([key]), np.sum([*map(_net, parts)], axis=0))

    def _keep(self, lines: Text, counts: Array) -> None:
        left = np.flatnonzero(counts)
        self.rest.add([lines[left], pack([counts[left]], len(left))])


def _net(groups: Groups) -> Array:
    return np.add.reduceat(np.asarray(unpack(groups.values, _COUNT)[0]), groups.bounds[:-1])


@dataclass(order=True, slots=True)
class _Row:
    label: bytes  # what must be equal: the key, and all that is not a number
    side: int
    line: bytes
    numbers: list[float]
    count: int


class _Pair(Stage):
    def __init__(
        self, rest: Dataset, sides: Sequence[Operand], tolerance: Tolerance, context: Context
    ) -> None:
        super().__init__("pair", [rest], None, context)
        self._rest, self._tolerance = rest, tolerance
        self._texts = {place for side in sides for place in _text_fields(side)}
        self._guarded = any(map(is_csv, sides))
        self._json_key = json_key(sides)
        self.unpaired = np.zeros(2, np.int64)
        self.first: list[_Row] = []

    def start(self) -> None:
        self.partitions = partitions_for(4 * self.size, self.context)

    def _parse(self, line: bytes) -> tuple[bytes, list[float]]:
        """A line's label, and the numbers that it leaves out."""
        # Hadoop writes the tab even with no value.
        line = line.removeprefix(BOM_UTF8).rstrip(b"\t\r")
        if self._json_key is not None:
            line = respelled(line, self._json_key)
        fields = (unguarded(line) if self._guarded else line).split(b"\t")
        numbers: list[float] = []
        for place, field in enumerate(fields):
            if place not in self._texts and len(pieces := _NUMBER.split(field)) > 1:
                found = [int(n) if n.lstrip(b"+-").isdigit() else float(n) for n in pieces[1::2]]
                if place == 0 and len(fields) > 1:  # a key has no tolerance
                    pieces[1::2] = [b"%r" % (int(n) if n % 1 == 0 else n) for n in found]
                else:
                    pieces[1::2] = [b"\n"] * len(found)
                    numbers += found
                fields[place] = b"".join(pieces)
        return b"\t".join(fields), numbers

    def map(self, splits: Iterator[Split], store: Store) -> None:
        for lines, counts in self._rest.consume():
            names, numbers = zip(*map(self._parse, lines), strict=True)
            labels, order = Text.of(names), Text.of([*map(_sortable, numbers)])
            store.add(
                pack([labels, order], len(lines)),
                pack([*unpack(counts, _COUNT), lines], len(lines)),
                hash_partitions(labels, self.partitions),
            )

    def reduce(self, partition: int, groups: Iterator[Groups]) -> None:
        for _, rows in itertools.groupby(self._rows(groups), lambda row: row.label):
            waiting: list[_Row] = []
            for row in rows:
                if waiting:
                    self._pair_off(row, waiting)
                if row.count:
                    waiting.append(row)
                if len(waiting) > _WINDOW:
                    self._give_up(waiting.pop(0))
            for row in waiting:
                self._give_up(row)

    def _rows(self, groups: Iterator[Groups]) -> Iterator[_Row]:
        for part in groups:
            counts, lines = unpack(part.values, [*_COUNT, Field("bytes")])
            for number, (count, line) in enumerate(zip(counts.tolist(), lines, strict=True)):
                label, numbers = self._parse(line)
                yield _Row(label, int(count < 0), line, numbers, abs(count))
                if number % 1024 == 0:
                    self.context.poll()

    def _pair_off(self, row: _Row, waiting: list[_Row]) -> None:
        admits = self._tolerance.admits
        for other in waiting:
            if other.side != row.side and all(map(admits, row.numbers, other.numbers)):
                paired = min(row.count, other.count)
                row.count, other.count = row.count - paired, other.count - paired
        # The rows ascend, so one that this row has left behind is out of every later one's reach.
        while waiting and row.numbers and not admits(waiting[0].numbers[0], row.numbers[0]):
            self._give_up(waiting.pop(0))
        waiting[:] = [other for other in waiting if other.count]

    def _give_up(self, row: _Row) -> None:
        if row.count:
            self.unpaired[row.side] += row.count
            if len(self.first) < 2 * SHOWN or row < self.first[-1]:
                self.first = sorted([*self.first, row])[: 2 * SHOWN]


def _text_fields(side: Operand) -> Iterator[int]:
    """Which fields of its lines a stored table declares to be text or times."""
    place = 0
    for column in () if side.is_text else side.head:
        # Raw bytes are whole lines, as `sort` writes them.
        if (field := Field.of(column)).kind in ("text", "date", "datetime"):
            yield place
        place += math.prod(field.shape)


def _sortable(numbers: list[float]) -> bytes:
    bits = struct.unpack(
        f"{len(numbers)}q", struct.pack(f"{len(numbers)}d", *(n + 0.0 for n in numbers))
    )
    return struct.pack(f">{len(bits)}Q", *(~b if b < 0 else b + (1 << 63) for b in bits))


def compare_tables(sides: Sequence[Operand], tolerance: Tolerance, context: Context) -> Verdict:
    """Collective."""
    world = context.world
    cancel = _Cancel(sides, context)
    pair = _Pair(cancel.rest, sides, tolerance, context)
    run_plan(Plan([cancel, pair]), context)
    rows, unpaired = world.allreduce(np.stack([cancel.rows, pair.unpaired]), "sum").tolist()
    first = world.merge(pair.first, lambda ranks: list(heapq.merge(*ranks))[: 2 * SHOWN])

    differences = [f"  {'AB'[row.side]}: {_show(row)}" for row in first]
    if differences:
        heading = "{} of A and {} of B have no match in the other:"
        differences.insert(0, heading.format(*(show_count(n, "row") for n in unpaired)))
        differences += ["  ..."] * (sum(unpaired) > sum(row.count for row in first))
    a, b = (f"a table of {show_count(count, 'row')}" for count in rows)
    return Verdict((a, b), differences)


def _show(row: _Row) -> str:
    line = row.line.replace(MISSING, b"(missing)")
    text = line[:160].decode(errors="backslashreplace") + "..." * (len(line) > 160)
    text = "".join(c if c.isprintable() or c == "\t" else repr(c)[1:-1] for c in text)
    return text + f"  ({row.count:,} times)" * (row.count > 1)
