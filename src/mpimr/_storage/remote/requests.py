"""Requests to a store. They run on fsspec's own thread, so many can be in flight at once.

A request that may succeed later is tried again, within bounds. A library's own words never reach
a message, since they may quote a signed URL.
"""

import asyncio
import concurrent.futures
import errno
import os
import random
import re
import threading
import time
from collections import deque
from collections.abc import Awaitable, Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeVar

from mpimr._base.errors import Error, UsageError
from mpimr._base.units import KIB, MIB, clamp
from mpimr._base.urls import is_web, revealed
from mpimr._storage.stamps import Changed, Unreachable

T = TypeVar("T")
Call = Callable[[Any, str], Awaitable[T]]  # takes a file system, and the URL as that should get it

IN_FLIGHT = 32
TRIES, FIRST_PAUSE, LONGEST_PAUSE = 10, 0.1, 5.0  # about 15 seconds in all
SILENCE, PATIENCE = 30, 120  # seconds: for a connection's next byte, and for all tries together
_HOPELESS = re.compile("Certificate|SSL|InvalidURL|Param|Profile|Redirects|ValueError|TypeError")
_NO_KEYS = "no credentials were found; for a public bucket of S3, set FSSPEC_S3_ANON=true"

_changes: set["Future[Any]"] = set()  # the requests in flight that write or remove
_is_draining = threading.Event()


class Refused(Error):
    """The store has said that it will not do it."""


class Limits:
    """What the job at hand allows."""

    memory = 32 * MIB  # for bytes on their way from a store, or to it
    check: Callable[[], None] = staticmethod(lambda: None)  # raises if the job has failed


@contextmanager
def limited(budget: int, check: Callable[[], None]) -> Iterator[int]:
    """Yields the share of a rank's `budget` that requests will take."""
    outer = Limits.memory, Limits.check
    Limits.memory, Limits.check = clamp(budget // 8, 256 * KIB, 128 * MIB), check
    try:
        yield Limits.memory
    finally:
        Limits.memory, Limits.check = outer


def scheme_of(url: str) -> str:
    return url.partition(":")[0].lower()


def is_s3(url: str) -> bool:
    return scheme_of(url) in ("s3", "s3a")


def file_system(url: str) -> Any:
    return _connect("/".join(url.split("/")[: 2 if is_web(url) or is_s3(url) else 3]) + "/")


def disconnect() -> None:
    """The next request reads the credentials and the endpoint anew."""
    _connect.cache_clear()


@cache
def _connect(root: str) -> Any:
    try:
        import fsspec
        from fsspec.implementations.asyn_wrapper import AsyncFileSystemWrapper

        kind = fsspec.get_filesystem_class(scheme_of(root))
    except ImportError as error:
        advice = "pip install 'mpimr[remote]'" if is_web(root) or is_s3(root) else error
        raise UsageError(f"{scheme_of(root)}:// needs a library: {advice}") from None
    except ValueError:
        raise UsageError(f"{scheme_of(root)}:// is no kind of URL that fsspec knows") from None
    users = fsspec.config.conf.get("http" if is_web(root) else "s3" if is_s3(root) else "", {})
    settings = kind._get_kwargs_from_urls(root) | _settings(root, users)
    system = kind(skip_instance_cache=True, use_listings_cache=False, **settings)
    if is_s3(root):
        system.retries = 1  # the tries are counted here
        asyncio.run_coroutine_threadsafe(system.set_session(), system.loop)  # which is slow
    return system if system.async_impl else AsyncFileSystemWrapper(system)


def _settings(root: str, users: dict[str, Any]) -> dict[str, Any]:
    if is_s3(root):
        ours = {"connect_timeout": SILENCE, "read_timeout": SILENCE}
        once = {"retries": {"total_max_attempts": 1}, "max_pool_connections": 2 * IN_FLIGHT}
        return {"config_kwargs": ours | once | users.get("config_kwargs", {})}
    if not is_web(root):
        return {}
    from aiohttp import ClientTimeout

    client = {
        "timeout": ClientTimeout(sock_connect=SILENCE, sock_read=SILENCE),
        "auto_decompress": False,  # a .gz is often served as its contents, in gzip
        "skip_auto_headers": ["Accept-Encoding"],
        "trust_env": True,  # for a proxy
    }
    # A URL goes out as it was typed, since any other spelling would spoil its signature.
    return {"encoded": True, "client_kwargs": client | users.get("client_kwargs", {})}


async def patiently(url: str, call: Call[T], system: Any, doing: str = "read") -> T:
    """Raises FileNotFoundError for an object that is not there, and Error for any other fault."""
    from urllib.parse import quote

    target, deadline = revealed(url), time.monotonic() + PATIENCE
    if is_web(url):  # only what no URL may hold, such as a blank
        target = quote(target, safe="%/:=&?~#+!$,;'@()*[]")
    for tried in range(1, TRIES + 1):
        try:
            return await call(system, target)
        except Error:
            raise
        except Exception as error:
            fault = _passing_fault(error, url, doing)
        if tried == TRIES or time.monotonic() > deadline or _is_draining.is_set():
            break
        await asyncio.sleep(min(FIRST_PAUSE * 2**tried, LONGEST_PAUSE) * random.uniform(0.5, 1))
    raise Unreachable(f"cannot {doing} {url}: {fault}, in {tried} tries")


def _passing_fault(error: Exception, url: str, doing: str) -> str:
    """Words for a fault that may pass. Raises for any other."""
    cause: Any = error.__cause__ if isinstance(error, OSError) and error.__cause__ else error
    answer = reply if isinstance(reply := getattr(cause, "response", None), dict) else {}
    status = answer.get("ResponseMetadata", {}).get("HTTPStatusCode") or getattr(cause, "status", 0)
    code, kind = answer.get("Error", {}).get("Code", ""), type(cause).__name__
    said = f"the server answered {status}" + f" {code}" * (code not in ("", str(status)))
    failure: Exception
    if status in (404, 410) or isinstance(cause, FileNotFoundError):
        failure = FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), url)
    elif status in (401, 403) or isinstance(error, PermissionError):
        why = said if status else "access is denied"
        failure = Refused(f"cannot {doing} {url}: {why}; check the credentials, and their rights")
    elif "Credential" in kind:
        failure = Error(f"cannot {doing} {url}: {_NO_KEYS}")
    elif status == 416:  # the object has shrunk
        failure = Changed.of(url, exists=True)
    elif status and status < 500 and status not in (200, 408, 429) and code != "RequestTimeout":
        failure = Refused(f"cannot {doing} {url}: {said}")
    elif _HOPELESS.search(kind):
        advice = "; check the bucket's name, AWS_PROFILE and AWS_ENDPOINT_URL" * is_s3(url)
        failure = Error(f"cannot {doing} {url}: the request could not be made ({kind}){advice}")
    else:
        return said if status else f"the connection failed ({kind})"
    raise failure from None


def submit(url: str, call: Call[T], doing: str = "read") -> "Future[T]":
    system = file_system(url)
    from fsspec.asyn import get_loop

    request = asyncio.run_coroutine_threadsafe(patiently(url, call, system, doing), get_loop())
    if doing in ("write", "remove"):
        _changes.add(request)
        request.add_done_callback(_changes.discard)
    return request


def drain() -> None:
    """Waits for the changes that have been sent, as a store does them even if no one waits."""
    _is_draining.set()
    try:
        concurrent.futures.wait(_changes.copy())
    finally:
        _is_draining.clear()


def wait(request: "Future[T]") -> T:
    while not concurrent.futures.wait([request], 0.02).done:
        if threading.current_thread() is threading.main_thread():
            Limits.check()
    return request.result()


def ask(url: str, call: Call[T], doing: str = "read") -> T:
    return in_flight([(submit(url, call, doing), 0)])[0]


def in_flight(
    requests: Iterable[tuple["Future[T]", int]], outcome: Callable[["Future[T]"], Any] = wait
) -> list[Any]:
    """Takes requests, each with the bytes it holds, as fast as the limits allow, and waits."""
    flying, held, outcomes = deque[tuple[Future[T], int]](), 0, []
    try:
        for request in requests:
            flying.append(request)
            held += request[1]
            while len(flying) >= IN_FLIGHT or (len(flying) > 1 and held >= Limits.memory // 2):
                outcomes.append(outcome(flying[0][0]))
                held -= flying.popleft()[1]
        return outcomes + [outcome(future) for future, _ in flying]
    finally:
        for future in {future for future, _ in flying} - _changes:
            future.cancel()
