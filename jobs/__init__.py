"""The built-in jobs. Those that import only `mpimr` are examples to copy."""
