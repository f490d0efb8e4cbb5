"""The build of the kernels that suits this processor."""

from typing import TYPE_CHECKING

from mpimr._ext.cpu import VECTOR

if TYPE_CHECKING or VECTOR == "portable":
    from mpimr._ext.kernels_portable import correlate, correlate_wide, magnitude, pool
elif VECTOR == "avx2":
    from mpimr._ext.kernels_avx2 import correlate, correlate_wide, magnitude, pool
else:
    from mpimr._ext.kernels_avx512 import correlate, correlate_wide, magnitude, pool

__all__ = ["correlate", "correlate_wide", "magnitude", "pool"]
