"""Every case, grouped by topic."""

from bench.cases import (
    arrays,
    balance,
    clusters,
    corpora,
    formats,
    hadoop,
    labelled,
    large,
    products,
    recovery,
    startup,
    stores,
    table_inputs,
    tables,
    user_jobs,
    windows,
)

GROUPS = {
    "large": large.CASES,
    "corpora": corpora.CASES,
    "stores": stores.CASES,
    "windows": windows.CASES,
    "arrays": arrays.CASES,
    "labelled": labelled.CASES,
    "tables": tables.CASES,
    "table-inputs": table_inputs.CASES,
    "user-jobs": user_jobs.CASES,
    "products": products.CASES,
    "formats": formats.CASES,
    "recovery": recovery.CASES,
    "clusters": clusters.CASES,
    "balance": balance.CASES,
    "hadoop": hadoop.CASES,
    "startup": startup.CASES,
}
