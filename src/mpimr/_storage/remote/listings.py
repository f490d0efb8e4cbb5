"""What a store holds. Its answers are kept, so that all ranks read one version of each object."""

import re
import stat
from collections.abc import Iterable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import partial
from glob import has_magic
from typing import Any

from mpimr._base import urls
from mpimr._base.errors import Error
from mpimr._comm.world import World
from mpimr._storage.remote.calls import describe_on_web, stamp_from
from mpimr._storage.remote.requests import Refused, in_flight, submit, wait
from mpimr._storage.stamps import Stamp
from mpimr._storage.zarr_names import ZARR_METADATA

Listing = list[tuple[str, dict[str, Any]]]  # each object's path from a folder, and its facts

FOLDER = Stamp(stat.S_IFDIR, 0, 0)
UNFINISHED = "_UNFINISHED"  # an object in a folder, while a job is changing what that holds

_stamps: dict[str, Stamp | None] = {}
_entries: dict[str, list[str]] = {}  # of each folder of which all are known
_listed: dict[str, bool] = {}  # the folders that were asked for, and whether at every depth
refusals: set[str] = set()  # the optional objects of which a server would not say if they exist


def forget() -> None:
    for known in (_stamps, _entries, _listed, refusals):
        known.clear()


def renew(names: Sequence[str]) -> None:
    """Asks for the present stamps of these, by the listings that gave the older ones."""
    listed = dict(_listed)
    forget()
    for deep in (True, False):
        list_folders([folder for folder in listed if listed[folder] == deep], deep)
    look_up(names)


def share(world: World) -> None:
    """Gives every rank what rank 0 knows. Collective."""
    stamps, entries, refused, secrets = world.broadcast((_stamps, _entries, refusals, urls.secrets))
    if world.rank:
        forget()
        _stamps.update(stamps)
        _entries.update(entries)
        refusals.update(refused)
        urls.secrets[:] = secrets


def parent_of(url: str) -> str:
    """Empty for a bucket."""
    return url.rpartition("/")[0] if url.count("/") > 2 else ""


def stamp(url: str) -> Stamp | None:
    look_up([url])
    return _stamps.get(url)


def look_up(names: Iterable[str], optional: bool = False) -> None:
    """Learns their stamps all at once. For an `optional` one, a refusal is no error."""

    def outcome(request: "Future[Stamp]") -> Stamp | Refused | None:
        try:
            return wait(request)
        except FileNotFoundError:
            return None
        except Refused as refusal:
            if not optional:
                raise
            return refusal

    unknown = [*filter(_is_unknown, dict.fromkeys(names))]
    for store in (url for url in unknown if urls.is_web(url) and url.endswith(".zarr")):
        _find_web_store(store)
    if unknown := [*filter(_is_unknown, unknown)]:
        found = in_flight(((submit(url, partial(_describe, url)), 0) for url in unknown), outcome)
        answers = dict(zip(unknown, found, strict=True))
        refused = [url for url, answer in answers.items() if isinstance(answer, Refused)]
        _stamps.update(answers | dict.fromkeys(refused))
        refusals.update(refused)
        # A store also refuses what is missing, to a user who may not list. A listing can tell.
        for folder in filter(None, {*map(parent_of, refused)}):
            with suppress(Refused):
                list_folders([folder], deep=False)


def _is_unknown(url: str) -> bool:
    """Whether the store must be asked: no stamp is kept, and no folder above has told."""
    if url in _stamps or urls.is_web(url):
        return url not in _stamps
    while (url := parent_of(url)) and url not in _entries:
        if url in _stamps:
            return _stamps[url] is not None
    return not url


def _find_web_store(url: str) -> None:
    """A web server lists no folder, so a Zarr store is known by its metadata."""
    look_up(names := [f"{url}/{name}" for name in ZARR_METADATA], optional=True)
    if found := [*filter(_stamps.get, names)]:
        _stamps[url], _entries[url] = FOLDER, found


async def _describe(url: str, system: Any, target: str) -> Stamp:
    if urls.is_web(url):
        return await describe_on_web(url, system, target)
    found = _stamp(url, await system._info(target))
    # Some programs mark a folder with an empty object of its name.
    is_marker = found != FOLDER and not found.size and await _list(False, system, target)
    return FOLDER if is_marker else found


def _stamp(url: str, facts: dict[str, Any]) -> Stamp:
    return FOLDER if facts["type"] == "directory" else stamp_from(url, facts["size"], facts)


def entries(folder: str) -> list[str]:
    """The URLs in a folder. All that lies below it is learned too, in one listing."""
    list_folders([folder], deep=True)
    return _entries.get(folder, [])


def objects_in(folder: str) -> list[str]:
    """At any depth."""
    return [
        url
        for entry in entries(folder)
        for url in (objects_in(entry) if _stamps[entry] == FOLDER else [entry])
    ]


def list_folders(folders: Iterable[str], deep: bool) -> None:
    def outcome(request: "Future[Listing]") -> Listing:
        with suppress(FileNotFoundError):
            return wait(request)
        return []

    wanted = [url for url in folders if url not in _entries and not urls.is_web(url)]
    requests = ((submit(url, partial(_list, deep), "list"), 0) for url in wanted)
    for folder, found in zip(wanted, in_flight(requests, outcome), strict=True):
        _listed[folder], _entries[folder] = deep, []
        _note(folder, found)


async def _list(deep: bool, system: Any, target: str) -> Listing:
    found = await (system._find if deep else system._ls)(target, detail=True)
    start = system._strip_protocol(target).rstrip("/") + "/"
    return [
        (facts["name"].removeprefix(start), facts)
        for facts in (found.values() if deep else found)
        if facts["name"].startswith(start)
        if not facts["name"].endswith(("/", "_$folder$"))  # which only mark folders
    ]


def _note(folder: str, found: Listing) -> None:
    stamps: dict[str, Stamp] = {}

    def add(url: str, new: Stamp) -> None:
        if url in stamps and (new.size or stamps[url].size):
            raise Error(f"{url} is both an object and a folder; rename one of them")
        stamps[url] = FOLDER if url in stamps else new

    for name, facts in found:
        add(url := f"{folder}/{name}", _stamp(url, facts))
    children: dict[str, list[str]] = {folder: []}
    for url in [*stamps]:
        while (parent := parent_of(url)) not in children:
            add(parent, FOLDER)
            children[parent], url = [url], parent
        children[parent].append(url)
    _stamps.update(stamps | ({} if _stamps.get(folder) or not found else {folder: FOLDER}))
    _entries.update((parent, sorted({*names})) for parent, names in children.items())


def match(pattern: str) -> list[str]:
    """As `glob.glob`, which fsspec's own is not quite, with one listing for each wildcard."""
    scheme, _, bucket, *parts = pattern.split("/")
    found = [f"{scheme}//{bucket}"]
    for part in parts:
        if not has_magic(part):
            found = [f"{url}/{part}" for url in found]
            continue
        list_folders(found := [url for url in found if _may_be_folder(url)], part == "**")
        found = [url for folder in found for url in _matches(folder, part)]
    look_up(found)
    list_folders((url for url in found if _stamps.get(url) == FOLDER), deep=True)
    return [url for url in dict.fromkeys(found) if _stamps.get(url)]


def _may_be_folder(url: str) -> bool:
    return _is_unknown(url) or _stamps.get(url) == FOLDER


def _matches(folder: str, part: str) -> list[str]:
    names = {url: url[len(folder) + 1 :] for url in entries(folder) if _stamps[url]}
    shown = [url for url, name in names.items() if part[0] == "." or name[:1] != "."]
    if part != "**":
        return [url for url in shown if fnmatchcase(names[url], part)]
    return [folder, *(it for url in shown if _stamps[url] == FOLDER for it in _matches(url, part))]


def refuse_unfinished(names: Iterable[str]) -> None:
    """Refuses a Zarr store, a variable in one, or a part, if its result is unfinished."""
    results = (re.match(r".*?\.zarr(?=/|$)|.*(?=/part-[^/]*$)", url) for url in names)
    marks = {f"{it[0]}/{UNFINISHED}": it[0] for it in results if it and not urls.is_web(it[0])}
    look_up(marks, optional=True)
    for mark in filter(_stamps.get, marks):
        raise Error(
            f"{marks[mark]} holds {UNFINISHED}, so a job is writing it, or was killed while it "
            "did; wait for that job, or run it again"
        )
