"""Matrix products: by blocks with BLAS, or cell by cell."""
