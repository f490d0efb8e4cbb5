"""Matrices in text and in plain arrays that invite a plausible wrong answer."""

from pathlib import Path

import h5py
import numpy as np
import pytest
import scipy.ndimage
import scipy.sparse

import mpimr as mr
from harness import assert_same, cli, compute, stops, write_cells
from reading import save

RANDOM = np.random.default_rng(0)


def test_indices_that_may_start_at_1():
    path = save("1,1,1\n1,2,2\n2,1,3\n2,2,4\n")
    for job in ("avgpool", "matmul"):
        with stops("--index-base 1", "--index-base 0"):
            compute(job, *[path] * (1 + (job == "matmul")))
    with stops("outside the shape", "--index-base 1"):
        compute("avgpool", path, shape="2x2")
    assert [compute("avgpool", path, index_base=n).item() for n in (1, 0)] == [2.5, 0.25]


@pytest.mark.parametrize(
    "rows",
    [
        np.arange(1, 10).reshape(3, 3),
        np.arange(9).reshape(3, 3),
        10 * np.arange(1, 10).reshape(3, 3),
        np.eye(3, dtype=int),
        RANDOM.integers(0, 10**4, (500, 3)),
    ],
)
def test_three_columns_that_may_be_rows(rows):
    np.savetxt("m.csv", rows, "%d", ",")
    count = mr.job(input=mr.cells(), reduce=mr.count)(lambda row, col, value: [(None, value)])
    for job in ("convert", count):
        with stops("--input-format dense"):
            compute(job, "m.csv")
    assert_same(compute("convert", "m.csv", input_format="dense"), rows)
    assert compute(count, "m.csv", input_format="cells")["value"] == len(rows)


@pytest.mark.parametrize("order", ["rows", "shuffled"])
@pytest.mark.parametrize(("side", "share"), [(2, 1), (3, 1), (256, 1), (100, 0.05), (2000, 1e-4)])
def test_ordinary_cells_need_no_flag(side, share, order):
    keep = np.random.default_rng(1).random((side, side)) < share
    keep[-1, -1] = keep[0, 1] = True
    matrix = np.random.default_rng(2).integers(1, min(side + 1, 256), keep.shape) * keep
    rows, cols = np.nonzero(keep)
    cells = np.column_stack([rows, cols, matrix[keep]])
    np.savetxt("m.csv", cells if order == "rows" else RANDOM.permutation(cells), "%d", ",")
    assert_same(compute("convert", "m.csv"), matrix)


@pytest.mark.parametrize(
    ("text", "way", "flags", "shape"),
    [
        ("0,1,2\n0,0,5\n0,1,6\n", "--header", {"header": True}, (1, 2)),
        ("1990 1991 1992 1993\n5 8 2 7\n", "--header", {"header": True}, (1, 4)),
        (
            "1 7 5 9 1\n2 3 3 1 1\n3 9 0 4 1\n4 1 8 8 1\n",
            "--row-labels",
            {"row_labels": True},
            (4, 4),
        ),
        (
            "year,a,b,c,d\n2001,1,2,3,4\n2002,5,6,7,8\n",
            "--row-labels",
            {"row_labels": True},
            (2, 4),
        ),
        ("lat,lon,t\n0,0,1.5\n0,9,2.5\n", "--input-format", {"input_format": "cells"}, (1, 10)),
        ("1.5,2,0,4\n,,,\n3,4,1,1\n", "Write nan", None, None),
        ("1,2,0,4\n,,,\n3,4,1,1\n", "Write nan", None, None),
    ],
)
def test_a_doubt_about_the_layout(text, way, flags, shape):
    with stops(way):
        compute("convert", save(text))
    if flags:
        assert compute("convert", save(text), **flags).shape == shape
    else:
        assert np.isnan(compute("convert", save(text.replace(",,,", "nan,nan,nan,nan")))[1]).all()


@pytest.mark.parametrize("algorithm", ["blocked", "two-pass"])
def test_only_a_matrix_with_unlisted_cells_grows(algorithm):
    full = write_cells("full.csv", matrix := np.arange(1, 7).reshape(2, 3))
    with stops("2x3 and 2x3 do not fit", "--right-shape"):
        compute("matmul", full, full, algorithm=algorithm)
    grown = np.pad(matrix, ((0, 1), (0, 0)))
    assert_same(compute("matmul", full, full, right_shape="3x3"), matrix @ grown)
    some = write_cells("some.csv", matrix, keep=matrix != 2)
    assert_same(compute("matmul", full, some, algorithm=algorithm), matrix @ (grown * (grown != 2)))


def test_numbered_files_go_by_their_numbers_unless_the_user_gives_an_order():
    for n in (1, 2, 10):
        np.save(f"m{n}.npy", [[n]])
        Path(f"m{n}.txt").write_text(f"{n} 0 0 0\n")
    for names in (["m*.npy"], ["m1.npy", "m10.npy", "m2.npy"], ["m*.txt"]):
        assert compute("convert", *names)[:, 0].tolist() == [1, 2, 10]
    for n in range(-2, 2):
        np.save(f"y_{n}.npy", [[n]])
    assert compute("convert", "y_*.npy")[:, 0].tolist() == [-2, -1, 0, 1]
    assert compute("convert", "m10.npy", "m2.npy", "m1.npy")[:, 0].tolist() == [10, 2, 1]


def labelled(tile):
    return scipy.ndimage.label(tile > 0.7)[0]


def pooled(tile):
    even = np.pad(tile, [(0, side % 2) for side in tile.shape], "edge")
    coarse = even.reshape(len(even) // 2, 2, -1, 2).max(axis=(1, 3))
    return coarse.repeat(2, 0).repeat(2, 1)[: len(tile), : tile.shape[1]]


@pytest.mark.parametrize("function", [labelled, pooled, lambda tile: tile - tile.mean()])
@pytest.mark.parametrize("settings", [{}, {"memory_per_rank": "64K"}, {"ranks": 2}], ids=str)
def test_a_stencil_that_depends_on_its_tile(function, settings):
    np.save("m.npy", values := np.random.default_rng(0).random((60, 70)))
    for path in ("m.npy", write_cells("m.csv", values))[: 2 - ("ranks" in settings)]:
        with stops("other values for the same windows"):
            compute(mr.stencil(window=1)(function), path, **settings)


def test_a_stencil_may_round_differently_on_each_tile():
    values = 300 + RANDOM.random((90, 80), np.float32)
    blur = mr.stencil(window=5)(lambda tile: scipy.ndimage.uniform_filter(tile, 5)[2:-2, 2:-2])
    np.testing.assert_allclose(compute(blur, values), blur(values), 1e-6)


def matlab(path, **variables):
    """As MATLAB saves them with -v7.3: by column, behind a header of its own."""
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, values in variables.items():
            is_text = isinstance(values, str)
            stored = np.uint16([[ord(c)] for c in values]) if is_text else np.array(values, float).T
            kind = np.bytes_("char" if is_text else "double")
            file.create_dataset(name, data=stored).attrs["MATLAB_class"] = kind
    with open(path, "r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file")
    return path


def test_matlab_stores_by_column():
    a, b = matlab("a.mat", A=[[1, 2], [3, 4]], title="two"), matlab("b.mat", B=[[0, 1], [0, 0]])
    assert compute("matmul", a, b, ranks=2).tolist() == [[0, 1], [0, 3]]
    cube = np.arange(24.0).reshape(2, 3, 4)
    assert_same(compute("convert", matlab("c.mat", C=cube)), cube)


def test_minc_is_refused():
    with h5py.File("brain.mnc", "w") as file:
        file["minc-2.0/image/0/image"] = np.ones((2, 2, 2), np.int16)
    with stops("brain.mnc is MINC"):
        compute("convert", "brain.mnc")


def test_one_channel_stays_one_channel():
    assert compute("conv2d", np.ones((1, 8, 8)), kernel="box:3").shape == (1, 6, 6)


@pytest.mark.parametrize("suffix", ["h5", "nc", "zarr", "tif"])
def test_a_mean_with_holes_as_bytes(suffix):
    holes = np.ma.masked_less([[-1, -1, 1, 2], [-1, -1, 2, 2.0]], 0)
    options = {"dtype": "uint8", "output": f"o.{suffix}"}
    with stops("--output-nodata"):
        compute("avgpool", holes, **options)
    with stops("1.75 does not fit uint8", "--round"):
        compute("avgpool", holes, output_nodata=0, **options)
    with stops("2 is the marker"):
        compute("avgpool", holes, output_nodata=2, round=True, **options)
    assert_same(
        compute("avgpool", holes, output_nodata=0, round=True, **options), np.uint8([[0, 2]])
    )
    assert compute("avgpool", f"o.{suffix}", window="1x2", output="back.npy").item() == 2


def test_every_input_format_on_two_ranks():
    import rasterio.shutil
    import xarray as xr

    matrix = RANDOM.integers(1, 99, (40, 30)) * (RANDOM.random((40, 30)) < 0.5)
    matrix[0, 0] = matrix[-1, -1] = 1
    made = [f"m.{suffix}" for suffix in ("npy", "h5", "nc", "zarr", "tif", "csv", "txt.gz")]
    for name in made:
        compute("convert", matrix.astype(np.int16), output=name)
    compute("convert", matrix, output="m.parquet", sparse=True)
    compute("convert", matrix, output="z.tif", compress=True)
    np.savez("dense.npz", matrix)
    scipy.sparse.save_npz("sparse.npz", sparse := scipy.sparse.csr_array(matrix))
    scipy.io.mmwrite("m.mtx", sparse)
    with h5py.File("m.h5ad", "w") as file:
        file["obs"], file["var"], file["X/data"] = [], [], sparse.data
        file["X/indices"], file["X/indptr"] = sparse.indices, sparse.indptr
        file["X"].attrs.update({"shape": matrix.shape, "encoding-type": "csr_matrix"})
    xr.DataArray(matrix.astype("i4")).to_netcdf("classic.nc", format="NETCDF3_CLASSIC")
    for suffix, driver in {"vrt": "VRT", "img": "HFA"}.items():
        rasterio.shutil.copy("m.tif", f"m.{suffix}", driver=driver)
    head = "ncols 30\nnrows 40\nxllcorner 0\nyllcorner 0\ncellsize 1"
    np.savetxt("m.asc", matrix, "%d", header=head, comments="")
    names = [*made, "m.parquet", "z.tif", "dense.npz", "sparse.npz", "m.mtx", "m.h5ad"]
    names += ["classic.nc", "m.asc", "m.vrt", "m.img", matlab("m.mat", M=matrix)]

    @mr.steps
    def each(*inputs, output):
        for name in inputs:
            mr.run("convert", name, output=f"{name}.npy", split_size=500)
        mr.run("convert", inputs[0], output=output)

    compute(each, *names, ranks=2)
    assert [name for name in names if not np.array_equal(np.load(f"{name}.npy"), matrix)] == []


@pytest.mark.parametrize(
    "numbers", ["2020.1 2020.2 2020.10", "2019.11 2020.2 2020.11", "1.9 1.10", "0.11 0.2 0.25 1.5"]
)
def test_a_point_in_a_name_may_part_two_integers(numbers):
    for place, number in enumerate(numbers := numbers.split()):
        np.save(f"t{number}.npy", [[place, place]])
    assert compute("convert", "t*.npy")[:, 0].tolist() == [*range(len(numbers))]


def test_leading_rows_of_missing_values_are_not_dropped():
    rows = "1.5,2.5,3.5,4.5\n5.5,6.5,7.5,8.5\n"
    Path("parts").mkdir()
    Path("parts/a.csv").write_text(",,,\n")
    Path("parts/b.csv").write_text(rows)
    for path in (save(",,,\n" + rows), "parts"):
        with stops("1 line of only separators"):
            compute("convert", path)
    assert compute("convert", save(",,,\n" + rows), skip_lines=1).shape == (2, 4)
    assert compute("convert", save(",,,\na,b,c,d\n" + rows)).shape == (2, 4)


def test_a_header_in_a_comment_takes_no_row():
    np.savetxt("m.csv", matrix := RANDOM.random((5, 4)), delimiter=",", header="a,b,c,d")
    with stops("--no-header", "--skip-lines 1"):
        compute("convert", "m.csv", header=True)
    assert_same(compute("convert", "m.csv", header=False), matrix)
    assert_same(compute("convert", "m.csv", header=True, skip_lines=1), matrix[1:])


def test_a_square_sparse_matrix_must_say_its_layout():
    import hdf5plugin

    sparse = scipy.sparse.csr_array([[0, 1], [0, 0]])
    with h5py.File("m.h5", "w") as file:
        for name in ("data", "indices", "indptr"):
            file.create_dataset(f"g/{name}", data=getattr(sparse, name), **hdf5plugin.Zstd())
        file["g"].attrs["shape"] = sparse.shape
    with stops("by row or by column"):
        compute("convert", "m.h5")
    with h5py.File("m.h5", "r+") as file:
        file["g"].attrs["encoding-type"] = "csr_matrix"
    cli("run", "convert", "m.h5", "-o", "m.npy")  # in a process that has not loaded zstd
    assert np.load("m.npy").tolist() == [[0, 1], [0, 0]]
