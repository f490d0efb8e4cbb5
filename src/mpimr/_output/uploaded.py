"""Results in an object store. Each is made on local disks, and uploaded once it is complete."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any

from mpimr._base.errors import Error, Suspended, UsageError
from mpimr._base.permissions import PRIVATE_FOLDER, create_private
from mpimr._base.types import Array
from mpimr._comm import leftovers, parent
from mpimr._comm.world import LocalFile, SharedFile, World
from mpimr._engine.splits import gaps
from mpimr._output.file import Output
from mpimr._output.folder import Folder
from mpimr._output.parts import PartFolder
from mpimr._storage.access import read_range
from mpimr._storage.remote import requests
from mpimr._storage.remote.listings import UNFINISHED
from mpimr._storage.remote.uploads import PART, Replacement, names_at, turn_of, upload

Ranges = list[tuple[int, int]]
Holding = dict[str, tuple[int, Ranges]]  # the size of each file of a rank's, and what it wrote
Fetch = tuple[int, str, int, int]  # a rank, a file of its own, and a range of that

_begun: set[str] = set()  # the tokens of the changes that have reached a store. On rank 0


@contextmanager
def undoing(changes: Sequence[Replacement], world: World) -> Iterator[None]:
    """If the block fails, the store is left as it was. Collective.

    Rank 0 undoes only after all ranks have stopped, or an upload could land behind it. If the
    ranks are killed, their parent does.
    """
    try:
        with world.together():
            yield
    except Error as error:
        with world.together():
            requests.drain()
            world.barrier()
            world.once(partial(_settle, changes, world, isinstance(error, Suspended)))
        raise
    world.once(partial(_settle, changes, world, True))


def _settle(changes: Sequence[Replacement], world: World, stays: bool) -> None:
    for change in (change for change in changes if change.token in _begun):
        _begun.remove(change.token)
        change.settle(stays, world)
        parent.tell("settled", change.token)


@contextmanager
def uploading(
    outputs: Sequence[Output], provenance: dict[str, Any], world: World
) -> Iterator[None]:
    """Uploads what is for a store, and undoes that unless the block publishes it. Collective."""
    uploaded = [output for output in outputs if isinstance(output, UploadedFile)]
    own = world.once(lambda: [os.urandom(6).hex() for _ in uploaded])
    changes = [
        Replacement(it.target.path, it.older or new) for it, new in zip(uploaded, own, strict=True)
    ]
    # A change that belongs to a chain is undone by that chain.
    with undoing([change for change in changes if change.token in own], world):
        for output, change in zip(uploaded, changes, strict=True):
            output.may_be_undone = bool(output.older) or output is not outputs[-1]
            output.upload(change, provenance)
        yield


class UploadedFile(Output):
    """Rank 0 uploads it. An object appears only when it is whole."""

    may_be_undone = False  # whether the job can still fail once this is published

    def upload(self, change: Replacement, provenance: dict[str, Any]) -> None:
        self._change = change

    def publish(self, provenance: dict[str, Any]) -> int:
        with self.writing():
            self._begin()
            self.write_provenance(self.partial, provenance)
            if self.may_be_undone:
                self._change.keep_older(self._context.world)
            upload([(self.partial, self.path)])
            return os.path.getsize(self.partial)

    def _begin(self) -> list[str]:
        """Returns the names of the older result's objects. On rank 0."""
        if (older := names_at(self.target.path)) and not self._context.engine.overwrite:
            raise UsageError(f"{self.path} appeared while the job ran; pass --overwrite")
        self._context.journal.release(self.partial, publishing=True)
        _begun.add(self._change.token)
        parent.tell("publishing", self.path)
        parent.tell("uploading", self._change.token, self._change.url)
        return older


class UploadedFolder(UploadedFile, Folder):
    """Each rank writes into a folder of its own. A file goes up from the rank with most of it."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.partial = os.path.join(self._context.scratch, f".mpimr-{os.urandom(6).hex()}.partial")
        self._wrote: defaultdict[str, Ranges] = defaultdict(list)  # by path
        leftovers.note(self.partial)

    def _check_replaceable(self) -> None:
        # What a killed job has left lacks the metadata by which a Zarr store is judged.
        older = names_at(self.target.path)
        if older and (isinstance(self, PartFolder) or f"/{UNFINISHED}" not in older):
            self._refuse_stranger(self.target.path)

    def check_room(self, size: int) -> None:
        super().check_room(size // len({*self._context.world.hosts}))

    def _open(self) -> None:
        os.makedirs(self.partial, PRIVATE_FOLDER, exist_ok=True)

    def _sees(self, path: str) -> bool:
        return True

    def _open_member(self, path: str) -> SharedFile:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        create_private(path)
        return _NotedFile(path, self._wrote[path])

    def add_file(self, name: str, data: Array) -> None:
        with self.open_path(os.path.join(self.partial, name)) as write:
            write(0, data)

    def upload(self, change: Replacement, provenance: dict[str, Any]) -> None:
        """Uploads all but the objects that tell a reader that the result is whole."""
        self._change, context, world = change, self._context, self._context.world
        self._place = world.once(self._choose_place)
        files = world.share_out((self.partial, self._holding()), _assign)
        self._last = [name for name in files if turn_of(name)]
        sizes: list[int] = []

        def finished() -> Iterator[tuple[str, str]]:
            for name in (name for name in files if not turn_of(name)):
                self._gather(path := self.partial + name, files[name])
                self.write_provenance(path, provenance)
                sizes.append(os.path.getsize(path))
                yield path, self._place + name
                os.unlink(path)

        with self.writing(), requests.limited(context.budget.total, world.poll):
            upload(finished())
        self._size = context.total(sum(sizes))

    def _choose_place(self) -> str:
        self._check_replaceable()
        self._add_last_files()
        if self._begin():
            return self._change.empty_staged()
        self._change.keep_older(self._context.world)
        self._change.mark()
        return self.target.path

    def _holding(self) -> Holding:
        """The size and the written ranges of each file here.

        A file that a library made counts as wholly written, unless rank 0 only laid it out.
        """
        holding = {}
        for path in map(str, filter(Path.is_file, Path(self.partial).rglob("*"))):
            size = os.path.getsize(path)
            wrote = self._wrote.get(path, [(0, size)] if self._context.world.rank else [])
            holding[path.removeprefix(self.partial)] = size, _joined(wrote)
        return holding

    def _gather(self, path: str, fetches: list[Fetch]) -> None:
        world = self._context.world
        with open(path, "r+b") as file:
            for rank, theirs, start, stop in fetches:
                file.seek(start)
                for at in range(start, stop, PART):
                    read: Callable[[], bytes] = partial(
                        read_range, theirs, at, min(PART, stop - at)
                    )
                    file.write(world.ask(read, rank)())

    def publish(self, provenance: dict[str, Any]) -> int:
        change, world = self._change, self._context.world
        with self.writing():
            for _, names in groupby(sorted(self._last, key=turn_of), turn_of):
                upload((self.partial + name, self._place + name) for name in names)
            if self._place == change.staged:
                change.keep_older(world)
                change.fill_from(change.staged, world)
            else:
                change.unmark()
        return self._size


class UploadedParts(UploadedFolder, PartFolder):
    pass


class _NotedFile(LocalFile):
    """It notes the ranges that are written. It need not outlast a crash, so it is never synced."""

    def __init__(self, path: str, wrote: Ranges) -> None:
        super().__init__(path)
        self._wrote = wrote

    def write(self, offset: int, data: memoryview) -> None:
        super().write(offset, data)
        self._wrote.append((offset, offset + len(data)))

    def sync(self) -> None:
        pass


def _joined(ranges: Ranges) -> Ranges:
    joined: Ranges = []
    for start, stop in sorted(ranges):
        if joined and start <= joined[-1][1]:
            start, stop = joined[-1][0], max(stop, joined.pop()[1])
        joined.append((start, stop))
    return joined


def _assign(ranks: list[tuple[str, Holding]]) -> list[dict[str, list[Fetch]]]:
    """The files that each rank uploads, with the bytes of each that it must fetch first."""
    holders: defaultdict[str, dict[int, Ranges]] = defaultdict(dict)
    for rank, (_, holding) in enumerate(ranks):
        for name, (_, wrote) in holding.items():
            holders[name][rank] = wrote
    shares: list[dict[str, list[Fetch]]] = [{} for _ in ranks]
    for name, held in sorted(holders.items()):
        owner = max(held, key=lambda rank: sum(stop - start for start, stop in held[rank]))
        with suppress(KeyError):  # whatever no other rank wrote is as rank 0 has laid it out
            others = _joined([each for rank in held if rank for each in held[rank]])
            held[0] = [*gaps(others, 0, ranks[0][1][name][0])]
        shares[owner][name] = [
            (rank, ranks[rank][0] + name, *each)
            for rank in held.keys() - {owner}
            for each in held[rank]
        ]
    return shares
