"""Every case, grouped by topic."""

from bench.cases import clusters, formats, hadoop, products, recovery, startup, tables, windows

GROUPS = {
    "windows": windows.CASES,
    "tables": tables.CASES,
    "products": products.CASES,
    "formats": formats.CASES,
    "recovery": recovery.CASES,
    "clusters": clusters.CASES,
    "hadoop": hadoop.CASES,
    "startup": startup.CASES,
}
