"""Sparse matrices in groups of an HDF5 file, as AnnData, 10x Genomics and Cooler keep them."""

from functools import cached_property
from typing import Any

from mpimr._arrays.sparse import LAYOUTS, SparseTable
from mpimr._base.errors import Error
from mpimr._base.types import Array, Pair
from mpimr._formats.hdf5.files import open_dataset, open_stored, reading

_PIXELS = "pixels/bin1_id", "pixels/bin2_id", "pixels/count"


class _Group(SparseTable):
    def __init__(self, path: str, group: Any, shape: Pair, arrays: tuple[str, str, str]) -> None:
        super().__init__(path, shape, arrays, len(group[arrays[-1]]))
        self._group_name = group.name

    @cached_property
    def _opened(self) -> tuple[Any, Any]:
        """The group, after what keeps its file open."""
        opening = open_stored(self.path)
        return opening, opening.__enter__()[self._group_name]

    def read(self, array: str, part: slice) -> Array:
        with reading(self.path):
            return open_dataset(self._opened[1], array)[part]


def open_sparse(file: Any, path: str, name: str | None) -> SparseTable | None:
    """The one that is named, or the file's only matrix. None if the file has none."""
    if name or "result" in file:
        group = file.get(name or "result")
        return _open(group, path) if _is_sparse(group) else None
    items = [file]
    file.visititems(lambda _, item: items.append(item))
    for item in (it for it in items if hasattr(it, "keys") and "MATLAB_sparse" in it.attrs):
        raise Error(f"{path}:{item.name} is a sparse matrix of MATLAB; save it as Matrix Market")
    if not (groups := [*filter(_is_sparse, items)]):
        return None
    names = [item.name for item in (*groups, *(i for i in items if getattr(i, "ndim", 0) > 1))]
    if len(names) > 1 and groups[0] is not file:
        choices = ", ".join(names[:20])
        raise Error(f"{path} holds several matrices; name one as {path}:/path, from {choices}")
    return _open(groups[0], path)


def _is_sparse(item: Any) -> bool:
    return hasattr(item, "keys") and any(
        all(name in item for name in arrays) for arrays in (LAYOUTS["csr"], _PIXELS)
    )


def _open(group: Any, path: str) -> SparseTable:
    attributes = group.attrs
    if "indptr" not in group:
        table = _Group(path, group, (side := len(group["bins/start"]), side), _PIXELS)
        table.is_triangle = attributes.get("storage-mode") != "square"
        return table
    shape = attributes.get("shape", attributes.get("h5sparse_shape", group.get("shape")))
    if shape is None or len(shape) != 2:
        raise Error(f"{path}:{group.name} is a sparse matrix that does not give its shape")
    # 10x Genomics names no layout, and goes by column. Another's square matrix might go either way.
    layout = attributes.get("encoding-type", attributes.get("h5sparse_format"))
    is_ambiguous = layout is None and shape[0] == shape[1] and "barcodes" not in group
    arrays = LAYOUTS["csr" if "csr" in str(layout) else "csc"]
    if is_ambiguous or len(group["indptr"]) != shape[arrays.index("indptr")] + 1:
        raise Error(
            f"{path}:{group.name} does not say whether it goes by row or by column; "
            "set its attribute encoding-type to csr_matrix or csc_matrix"
        )
    return _Group(path, group, (int(shape[0]), int(shape[1])), arrays)
