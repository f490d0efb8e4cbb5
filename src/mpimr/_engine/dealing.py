"""How ranks get their splits: each asks a dealer, and asks one ahead so that it seldom waits.

Rank 0 deals the stage's splits. A rank that is dealt a `Stream` reads it and deals its pieces, to
itself and to the ranks that rank 0 refers to it once it has nothing left.

With many ranks on several hosts, each asks the first rank of its host in place of rank 0. That one
gets a large split from rank 0 and deals out its shares, so rank 0 has far fewer requests.
"""

import time
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

from mpimr._engine.context import Context
from mpimr._engine.split_queue import Address, Grant, Pace, SplitQueue
from mpimr._engine.splits import Split, Stream

FIRST: Address = 0, 0
HOST = -1  # the number of a host's dealer


class Overtaken(BaseException):
    """Another rank has finished the split that this one is mapping. A user's code lets it pass."""


class _Request(NamedTuple):
    dealer: int
    pace: Pace
    finished: int | None = None  # the number of a split that may have other copies


class _Reply(NamedTuple):
    grant: Grant
    counts: bool = False  # whether the finished split was the first copy


class _Drop(NamedTuple):
    dealer: int
    number: int


class _HostRequest(NamedTuple):
    waiting: list[tuple[int, Pace]]  # ranks


class _HostReply(NamedTuple):
    grants: list[Grant]  # for the first of them. The last may have shares for the others too


class Dealing:
    """Yields this rank's splits. With `repeats`, call `claim` after each."""

    def __init__(self, topic: str, context: Context, repeats: bool) -> None:
        self._topic, self._context, self._world = topic, context, context.world
        self._repeats = repeats
        self._dealers: dict[int, SplitQueue] = {}
        self._waiting: defaultdict[int, list[tuple[int, _Request]]] = defaultdict(list)
        self._replies: deque[_Reply] = deque()
        self._unclaimed: tuple[Address, int] | None = None
        self._is_racing = False
        self._before = context.trace.pace
        hosts, self._by_host = self._world.hosts, context.ranks_per_dealer > 1
        self._first = (hosts.index(hosts[self._world.rank]), HOST) if self._by_host else FIRST
        # As a host's dealer: its shares, the ranks that wait, and whether it has asked rank 0.
        self._shares = self._make_dealer(())
        self._unserved: deque[tuple[int, Pace]] = deque()
        self._has_asked = False

    @contextmanager
    def of(self, splits: Iterable[Split]) -> Iterator[None]:
        """Only rank 0's splits count. Collective."""
        if self._world.rank == 0:  # before it listens, so that no request finds it unready
            self._open_first(splits)
        with self._world.listening(self._topic, self._receive):
            yield
            self._world.barrier()  # no rank will ask this one again

    def __iter__(self) -> Iterator[Split]:
        if self._world.rank not in self._context.mappers:
            return iter(())
        return self._visit(self._first) if self._by_host else self._take(FIRST)

    def stop_racing(self) -> None:
        """From now on, the last split cannot raise `Overtaken`."""
        with self._world.exclusive():
            self._is_racing, self._world.alarm = False, None

    def claim(self) -> bool:
        """Says that the last split is done. Returns whether this copy of it counts."""
        assert self._unclaimed
        self.stop_racing()
        (dealer, number), self._unclaimed = self._unclaimed, None
        self._ask(dealer, number)
        self._world.wait_for(lambda: bool(self._replies))
        return self._replies[0].counts

    # Taking

    def _take(self, dealer: Address) -> Iterator[Split]:
        """The first request has been made."""
        while True:
            self._world.wait_for(lambda: bool(self._replies))
            split, number, later, streams = self._replies.popleft().grant
            if isinstance(split, Stream):
                self._open_stream(split, number)
                yield from self._visit((self._world.rank, number))
                self._ask(dealer)
            elif split and self._repeats:
                self._unclaimed, self._is_racing = (dealer, number), True
                yield split
                if self._unclaimed:  # the job is stopping, and has skipped it
                    self.claim()
            elif split:
                self._ask(dealer)
                yield split
            elif later:
                self._pause(max(0.05, self._world.size / 2000))
                self._ask(dealer)
            else:
                for stream in streams:
                    yield from self._visit(stream)
                return

    def _visit(self, dealer: Address) -> Iterator[Split]:
        self._ask(dealer)
        return self._take(dealer)

    def _ask(self, dealer: Address, finished: int | None = None) -> None:
        size, seconds = self._context.trace.pace
        pace = Pace(size - self._before[0], seconds - self._before[1])
        self._world.post(dealer[0], self._topic, _Request(dealer[1], pace, finished))

    def _pause(self, seconds: float) -> None:
        end = time.monotonic() + seconds
        self._world.wait_for(lambda: time.monotonic() > end)

    # Dealing

    def _open_first(self, splits: Iterable[Split]) -> None:
        """Every rank gets one split unasked. Rank 0 leaves a stream to the others."""
        dealer, takers = self._make_dealer(splits), [*self._context.mappers]
        if isinstance(dealer.peek(), Stream):
            takers.append(takers.pop(0))
        self._dealers[0] = dealer
        for rank in () if self._by_host else takers:
            self._serve(rank, _Request(0, Pace()))

    def _open_stream(self, stream: Stream, number: int) -> None:
        found = stream.scan(self._context)
        pieces = (replace(piece, input=stream.input + piece.input) for piece in found)
        dealer = self._make_dealer(self._context.journal.unmapped(pieces))
        with self._world.exclusive():
            self._dealers[number] = dealer
            for rank, request in self._waiting.pop(number, ()):
                self._serve(rank, request)

    def _make_dealer(self, splits: Iterable[Split]) -> SplitQueue:
        trims = len(self._context.mappers) > 1 and not self._context.engine.split_size
        return SplitQueue(splits, trims, self._repeats)

    def _receive(self, sender: int, message: Any) -> None:
        if isinstance(message, _Reply):
            self._replies.append(message)
        elif isinstance(message, _Drop):
            if self._is_racing and self._unclaimed == ((sender, message.dealer), message.number):
                self._world.alarm = self._world.alarm or Overtaken()
        elif isinstance(message, _HostRequest):
            self._serve_host(sender, message)
        elif isinstance(message, _HostReply):
            self._pass_on(message.grants)
        elif message.dealer == HOST:
            self._unserved.append((sender, message.pace))
            self._deal_shares()
        elif message.dealer in self._dealers:
            began = time.monotonic()
            self._serve(sender, message)
            self._context.trace.excuse(time.monotonic() - began)
        else:  # this rank has yet to reach its stream
            self._waiting[message.dealer].append((sender, message))

    def _serve(self, rank: int, request: _Request) -> None:
        dealer, copies = self._dealers[request.dealer], []
        if request.finished is not None:
            copies = dealer.close(request.finished)
            for other in {*copies} - {rank}:
                self._world.post(other, self._topic, _Drop(request.dealer, request.finished))
        self._world.post(rank, self._topic, _Reply(dealer.grant(rank, request.pace), bool(copies)))

    # Dealing through hosts

    def _serve_host(self, dealer: int, request: _HostRequest) -> None:
        grants = []
        for rank, pace in request.waiting:
            grants.append(grant := self._dealers[0].grant(rank, pace))
            if grant.split and grant.split.shares > 1:
                break
        self._world.post(dealer, self._topic, _HostReply(grants))

    def _pass_on(self, grants: list[Grant]) -> None:
        for grant in grants:
            if grant.split and grant.split.shares > 1:
                self._shares.refill(grant.split.divide_evenly())
            else:
                self._world.post(self._unserved.popleft()[0], self._topic, _Reply(grant))
        self._has_asked = False
        self._deal_shares()

    def _deal_shares(self) -> None:
        while self._unserved and self._shares.peek():
            rank, pace = self._unserved.popleft()
            self._world.post(rank, self._topic, _Reply(self._shares.grant(rank, pace)))
        if self._unserved and not self._has_asked:
            self._has_asked = True
            self._world.post(0, self._topic, _HostRequest([*self._unserved]))
