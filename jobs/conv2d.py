from typing import Annotated, Any, Literal

import mpimr as mr


@mr.windows
def conv2d(
    *,
    kernel: Annotated[
        Any,
        "a name such as sobel-x, gaussian:5 or box:3, or a file. A .npy may hold a bank, shaped "
        "(filters, height, width) or (filters, channels, height, width)",
    ],
    bias: Annotated[Any, "added to the results: a number, one for each filter, or a file"] = None,
    stride: mr.Size = 1,
    padding: mr.Size = 0,
    ceil: bool = False,
    flip: Annotated[bool, "turn the kernel round, for a true convolution"] = False,
    kernel_via: Annotated[
        Literal["broadcast", "mapper"],
        "give each rank the kernel once, or shuffle a copy under every window's key",
    ] = "broadcast",
    padding_mode: Literal["zeros", "nodata", "reflect", "replicate", "circular"] | None = None,
) -> mr.Conv2d:
    """Filter a matrix: the dot product of each window with a kernel."""
    return mr.Conv2d(kernel, stride, padding, ceil, flip, bias, kernel_via, padding_mode)
