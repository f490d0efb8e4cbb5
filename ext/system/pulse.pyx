"""Signs of life that do not need the GIL, which a user's code may hold for hours."""

from libc.stdint cimport uintptr_t
from libc.stdlib cimport atexit
from posix.unistd cimport getpid, write

cdef extern from "<poll.h>" nogil:
    enum: POLLIN, POLLOUT
    struct pollfd:
        int fd
        short events, revents
    int poll(pollfd* watched, int count, int milliseconds)

# As MPI_Start and MPI_Test. They take only pointers, so one build suits every MPI.
ctypedef int (*Start)(void* request) noexcept nogil
ctypedef int (*Test)(void* request, int* done, void* status) noexcept nogil

cdef enum:
    TICK = 200  # milliseconds
    TESTS = 20  # of a request in each tick, as MPI moves data only while it is being called


cdef bint is_ready(int descriptor, short event, int milliseconds) noexcept nogil:
    cdef pollfd watched = pollfd(descriptor, event, 0)
    return poll(&watched, 1, milliseconds) > 0


cdef class Pulse:
    """At each tick it writes `line` to a descriptor, sends a beat, and listens for one."""

    cdef public double limit  # the seconds that it may hear nothing; 0 for any number
    cdef int descriptor
    cdef bytes line
    cdef Start start
    cdef Test test
    cdef void* send
    cdef void* receive

    def __cinit__(self, int descriptor, bytes line):
        self.descriptor, self.line = descriptor, line

    def link(self, uintptr_t start, uintptr_t test, uintptr_t send, uintptr_t receive):
        """Takes the addresses of the two functions, and of two active, persistent requests."""
        self.start, self.test = <Start>start, <Test>test
        self.send, self.receive = <void*>send, <void*>receive

    def run(self, int stop):
        """Returns False once `stop` can be read, or True once the limit has passed."""
        cdef const char* line = self.line
        cdef size_t size = len(self.line)
        # Ticks are counted, and not the time, so that a job that is suspended whole can go on.
        cdef long missed = 0
        with nogil:
            while not 0 < 1000 * self.limit < missed * TICK:
                if size and is_ready(self.descriptor, POLLOUT, 0):
                    size *= write(self.descriptor, line, size) > 0
                if self.send:
                    self.restart(self.send)
                    missed = missed + 1 if self.limit else 0
                    while self.restart(self.receive):
                        missed = 0
                if is_ready(stop, POLLIN, TICK):
                    missed = -1
                    break
        return missed >= 0

    cdef bint restart(self, void* request) noexcept nogil:
        """Starts a request again if it is complete."""
        cdef int done = 0
        cdef long[16] status
        for _ in range(TESTS):
            self.test(request, &done, status)
            if done:
                self.start(request)
                break
        return done


cdef object last_words = None
cdef int guarded_process = 0


def on_exit(call):
    """Has C's `exit` make this call, as when Fortran says STOP. None turns that off."""
    global last_words, guarded_process
    last_words, guarded_process = call, getpid() if call else 0


cdef void at_exit() noexcept nogil:
    if guarded_process == getpid():
        with gil:
            last_words()


atexit(at_exit)
