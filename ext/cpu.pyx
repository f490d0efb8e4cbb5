"""Which vector code this process uses. MPIMR_VECTOR=portable turns it off."""

import os

from bits cimport has_avx2

VECTOR = "avx2" if has_avx2() and os.environ.get("MPIMR_VECTOR") != "portable" else "portable"
