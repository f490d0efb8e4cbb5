"""The options that say how files are read. `Engine` has them all, and a matrix job some."""

import codecs
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, fields
from datetime import UTC, datetime
from typing import Annotated, Any, Literal

from mpimr._base.classes import Value
from mpimr._base.options import at_least


def _encoding(value: Any) -> str:
    try:
        "".encode(value)
    except (LookupError, TypeError):
        raise ValueError("the name of a text encoding, such as latin-1") from None
    return codecs.lookup(value).name


def _date_format(value: Any) -> str:
    with suppress(ValueError, TypeError, re.error):
        day = datetime(2001, 2, 3, tzinfo=UTC)
        if datetime.strptime(day.strftime(value), value).year == day.year:
            return value
    raise ValueError("a format of Python's strptime that has a year, such as %d/%m/%Y")


def matching(pattern: str, expected: str) -> Callable[[Any], str]:
    """Makes a converter to text that fits `pattern`. A tab or a space may be given by name."""

    def convert(value: Any) -> str:
        mark = {"tab": "\t", "\\t": "\t", "space": " "}.get(str(value), value)
        if not isinstance(mark, str) or not re.fullmatch(pattern, mark):
            raise ValueError(expected)
        return mark

    return convert


_text = matching(r'[^"\r\n]+', "text with no quote and no line end")
_grouping = matching(r"[^-+\d\r\n]", "one mark, such as a comma, or space")
_escape = matching(r"[!#-/:-@[-`{-~]", "one mark, such as a backslash")


@dataclass(frozen=True, init=False, kw_only=True, eq=False, repr=False)
class CommonReading(Value):
    """Those that apply to matrices and tables alike. Text shows any that is not given."""

    separator: Annotated[str | None, _text, "between fields: tab, space, or any text"] = None
    decimal: Annotated[Literal[".", ","] | None, "the decimal mark"] = None
    skip_lines: Annotated[int | None, at_least(0), "the lines above the header or the data"] = None
    skip_footer: Annotated[int | None, at_least(0), "the lines below the data, as of totals"] = None
    header: Annotated[bool | None, "whether the first line names the columns"] = None
    row_labels: Annotated[bool | None, "whether each line starts with a label"] = None
    scale: Annotated[
        Literal["apply", "raw"] | None,
        "of a raster with a scale: use its values, or its raw counts",
    ] = None


@dataclass(frozen=True, init=False, kw_only=True, eq=False, repr=False)
class Reading(CommonReading):
    """With those for any input, and those for tables alone."""

    input_format: Annotated[str | None, "how to read the input (default: judged from it)"] = None
    encoding: Annotated[str, _encoding, "the encoding of text input"] = "utf-8"
    encoding_errors: Annotated[
        Literal["strict", "replace"], "what becomes of bytes that are not in that encoding"
    ] = "strict"

    thousands: Annotated[str | None, _grouping, "the mark between groups of digits"] = None
    quote: Annotated[
        Literal["double", "none"] | None, "whether a field may be in double quotes"
    ] = None
    date_format: Annotated[str | None, _date_format, "how dates are written, as in %d/%m/%Y"] = None
    comment: Annotated[str | None, _text, "what a line of comment starts with"] = None
    escape: Annotated[str | None, _escape, "the mark before a quote that is only text"] = None
    na: Annotated[list[str] | None, "one more word for a missing value; may be repeated"] = None
    short_rows: Annotated[bool, "fill a row that lacks its last fields with missing values"] = False


_OF_ANY_INPUT = "scale", "input_format", "encoding", "encoding_errors"
TABLE_FLAGS = tuple(each.name for each in fields(Reading) if each.name not in _OF_ANY_INPUT)
LAYOUT_FLAGS = tuple(each.name for each in fields(CommonReading) if each.name in TABLE_FLAGS)


def table_flags(options: Reading) -> dict[str, Any]:
    """Those that were given, of the options for a table in text."""
    values = {name: getattr(options, name) for name in TABLE_FLAGS}
    return {name: value for name, value in values.items() if value is not getattr(Reading, name)}
