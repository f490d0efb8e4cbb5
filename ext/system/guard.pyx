"""Keeps a process alive when a file fails under its mapping.

Touching a page that the file no longer has raises SIGBUS. The handler puts a page of newlines in its
place, at which every parser stops, and notes the fault for the reader to report.
"""

from libc.signal cimport SIGBUS, raise_
from libc.stdint cimport uint8_t
from libc.string cimport memset
from posix.mman cimport MAP_ANONYMOUS, MAP_FAILED, MAP_FIXED, MAP_PRIVATE, PROT_READ, PROT_WRITE, mmap
from posix.signal cimport SA_SIGINFO, sigaction, sigaction_t, siginfo_t
from posix.unistd cimport _SC_PAGESIZE, sysconf

cdef struct Range:
    const uint8_t* start
    const uint8_t* stop  # NULL while the range is free
    bint faulted

cdef enum:
    RANGES = 64

cdef Range[RANGES] ranges
cdef sigaction_t previous
cdef size_t page_size = sysconf(_SC_PAGESIZE)


cdef void on_bus_error(int number, siginfo_t* fault, void* context) noexcept nogil:
    cdef uint8_t* page = <uint8_t*>fault.si_addr - <size_t>fault.si_addr % page_size
    cdef int i, flags = MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS
    for i in range(RANGES):
        if ranges[i].start <= page < ranges[i].stop:
            if mmap(page, page_size, PROT_READ | PROT_WRITE, flags, -1, 0) != MAP_FAILED:
                memset(page, ord("\n"), page_size)
                ranges[i].faulted = True
                return
    sigaction(SIGBUS, &previous, NULL)  # a faulty access is repeated, and is then another's to handle
    if fault.si_code <= 0:  # a signal that was sent is not
        raise_(SIGBUS)


cdef void install() noexcept:
    """Each time, since a library may have put its own handler in place of this one."""
    global previous
    cdef sigaction_t ours, found
    memset(&ours, 0, sizeof(ours))
    ours.sa_sigaction, ours.sa_flags = on_bus_error, SA_SIGINFO
    sigaction(SIGBUS, &ours, &found)
    if found.sa_sigaction != ours.sa_sigaction:
        previous = found


cdef class Guard:
    """Guards a mapping for as long as it lives. Raises OSError if too many are guarded."""

    cdef Range* range

    def __cinit__(self, const uint8_t[::1] mapping):
        cdef int i
        for i in range(RANGES):
            if not ranges[i].stop:
                self.range, ranges[i] = ranges + i, Range(&mapping[0], &mapping[0] + len(mapping), False)
                install()
                return
        raise OSError("too many files are mapped")

    def __dealloc__(self):
        if self.range:
            self.range.stop = NULL

    @property
    def faulted(self):
        return self.range.faulted
