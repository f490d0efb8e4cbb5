"""Numbers and dates as people write them. A text that has two readings is given neither."""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime
from typing import NamedTuple

from mpimr._base.reading import Reading

EITHER = "?"  # as a decimal mark: the file may well use either
DAY_FIRST, MONTH_FIRST = "%d/%m/%Y", "%m/%d/%Y"

# A pattern is compiled when it is first used, so that a job pays only for those that it needs.
_NUMBER = r"(?ai)[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?|[-+]?(nan|inf(inity)?)"
_GROUPED = r"(?a)[-+]?[1-9]\d{0,2}(\D)(\d\d\1)*\d{3}(\1\d{3})*(?P<point>[.,]\d*)?"  # 12,34,567 too
_GROUPING = ",.' \N{RIGHT SINGLE QUOTATION MARK}"
_ISO = r"(?a)\d{4}-\d\d-\d\d([T ]\d\d(:\d\d(:\d\d([.,]\d{1,6}0*)?)?)? ?(Z|[-+]\d\d(:?\d\d)?)?)?"
_CLOCK = r",?[ T](\d\d?)((?::\d\d){1,2}(?:[.,]\d+)?) ?([AP]M)?( ?(?:Z|[-+][\d:]+))?$"
_SLASHED = r"(?a)(\d\d?)[-/](\d\d?)[-/]\d{4}"
_DAYS = "%Y %m %d", "%d %m %Y", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y"
_LOOKS_DATED = (
    r"(?ai)\s*(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](\d\d){1,2}"
    r"|\d\d?\.?[- ][a-z]{3,9}\.?[- ]\d{4}|[a-z]{3,9}\.? \d\d?,? \d{4})(,?[ T]\d.*)?\s*"
)


class Misfit(ValueError):
    """Says what is wrong with a value and what to do about it, in words that follow its name."""


class Spelling(NamedTuple):
    """What is known of a file's way of writing values, from the flags or from its head."""

    decimal: str = ""  # with none, a point is taken for one
    thousands: str = ""
    dates: str = ""  # a format of `strptime`
    replaces: bool = False  # whether half of a surrogate pair becomes U+FFFD

    @classmethod
    def stated(cls, options: Reading) -> "Spelling":
        decimal = options.decimal or {",": ".", ".": ","}.get(options.thousands or "", "")
        replaces = options.encoding_errors == "replace"
        return cls(decimal, options.thousands or "", options.date_format or "", replaces)

    @property
    def has_points(self) -> bool:
        return self.decimal in ("", ".")

    def number(self, text: str) -> str:
        """The number as Python spells it. Raises ValueError if the text is none."""
        found = readings(text, self.thousands)
        if self.decimal not in ("", EITHER):
            found = {mark: plain for mark, plain in found.items() if mark == self.decimal}
        elif not self.decimal and "." in found and "," not in text:
            return found["."]
        if len({*found.values()}) > 1:
            raise Misfit("has a mark that may be either --decimal or --thousands; pass one")
        if not found and readings(text, self.thousands):
            raise Misfit("has other marks than the numbers above it; see --decimal and --thousands")
        if not found:
            raise ValueError
        return found.popitem()[1]

    def moment(self, text: str) -> datetime:
        """Raises ValueError if the text is no date, with or without a time."""
        if self.dates:
            with suppress(ValueError):
                return datetime.strptime(text.strip(), self.dates)
        text = text.strip().upper().replace(" UTC", "Z")
        if not re.fullmatch(_ISO, text):
            clock = re.search(_CLOCK, text)
            day = self._day(text[: clock.start()] if clock else text).date().isoformat()
            if not re.fullmatch(_ISO, text := day + (_time_of(clock) if clock else "")):
                raise ValueError
        return datetime.fromisoformat(re.sub(r" (?=[-+Z])", "", text))

    def _day(self, text: str) -> datetime:
        if self.dates:
            with suppress(ValueError):
                return datetime.strptime(text, self.dates)
        if slashed := re.fullmatch(_SLASHED, text):
            if self.dates and self.dates not in (DAY_FIRST, MONTH_FIRST):
                raise Misfit(f"does not fit --date-format {self.dates}")
            order = self.dates or day_order([slashed.groups()])
            if not order and int(slashed[1]) != int(slashed[2]):
                ways = f"{DAY_FIRST} or {MONTH_FIRST}"
                raise Misfit(f"may have the day or the month first; pass --date-format {ways}")
            return datetime.strptime(text.replace("-", "/"), order or DAY_FIRST)
        words = " ".join(re.split(r"[-/.,\s]+", text)).replace("SEPT ", "SEP ")
        for form in _DAYS if "." in text or not re.fullmatch(r"\d\d? \d+ \d+", words) else ():
            with suppress(ValueError):
                return datetime.strptime(words, form)
        if re.fullmatch(_LOOKS_DATED, text) and not re.search(r"\d{4}", text):
            raise Misfit("has a year of two digits; pass --date-format, as in %d/%m/%y")
        raise ValueError


def readings(text: str, thousands: str = "") -> dict[str, str]:
    """The number that the text is under each decimal mark, as Python spells it."""
    text, found = text.strip().replace("\N{MINUS SIGN}", "-"), {}
    grouped = 4 < len(text) < 400 and re.fullmatch(_GROUPED, text)
    is_group = grouped and re.sub(r"\s", " ", grouped[1]) in (thousands or _GROUPING)
    for mark, other in (".,", ",."):
        if other not in text and re.fullmatch(_NUMBER, plain := text.replace(mark, ".")):
            found[mark] = plain
        elif grouped and is_group and (grouped["point"] or mark)[0] == mark != grouped[1]:
            found[mark] = text.replace(grouped[1], "").replace(mark, ".")
    return found


def decimal_mark(fields: Iterable[str]) -> str | None:
    """The mark that these fields show, EITHER if they show both, or None if they show none."""
    each = (readings(field) for field in fields if "." in field or "," in field)
    shown = {next(iter(found)) for found in each if len(found) == 1}
    return EITHER if len(shown) > 1 else min(shown, default=None)


def day_order(dates: Iterable[tuple[str | bytes, ...]]) -> str:
    """The format that the first two numbers of some dates show, or "" if they show none or both."""
    shown = {
        DAY_FIRST if int(a) > 12 else MONTH_FIRST for a, b in dates if max(int(a), int(b)) > 12
    }
    return shown.pop() if len(shown) == 1 else ""


def looks_dated(text: str) -> bool:
    return 5 < len(text) < 60 and bool(re.fullmatch(_LOOKS_DATED, text))


def _time_of(clock: re.Match[str]) -> str:
    hour, rest, half, zone = clock.groups("")
    if half and not 1 <= int(hour) <= 12:
        raise ValueError
    return f"T{int(hour) % 12 + 12 * (half == 'PM') if half else int(hour):02}{rest}{zone}"
