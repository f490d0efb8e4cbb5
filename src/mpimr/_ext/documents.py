"""A batch of documents."""

from typing import Any

from mpimr._ext.json_values import as_lines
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

    def texts(self, field: str) -> Text:
        """The string that each has in a field, such as "text" or "page.body". All must."""
        path = tuple(field.encode().split(b"."))
        parser = JsonParser("t", {path: 0, (field.encode(),): 0}, guessed=False, closed=False)
        if len(self) and (found := parser.parse(*as_lines(self.raw))):
            ((texts, missing),) = found
            if missing is None and isinstance(texts, Text):
                return texts
        strings = (_find(document, field) for document in self)
        raw = Text.of([text.encode(errors="surrogatepass") for text in strings])
        return Text(raw.data, raw.spans, True)


def _find(document: Any, field: str) -> str:
    for key in [field] if field in document else field.split("."):
        document = document.get(key) if isinstance(document, dict) else None
    if not isinstance(document, str):
        raise ValueError(f"the document has no string in the field {field!r}")
    return document
