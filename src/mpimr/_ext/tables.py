"""The build of the table parsers that suits this processor."""

from typing import TYPE_CHECKING

from mpimr._ext.cpu import VECTOR

if TYPE_CHECKING or VECTOR == "portable":
    from mpimr._ext.tables_portable import *  # noqa: F403
else:
    from mpimr._ext.tables_avx2 import *  # noqa: F403
