"""Names that are URLs. A password or a signed query is taken out, and is kept only in memory."""

import os
import re
from typing import Any

from mpimr._base.errors import UsageError

# They are compiled when a URL is first met, which most jobs never do.
_URL = r"(?i)([a-z][a-z\d+.-]*::)*[a-z][a-z\d+.-]+://"
_WEB = r"(?i)(https?://)(?:([^/?#]*)@)?([^?#]*)(\?[^#]*)?"
_PRIVATE = r"(?s)[^/]*//(?:[^/]*:(?!\d+/).*@|.*\?[\w-]+=)"  # a login, or a query
_MARK = r"(?<=://)\*\*\*(\d+)@"
# The same secrets within any text. In a store's URL, a ? by itself is a wildcard.
_LOGIN = r"(\w://|https?:/)(?!\*\*\*)(?:[^/@\s]*:(?!\d+/)[^@\s]*|[^/@\s]+)@"
_QUERY = r"""(?i)(https?:/[^?\s'"]*|\w://[^?\s'"]*(?=\?[\w-]+=))\?[^\s'"]+"""

secrets: list[tuple[str, str]] = []  # logins and queries, by the number in a name's mark


def is_url(name: Any) -> bool:
    return isinstance(name, str) and "://" in name and bool(re.match(_URL, name))


def urls_in(text: str) -> list[str]:
    """Also those inside a command or a flag."""
    return [found[0] for found in re.finditer(_URL + r"\S*", text)]


def is_web(name: str) -> bool:
    """Whether it is on a web server, which has no listings and takes no uploads."""
    return "://" in name and bool(re.match(_WEB, name))


def has_secret(name: Any) -> bool:
    if not is_url(name):
        return False
    return bool(((web := re.match(_WEB, name)) and (web[2] or web[4])) or re.match(_PRIVATE, name))


def public(name: str) -> str:
    """The name by which mpimr knows a file. A mark such as ***1@ stands for a URL's secrets."""
    if not is_url(name):
        return name
    if "::" in name.partition("://")[0]:
        raise UsageError("chained URLs, with ::, are not read; name the object itself")
    if not (web := re.match(_WEB, name)):
        if has_secret(name):
            raise UsageError(
                f"a URL of {name.partition(':')[0]}:// takes no password and no query; "
                "give credentials in the environment, or in the store's own files"
            )
        scheme, mark, place = name.partition("://")
        return scheme.lower() + mark + place.rstrip("/")
    start, login, place, query = web.groups("")
    if re.match(r"[^/\[]*:(?!\d*(/|$))", place):
        raise UsageError("a URL has a port that is no number; in a password, write / as %2F")
    if re.search(_MARK, f"{start}{login}@"):
        return name
    if (login or query) and (login, query) not in secrets:
        secrets.append((login, query))
    mark = f"***{secrets.index((login, query)) + 1}@" if login or query else ""
    return start.lower() + mark + re.sub(r"(?<=\.zarr)/$", "", place)


def revealed(name: str) -> str:
    """The URL to ask for. It must reach no message and no file."""
    if not (mark := re.search(_MARK, name)):
        return name
    if not 0 < int(mark[1]) <= len(secrets):
        raise UsageError(f"{name} lacks its password or its query; give the whole URL")
    login, query = secrets[int(mark[1]) - 1]
    return name[: mark.start()] + (login and login + "@") + name[mark.end() :] + query


def censored(value: Any) -> Any:
    """A message, or an option's value, without the secrets of any URL in it."""
    if type(value) in (list, tuple):
        return type(value)(map(censored, value))
    if type(value) is dict:
        return {censored(key): censored(item) for key, item in value.items()}
    if not isinstance(value, str) or ":/" not in value:
        return value
    return re.sub(_QUERY, r"\1?***", re.sub(_LOGIN, r"\1***@", value))


def real_path(name: str) -> str:
    """One spelling of a name, which holds in any folder and in any process."""
    return re.sub(_MARK, "", name).rstrip("/") if is_url(name) else os.path.realpath(name)


def refuse_url(name: Any, role: str) -> None:
    if is_url(name):
        raise UsageError(f"{role} must be a local file; only inputs and outputs may be URLs")
