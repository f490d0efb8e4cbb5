"""Changes objects in a store, and replaces a result there, although a store cannot rename."""

import concurrent.futures
import os
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any

from mpimr._base.boxes import ceil_div
from mpimr._base.classes import quick_dataclass
from mpimr._base.errors import Error, UsageError, warn
from mpimr._base.units import MIB
from mpimr._comm.world import World
from mpimr._storage.remote import listings
from mpimr._storage.remote.calls import digest, s3
from mpimr._storage.remote.listings import FOLDER, UNFINISHED, parent_of
from mpimr._storage.remote.requests import Refused, ask, in_flight, is_s3, scheme_of, submit, wait

STORES = "s3", "s3a", "gs", "gcs", "az", "abfs", "abfss"  # in which an object appears only whole
PART, MOST_PARTS = 8 * MIB, 10_000  # of one object in S3
_BATCH = 64  # copies that a rank takes on at a time


def check_writable(url: str, is_folder: bool) -> None:
    """Finds a missing bucket, or missing rights, before the work."""
    if scheme_of(url) not in STORES:
        raise UsageError(f"{url}: an output is local, or in an object store such as s3:// or gs://")
    if not parent_of(url):
        raise UsageError(f"{url} is a whole bucket; name an object or a folder in it")
    try:
        if is_s3(url):  # an upload that is given up leaves nothing to see
            begun = ask(url, s3("create_multipart_upload"), "write")
            ask(url, s3("abort_multipart_upload", UploadId=begun["UploadId"]), "write")
    except FileNotFoundError:
        raise UsageError(f"{url}: the bucket does not exist") from None
    if is_folder:  # whose mark must be removed in the end
        _remove([f"{url}/{UNFINISHED}.probe"])


def upload(files: Iterable[tuple[str, str]]) -> None:
    """Takes local paths with their URLs. Each file is read before the next is asked for."""

    def requests() -> Iterator[tuple["Future[Any]", int]]:
        for path, url in files:
            if os.path.getsize(path) <= PART:
                yield _put(url, data := Path(path).read_bytes()), len(data)
            elif is_s3(url):
                _upload_in_parts(path, url)
            else:
                ask(url, partial(_put_file, path), "write")

    in_flight(requests())


def _put(url: str, data: bytes) -> "Future[Any]":
    return submit(url, lambda system, target: system._pipe_file(target, data), "write")


def _put_file(path: str, system: Any, target: str) -> Any:
    return system._put_file(path, target)


def _upload_in_parts(path: str, url: str) -> None:
    """s3fs would hold 500 MB of it at once, and begin again if one part failed."""
    step = max(PART, ceil_div(os.path.getsize(path), MOST_PARTS))
    tag = {"mpimr-upload": os.urandom(8).hex()}
    own = {"UploadId": ask(url, s3("create_multipart_upload", Metadata=tag), "write")["UploadId"]}
    try:
        with open(path, "rb") as file:
            sent = in_flight(
                (submit(url, s3("upload_part", PartNumber=n, Body=data, **own), "write"), step)
                for n, data in enumerate(iter(partial(file.read, step), b""), 1)
            )
        parts = [{"PartNumber": n, "ETag": it["ETag"]} for n, it in enumerate(sent, 1)]
        ask(url, s3("complete_multipart_upload", MultipartUpload={"Parts": parts}, **own), "write")
    except FileNotFoundError:  # a try may have completed it, and lost the answer
        found = {key.lower(): it for key, it in ask(url, s3("head_object"))["Metadata"].items()}
        if not tag.items() <= found.items():
            raise
    except BaseException:  # a later search for it needs a right that this user may lack
        concurrent.futures.wait([submit(url, s3("abort_multipart_upload", **own), "remove")], 1)
        raise


def _abort_uploads(url: str) -> None:
    """Gives up the unfinished uploads at a URL and below it, which the store would bill."""
    bucket, page = "/".join(url.split("/")[:3]), dict[str, str]()
    with suppress(Refused, FileNotFoundError):
        while is_s3(url):
            found = ask(url, s3("list_multipart_uploads", **page), "list")
            pending = [(f"{bucket}/{it['Key']}", it["UploadId"]) for it in found.get("Uploads", ())]
            aborts = (
                (submit(at, s3("abort_multipart_upload", UploadId=id), "remove"), 0)
                for at, id in pending
                if f"{at}/".startswith(f"{url}/")
            )
            in_flight(aborts, _unless_missing)
            if not found.get("IsTruncated"):
                return
            page = {name: found["Next" + name] for name in ("KeyMarker", "UploadIdMarker")}


def _unless_missing(request: "Future[Any]") -> None:
    with suppress(FileNotFoundError):
        wait(request)


def _remove(urls: Iterable[str]) -> None:
    removals = (submit(url, lambda system, it: system._rm_file(it), "remove") for url in urls)
    in_flight(((request, 0) for request in removals), _unless_missing)


def _copy(pairs: Sequence[tuple[str, str]]) -> None:
    """The store does it, so no byte passes through the rank."""

    def copy(source: str, system: Any, target: str) -> Any:
        return system._cp_file(source, target)

    in_flight((submit(url, partial(copy, source), "write"), 0) for source, url in pairs)


def turn_of(name: str) -> int:
    """0 for data, 1 for inner metadata, and 2 for the marks that say that a result is whole."""
    folder, _, own = name.rpartition("/")
    return 0 if own[:1] not in "._" and own != "zarr.json" else 1 if folder else 2


def names_at(url: str) -> list[str]:
    """What to add to a URL to name each object that is now there: "" for one, or "/name"."""
    listings.forget()
    if (found := listings.stamp(url)) == FOLDER:
        return [each.removeprefix(url) for each in listings.objects_in(url)]
    return [""] if found else []


@quick_dataclass
class Replacement:
    """One run's change of the result at `url`. Its state is in the store, so any process can undo.

    A folder is marked as unfinished while it changes. A new folder that would replace an older one
    is uploaded beside it first, and the older one is copied aside before it is touched.
    """

    url: str
    token: str

    @property
    def _hidden(self) -> str:
        """The same for every run, so that one can clear away what a killed one has left."""
        folder, _, name = self.url.rpartition("/")
        return f"{folder}/.mpimr-{digest(name):x}.partial"

    @property
    def staged(self) -> str:
        return f"{self._hidden}/{self.token}/new"

    @property
    def older(self) -> str:
        return f"{self._hidden}/{self.token}/older"

    @property
    def _is_kept(self) -> str:
        """An object which says that the older result is whole beside its place."""
        return f"{self._hidden}/{self.token}/kept"

    def empty_staged(self) -> str:
        _remove(self.staged + name for name in names_at(self.staged))
        return self.staged

    def keep_older(self, world: World) -> None:
        if not names_at(self._is_kept):
            self._copy_all(self.url, self.older, names_at(self.url), world)
            wait(_put(self._is_kept, b""))

    def mark(self) -> None:
        wait(_put(f"{self.url}/{UNFINISHED}", self.token.encode()))

    def unmark(self) -> None:
        mark = f"{self.url}/{UNFINISHED}"
        if not names_at(mark) or self.token.encode() != ask(mark, lambda s, it: s._cat_file(it)):
            self.mark()  # the folder may now mix the objects of both jobs
            raise Error(f"another job has written {self.url} at the same time; run one again")
        _remove([mark])

    def fill_from(self, source: str, world: World) -> None:
        """Makes the result just what `source` is, which may be nothing."""
        new, old = names_at(source), names_at(self.url)
        if is_folder := any(new + old):
            self.mark()
            _remove(self.url + name for name in old if turn_of(name) and name[1:] != UNFINISHED)
        _remove(self.url + name for name in {*old} - {*new, f"/{UNFINISHED}"})
        self._copy_all(source, self.url, new, world)
        if is_folder and f"/{UNFINISHED}" not in new:
            self.unmark()

    def _copy_all(self, source: str, target: str, names: list[str], world: World) -> None:
        for _, same in groupby(sorted(names, key=turn_of), turn_of):
            pairs = [(source + name, target + name) for name in same]
            world.spread(_copy, [pairs[at : at + _BATCH] for at in range(0, len(pairs), _BATCH)])

    def _undo(self, world: World) -> None:
        """Puts back what was there, and removes all that this run has uploaded."""
        try:
            if names_at(self._is_kept):
                self.fill_from(self.older, world)
            self._clear(f"{self._hidden}/{self.token}")
        except (Error, FileNotFoundError) as error:
            raise Error(
                f"{error}. If {self.url} holds {UNFINISHED}, it is not whole, and any older "
                f"result is in {self.older}"
            ) from None

    def settle(self, stays: bool, world: World) -> None:
        """Keeps the change, or undoes it. A fault in that must not hide how the job has ended."""
        try:
            self._finish() if stays else self._undo(world)
        except Error as error:
            warn(f"could not clear up: {error}")

    def _finish(self) -> None:
        """Removes the copies, also those of earlier runs."""
        self._clear(self._hidden)

    def _clear(self, folder: str) -> None:
        if names := names_at(folder):
            _remove([self._is_kept])  # first, so that nothing is put back from half a copy
            _remove(folder + name for name in names)
        for url in (self.url, folder):
            _abort_uploads(url)
        listings.forget()
