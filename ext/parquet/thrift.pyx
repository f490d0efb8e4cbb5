"""Thrift's compact protocol, in which Parquet writes its footer and the headers of its pages.

A struct is a dict from the numbers of its fields, as parquet.thrift gives them, to their values.
"""

from libc.stdint cimport int64_t, uint8_t, uint64_t

cdef enum:
    STOP, TRUE, FALSE, BYTE, I32 = 5, LONG, BINARY = 8, LIST, STRUCT = 12


class I8(int):
    """From 0 to 127."""


class I64(int):
    """A plain `int` is written as an i32."""


cdef dict TYPES = {int: I32, I8: BYTE, I64: LONG, bytes: BINARY, list: LIST, dict: STRUCT}


cpdef bytes varint(uint64_t number):
    cdef uint8_t[10] out
    cdef int size = 0
    while number >= 128:
        out[size] = number | 128
        size, number = size + 1, number >> 7
    out[size] = number
    return out[:size + 1]


cpdef bytes encode(value):
    """A field that is None is left out. Fields must be in order, and at most 15 apart."""
    if isinstance(value, I8):
        return bytes([value])
    if isinstance(value, int):
        return varint(value << 1 ^ value >> 63)
    if isinstance(value, bytes):
        return varint(len(value)) + value
    if isinstance(value, list):
        head = bytes([min(len(value), 15) << 4 | TYPES[type(value[0]) if value else dict]])
        return head + varint(len(value)) * (len(value) >= 15) + b"".join(map(encode, value))
    out, last = bytearray(), 0
    for number, field in value.items():
        if isinstance(field, bool):
            out.append(number - last << 4 | (TRUE if field else FALSE))
        elif field is not None:
            out.append(number - last << 4 | TYPES[type(field)])
            out += encode(field)
        last = last if field is None else number
    out.append(STOP)
    return bytes(out)


def decode(bytes data):
    """The struct at the start of `data`, and its size. It knows the types of a page's header.

    Raises EOFError if the struct goes on past the data, and ValueError for any other fault.
    """
    cdef Decoder decoder = Decoder()
    decoder.data = data
    return decoder.struct(0), decoder.at


cdef class Decoder:
    cdef bytes data
    cdef Py_ssize_t at

    cdef int byte(self) except -1:
        if self.at >= len(self.data):
            raise EOFError
        self.at += 1
        return self.data[self.at - 1]

    cdef uint64_t varint(self) except? 0:
        cdef uint64_t byte, number = 0
        cdef int shift
        for shift in range(0, 64, 7):
            byte = self.byte()
            number |= (byte & 127) << shift
            if byte < 128:
                return number
        raise ValueError

    cdef dict struct(self, int depth):
        cdef dict fields = {}
        cdef int head, kind, field = 0
        cdef uint64_t number
        while (head := self.byte()) != STOP:
            if head < 16 or depth > 8:
                raise ValueError
            field, kind = field + (head >> 4), head & 15
            if kind == TRUE or kind == FALSE:
                fields[field] = kind == TRUE
            elif kind == I32 or kind == LONG:
                number = self.varint()
                fields[field] = <int64_t>(number >> 1 ^ -(number & 1))
            elif kind == BINARY:
                number = min(self.varint(), <uint64_t>len(self.data))
                fields[field] = self.data[self.at:self.at + <Py_ssize_t>number]
                self.at += number
            elif kind == STRUCT:
                fields[field] = self.struct(depth + 1)
            else:
                raise ValueError
        return fields
