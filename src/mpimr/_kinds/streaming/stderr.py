"""Parses a script's standard error into `reporter:` lines and a log, whose tail is kept."""

import re
from collections import Counter

from mpimr._base.errors import Error
from mpimr._base.units import KIB
from mpimr._kinds.streaming.records import LineEnds

MAX_COUNTERS = 10_000
_TAIL_BYTES, _TAIL_LINES = 8 * KIB, 10
_REPORT = re.compile(
    rb"^reporter:(?:counter:([^,\n]*),(.*), *([-+]?\d{1,19})\s*?|status:(.*))\n", re.M
)


class Log:
    def __init__(self, counters: Counter[str]) -> None:
        self.size = 0  # bytes logged, excluding `reporter:` lines
        self._counters, self._line_ends = counters, LineEnds()
        self._tail = self._partial_line = self._status = b""

    def add(self, data: bytes) -> None:
        data = self._partial_line + self._line_ends(data)
        end = data.rfind(b"\n") + 1
        if len(data) - end > _TAIL_BYTES:  # too long for a report
            end = len(data)
        lines, self._partial_line = data[:end], data[end:]
        if b"reporter:" in lines:
            self._apply_reports(_REPORT.findall(lines))
            lines = _REPORT.sub(b"", lines)
        self.size += len(lines)
        self._tail = (self._tail + lines[-_TAIL_BYTES:])[-_TAIL_BYTES:]

    def close(self) -> None:
        if self._partial_line:
            self.add(b"\n")

    def _apply_reports(self, reports: list[tuple[bytes, bytes, bytes, bytes]]) -> None:
        for (group, name, amount, _), times in Counter(reports).items():
            if amount:
                self._counters[_printable(group + b"." + name)] += int(amount) * times
        self._status = next((text for *_, text in reversed(reports) if text), self._status)
        if len(self._counters) > MAX_COUNTERS:
            raise Error(f"the scripts report more than {MAX_COUNTERS:,} different counters")

    def last_lines(self, count: int = _TAIL_LINES) -> list[str]:
        lines = (self._tail + self._partial_line).strip(b"\n").splitlines()[-count:]
        return [_printable(line[:300]) + "..." * (len(line) > 300) for line in lines]

    def __str__(self) -> str:
        text = f"\nIts last status: {_printable(self._status[:300])}" if self._status else ""
        if lines := self.last_lines():
            text += "\n  ".join(["\nIts last lines on standard error:", *lines])
        return text


def _printable(data: bytes) -> str:
    text = data.decode(errors="replace").expandtabs()
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
