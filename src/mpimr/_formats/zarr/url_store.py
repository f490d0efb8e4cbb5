"""A store for Zarr's library whose bytes come from a URL, with mpimr's retries and its errors."""

import asyncio
import os
from collections.abc import AsyncIterator, Iterable
from typing import Any

from zarr.abc.store import OffsetByteRequest, RangeByteRequest, Store

from mpimr._base.errors import Error
from mpimr._base.urls import is_web
from mpimr._storage.access import entries, existing, is_file, open_input
from mpimr._storage.paths import files_under


class UrlStore(Store):  # type: ignore[misc]
    supports_writes = supports_deletes = supports_partial_writes = False
    supports_listing = True

    def __init__(self, root: str) -> None:
        super().__init__(read_only=True)
        self.root = root

    def __eq__(self, other: object) -> bool:
        return isinstance(other, UrlStore) and other.root == self.root

    def _url(self, key: str) -> str:
        return f"{self.root}/{key}".rstrip("/")

    def _read(self, key: str, wanted: Any) -> bytes | None:
        # A public bucket refuses what is missing. A chunk that is refused must not pass for that.
        if os.path.basename(key).startswith((".z", "zarr.json")):
            existing([self._url(key)])
        if not is_file(self._url(key)):
            return None
        with open_input(self._url(key)) as file:
            if isinstance(wanted, RangeByteRequest):
                file.seek(wanted.start)
                return file.read(wanted.end - wanted.start)
            if isinstance(wanted, OffsetByteRequest):
                file.seek(wanted.offset)
            elif wanted:
                file.seek(max(file.seek(0, os.SEEK_END) - wanted.suffix, 0))
            return file.readall()

    async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Any:
        data = await asyncio.to_thread(self._read, key, byte_range)
        return None if data is None else prototype.buffer.from_bytes(data)

    async def get_partial_values(self, prototype: Any, key_ranges: Iterable[Any]) -> list[Any]:
        return [await self.get(key, prototype, wanted) for key, wanted in key_ranges]

    async def exists(self, key: str) -> bool:
        return is_file(self._url(key))

    async def list_dir(self, prefix: str) -> AsyncIterator[str]:
        if is_web(self.root):
            raise Error(f"{self.root} has no consolidated metadata, and a web server lists nothing")
        for url in entries(self._url(prefix)):
            yield os.path.basename(url)

    async def list_prefix(self, prefix: str) -> AsyncIterator[str]:
        for url in files_under(self._url(prefix)):
            yield url.removeprefix(f"{self.root}/")

    def list(self) -> AsyncIterator[str]:
        return self.list_prefix("")

    async def set(self, key: str, value: Any) -> None:
        self._check_writable()

    async def delete(self, key: str) -> None:
        self._check_writable()
