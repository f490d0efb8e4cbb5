"""Converts one value to a declared type, exactly or not at all. These rules hold in all formats."""

import json
import math
import re
from collections.abc import Callable
from datetime import UTC, date, datetime, time
from decimal import Decimal
from typing import Any

import numpy as np

from mpimr._base.types import MAX_LIST, Field
from mpimr._tables.declared import Declared
from mpimr._tables.spelling import Misfit, Spelling

PLAIN = Spelling()
_TRUTHS = {"true": True, "t": True, "yes": True, "1": True}
_TRUTHS |= {"false": False, "f": False, "no": False, "0": False}


def convert_value(value: Any, type: Declared, spelling: Spelling = PLAIN) -> Any:
    """Raises Misfit. A missing value is None."""
    if value is None:
        if type.optional:
            return None
        raise Misfit(f"has a missing value; declare it `{type} | None`")
    field = type.field
    convert, expected = _RULES.get(field.kind) or _narrow_rule(field)
    try:
        return (_array if field.shape else convert)(value, field, spelling)
    except Misfit:
        raise
    except (ValueError, TypeError, KeyError, ArithmeticError, RecursionError):
        other = "bytes" if field.kind == "text" else "str"
        raise Misfit(f"is not {expected}; declare it `{other}` to take it as it is") from None


def _str(value: Any, field: Field, spelling: Spelling) -> str:
    text = _spelled(value)
    try:
        text.encode()
    except UnicodeError:  # JSON can spell half of a surrogate pair
        if not spelling.replaces:
            raise Misfit(
                "has half of a character, as text that was cut off may; "
                "pass --encoding-errors replace"
            ) from None
        return re.sub("[\ud800-\udfff]", "\N{REPLACEMENT CHARACTER}", text)
    return text


def _bytes(value: Any, field: Field, spelling: Spelling) -> bytes:
    return value if isinstance(value, bytes) else _str(value, field, spelling).encode()


def _spelled(value: Any) -> str:
    if isinstance(value, str | bytes):
        return value if isinstance(value, str) else value.decode()
    return _json(value) if isinstance(value, bool | list | tuple | dict) else str(value)


def _json(value: Any) -> str:
    """`json.dumps` cannot write a decimal with all of its digits."""
    if isinstance(value, dict):
        pairs = (f"{_json(_spelled(key))}:{_json(item)}" for key, item in value.items())
        return "{" + ",".join(pairs) + "}"
    if isinstance(value, list | tuple):
        return "[" + ",".join(map(_json, value)) + "]"
    if isinstance(value, Decimal):
        return str(value)
    return json.dumps(value, ensure_ascii=False, default=_spelled)


def _int(value: Any, field: Field, spelling: Spelling) -> int:
    if isinstance(value, str):
        is_plain = value.isascii() and value.isdigit()
        value = int(value) if is_plain else Decimal(spelling.number(value))
    bits = 8 * field.dtype.itemsize
    least = 0 if field.dtype.kind == "u" else -(1 << bits - 1)
    if not least <= value < least + (1 << bits) or value != int(value):
        raise ValueError
    return int(value)


def _float(value: Any, field: Field, spelling: Spelling) -> float:
    if isinstance(value, str):
        text = spelling.number(value)
        value = int(text) if text.lstrip("+-").isdigit() and int(text) else Decimal(text)
    number = float(value)
    if isinstance(value, int) and number != value:
        raise Misfit("is an integer that a float would round; declare it `int` or `str`")
    if field.dtype.itemsize < 8:
        with np.errstate(over="ignore"):
            number = float(field.dtype.type(number))
    if isinstance(value, bytes) or (math.isinf(number) and number != value):
        raise ValueError
    return number


def _bool(value: Any, field: Field, spelling: Spelling) -> bool:
    return _TRUTHS[value.strip().lower()] if isinstance(value, str) else {0: False, 1: True}[value]


def _datetime(value: Any, field: Field, spelling: Spelling) -> datetime:
    if isinstance(value, str):
        value = spelling.moment(value)
    if not isinstance(value, datetime):
        return datetime.combine(value, time())
    return value.astimezone(UTC).replace(tzinfo=None) if value.tzinfo else value


def _date(value: Any, field: Field, spelling: Spelling) -> date:
    if (moment := _datetime(value, field, spelling)).time() != time():
        raise Misfit("has a time of day; declare it `datetime`")
    return moment.date()


def _parsed(value: Any, wanted: type) -> Any:
    """A list or a dict, which text spells as JSON."""
    value = json.loads(value, parse_float=Decimal) if isinstance(value, str) else value
    if not isinstance(value, wanted):
        raise TypeError
    return value


def _list(value: Any, field: Field, spelling: Spelling) -> list[Any]:
    if len(value := _parsed(value, list)) > MAX_LIST:
        raise Misfit(f"is a list of over {MAX_LIST:,} numbers, the limit; declare it `str`")
    convert = _int if field.kind == "ints" else _float
    return [convert(item, field, PLAIN) for item in value]


def _texts(value: Any, field: Field, spelling: Spelling) -> list[str]:
    items = _parsed(value, list)
    if not all(isinstance(item, str) for item in items):
        raise TypeError
    return [_str(item, field, spelling) for item in items]


def _dict(value: Any, field: Field, spelling: Spelling) -> Any:
    return _any(_parsed(value, dict), field, spelling)


def _any(value: Any, field: Field, spelling: Spelling) -> Any:
    if isinstance(value, dict):
        return {key: _any(item, field, spelling) for key, item in value.items()}
    if isinstance(value, list):
        return [_any(item, field, spelling) for item in value]
    return float(value) if isinstance(value, Decimal) else value


def _array(value: Any, field: Field, spelling: Spelling) -> Any:
    """From nested lists, as a result in JSON lines has it."""
    return np.array(_parsed(value, list), field.dtype).reshape(field.shape)


def _nothing(value: Any, field: Field, spelling: Spelling) -> None:
    raise ValueError


Rule = tuple[Callable[[Any, Field, Spelling], Any], str]  # a conversion, and what it takes

_RULES: dict[str, Rule] = {
    "text": (_str, "text in UTF-8"),
    "bytes": (_bytes, "bytes"),
    "int": (_int, "a 64-bit integer"),
    "float": (_float, "a number"),
    "bool": (_bool, "true or false"),
    "date": (_date, "a date such as 2024-01-31, or as --date-format says"),
    "datetime": (_datetime, "a time such as 2024-01-31 23:59:59, in whole microseconds"),
    "ints": (_list, "a list of 64-bit integers"),
    "floats": (_list, "a list of numbers"),
    "texts": (_texts, "a list of strings"),
    "dict": (_dict, "an object"),
    "json": (_any, "JSON"),
    "none": (_nothing, "missing"),
}


def _narrow_rule(field: Field) -> Rule:
    return _float if field.dtype.kind == "f" else _int, f"a number that {field.kind} holds"
