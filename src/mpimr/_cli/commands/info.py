"""Say how a result was made, or how an input will be read."""

import os
from typing import Any

from mpimr._cli.parser import Parser
from mpimr._engine.context import Context
from mpimr._formats import hdf5
from mpimr._formats.matrix import MatrixOptions, open_matrix
from mpimr._formats.paths import binary_format, expand, split_dataset
from mpimr._formats.source import ArraySource
from mpimr._formats.table_reader import column_names, is_table
from mpimr._units import show_shape, show_size


def main(arguments: list[str]) -> None:
    parser = Parser("info", __doc__)
    parser.add_argument("file", metavar="FILE")
    for path in expand([parser.parse(arguments).file]):
        print(f"{path} ({show_size(os.path.getsize(split_dataset(path)[0]))})")
        for name, value in _facts(path).items():
            if isinstance(value, dict):
                value = ", ".join(f"{key}={item}" for key, item in value.items())
            print(f"  {name + ':':14}{', '.join(value) if isinstance(value, list) else value}")


def _facts(path: str) -> dict[str, Any]:
    made: dict[str, Any] = {}
    if binary_format(path) == "hdf5":
        with hdf5.reading(path), hdf5.open_file(split_dataset(path)[0]) as file:
            made = hdf5.read_provenance(file) or {}
            if is_table(file):
                return {"rows": file["result"].attrs["rows"], "columns": column_names(file), **made}
    source = open_matrix([path], MatrixOptions(), Context.alone())
    shape = source.shape if isinstance(source, ArraySource) else source.estimate
    facts = {"format": binary_format(path) or "cells", "shape": show_shape(shape)}
    return {**facts, "type": source.dtype, **made}
