"""Benchmarks of mpimr against its peers, as whole processes on the same files."""
