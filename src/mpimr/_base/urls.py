"""Names that are URLs. A password or a signed query is taken out, and is kept only in memory."""

import os
import re
from typing import Any

from mpimr._base.errors import UsageError

_URL = re.compile(r"([a-z][a-z\d+.-]*::)*[a-z][a-z\d+.-]+://", re.I)
_WEB = re.compile(r"(https?://)(?:([^/?#]*)@)?([^?#]*)(\?[^#]*)?", re.I)
_PRIVATE = re.compile(r"[^/]*//(?:[^/]*:(?!\d+/).*@|.*\?[\w-]+=)", re.S)  # a login, or a query
_MARK = re.compile(r"(?<=://)\*\*\*(\d+)@")

secrets: list[tuple[str, str]] = []  # logins and queries, by the number in a name's mark


def is_url(name: Any) -> bool:
    return isinstance(name, str) and "://" in name and bool(_URL.match(name))


def is_web(name: str) -> bool:
    """Whether it is on a web server, which has no listings and takes no uploads."""
    return bool(_WEB.match(name))


def has_secret(name: Any) -> bool:
    if not is_url(name):
        return False
    return bool(web[2] or web[4] if (web := _WEB.match(name)) else _PRIVATE.match(name))


def public(name: str) -> str:
    """The name by which mpimr knows a file. A mark such as ***1@ stands for a URL's secrets."""
    if not is_url(name):
        return name
    if "::" in name.partition("://")[0]:
        raise UsageError("chained URLs, with ::, are not read; name the object itself")
    if not (web := _WEB.match(name)):
        if has_secret(name):
            raise UsageError(
                f"a URL of {name.partition(':')[0]}:// takes no password and no query; "
                "give credentials in the environment, or in the store's own files"
            )
        return name.rstrip("/")
    start, login, place, query = web.groups("")
    if _MARK.search(f"{start}{login}@"):
        return name
    if (login or query) and (login, query) not in secrets:
        secrets.append((login, query))
    mark = f"***{secrets.index((login, query)) + 1}@" if login or query else ""
    return start.lower() + mark + re.sub(r"(?<=\.zarr)/$", "", place)


def revealed(name: str) -> str:
    """The URL to ask for. It must reach no message and no file."""
    if not (mark := _MARK.search(name)):
        return name
    if not 0 < int(mark[1]) <= len(secrets):
        raise UsageError(f"{name} lacks its password or its query; give the whole URL")
    login, query = secrets[int(mark[1]) - 1]
    return name[: mark.start()] + (login and login + "@") + name[mark.end() :] + query


def censored(value: Any) -> Any:
    """An option's value as a result or a report may record it."""
    if type(value) is list:
        return [*map(censored, value)]
    if not has_secret(value):
        return value
    web = _WEB.match(value)
    return f"{web[1]}***@{web[3]}" if web else value.partition(":")[0] + "://***"


def real_path(name: str) -> str:
    """One spelling of a name, which holds in any folder and in any process."""
    return _MARK.sub("", name).rstrip("/") if is_url(name) else os.path.realpath(name)


def refuse_url(name: Any, role: str) -> None:
    if is_url(name):
        raise UsageError(f"{role} must be a local file; only inputs and outputs may be URLs")
