"""The calls for which fsspec's own would drop something, such as the version that a range is of."""

import hashlib
import stat
from collections.abc import Mapping
from typing import Any

from mpimr._base.errors import Error
from mpimr._base.urls import is_web, real_path
from mpimr._storage.remote.requests import Call, is_s3
from mpimr._storage.stamps import Changed, Stamp

# What stores call an object's version. The first that it has counts.
_VERSIONS = "ETag", "etag", "generation", "blob_id", "Last-Modified", "last_modified", "mtime"


def digest(*values: object) -> int:
    return int.from_bytes(hashlib.sha256(repr(values).encode()).digest()[:7])


def stamp_from(url: str, size: int, facts: Mapping[str, Any]) -> Stamp:
    """Its `changed` says which of the facts was the version."""
    for number, key in enumerate(_VERSIONS):
        if version := str(facts.get(key) or "").strip('"'):
            identity = digest(real_path(url).partition("://")[2], version)
            return Stamp(stat.S_IFREG, size, identity, changed=number)
    return Stamp(stat.S_IFREG, size, 0)


def s3(operation: str, **arguments: Any) -> Call[Any]:
    def call(system: Any, target: str) -> Any:
        bucket, key, _ = system.split_path(target)
        place = {"Prefix" if operation.startswith("list") else "Key": key}
        return system._call_s3(operation, Bucket=bucket, **place, **arguments)

    return call


async def _get(start: int, stop: int, system: Any, target: str) -> Any:
    headers = system.kwargs.get("headers", {}) | {"Range": f"bytes={start}-{stop - 1}"}
    session = await system.set_session()
    return await session.get(system.encode_url(target), **system.kwargs | {"headers": headers})


async def describe_on_web(url: str, system: Any, target: str) -> Stamp:
    """It asks for one byte, since a signature seldom covers HEAD. An unknown size is -1."""
    async with await _get(0, 1, system, target) as reply:
        if reply.status == 416:  # it has no first byte
            return stamp_from(url, 0, reply.headers)
        reply.raise_for_status()
        size = reply.headers.get("Content-Range" if reply.status == 206 else "Content-Length", "")
        digits = size.rpartition("/")[2]
        return stamp_from(url, int(digits) if digits.isdecimal() else -1, reply.headers)


async def read(url: str, known: Stamp, start: int, stop: int, system: Any, target: str) -> bytes:
    """Some bytes of the version that is known, or else `Changed`."""
    if is_web(url):
        async with await _get(start, stop, system, target) as reply:
            reply.raise_for_status()
            _check_version(url, known, reply.headers)
            if reply.status != 206 and stop - start != known.size:
                raise Error(
                    f"cannot read {url}: its server does not send ranges; download it first"
                )
            return await reply.read()
    if not is_s3(url):
        return await system._cat_file(target, start=start, end=stop)
    reply = await s3("get_object", Range=f"bytes={start}-{stop - 1}")(system, target)
    try:
        _check_version(url, known, reply)
        return await reply["Body"].read()
    finally:
        reply["Body"].close()


def _check_version(url: str, known: Stamp, facts: Mapping[str, Any]) -> None:
    now = stamp_from(url, known.size, facts)
    if known.inode and now.inode and now.changed == known.changed and now != known:
        raise Changed.of(url, exists=True)
