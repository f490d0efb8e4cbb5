"""The build of MinHash that suits this processor."""

from typing import TYPE_CHECKING

from mpimr._ext.cpu import VECTOR

if TYPE_CHECKING or VECTOR == "portable":
    from mpimr._ext.minhash_portable import band_hashes
else:
    from mpimr._ext.minhash_avx2 import band_hashes

__all__ = ["band_hashes"]
