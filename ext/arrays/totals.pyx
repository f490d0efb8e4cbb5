"""Running totals of an array's cells by group. NaN is no data.

Values are shaped (before, reduced, after), and totals (groups, before, lanes, after). `groups` has
the group of each index along the middle axis, or -1.
"""

from libc.stdint cimport int32_t

ctypedef fused Real:
    float
    double

cdef enum:
    COUNT, SUM, WEIGHT, LEAST, GREATEST, SQUARES  # the lanes. Totals may have only the first few


def add(double[:, :, :, ::1] totals, const Real[:, :, ::1] values, const int32_t[::1] groups, const double[:, :, :] weights):
    """Adds to all lanes but SQUARES. `weights` may be None."""
    cdef Py_ssize_t i, j, k, lanes = totals.shape[2], width = values.shape[2]
    cdef bint is_weighted = weights is not None
    cdef double count, total, mass, value, weight
    cdef const Real* row
    cdef double* own
    with nogil:
        for i in range(values.shape[0]):
            j = 0
            while j < values.shape[1]:
                if groups[j] < 0:
                    j += 1
                    continue
                own, row = &totals[groups[j], i, 0, 0], &values[i, j, 0]
                if width == 1:  # a run of one group is added in registers
                    count, total, mass, k = 0, 0, 0, j
                    while j < values.shape[1] and groups[j] == groups[k]:
                        value, weight = values[i, j, 0], weights[i, j, 0] if is_weighted else 1
                        if value == value:
                            count, total, mass = count + 1, total + weight * value, mass + weight
                            if lanes > LEAST:
                                own[LEAST], own[GREATEST] = min(own[LEAST], value), max(own[GREATEST], value)
                        j += 1
                    own[COUNT] += count
                    own[SUM] += total
                    if lanes > WEIGHT:
                        own[WEIGHT] += mass
                    continue
                if lanes > WEIGHT:
                    for k in range(width):
                        value, weight = row[k], weights[i, j, k] if is_weighted else 1
                        if value == value:
                            own[COUNT * width + k] += 1
                            own[SUM * width + k] += weight * value
                            own[WEIGHT * width + k] += weight
                else:
                    for k in range(width):
                        own[COUNT * width + k] += row[k] == row[k]
                        own[SUM * width + k] += row[k] if row[k] == row[k] else 0
                for k in range(width if lanes > LEAST else 0):
                    own[LEAST * width + k] = row[k] if row[k] < own[LEAST * width + k] else own[LEAST * width + k]
                    own[GREATEST * width + k] = row[k] if row[k] > own[GREATEST * width + k] else own[GREATEST * width + k]
                j += 1


def add_squares(double[:, :, :, ::1] totals, const Real[:, :, ::1] values, const int32_t[::1] groups, const double[:, :, :] weights):
    """Adds the squared distances from the mean, once `add` has taken these values and no others."""
    cdef Py_ssize_t i, j, k, width = values.shape[2]
    cdef bint is_weighted = weights is not None
    cdef double distance
    cdef double* own
    with nogil:
        for i in range(values.shape[0]):
            for j in range(values.shape[1]):
                for k in range(width if groups[j] >= 0 else 0):
                    own = &totals[groups[j], i, 0, k]
                    if values[i, j, k] == values[i, j, k] and own[WEIGHT * width]:
                        distance = values[i, j, k] - own[SUM * width] / own[WEIGHT * width]
                        own[SQUARES * width] += distance * distance * (weights[i, j, k] if is_weighted else 1)


def merge(double[:, :, :, ::1] totals, const double[:, :, :, ::1] others, const int32_t[::1] groups):
    """Adds each of the others to its group's, in their order. Squares go by Chan's update."""
    cdef Py_ssize_t n, i, k, lane, lanes = totals.shape[2], width = totals.shape[3]
    cdef double ours, theirs, gap
    cdef double* own
    cdef const double* other
    with nogil:
        for n in range(others.shape[0]):
            for i in range(others.shape[1]):
                own, other = &totals[groups[n], i, 0, 0], &others[n, i, 0, 0]
                for k in range(width if lanes > SQUARES else 0):
                    ours, theirs = own[WEIGHT * width + k], other[WEIGHT * width + k]
                    own[SQUARES * width + k] += other[SQUARES * width + k]
                    if ours and theirs:
                        gap = other[SUM * width + k] / theirs - own[SUM * width + k] / ours
                        own[SQUARES * width + k] += gap * gap * (ours * theirs / (ours + theirs))
                for k in range(min(lanes, <Py_ssize_t>LEAST) * width):
                    own[k] += other[k]
                for k in range(LEAST * width, GREATEST * width if lanes > LEAST else 0):
                    own[k], own[k + width] = min(own[k], other[k]), max(own[k + width], other[k + width])
