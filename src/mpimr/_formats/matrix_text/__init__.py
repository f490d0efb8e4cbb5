"""Matrices in text: cells, rows, and Matrix Market."""
