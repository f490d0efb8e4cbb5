"""A batch of documents."""

from copy import copy
from typing import Any

import numpy as np

from mpimr._ext.json_values import as_lines, decode, encode
from mpimr._ext.objects import Objects
from mpimr._ext.tables import JsonParser
from mpimr._ext.text import Text


class Documents(Objects):
    """What a batch mapper gets from `mr.documents()`: a sequence of dicts, each made on request.

    Index it with a mask or with positions, and yield that, to pass documents on unparsed. It holds
    `raw` JSON, of the `kind` "dict".

    >>> @mr.job(input=mr.documents(), batch=True, sort=False)
    ... def long_pages(pages):
    ...     yield None, pages[pages.texts("text").sizes() > 200]
    """

    def __init__(self, raw: Text, kind: str) -> None:
        self._raw, self.kind, self.mask = raw, kind, None
        # The dicts that have been asked for, which may have been edited. Its parts share them.
        self._made: dict[int, Any] = {}
        self._rows = np.arange(len(raw))

    @property
    def raw(self) -> Text:  # type: ignore[override]
        raw, made = self._raw[self._rows], self._made
        if not made:
            return raw
        pairs = zip(self._rows.tolist(), raw, strict=True)
        return Text.of([encode(made[row]) if row in made else text for row, text in pairs])

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, which: Any) -> Any:
        part = copy(self)
        part._rows = np.atleast_1d(self._rows[which])
        return part.tolist()[0] if isinstance(which, int | np.integer) else part

    def tolist(self) -> list[Any]:
        return [*map(self._made.setdefault, self._rows.tolist(), decode(self._raw[self._rows]))]

    def texts(self, field: str) -> Text:
        """The string that each has in a field, such as "text" or "page.body". All must."""
        path = tuple(field.encode().split(b"."))
        parser = JsonParser("t", {path: 0, (field.encode(),): 0}, guessed=False, closed=False)
        if len(self) and (found := parser.parse(*as_lines(self.raw))):
            ((texts, missing),) = found
            if missing is None and isinstance(texts, Text):
                return texts
        strings = (_find(document, field) for document in decode(self.raw))
        raw = Text.of([text.encode(errors="surrogatepass") for text in strings])
        return Text(raw.data, raw.spans, True)


def _find(document: Any, field: str) -> str:
    for key in [field] if field in document else field.split("."):
        document = document.get(key) if isinstance(document, dict) else None
    if not isinstance(document, str):
        raise ValueError(f"the document has no string in the field {field!r}")
    return document
