from typing import Annotated, Any

import mpimr as mr


@mr.windows
def conv2d(
    *,
    kernel: Annotated[Any, "a file, or a name such as sobel-x, gaussian:5 or box:3"],
    stride: mr.Size = 1,
    padding: mr.Size = 0,
    ceil: bool = False,
    flip: Annotated[bool, "turn the kernel round, for a true convolution"] = False,
) -> mr.Conv2d:
    """Filter a matrix: the dot product of each window with a kernel."""
    return mr.Conv2d(kernel, stride, padding, ceil, flip)
