from libc.stdint cimport int64_t, uint8_t


cdef struct Span:
    int64_t start
    int64_t stop


cdef class Text:
    cdef readonly object data, spans, mask
    cdef readonly bint utf8
    cdef const uint8_t* base
    cdef const uint8_t* limit
    cdef const Span* span
    cdef Py_ssize_t count

    cdef inline const uint8_t* at(self, Py_ssize_t i) noexcept nogil:
        return self.base + self.span[i].start

    cdef inline int64_t size(self, Py_ssize_t i) noexcept nogil:
        return self.span[i].stop - self.span[i].start

    cdef inline int64_t total(self, Py_ssize_t first, Py_ssize_t stop) noexcept nogil:
        cdef int64_t size = 0
        cdef Py_ssize_t i
        for i in range(first, stop):
            size += self.size(i)
        return size

    cdef object item(self, Py_ssize_t i)
    cdef equals(self, bytes word)
