"""The MPI calls of a job.

MPI's own waits spin, which starves the ranks at work when cores are shared. So no call here
blocks: each starts a request, which the caller's `wait` function polls between sleeps.
"""

import ctypes
import os
import pickle
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Literal, Protocol

import numpy as np

from mpimr._base.types import Array
from mpimr._base.units import GIB
from mpimr._comm.mpi_library import MPI, own_communicator
from mpimr._comm.world import MessageBuffer

TESTS_PER_POLL = 50  # MPI moves data only while it is being called
LARGE_MESSAGE = 1 << 12  # bytes; a longer message may need many calls at both ends

_BEAT, _LAST = 2, 3  # tags. Messages have 0 and 1
_OPERATIONS = {"sum": MPI.SUM, "max": MPI.MAX, "min": MPI.MIN, "or": MPI.BOR}


class Wait(Protocol):
    def __call__(self, done: Callable[[], bool], *, transferring: bool = False) -> None:
        """Returns once `done()`. While `transferring`, it polls fast and counts no idle time."""


def _test(request: MPI.Request) -> bool:
    return any(request.Test() for _ in range(TESTS_PER_POLL))


class Transport:
    """Messages and collectives on a communicator of our own."""

    def __init__(self, wait: Wait) -> None:
        self._comm = own_communicator()
        self.rank, self.size = MPI.COMM_WORLD.rank, MPI.COMM_WORLD.size
        self._wait = wait
        self._epoch = 0  # the tag, so that a rank still in `flush` receives no later message
        self._sends: list[tuple[MPI.Request, bool]] = []
        self._receives: list[tuple[MPI.Request, int, bytearray]] = []
        self._comm.Set_errhandler(MPI.ERRORS_ARE_FATAL)  # a peer is dead: only a restart helps

    @property
    def is_open(self) -> bool:
        return not MPI.Is_finalized()

    @property
    def allows_threads(self) -> bool:
        return MPI.Query_thread() == MPI.THREAD_MULTIPLE

    def send(self, message: Any, rank: int) -> None:
        # Synchronous, so that `flush` can tell when none is left in flight.
        data = pickle.dumps(message, 5)
        self._sends.append((self._comm.Issend(data, rank, self._epoch), len(data) > LARGE_MESSAGE))

    def receive(self) -> list[tuple[int, Any]]:
        """Returns (sender, message) for each complete message, keeping each sender's order."""
        status = MPI.Status()
        while match := self._comm.Improbe(tag=self._epoch, status=status):
            data = bytearray(status.Get_count())
            self._receives.append((match.Irecv(data), status.source, data))
        self._sends = [
            (request, large)
            for request, large in self._sends
            if not (_test(request) if large else request.Test())
        ]
        complete, pending, blocked = [], [], set()
        for request, source, data in self._receives:
            if source not in blocked and _test(request):
                complete.append((source, pickle.loads(data)))
            else:
                blocked.add(source)
                pending.append((request, source, data))
        self._receives = pending
        return complete

    def flush(self) -> None:
        """Waits until every rank has received all that was sent to it. Collective."""
        self._wait(lambda: not self._sends)
        self._complete(self._comm.Ibarrier())
        self._wait(lambda: not self._receives)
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
        joined = memoryview(bytearray(int(sizes.sum())))
        self._complete(self._comm.Igatherv(data, (joined, sizes.tolist())))
        ends = sizes.cumsum() if self.rank == 0 else ()
        return [joined[end - size : end] for size, end in zip(sizes, ends, strict=False)]

    def scatter(self, parts: list[bytes]) -> bytearray:
        sizes, size = np.array([*map(len, parts)], np.int64), np.zeros(1, np.int64)
        self._complete(self._comm.Iscatter(sizes if parts else None, size))
        joined, mine = b"".join(parts), bytearray(int(size[0]))
        self._complete(self._comm.Iscatterv((joined, sizes.tolist()) if parts else None, mine))
        return mine

    def allreduce(self, values: Array, how: Literal["sum", "max", "min", "or"]) -> Array:
        result = np.empty_like(values)
        self._complete(self._comm.Iallreduce(values, result, _OPERATIONS[how]))
        return result

    def alltoallv(self, send: MessageBuffer, receive: MessageBuffer) -> None:
        buffers: list[Any] = [
            (buffer.data, (buffer.sizes.tolist(), buffer.starts.tolist()), MPI.BYTE)
            for buffer in (send, receive)
        ]
        self._complete(self._comm.Ialltoallv(*buffers), transferring=True)

    def open_ring(self) -> tuple[int, int, int, int]:
        """Starts a beat to the next rank, and a receive from the one before, for `Pulse.link`."""
        self._next, self._previous = (self.rank + 1) % self.size, (self.rank - 1) % self.size
        self._beats = [
            self._comm.Send_init(b"", self._next, _BEAT),
            self._comm.Recv_init(bytearray(), self._previous, _BEAT),
        ]
        MPI.Prequest.Startall(self._beats)
        library = ctypes.CDLL(MPI.__file__)  # which finds the functions in the MPI that it uses
        start, test = (
            ctypes.cast(function, ctypes.c_void_p).value or 0
            for function in (library.MPI_Start, library.MPI_Test)
        )
        return start, test, MPI._addressof(self._beats[0]), MPI._addressof(self._beats[1])

    def close_ring(self) -> None:
        """Leaves no beat in flight, of which MPI_Finalize would complain. Collective."""
        send, receive = self._beats
        self._comm.Sendrecv(b"", self._next, _LAST, bytearray(), self._previous, _LAST)
        while _test(receive):
            receive.Start()
        receive.Cancel()
        MPI.Request.Waitall([send, receive])
        for request in self._beats:
            request.Free()

    def before_finalize(self, call: Callable[[], None]) -> None:
        """For a script that calls MPI_Finalize itself, which first deletes such attributes."""
        MPI.COMM_SELF.Set_attr(MPI.Comm.Create_keyval(delete_fn=lambda *_: call()), None)

    def abort(self, status: int) -> None:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # MPI's own message would add nothing
        MPI.COMM_WORLD.Abort(status)

    def _complete(self, request: MPI.Request, transferring: bool = False) -> None:
        self._wait(lambda: _test(request), transferring=transferring)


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
