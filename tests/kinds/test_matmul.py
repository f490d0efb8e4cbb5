"""Products by every algorithm, against NumPy, Python's integers and SciPy."""

import os
from pathlib import Path

import h5py
import numpy as np
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st

import mpimr as mr
from harness import assert_same, cell_lines, cli, compute, read_matrix, write_cells

ALGORITHMS = ["blocked", "broadcast", "one-pass", "two-pass"]
every_algorithm = pytest.mark.parametrize("algorithm", ALGORITHMS)


def save(name, matrix, form="npy"):
    if form == "cells":
        keep = matrix != 0
        keep[-1, -1] = True
        return write_cells(f"{name}.csv", matrix, "shuffled", keep)
    if form == "dense":
        rows = (" ".join(map(repr, row)) + "\n" for row in matrix.tolist())
        with open(f"{name}.txt", "w") as file:
            file.writelines(["# dense\n", *rows])
    elif form == "h5":
        with h5py.File(f"{name}.h5", "w") as file:
            file.create_dataset("matrix", data=matrix, chunks=True)
    else:
        np.save(name, np.asfortranarray(matrix) if form == "fortran" else matrix)
    return f"{name}." + {"dense": "txt", "h5": "h5"}.get(form, "npy")


def multiply(left, right, form="npy", **options):
    return compute(
        "matmul", save("a", np.array(left), form), save("b", np.array(right), form), **options
    )


forms = st.sampled_from(["npy", "fortran", "h5", "cells", "dense"])


@settings(max_examples=80)
@given(st.integers(0, 2**32), forms, forms, st.sampled_from([None, *ALGORITHMS]), st.booleans())
def test_random_products(seed, left_form, right_form, algorithm, no_combine):
    rng = np.random.default_rng(seed)
    height, depth, width = rng.integers(1, 20 if "-" in str(algorithm) else 60, 3)
    largest = [9, 2**28, None][rng.integers(3)]
    left, right = (
        (rng.integers(-largest, largest, s) if largest else rng.random(s)) * (rng.random(s) < 0.7)
        for s in ((height, depth), (depth, width))
    )
    memory = "64M" if algorithm == "broadcast" else str(rng.choice(["32K", "200K", "64M"]))
    paths = save("a", left, left_form), save("b", right, right_form)
    options = {"algorithm": algorithm, "no_combine": no_combine, "memory_per_rank": memory}
    actual = compute("matmul", *paths, **options, split_size=1000)
    if largest:
        assert_same(actual, left @ right)
    else:
        np.testing.assert_allclose(actual, left @ right, rtol=1e-13, strict=True)


@every_algorithm
def test_on_ranks_from_one_tagged_file(algorithm):
    rng = np.random.default_rng(0)
    left, right = rng.integers(-99, 99, (31, 23)), rng.integers(-99, 99, (23, 37))
    lines = [f"{tag},{line}" for tag, m in (("N", right), ("M", left)) for line in cell_lines(m)]
    with open("both.csv", "w") as file:
        file.writelines(lines)
    memory = "1M" if algorithm == "broadcast" else "64K"
    words = ["--algorithm", algorithm, "--split-size", "2K", "--memory-per-rank", memory]
    assert f"by {algorithm}" in cli("run", "matmul", "both.csv", *words, ranks=3).stderr
    assert_same(read_matrix("matmul.h5"), left @ right)
    assert sorted(os.listdir()) == ["both.csv", "matmul.h5"]


@pytest.mark.parametrize(("memory", "chosen"), [("1G", "broadcast"), ("64K", "blocked")])
def test_the_default_goes_by_size(capsys, memory, chosen):
    path = save("a", np.ones((100, 100)))
    assert (mr.run("matmul", path, path, memory_per_rank=memory).read() == 100).all()
    assert f"by {chosen}" in capsys.readouterr().err


def test_a_broadcast_that_does_not_fit_is_refused():
    with pytest.raises(mr.UsageError, match="--algorithm blocked"):
        multiply(*np.ones((2, 100, 100)), algorithm="broadcast", memory_per_rank="64K")


@every_algorithm
def test_integers_are_exact_or_refused(algorithm):
    big = 2**62 + 12345
    options = {"algorithm": algorithm}
    assert multiply([[big, big, 3]], [[big], [-big], [5]], **options).item() == 15
    assert multiply([[-(2**62), -(2**31)]], [[1], [2**31]], **options).item() == -(2**63)
    for left, right in [([[2**62, 2**31]], [[1], [2**31]]), ([[2**32]], [[2**32]])]:
        with pytest.raises(mr.Error, match="overflows"):
            multiply(left, right, **options)


def test_a_long_sum_of_integers_carries():
    rng = np.random.default_rng(0)
    left, right = rng.integers(-(2**25), 2**25, (2, 40_000)), rng.integers(0, 2**28, (40_000, 2))
    expected = left.astype(object) @ right.astype(object)
    for memory in ("4K", "64M"):
        assert multiply(left, right, memory_per_rank=memory).tolist() == expected.tolist()


@pytest.mark.parametrize(
    ("left", "right", "result"),
    [
        ("u1", "i1", "i8"),
        ("?", "?", "i8"),
        ("f4", "f4", "f4"),
        ("i4", "f4", "f8"),
        ("f2", "u1", "f2"),
    ],
)
@pytest.mark.parametrize("algorithm", ["blocked", "two-pass"])
def test_types(left, right, result, algorithm):
    a, b = np.full((2, 3), 20, left), np.full((3, 2), 10, right)
    assert_same(multiply(a, b, algorithm=algorithm), a.astype(result) @ b.astype(result))


@every_algorithm
def test_shapes(algorithm):
    for form in ("npy", "dense"):
        with pytest.raises(mr.Error, match="2x5 and 6x7 do not fit"):
            multiply(np.ones((2, 5)), np.ones((6, 7)), form, algorithm=algorithm)
    short, long = Path("short.csv"), save("long", np.eye(4, dtype=int))
    short.write_text("0,0,1\n1,1,1\n")
    assert compute("matmul", short, long, algorithm=algorithm).tolist() == np.eye(2, 4).tolist()
    assert compute("matmul", long, short, algorithm=algorithm).tolist() == np.eye(4, 2).tolist()
    with pytest.raises(mr.Error, match="2x3 and 4x4 do not fit"):
        compute("matmul", short, long, algorithm=algorithm, left_shape="2x3")


@every_algorithm
def test_a_cell_listed_twice(algorithm):
    paths = save("a", np.ones((2, 3), int), "cells"), save("b", np.ones((3, 4), int), "cells")
    with open("b.csv", "a") as file:
        file.write("2,1,10\n")
    with pytest.raises(mr.Error, match="the cell 2,1 is listed twice"):
        compute("matmul", *paths, algorithm=algorithm)
    summed = compute("matmul", *paths, algorithm=algorithm, duplicates="sum")
    assert summed.tolist() == [[3, 13, 3, 3]] * 2


def test_nan_meets_unlisted_zeros():
    left, right = np.array([[np.nan, 1], [2, 3]]), np.array([[0.0, 1], [1, 1]])
    assert_same(multiply(left, right, "cells"), left @ right)
    assert_same(multiply(left, right, algorithm="two-pass"), left @ right)
    assert_same(multiply([[-9, 1], [2, 3]], [[0, 1], [1, 1]], nodata=-9), left @ right)
    with pytest.raises(mr.Error, match="zeros into NaN"):
        multiply(left, right, "cells", algorithm="two-pass")


def test_a_huge_sparse_product():
    rng, side = np.random.default_rng(0), 3_000_000
    indices = rng.choice(side, 80, replace=False)
    rows, cols = (indices[i] for i in np.divmod(rng.choice(80 * 80, 600, replace=False), 80))
    matrix = scipy.sparse.coo_array((rng.integers(-2, 3, 600), (rows, cols)), (side, side))
    np.savetxt("a.csv", np.transpose([rows, cols, matrix.data]), "%d", ",")
    cli("run", "matmul", "a.csv", "a.csv", "--sparse", "--shape", side, ranks=2, timeout=40)

    expected = matrix.tocsr() @ matrix.tocsr()
    expected.eliminate_zeros()
    expected = expected.sorted_indices().tocoo()
    with h5py.File("matmul.h5") as file:
        assert file["result"].attrs["shape"].tolist() == [side, side]
        for name, column in {
            "row": expected.row,
            "col": expected.col,
            "value": expected.data,
        }.items():
            assert file["result"][name][:].tolist() == column.tolist()


@pytest.mark.parametrize(("side", "chosen"), [(300, "broadcast"), (3_000_000, "two-pass")])
def test_the_default_goes_by_density(capsys, side, chosen):
    with open("a.csv", "w") as file:
        file.write(f"0,0,2\n0,{side - 1},3\n{side - 1},0,5\n")
    table = mr.run("matmul", "a.csv", "a.csv", sparse=True).read()
    assert table["value"].tolist() == [19, 6, 10, 15]
    assert f"by {chosen}" in capsys.readouterr().err


@every_algorithm
def test_a_sparse_result_of_dense_matrices(algorithm):
    table = multiply([[1, 1], [0, 2]], [[1, 3], [-1, 0]], algorithm=algorithm, sparse=True)
    assert [column.tolist() for column in table.values()] == [[0, 1], [1, 0], [3, -2]]


@pytest.mark.parametrize("algorithm", ["blocked", "one-pass", "two-pass"])
def test_duplicates_do_not_hide_an_unlisted_cell(algorithm):
    with open("a.csv", "w") as file:
        file.write("row,col,value\n0,0,1\n0,0,1\n0,1,1\n1,1,1\n")
    np.save("b.npy", np.ones((2, 3), np.int64))
    options = {"algorithm": algorithm, "duplicates": "sum", "quiet": True}
    assert mr.run("matmul", "a.csv", "b.npy", **options).counters["unlisted_cells"] == 1
    with pytest.raises(mr.Error, match="not listed, and --missing is error"):
        mr.run("matmul", "a.csv", "b.npy", missing="error", overwrite=True, **options)


@pytest.mark.parametrize("memory", ["32K", "64M"])
@pytest.mark.parametrize("stored", ["npz", "csv"])
@pytest.mark.parametrize("ranks", [None, 2])
def test_sparse_times_dense(stored, memory, ranks, capfd):
    from scipy import sparse

    draw = np.random.default_rng(0)
    rows, cols = np.append(draw.integers(400, size=900), 699), draw.integers(300, size=901)
    left = sparse.coo_array((draw.normal(size=901), (rows, cols)), (700, 310))  # with repeats
    np.save("right.npy", right := draw.normal(size=(310, 7)).astype("f4"))
    sparse.save_npz("left.npz", left)
    np.savetxt("left.csv", np.column_stack([rows, cols, left.data]), ["%d", "%d", "%.17g"], ",")
    options = {"memory_per_rank": memory, "ranks": ranks, "duplicates": "sum"}
    found = mr.run("matmul", f"left.{stored}", "right.npy", **options).read()
    assert "by rows" in capfd.readouterr().err
    np.testing.assert_allclose(found, left @ right, atol=1e-13)
    assert np.array_equal(found, compute("matmul", "left.npz", "right.npy", output="again.h5"))


def test_what_a_sparse_product_must_not_pass_over():
    Path("left.csv").write_text("0,0,1.5\n2999,2999,2\n")
    np.save("right.npy", right := np.ones((3000, 2)))
    assert compute("matmul", "left.csv", "right.npy").sum() == 7
    right[5] = np.inf
    np.save("right.npy", right)
    assert np.isnan(compute("matmul", "left.csv", "right.npy")).all()
    Path("left.csv").write_text("0,0,1.5\n2999,2999,2\n0,0,1\n")
    np.save("right.npy", np.ones((3000, 2)))
    with pytest.raises(mr.Error, match="the cell 0,0 is listed twice"):
        compute("matmul", "left.csv", "right.npy")
