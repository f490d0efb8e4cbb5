"""The files by which a folder is known as a Zarr store, in versions 2 and 3."""

STORE_MARKS = "zarr.json", ".zgroup", ".zarray"
ZARR_METADATA = *STORE_MARKS, ".zattrs", ".zmetadata"
