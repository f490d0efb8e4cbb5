"""Banks of filters and pipelines, against the reference applied one layer at a time."""

import os

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from test_windows_property import JOBS, cases, pairs

import mpimr as mr
import reference
from harness import assert_same, cli, compute, read_matrix, write_cells


def filtered(stack, bank, bias=0, **shape):
    planes = [
        sum(
            reference.conv2d(plane, kernel, **shape) for plane, kernel in zip(stack, f, strict=True)
        )
        for f in bank
    ]
    return np.stack(planes) + np.reshape(bias, (-1, 1, 1))


def pooled(stack, *arguments):
    return np.stack([reference.pool(plane, *arguments) for plane in stack])


@st.composite
def layers(draw):
    """A layer, and what it does to a matrix and its mask."""
    kind = draw(st.sampled_from(["relu", "conv2d", "conv2d", *JOBS]))
    window, stride, ceil = draw(pairs(1, 4)), draw(pairs(1, 3)), draw(st.booleans())
    if kind == "relu":
        return kind, lambda m, valid: (m if valid is None else np.where(valid, m, np.nan)).clip(0)
    if kind == "conv2d":
        kernel = np.random.default_rng(window).integers(-1, 2, window)
        shape = stride, draw(pairs(0, 5)), ceil
        return mr.Conv2d(kernel, *shape), lambda m, v: reference.conv2d(m, kernel, *shape, v)
    shape = window, stride, tuple(draw(st.integers(0, k // 2)) for k in window), ceil
    return mr.Pool(kind, *shape), lambda m, valid: reference.pool(m, kind, *shape, valid)


@settings(max_examples=100)
@given(cases(), st.lists(layers(), min_size=2, max_size=4), st.integers(0, 3))
def test_random_layers(case, chosen, way):
    matrix, valid, path, options = case
    options |= {"layer": [layer for layer, _ in chosen]}
    if way == 3:
        options |= {"algorithm": "quotient", "memory_per_rank": "1M"}
    for _, apply in chosen:
        matrix = apply(matrix, valid)
        valid = None if valid is None else ~np.isnan(matrix)
        if not matrix.size:
            with pytest.raises(mr.Error, match="does not fit"):
                compute("pipeline", path, **options)
            return
    assert_same(compute("pipeline", path, **options), matrix)


@pytest.fixture
def network():
    rng = np.random.default_rng(0)
    matrix = rng.integers(-99, 99, (45, 70))
    first, second = rng.integers(-5, 6, (4, 3, 3)), rng.integers(-5, 6, (2, 4, 2, 3))
    for name, array in {"in": matrix, "first": first, "second": second, "bias": [7, -7]}.items():
        np.save(name, array)
    write_cells("in.csv", matrix)
    features = filtered(matrix[None], first[:, None], [1, 2, 3, -4], padding="same")
    words = [
        "conv2d --kernel first.npy --padding same --bias 1,2,3,-4",
        "relu",
        "maxpool --window 2 --ceil",
        "conv2d --kernel=second.npy --bias bias.npy --padding 1",
    ]
    return words, filtered(
        pooled(features.clip(0), "max", 2, 2, 0, True), second, [7, -7], padding=1
    )


@pytest.mark.parametrize("path", ["in.npy", "in.csv"])
def test_a_network_on_ranks(network, path):
    words = [word for layer in network[0] for word in ("--layer", layer)]
    sizes = "--split-size", "4K", "--memory-per-rank", "256K"
    cli("run", "pipeline", path, *words, *sizes, "-o", "out.h5", ranks=3)
    assert_same(read_matrix("out.h5"), network[1])


def test_a_stack_is_an_input(network):
    words, expected = network
    mr.run("pipeline", "in.csv", output="stack.h5", layer=words[:2], quiet=True)
    mr.run("maxpool", "stack.h5", output="small.npy", ceil=True, quiet=True)
    assert_same(
        compute("conv2d", "small.npy", kernel="second.npy", bias=[7, -7], padding=1), expected
    )
    with pytest.raises(mr.Error, match="4 channels, but the kernel has 1"):
        compute("conv2d", "small.npy", kernel="first.npy")


def test_layers_with_wide_halos_run_in_passes(capsys):
    matrix = np.random.default_rng(0).integers(0, 99, (100, 120))
    write_cells("in.csv", matrix)
    layers = ["maxpool --window 9", "avgpool --window 7 --stride 1 --padding 3"]
    result = mr.run("pipeline", "in.csv", layer=layers, memory_per_rank="1M")
    assert_same(result.read(), reference.pool(reference.pool(matrix, "max", 9), "mean", 7, 1, 3))
    assert "2 layers in 2 passes" in capsys.readouterr().err
    assert result.counters["input_bytes"] == os.path.getsize("in.csv")
    assert sorted(os.listdir()) == ["in.csv", "pipeline.h5"]


def test_floats_keep_their_type():
    rng = np.random.default_rng(0)
    image, bank = rng.normal(size=(20, 90)).astype("f4"), rng.normal(size=(5, 3, 3)).astype("f4")
    np.save("in.npy", image)
    actual = compute("pipeline", "in.npy", layer=[mr.Conv2d(bank, bias="0.25"), "relu", "avgpool"])
    expected = pooled(filtered(image[None], bank[:, None], 0.25).clip(0), "mean", 2)
    np.testing.assert_allclose(actual, expected.astype("f4"), atol=1e-5, strict=True)


def test_a_bias_can_overflow():
    np.save("in.npy", [[2**62, 2**62 - 1]])
    assert compute("conv2d", "in.npy", kernel=[[1, 1]], bias=-1).item() == 2**63 - 2
    with pytest.raises(mr.Error, match="overflows"):
        compute("conv2d", "in.npy", kernel=[[1, 1]], bias=1)


@pytest.mark.parametrize(
    ("layers", "message"),
    [
        ([], "1 to 256 layers"),
        (["softmax"], "a layer is relu, or one of"),
        (["job.py"], "a layer is relu, or one of"),
        (["maxpool --size 2"], "not '--size'"),
        (["maxpool --window"], "--window takes"),
        (["conv2d"], "needs --kernel"),
        (["conv2d --kernel 'box"], "quotation"),
        (["conv2d --kernel box:3 --bias 1,2"], "2 values, but the kernel has 1 filter"),
        (["maxpool --window 4", "maxpool --window 3"], "layer 2: the window 3x3 does not fit"),
    ],
)
def test_bad_layers(layers, message):
    np.save("in.npy", np.ones((9, 9)))
    with pytest.raises(mr.Error, match=message):
        compute("pipeline", "in.npy", layer=layers)
