"""A column of dicts, or of lists that hold more than numbers."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np

from mpimr._ext.encoded import Encoded
from mpimr._ext.text import Text

MAX_DEPTH = 100  # of dicts and lists inside one another
_PLAIN = {str, int, float, bool, type(None)}


class Objects(Encoded):
    """Each item of `raw` is a value as JSON. `kind` is "texts", "dict", or "json" for any value."""

    def __init__(self, raw: Text, kind: str) -> None:
        self.raw, self.kind, self.mask = raw, kind, raw.mask

    @classmethod
    def of(cls, items: Sequence[Any], kind: str) -> "Objects":
        return cls(Text.of([None if item is None else encode(item) for item in items]), kind)

    def with_raw(self, raw: Text) -> "Objects":
        return Objects(raw, self.kind)

    def tolist(self) -> list[Any]:
        items = Text(self.raw.data, self.raw.spans, False, self.mask)
        return json.loads(b"[%b]" % b",".join(item or b"null" for item in items))

    def copy(self) -> "Objects":
        return self.with_raw(self.raw.copy())

    def comparable(self) -> Text:
        """Bytes that are equal for equal values. Lists of text also sort as in Python."""
        spell = _ordered if self.kind == "texts" else _sorted_json
        return Text.of([None if item is None else spell(item) for item in self])


def encode(value: Any) -> bytes:
    """Raises ValueError for what JSON would not give back as it was."""
    text = json.dumps(_checked(value, 1), ensure_ascii=False, separators=(",", ":"))
    return text.encode(errors="backslashreplace")  # which is JSON's escape for half of a pair


def _checked(value: Any, depth: int) -> Any:
    if type(value) in _PLAIN:
        return value
    if depth > MAX_DEPTH:
        raise ValueError(f"it is nested over {MAX_DEPTH} deep, which is the limit")
    if isinstance(value, list):
        return [_checked(item, depth + 1) for item in value]
    if isinstance(value, dict):
        for key in (key for key in value if not isinstance(key, str)):
            raise ValueError(f"the key {key!r} of a dict is not a str")
        return {key: _checked(item, depth + 1) for key, item in value.items()}
    if isinstance(value, np.generic) and value.dtype.kind in "biufU":
        return value.item()
    raise ValueError(
        f"a dict or a list holds a {type(value).__name__}. It may hold only what JSON does: "
        "str, numbers, None, lists and dicts"
    )


def _ordered(texts: list[str]) -> bytes:
    ended = (text.replace("\0", "\0\2") + "\0\1" for text in texts)
    return "".join(ended).encode(errors="surrogatepass")


def _sorted_json(value: Any) -> bytes:
    return json.dumps(value, sort_keys=True).encode()
