from libc.stdint cimport int64_t, uint64_t

cdef extern from "numbers/number.h" nogil:
    enum:
        MIN_POWER
        MAX_POWER

    ctypedef struct Power:
        uint64_t bits
        int64_t shift

    Power powers_of_ten[]


cdef inline tabulate_powers():
    """Each module that reads numbers has a table of its own, and calls this on import."""
    cdef int q
    one, ten = 1, 10  # Python's integers, of any size
    for q in range(MIN_POWER, MAX_POWER + 1):
        power = pow(<object>ten, <object>abs(q))
        shift = power.bit_length() - 64 if q >= 0 else -power.bit_length() - 63
        bits = (power << 64) >> (shift + 64) if q >= 0 else (<object>one << -shift) // power
        powers_of_ten[q - MIN_POWER].bits = bits
        powers_of_ten[q - MIN_POWER].shift = shift
