"""Trees of numbered nodes. Each node has a parent with a lower number, or is a root and its own."""

from libc.stdint cimport int32_t, int64_t
from libc.string cimport memcmp

from bits cimport prefetch
from mpimr._ext.text cimport Text

import numpy as np


cdef inline int32_t find(int32_t* parents, int32_t node) noexcept nogil:
    while parents[node] != node:
        parents[node] = parents[parents[node]]  # which halves the path
        node = parents[node]
    return node


def unite(int32_t[::1] parents, const int32_t[::1] sources, const int32_t[::1] targets):
    """Joins the ends of each edge. Returns the places of the edges that joined two trees."""
    cdef Py_ssize_t i, ahead, count = 0, edges = sources.shape[0]
    result = np.empty(edges, np.int64)
    cdef int64_t[::1] joining = result
    cdef int32_t a, b
    with nogil:
        for i in range(edges):
            ahead = min(i + 16, edges - 1)
            prefetch(&parents[sources[ahead]])
            prefetch(&parents[targets[ahead]])
            a, b = find(&parents[0], sources[i]), find(&parents[0], targets[i])
            if a != b:
                parents[max(a, b)], joining[count] = min(a, b), i
                count += 1
    return result[:count]


def flatten(int32_t[::1] parents):
    """Makes each node's root its parent."""
    cdef Py_ssize_t i
    with nogil:
        for i in range(parents.shape[0]):
            parents[i] = parents[parents[i]]


def least_texts(const int32_t[::1] roots, Text names):
    """For each root, the node of its tree that has the least name."""
    result = np.arange(roots.shape[0], dtype=np.int32)
    cdef int32_t[::1] least = result
    cdef Py_ssize_t i, best
    cdef int order
    with nogil:
        for i in range(roots.shape[0]):
            best = least[roots[i]]
            order = memcmp(names.at(i), names.at(best), min(names.size(i), names.size(best)))
            if order < 0 or (order == 0 and names.size(i) < names.size(best)):
                least[roots[i]] = i
    return result
