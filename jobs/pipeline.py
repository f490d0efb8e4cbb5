from typing import Annotated, Any

import mpimr as mr


@mr.windows
def pipeline(
    *,
    layer: Annotated[
        list[Any],
        "relu, or conv2d, maxpool, minpool, avgpool or sumpool with its options; repeat it",
    ],
) -> mr.Pipeline:
    """Layers of filters, relu and pooling, in one run.

    For example:
      --layer "conv2d --kernel bank.npy --bias 0.1" --layer relu --layer "maxpool --window 2"
    """
    return mr.Pipeline(*layer)
