"""The built-in jobs. Each uses only the public API, and is an example to copy."""
