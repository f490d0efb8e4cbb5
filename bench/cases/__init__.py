"""Every case, grouped by topic."""

from bench.cases import (
    clusters,
    formats,
    hadoop,
    products,
    recovery,
    startup,
    table_inputs,
    tables,
    windows,
)

GROUPS = {
    "windows": windows.CASES,
    "tables": tables.CASES,
    "table-inputs": table_inputs.CASES,
    "products": products.CASES,
    "formats": formats.CASES,
    "recovery": recovery.CASES,
    "clusters": clusters.CASES,
    "hadoop": hadoop.CASES,
    "startup": startup.CASES,
}
