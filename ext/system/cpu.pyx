"""Which vector code this process uses: the widest that it can, or the one in MPIMR_VECTOR."""

import os

from bits cimport has_avx2, has_avx512

SUPPORTED = ("portable", "avx2", "avx512")[: 1 + has_avx2() + has_avx512()]
cdef str asked = os.environ.get("MPIMR_VECTOR")
VECTOR = asked if asked in SUPPORTED else SUPPORTED[len(SUPPORTED) - 1]
