"""What the columns share whose items are each stored as bytes."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from mpimr._ext.text import Text


class Encoded:
    raw: Text

    def with_raw(self, raw: Text) -> "Encoded":
        """A column of the same type, with other items."""
        raise NotImplementedError

    def tolist(self) -> list[Any]:
        """The items as Python values, with None for a missing one."""
        raise NotImplementedError

    def __len__(self) -> int:
        return len(self.raw)

    def __getitem__(self, which: Any) -> Any:
        if isinstance(which, int | np.integer):
            return self[np.array([which])].tolist()[0]
        return self.with_raw(self.raw[which])

    def __iter__(self) -> Iterator[Any]:
        return iter(self.tolist())
