from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t

cdef extern from "base/bits.h" nogil:
    ctypedef long long int128  # Cython needs only to know that it is an integer

    bint likely(bint)
    bint unlikely(bint)
    void prefetch(const void*)
    void prefetch_near "__builtin_prefetch"(const void*)  # into the first cache
    void prefetch_once(const void*)
    uint64_t load64(const void*)
    uint32_t load32(const void*)
    void store64(void*, uint64_t)
    void store32(void*, uint32_t)
    void copy_bytes(uint8_t* out, const uint8_t* source, int64_t n)
    double as_double(uint64_t)
    uint64_t as_bits(double)
    uint64_t load_head(const uint8_t* p, int64_t n, const uint8_t* limit)
    uint64_t mix(uint64_t, uint64_t)
    uint64_t hash_bytes(const uint8_t* p, int64_t n, const uint8_t* limit)
    bint has_avx2()
    bint has_avx512()

    uint64_t swap_bytes "__builtin_bswap64"(uint64_t)
    int leading_zeros "__builtin_clzll"(uint64_t)
    int trailing_zeros "__builtin_ctzll"(uint64_t)
    bint add_overflows "__builtin_add_overflow"(...)


# One matrix entry, as the parser leaves it: the value is an int64 or the bits of a float64.
cdef extern from "cells/cell.h" nogil:
    ctypedef struct Cell:
        uint32_t row
        uint32_t col
        int64_t value
