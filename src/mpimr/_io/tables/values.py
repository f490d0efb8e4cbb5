"""Converts one value to a declared type, exactly or not at all. These rules hold in all formats."""

import json
import math
import re
from collections.abc import Callable
from datetime import UTC, date, datetime, time
from decimal import Decimal
from typing import Any

from mpimr._base.types import MAX_LIST
from mpimr._io.tables.declared import Declared
from mpimr._io.text.dialect import MINUS

_INTEGER = re.compile(r"([-+]?[0-9]+)(\.0*)?")
_MOMENT = re.compile(
    r"\d{4}-\d\d-\d\d([T ]\d\d(:\d\d(:\d\d([.,]\d{1,6}0*)?)?)? ?(Z|[-+]\d\d(:?\d\d)?)?)?", re.A
)
_TRUTHS = {"true": True, "t": True, "yes": True, "1": True}
_TRUTHS |= {"false": False, "f": False, "no": False, "0": False}


class Misfit(ValueError):
    """Says what is wrong with a value and what to do about it, in words that follow its name."""


def convert_value(value: Any, type: Declared) -> Any:
    """Raises Misfit. A missing value is None."""
    if value is None:
        if type.may_miss:
            return None
        raise Misfit(f"has a missing value; declare it `{type} | None`")
    convert, expected = _RULES[type.kind]
    try:
        return convert(value, type)
    except Misfit:
        raise
    except (ValueError, TypeError, KeyError, ArithmeticError, RecursionError):
        other = "bytes" if type.kind is str else "str"
        raise Misfit(f"is not {expected}; declare it `{other}` to take it as it is") from None


def _str(value: Any, type: Declared) -> str:
    text = _spelled(value)
    text.encode()  # JSON can spell half of a surrogate pair
    return text


def _bytes(value: Any, type: Declared) -> bytes:
    return value if isinstance(value, bytes) else _spelled(value).encode(errors="surrogateescape")


def _spelled(value: Any) -> str:
    if isinstance(value, str | bytes):
        return value if isinstance(value, str) else value.decode()
    return _json(value) if isinstance(value, bool | list | tuple | dict) else str(value)


def _json(value: Any) -> str:
    """`json.dumps` cannot write a decimal with all of its digits."""
    if isinstance(value, dict):
        return "{" + ",".join(f"{_json(key)}:{_json(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ",".join(map(_json, value)) + "]"
    if isinstance(value, Decimal):
        return str(value)
    return json.dumps(value, ensure_ascii=False, default=_spelled)


def _int(value: Any, type: Declared) -> int:
    if isinstance(value, str) and (found := _INTEGER.fullmatch(value.strip().replace(MINUS, "-"))):
        value = int(found[1])
    if not -(2**63) <= value < 2**63 or value != int(value):
        raise ValueError
    return int(value)


def _float(value: Any, type: Declared) -> float:
    if isinstance(value, str):
        text = value.replace(MINUS, "-")
        if not text.isascii() or "_" in text:
            raise ValueError
        value = float(text)
        if type.rounds or not abs(value) >= 2**53 or "inf" in text.lower():
            return value
        value = int(text) if text.strip(" +-").isdigit() else Decimal(text)
    number = float(value)
    if isinstance(value, int) and number != value:
        raise Misfit("is an integer that a float would round; declare it `int` or `str`")
    if isinstance(value, bytes) or (math.isinf(number) and number != value):
        raise ValueError
    return number


def _bool(value: Any, type: Declared) -> bool:
    return _TRUTHS[value.strip().lower()] if isinstance(value, str) else {0: False, 1: True}[value]


def _datetime(value: Any, type: Declared) -> datetime:
    if isinstance(value, str):
        text = value.strip().upper().replace("/", "-").replace(" UTC", "Z")
        if not _MOMENT.fullmatch(text):
            raise ValueError
        value = datetime.fromisoformat(re.sub(r" (?=[-+Z])", "", text))
    if not isinstance(value, datetime):
        return datetime.combine(value, time())
    return value.astimezone(UTC).replace(tzinfo=None) if value.tzinfo else value


def _date(value: Any, type: Declared) -> date:
    if (moment := _datetime(value, type)).time() != time():
        raise Misfit("has a time of day; declare it `datetime`")
    return moment.date()


def _list(value: Any, type: Declared) -> list[Any]:
    if isinstance(value, str):
        value = json.loads(value, parse_float=Decimal)
    if not isinstance(value, list):
        raise TypeError
    if len(value) > MAX_LIST:
        raise Misfit(f"is a list of over {MAX_LIST:,} numbers, the limit; declare it `str`")
    convert = _RULES[type.item][0]
    return [convert(item, type) for item in value]


_RULES: dict[Any, tuple[Callable[[Any, Declared], Any], str]] = {
    str: (_str, "text in UTF-8"),
    bytes: (_bytes, "bytes"),
    int: (_int, "a 64-bit integer"),
    float: (_float, "a number"),
    bool: (_bool, "true or false"),
    date: (_date, "a date such as 2024-01-31"),
    datetime: (_datetime, "a time such as 2024-01-31 23:59:59, in whole microseconds"),
    list[int]: (_list, "a list of 64-bit integers"),
    list[float]: (_list, "a list of numbers"),
}
