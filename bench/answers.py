"""Whether two contestants gave the same answer."""

import filecmp
import subprocess
from contextlib import ExitStack
from pathlib import Path

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json
import pyarrow.parquet as pq

from bench.tables import scramble
from bench.workspace import MPIMR

BLOCK = 1 << 22  # values compared at a time


def disagreement(ours: Path, theirs: Path, tolerance: float, any_order: bool = False) -> str | None:
    """How the answers differ, or None if they agree.

    Matrices and columns of floats may differ by `tolerance` times their largest magnitude: rounding
    in a sum follows the size of its terms, however near zero the sum is.
    """
    suffixes = {ours.suffix, theirs.suffix}
    if suffixes == {".parquet"} or any(ours.glob("*.jsonl*")):
        return _columns(_read_table(ours), _read_table(theirs), tolerance, any_order)
    if suffixes & {"", ".csv", ".parquet"}:  # part files, or rows in any order
        return _by_mpimr_diff(ours, theirs, tolerance)
    if suffixes == {".zst"}:  # whose frames depend on the ranks
        return _by_mpimr_diff(ours, theirs, tolerance)
    if suffixes == {".txt"}:
        return None if filecmp.cmp(ours, theirs, shallow=False) else "the bytes differ"
    with ExitStack() as files:
        left, right = _open(ours, files), _open(theirs, files)
        if isinstance(left, list):
            return _tables(left, right)
        return _matrices(left, right, tolerance)


def _open(path: Path, files: ExitStack) -> np.ndarray | h5py.Dataset | list[str]:
    """A matrix that is read on demand, or a table's lines."""
    if path.suffix == ".npy":
        return np.load(path, mmap_mode="r")
    if path.suffix == ".tif":
        import rasterio

        return files.enter_context(rasterio.open(path)).read()
    if path.suffix in (".nc", ".zarr"):
        import xarray

        found = files.enter_context(xarray.open_dataset(path)).data_vars
        return (
            max(found.values(), key=lambda it: it.size * (it.dtype.kind == "f"))
            .squeeze()
            .to_numpy()
        )
    if path.suffix == ".tsv":
        return path.read_text(encoding="utf-8").splitlines()
    result = files.enter_context(h5py.File(path))["result"]
    if isinstance(result, h5py.Dataset):
        return result
    keys = result["key"].asstr() if h5py.check_string_dtype(result["key"].dtype) else result["key"]
    return [f"{key}\t{value}" for key, value in zip(keys[:], result["value"][:], strict=True)]


def _tables(left: list[str], right: list[str]) -> str | None:
    if len(left) != len(right):
        return f"{len(left)} rows against {len(right)}"
    unequal = (f"{a!r} against {b!r}" for a, b in zip(left, right, strict=True) if a != b)
    return next(unequal, None)


def _matrices(left: np.ndarray, right: np.ndarray, tolerance: float) -> str | None:
    if left.shape != right.shape:
        return f"shape {left.shape} against {right.shape}"
    step = max(1, BLOCK * len(left) // left.size)
    for start in range(0, len(left), step):
        a, b = left[start : start + step], right[start : start + step]
        equal = np.abs(a - b) <= tolerance * np.abs(b).max() if tolerance else a == b
        if not equal.all():
            first, *rest = map(int, np.unravel_index(equal.argmin(), equal.shape))
            return f"{a[(first, *rest)]} against {b[(first, *rest)]} at {(start + first, *rest)}"
    return None


def _read_table(path: Path) -> pa.Table:
    """A Parquet file or a folder of JSON lines, with one type for each kind of value."""
    if path.is_dir():
        table = pa.concat_tables(map(pa.json.read_json, sorted(path.glob("*.jsonl*")))).flatten()
    else:
        table = pq.read_table(path)
    return table.cast(pa.schema((field.name, _widest(field.type)) for field in table.schema))


def _widest(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_fixed_size_list(kind):
        return kind
    if pa.types.is_integer(kind):
        return pa.int64()
    if pa.types.is_floating(kind) or pa.types.is_decimal(kind):
        return pa.float64()
    return pa.large_string()


def _columns(left: pa.Table, right: pa.Table, tolerance: float, any_order: bool) -> str | None:
    if left.schema != right.schema:
        return f"the columns\n{left.schema}\nagainst\n{right.schema}"
    if len(left) != len(right):
        return f"{len(left)} rows against {len(right)}"
    if not len(left) or any(column.null_count for column in left.columns + right.columns):
        return "no rows, or a missing value, which no case expects"
    if any_order and tolerance and left.num_columns == 2:  # sums, whose keys are distinct
        left, right = (side.take(np.argsort(_key_hashes(side.column(0)))) for side in (left, right))
    elif any_order:
        same = np.array_equal(_sorted_row_hashes(left), _sorted_row_hashes(right))
        return None if same else "some rows differ"
    for name, a, b in zip(left.column_names, left.columns, right.columns, strict=True):
        if pa.types.is_fixed_size_list(a.type):
            a, b = pc.list_flatten(a), pc.list_flatten(b)
        if a.type == pa.float64():
            if difference := _matrices(a.to_numpy(), b.to_numpy(), tolerance):
                return f"{name}: {difference}"
        elif (row := pc.index(pc.equal(a, b), False).as_py()) >= 0:
            return f"{name}: {a[row]} against {b[row]} at {row}"
    return None


def _key_hashes(keys: pa.ChunkedArray) -> np.ndarray:
    if keys.type == pa.int64():
        return keys.to_numpy()
    return np.fromiter((hash(key) for chunk in keys.chunks for key in chunk.to_pylist()), np.int64)


def _sorted_row_hashes(table: pa.Table) -> np.ndarray:
    """Sorting a 64-bit hash of each row takes a fraction of the time of sorting the rows."""
    hashes = np.zeros(len(table), np.int64)
    for column in table.columns:
        if column.type == pa.large_string():
            text = column.combine_chunks().dictionary_encode()
            bits = np.fromiter(map(hash, text.dictionary.to_pylist()), np.int64)[text.indices]
        else:
            bits = column.to_numpy().view(np.int64)
        hashes = scramble(hashes ^ bits)
    return np.sort(hashes)


def _by_mpimr_diff(ours: Path, theirs: Path, tolerance: float) -> str | None:
    rtol = ["--rtol", str(tolerance)] if tolerance else []
    done = subprocess.run([*MPIMR, "diff", ours, theirs, *rtol], capture_output=True, text=True)
    if done.returncode == 0:
        return None
    return (done.stdout + done.stderr).strip() or f"mpimr diff exited with {done.returncode}"
