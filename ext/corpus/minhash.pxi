"""MinHash. It is compiled for any processor, and for AVX2."""

from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t

from mpimr._ext.text cimport Text

import numpy as np

cdef extern from "corpus/minhash.h" nogil:
    int64_t hash_words(const uint8_t* text, const uint8_t* end, uint64_t* out)
    int64_t hash_shingles(uint64_t* words, int64_t count, int64_t width, uint32_t* low, uint32_t* high)
    void hash_bands(const uint32_t*, const uint32_t*, int64_t count, int64_t bands, int64_t rows, uint64_t* out)


def band_hashes(Text texts, int64_t shingle, int64_t bands, int64_t rows):
    """Shaped (texts, bands, 2). Texts of Jaccard similarity s share a band's by a chance of s**rows."""
    cdef Py_ssize_t i, count, most = texts.sizes().max(initial=0) + 2
    cdef uint64_t[::1] words = np.empty(most, np.uint64)
    cdef uint32_t[:, ::1] halves = np.empty((2, most), np.uint32)
    result = np.empty((texts.count, bands, 2), np.uint64)
    cdef uint64_t[:, :, ::1] out = result
    with nogil:
        for i in range(texts.count):
            count = hash_words(texts.at(i), texts.at(i) + texts.size(i), &words[0])
            count = hash_shingles(&words[0], count, shingle, &halves[0, 0], &halves[1, 0])
            hash_bands(&halves[0, 0], &halves[1, 0], count, bands, rows, &out[i, 0, 0])
    return result.view(np.int64)
