"""Direct I/O, which goes past the page cache and so costs the processor almost nothing.

Offsets, sizes and buffers must all be whole blocks. Some file systems refuse it.
"""

import errno
import fcntl
import mmap
import os
from collections.abc import Callable
from contextlib import suppress

import numpy as np

from mpimr._base.types import Array
from mpimr._base.units import MIB

BLOCK = max(mmap.PAGESIZE, 4096)
HUGE_PAGE = 2 * MIB
_DIRECT = getattr(os, "O_DIRECT", 0)


def whole_blocks(size: int) -> int:
    return size + -size % BLOCK


def aligned(size: int) -> Array:
    """Memory that starts at a block, and has at least `size` bytes in whole blocks."""
    memory = np.empty(whole_blocks(size) + BLOCK, np.uint8)
    return memory[-memory.__array_interface__["data"][0] % BLOCK :][: whole_blocks(size)]


def in_huge_pages(size: int) -> Array:
    """Aligned memory that takes a fault for every 2 MiB, and not for every page."""
    memory = mmap.mmap(-1, size + -size % HUGE_PAGE, mmap.MAP_PRIVATE)
    with suppress(OSError, AttributeError):  # the kernel has none
        memory.madvise(mmap.MADV_HUGEPAGE)
    return np.frombuffer(memory, np.uint8, size)


def bypass_cache(descriptor: int) -> bool:
    """Returns whether the file system allows it."""
    with suppress(OSError):
        fcntl.fcntl(descriptor, fcntl.F_SETFL, fcntl.fcntl(descriptor, fcntl.F_GETFL) | _DIRECT)
        return bool(_DIRECT)
    return False


def transfer(call: Callable[..., int], descriptor: int, offset: int, data: Array) -> int:
    """`call` is `os.preadv` or `os.pwritev`. Returns the bytes moved: fewer at a file's end.

    If the file system turns out to refuse direct I/O, the file goes back to the page cache.
    """
    done = 0
    while done < len(data):
        flags = fcntl.fcntl(descriptor, fcntl.F_GETFL)
        try:
            moved = call(descriptor, [data[done:].data], offset + done)
        except OSError as error:
            if error.errno != errno.EINVAL or not flags & _DIRECT:
                raise
            fcntl.fcntl(descriptor, fcntl.F_SETFL, flags & ~_DIRECT)
            continue
        if not moved:
            break
        done += moved
    return done
