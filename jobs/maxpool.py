from typing import Literal

import mpimr as mr


@mr.windows
def maxpool(
    *,
    window: mr.Size = 2,
    stride: mr.Size | None = None,
    padding: mr.Size = 0,
    ceil: bool = False,
    padding_mode: Literal["zeros", "nodata", "reflect", "replicate", "circular"] | None = None,
) -> mr.Pool:
    """The largest value in each window of a matrix."""
    return mr.Pool("max", window, stride, padding, ceil, padding_mode)
