"""Builds HTML in which all text is escaped.

A template engine would take longer to import and compile than a short job takes to run.
"""

import base64
import re
from collections.abc import Iterable
from html import escape
from typing import Any

_VOID = {"img", "link", "meta"}  # the elements that have no end tag
_CONTROLS = re.compile("[\0-\x08\x0b-\x1f\x7f\u202a-\u202e\u2066-\u2069]")


class Html(str):
    """Markup, which is not escaped again."""


Content = str | Iterable["Content"] | None


def tag(selector: str, /, *content: Content, **attributes: object) -> Html:
    """The element that a selector such as `p.note.soft` describes. None is left out."""
    name, *classes = selector.split(".")
    start = f'{name} class="{" ".join(classes)}"' if classes else name
    for key, value in attributes.items():
        if value is not None:
            start += f' {key.replace("_", "-")}="{escape(str(value))}"'
    return Html(f"<{start}>" if name in _VOID else f"<{start}>{_join(content)}</{name}>")


def _join(content: Content) -> str:
    if isinstance(content, str):
        return content if isinstance(content, Html) else escape(content)
    return "".join(map(_join, content or ()))


def heading(title: str, remark: str | None = None) -> Html:
    return tag("h2", title, remark and (" ", tag("small", remark)))


def image(png: bytes, alt: str, **attributes: object) -> Html:
    source = "data:image/png;base64," + base64.b64encode(png).decode()
    return tag("img", alt=alt, src=source, **attributes)


def show_value(value: Any, most: int = 120) -> str:
    """A user's value, cut short, with control characters spelt out."""
    if isinstance(value, bytes):
        value = value[: 4 * most].decode(errors="backslashreplace")
    text = f"{value:.8g}" if isinstance(value, float) else str(value)
    text = text if len(text) <= most else f"{text[: most // 2]}…{text[-most // 2 :]}"
    return _CONTROLS.sub(lambda match: ascii(match[0])[1:-1], text)
