"""Pools and filters of bare matrices against PyTorch, whose defaults they have."""

import numpy as np
import pytest

from fuzzing import draws
from harness import compute

pytestmark = pytest.mark.system
MODES = "zeros", "reflect", "replicate", "circular"


def values(draw, *shape):
    return np.random.default_rng(draw.getrandbits(32)).normal(size=shape)


def settings(draw):
    return {"memory_per_rank": draw.choice(["64K", "64M"]), "output": "out.npy"}


@pytest.mark.parametrize("axes", [2, 3])
@pytest.mark.parametrize("job", ["maxpool", "avgpool"])
def test_pools(job, axes):
    import torch

    pool = getattr(torch.nn.functional, f"{job[:3]}_pool{axes}d")
    for draw in draws(60):
        window, stride = ([draw.randint(1, 5) for _ in range(axes)] for _ in "ws")
        padding, ceil = [draw.randint(0, side // 2) for side in window], draw.random() < 0.5
        given = values(draw, draw.randint(1, 3), *(draw.randint(5, 30) for _ in range(axes)))
        given.flat[0] = draw.choice([0, np.nan])
        expected = pool(torch.tensor(given), window, stride, padding, ceil_mode=ceil).numpy()
        options = {"window": window, "stride": stride, "padding": padding, "ceil": ceil}
        found = compute(job, given, **options, **settings(draw))
        np.testing.assert_allclose(found, expected, 1e-12, 1e-14, strict=True)


@pytest.mark.parametrize("mode", MODES)
def test_filters(mode):
    import torch

    for draw in draws(40):
        channels, filters = draw.randint(1, 3), draw.randint(1, 3)
        window, stride, padding = ([draw.randint(low, 4) for _ in "yx"] for low in (1, 1, 0))
        stride, padding = ([1, 1], "same") if draw.random() < 0.3 else (stride, padding)
        layer = torch.nn.Conv2d(channels, filters, window, stride, padding, padding_mode=mode)
        given = values(draw, channels, draw.randint(5, 40), draw.randint(5, 40))
        with torch.no_grad():
            expected = layer.double()(torch.tensor(given)).numpy()
        kernel, bias = (each.detach().numpy() for each in (layer.weight, layer.bias))
        options = {"kernel": kernel, "bias": bias, "stride": stride, "padding": padding}
        found = compute("conv2d", given, padding_mode=mode, **options, **settings(draw))
        np.testing.assert_allclose(found, expected, 1e-10, 1e-12, strict=True)
