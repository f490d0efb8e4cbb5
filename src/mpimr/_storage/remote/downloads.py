"""Reads objects by ranges, with requests in flight ahead of the reader.

A reader says what it is about to read, with `expect`. Those bytes are cut into pieces, of which as
many are on their way as the memory allows. Anything else is fetched when it is read.
"""

import errno
import os
import stat
import threading
from bisect import bisect_right, insort
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from operator import attrgetter

from mpimr._base.errors import Error
from mpimr._base.units import KIB, MIB, clamp
from mpimr._storage.remote import calls, listings
from mpimr._storage.remote.requests import IN_FLIGHT, Limits, submit, wait
from mpimr._storage.seekable import FetchedStream
from mpimr._storage.stamps import Changed, Extent, Stamp

Object = tuple[str, Stamp]
BLOCK = 64 * KIB  # it takes about as long to fetch less
_START = attrgetter("start")


@dataclass(eq=False, slots=True)
class _Piece:
    of: Object
    start: int
    stop: int
    request: "Future[bytes] | None" = None

    def __len__(self) -> int:
        return self.stop - self.start

    def fetch(self) -> "Future[bytes]":
        if not self.request:
            self.request = submit(self.of[0], partial(calls.read, *self.of, self.start, self.stop))
        return self.request


class _Pool:
    """Pieces in the order of their coming, which may fill a `share` of the memory."""

    def __init__(self, share: float) -> None:
        self.pieces, self.size, self._share = dict[_Piece, None](), 0, share

    @property
    def room(self) -> int:
        return int(Limits.memory * self._share)

    def add(self, piece: _Piece) -> None:
        self.pieces[piece], self.size = None, self.size + len(piece)

    def discard(self, piece: _Piece) -> None:
        if piece in self.pieces:
            self.size -= len(piece)
            del self.pieces[piece]


class _Cache:
    """The pieces that this rank knows of. Those of one object never overlap."""

    def __init__(self) -> None:
        self._lock = threading.RLock()  # a dealer may scan a file on another thread
        self._pieces: dict[Object, list[_Piece]] = {}
        self._queue: deque[_Piece] = deque()  # expected, and yet to be asked for
        # Requested pieces: for this task, for later tasks, and those that have been read.
        self._ahead, self._early, self._recent = _Pool(1 / 2), _Pool(1 / 2), _Pool(1 / 4)

    @property
    def _free(self) -> int:
        """This task and later ones share the memory that is not kept for read pieces."""
        return Limits.memory - self._recent.room - self._ahead.size - self._early.size

    def expect(self, extents: list[tuple[Object, int, int]], in_step: bool) -> None:
        with self._lock:
            for piece in (piece for piece in self._queue if not piece.request):
                self.drop(piece)
            size = _piece_size()
            if in_step := in_step and sum(b - a for _, a, b in extents) > self._recent.room:
                size = clamp(self._recent.room // (2 * len(extents)), size // 16, size)
            runs = [self._cover(*it, size) for it in (extents if in_step else _merged(extents))]
            # Ranges that are read side by side each advance at their own pace.
            order = {piece: at / len(run) * in_step for run in runs for at, piece in enumerate(run)}
            for piece in [piece for piece in self._ahead.pieces if piece not in order]:
                self._move(piece, self._recent)
            for piece in [piece for piece in self._early.pieces if piece in order]:
                self._move(piece, self._ahead)
            self._queue = deque(sorted(order, key=order.__getitem__))
            self._pump()

    def prefetch(self, extents: list[tuple[Object, int, int]]) -> None:
        with self._lock:
            # Half is left for the task before it, and nothing that waits is pushed out.
            left = min(self._early.room // 2, self._early.room - self._early.size, self._free)
            for of, start, stop in _merged(extents):
                stop = min(stop, start + left)
                left -= stop - start
                for piece in self._cover(of, start, stop, _piece_size()):
                    if not piece.request:
                        self._move(piece, self._early)

    def take(self, of: Object, offset: int, guess: Callable[[], int]) -> _Piece:
        """The piece that holds a byte. If there is none, the bytes up to `guess()` are fetched."""
        with self._lock:
            if not self._find(of, offset):
                start, stop = offset - offset % min(BLOCK, _piece_size()), min(guess(), of[1].size)
                if stop - offset > _piece_size():
                    self.expect([(of, offset, stop)], False)
                else:
                    for piece in self._cover(of, start, stop, stop - start):
                        self._move(piece, self._recent)
            self._move(piece := self._cover(of, offset, offset + 1, 1)[0], self._recent)
            self._pump()
            return piece

    def _find(self, of: Object, offset: int) -> _Piece | None:
        pieces = self._pieces.get(of, [])
        at = bisect_right(pieces, offset, key=_START)
        return pieces[at - 1] if at and offset < pieces[at - 1].stop else None

    def _cover(self, of: Object, start: int, stop: int, size: int) -> list[_Piece]:
        """The pieces that hold these bytes, with new ones in any gaps."""
        covering = []
        while start < stop:
            if not (piece := self._find(of, start)):
                pieces = self._pieces.setdefault(of, [])
                after = pieces[(at := bisect_right(pieces, start, key=_START)) : at + 1]
                piece = _Piece(of, start, min(start + size, stop, *map(_START, after)))
                insort(pieces, piece, key=_START)
            covering.append(piece)
            start = piece.stop
        return covering

    def _pump(self) -> None:
        ahead = self._ahead
        while self._queue and len(ahead.pieces) < IN_FLIGHT:
            if ahead.size >= ahead.room or self._free <= 0:
                return
            piece = self._queue.popleft()
            if self._find(piece.of, piece.start) is piece and not piece.request:
                self._move(piece, ahead)

    def _move(self, piece: _Piece, pool: _Pool) -> None:
        piece.fetch()
        if piece in self._early.pieces:  # its turn has come, so those before it were passed over
            while (first := next(iter(self._early.pieces))) is not piece:
                self._move(first, self._recent)
        for each in (self._ahead, self._early, self._recent):
            each.discard(piece)
        while pool is not self._ahead and pool.pieces and pool.size + len(piece) > pool.room:
            self.drop(oldest := next(iter(pool.pieces)))
            pool.discard(oldest)
        pool.add(piece)

    def drop(self, piece: _Piece) -> None:
        with self._lock:
            if self._find(piece.of, piece.start) is piece:
                pieces = self._pieces[piece.of]
                del pieces[bisect_right(pieces, piece.start, key=_START) - 1]
                if not pieces:
                    del self._pieces[piece.of]

    def clear(self) -> None:
        with self._lock:
            for pool in (self._ahead, self._early, self._recent):
                for piece in [*pool.pieces]:
                    piece.fetch().cancel()
                    pool.discard(piece)
            self._pieces.clear()
            self._queue.clear()


_cache = _Cache()
clear = _cache.clear


def _piece_size() -> int:
    return min(Limits.memory // 16, 4 * MIB)


def _merged(extents: list[tuple[Object, int, int]]) -> Iterator[tuple[Object, int, int]]:
    """Joins each to the one before it, if the gap costs less than another request."""
    for of, start, stop in extents[:1]:
        for other, begin, end in extents[1:]:
            if other != of or not start <= begin <= stop + BLOCK:
                yield of, start, stop
                of, start, stop = other, begin, end
            stop = max(stop, end)
        yield of, start, stop


def _resolved(extents: Iterable[Extent]) -> list[tuple[Object, int, int]]:
    """Without what lies outside its object. A start below 0 counts from the end."""
    extents = [*extents]
    listings.look_up(names := dict.fromkeys(url for url, _, _ in extents))
    found = {url: (url, it) for url in names if (it := listings.stamp(url))}
    return [
        (of, *slice(start, stop).indices(max(of[1].size, 0))[:2])
        for url, start, stop in extents
        if (of := found.get(url))
    ]


def expect(extents: Iterable[Extent], in_step: bool = False) -> None:
    """These are read next: one after another, or side by side. Earlier ones are given up."""
    _cache.expect(_resolved(extents), in_step)


def prefetch(extents: Iterable[Extent]) -> None:
    """A later task reads these, so their first bytes are fetched now."""
    _cache.prefetch(_resolved(extents))


class ObjectFile(FetchedStream):
    def __init__(self, url: str) -> None:
        if not (found := listings.stamp(url)):
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), url)
        if found.kind == stat.S_IFDIR:
            raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), url)
        if found.size < 0:
            raise Error(f"cannot read {url}: its server does not tell its size; download it first")
        super().__init__(url, found.size)
        self._object = url, found
        self._guessed = range(0)  # the last bytes that were fetched without having been expected

    def _guess(self, wanted: int) -> int:
        """A reader that has gone on to the end of the last guess will go on for longer."""
        at, last = self._position, self._guessed
        size = 4 * len(last) if at == last.stop else 0
        self._guessed = range(at, at + max(size, wanted, min(BLOCK, _piece_size())))
        return self._guessed.stop

    def _bytes_here(self, wanted: int) -> memoryview:
        piece = _cache.take(self._object, self._position, partial(self._guess, wanted))
        try:
            data = wait(piece.fetch())
        except FileNotFoundError:
            raise Changed.of(self.name, exists=False) from None
        except Error:
            _cache.drop(piece)  # so that a later reader asks again
            raise
        if len(data) != len(piece):
            raise Changed.of(self.name, exists=True)
        return memoryview(data)[self._position - piece.start :]
