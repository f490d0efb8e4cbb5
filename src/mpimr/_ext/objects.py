"""A column of dicts, or of lists that hold more than numbers."""

import json
from collections.abc import Sequence
from typing import Any

from mpimr._ext.encoded import Encoded
from mpimr._ext.text import Text

MAX_DEPTH = 100  # of dicts and lists inside one another, as json_values.pyx has it


class Objects(Encoded):
    """Each item of `raw` is a value as JSON. `kind` is "texts", "dict", or "json" for any value."""

    def __init__(self, raw: Text, kind: str) -> None:
        self.raw, self.kind, self.mask = raw, kind, raw.mask

    @classmethod
    def of(cls, items: Sequence[Any], kind: str) -> "Objects":
        from mpimr._ext.json_values import encode

        return cls(Text.of([None if item is None else encode(item) for item in items]), kind)

    def with_raw(self, raw: Text) -> "Objects":
        return type(self)(raw, self.kind)

    def tolist(self) -> list[Any]:
        from mpimr._ext.json_values import decode

        return decode(self.raw)

    def copy(self) -> "Objects":
        return self.with_raw(self.raw.copy())

    def comparable(self) -> Text:
        """Bytes that are equal for equal values. Lists of text also sort as in Python."""
        spell = _ordered if self.kind == "texts" else _sorted_json
        return Text.of([None if item is None else spell(item) for item in self])


def _ordered(texts: list[str]) -> bytes:
    ended = (text.replace("\0", "\0\2") + "\0\1" for text in texts)
    return "".join(ended).encode(errors="surrogatepass")


def _sorted_json(value: Any) -> bytes:
    return json.dumps(value, sort_keys=True).encode()
