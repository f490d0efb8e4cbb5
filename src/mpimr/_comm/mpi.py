"""Every MPI call. No other module imports mpi4py, and only a Transport starts MPI.

MPI's own waits spin, which starves the ranks at work when cores are shared. So no call here
blocks: each starts a request, and hands a test of it to the caller's way of waiting.
"""

import os
import pickle
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Literal, Protocol

import mpi4py
import numpy as np

from mpimr._base.types import Array
from mpimr._base.units import GIB
from mpimr._comm.world import MessageBuffer

mpi4py.rc(initialize=False, finalize=True)  # so that the library can be questioned first
with warnings.catch_warnings(action="ignore"):  # of a foreign launcher, which `join` explains
    from mpi4py import MPI

BURST = 50  # tests between sleeps: MPI moves data only while it is being called
BULKY = 1 << 12  # bytes; a longer message may need many calls at both ends

_OPERATIONS = {"sum": MPI.SUM, "max": MPI.MAX, "min": MPI.MIN}


class Wait(Protocol):
    def __call__(self, done: Callable[[], bool], *, moving: bool = False) -> None:
        """Returns when `done()`. If `moving`, every rank has arrived and data is on its way."""


def _test(request: MPI.Request) -> bool:
    return any(request.Test() for _ in range(BURST))


class Transport:
    """Messages and collectives on a communicator of our own."""

    def __init__(self, wait: Wait) -> None:
        if not MPI.Is_initialized():
            MPI.Init_thread()
        self.rank, self.size = MPI.COMM_WORLD.rank, MPI.COMM_WORLD.size
        self._wait = wait
        self._epoch = 0  # the tag, so that a rank still in `flush` hears nothing that came after
        self._sends: list[tuple[MPI.Request, bool]] = []
        self._arrivals: list[tuple[MPI.Request, int, bytearray]] = []
        self._comm = MPI.COMM_WORLD.Dup()  # all ranks have just left MPI_Init
        self._comm.Set_errhandler(MPI.ERRORS_ARE_FATAL)  # a peer is dead: only a restart helps

    @property
    def is_open(self) -> bool:
        return not MPI.Is_finalized()

    def send(self, message: Any, rank: int) -> None:
        # Synchronous, so that `flush` can tell when none is left in flight.
        data = pickle.dumps(message, 5)
        self._sends.append((self._comm.Issend(data, rank, self._epoch), len(data) > BULKY))

    def receive(self) -> list[tuple[int, Any]]:
        """The messages that have come, with their senders, in the order that each sent them."""
        status = MPI.Status()
        while match := self._comm.Improbe(tag=self._epoch, status=status):
            data = bytearray(status.Get_count())
            self._arrivals.append((match.Irecv(data), status.source, data))
        self._sends = [
            (request, bulky)
            for request, bulky in self._sends
            if not (_test(request) if bulky else request.Test())
        ]
        whole, partial, behind = [], [], set()
        for request, source, data in self._arrivals:
            if source not in behind and _test(request):
                whole.append((source, pickle.loads(data)))
            else:
                behind.add(source)
                partial.append((request, source, data))
        self._arrivals = partial
        return whole

    def flush(self) -> None:
        """Waits until every rank has received all that was sent to it. Collective."""
        self._wait(lambda: not self._sends)
        self._complete(self._comm.Ibarrier())
        self._wait(lambda: not self._arrivals)
        self._epoch ^= 1

    def broadcast(self, data: bytes, root: int) -> memoryview:
        size = np.array([len(data)], np.int64)
        self._complete(self._comm.Ibcast(size, root))
        view = memoryview(data if self.rank == root else bytearray(int(size[0])))
        for start in range(0, len(view), GIB):
            self._complete(self._comm.Ibcast(view[start : start + GIB], root))
        return view

    def gather(self, data: bytes) -> list[memoryview]:
        sizes = np.zeros(self.size, np.int64)
        self._complete(self._comm.Igather(np.array([len(data)], np.int64), sizes))
        whole = memoryview(bytearray(int(sizes.sum())))
        self._complete(self._comm.Igatherv(data, (whole, sizes.tolist())))
        ends = sizes.cumsum() if self.rank == 0 else ()
        return [whole[end - size : end] for size, end in zip(sizes, ends, strict=False)]

    def allreduce(self, values: Array, how: Literal["sum", "max", "min"]) -> Array:
        result = np.empty_like(values)
        self._complete(self._comm.Iallreduce(values, result, _OPERATIONS[how]))
        return result

    def alltoallv(self, send: MessageBuffer, receive: MessageBuffer) -> None:
        sides: list[Any] = [
            (side.data, (side.sizes.tolist(), side.starts.tolist()), MPI.BYTE)
            for side in (send, receive)
        ]
        self._complete(self._comm.Ialltoallv(*sides), moving=True)

    def abort(self, status: int) -> None:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # MPI's own message would add nothing
        MPI.COMM_WORLD.Abort(status)
        os._exit(status)  # MPICH may return before its launcher has acted

    def _complete(self, request: MPI.Request, moving: bool = False) -> None:
        self._wait(lambda: _test(request), moving=moving)


def describe_library() -> str:
    name, version = MPI.get_vendor()
    return f"{name} {'.'.join(map(str, version))}"


def lacks_pmix() -> bool:
    """Whether this is an MPICH whose build options show that it cannot start under PMIx."""
    about = MPI.Get_library_version().lower()
    return "mpich configure" in about and "pmix" not in about


class NetworkFile:
    """Writes through MPI-IO, which knows how NFS and Lustre must be treated."""

    def __init__(self, path: str) -> None:
        with _as_os_error():
            self._file = MPI.File.Open(MPI.COMM_SELF, path, MPI.MODE_WRONLY)

    def write(self, offset: int, data: memoryview) -> None:
        status = MPI.Status()
        with _as_os_error():
            while data:
                self._file.Write_at(offset, data[:GIB], status)
                if not (written := status.Get_count(MPI.BYTE)):
                    raise OSError("nothing more could be written; is the disk full?")
                data, offset = data[written:], offset + written

    def sync(self) -> None:
        with _as_os_error():
            self._file.Sync()

    def close(self) -> None:
        with _as_os_error():
            self._file.Close()


@contextmanager
def _as_os_error() -> Iterator[None]:
    try:
        yield
    except MPI.Exception as error:
        raise OSError(MPI.Get_error_string(error.Get_error_class())) from error
