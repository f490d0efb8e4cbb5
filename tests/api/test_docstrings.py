"""`help()` is enough: every public name explains its parameters, and its example works."""

import doctest
import inspect
import pydoc
import re
from pathlib import Path

import numpy as np
import pytest

import mpimr as mr
from mpimr._base.options import options_of
from mpimr._inputs.readers import _LAYOUT
from mpimr._kinds.tables.job import TableJob

# `Size` is a union of types, which cannot have a docstring.
NAMES = {name: getattr(mr, name) for name in dir(mr) if name not in ("__version__", "Size")}
METHODS = {
    f"{owner.__name__}.{name}": getattr(owner, name)
    for owner in (mr.Job, mr.Result, mr.Engine, mr.Text, TableJob)
    for name in vars(owner)
    if not name.startswith("_") and inspect.isroutine(getattr(owner, name))
}
# The class's own docstring is the command's --help, so the Python example is the constructor's.
EXAMPLES = NAMES | {"StreamingJob": mr.StreamingJob.__init__, "also": TableJob.also}

# The inputs for a job that an example defines. Any other reads book.txt.
INPUTS = {
    "blocks": ["matrix.npy"],
    "blockwise": ["matrix.npy"],
    "documents": ["pages.jsonl"],
    "Documents": ["pages.jsonl"],
    "join": ["book.txt"] * 2,
    "cells": ["cells.csv"],
    "csv": ["sales.csv"],
    "table": ["table.parquet"],
    "also": ["book.txt", "book.txt"],
    "product": ["matrix.npy", "matrix.npy"],
    **{name: ["matrix.npy"] for name in ("steps", "stencil", "windows")},
}


def parameters(value):
    if not callable(value) or value in (mr.Error, mr.UsageError):
        return []
    names = ["data", "spans", "utf8"] if value is mr.Text else inspect.signature(value).parameters
    return [name for name in names if name not in ("self", "uncalled") and name[0] != "_"]


@pytest.mark.parametrize("name", NAMES | METHODS)
def test_a_docstring_names_every_parameter(name):
    value = (NAMES | METHODS)[name]
    assert value.__doc__
    prose = re.sub(r"(?m)^ *(>>>|\.\.\.) .*", "", value.__doc__)
    assert not {*parameters(value)} - {*re.findall(r"\w+", prose)}


@pytest.mark.parametrize("name", EXAMPLES)
def test_an_example_runs(name):
    import pyarrow.parquet

    Path("book.txt").write_text("to be or\n\nnot to be\n")
    Path("pages.jsonl").write_text('{"text": "%s"}\n' % ("to be " * 50))
    Path("cells.csv").write_text("1,1,5\n1,2,6\n2,2,7\n")
    Path("sales.csv").write_text("city,amount\nOslo,1.5\nLima,2\n")
    pyarrow.parquet.write_table(pyarrow.table({"value": [1, 1, 2]}), "table.parquet")
    np.save("matrix.npy", np.arange(64).reshape(8, 8))

    example = doctest.DocTestParser().get_doctest(EXAMPLES[name].__doc__, {"mr": mr}, name, "", 0)
    failed, attempted = doctest.DocTestRunner(verbose=False).run(example, clear_globs=False)
    assert attempted and not failed

    for job in (value for value in example.globs.values() if isinstance(value, mr.Job)):
        assert len(mr.run(job, *INPUTS.get(name, ["book.txt"]), output="job.h5").read())
    if layer := example.globs.get("layer"):
        assert mr.run(mr.windows(lambda: layer), "matrix.npy", output="layer.h5").read().size


@pytest.mark.parametrize("layer", [mr.Pool, mr.Conv2d, mr.Pipeline])
def test_the_methods_of_a_layer_have_docstrings(layer):
    for name, member in inspect.getmembers(layer, lambda m: callable(m) or isinstance(m, property)):
        assert name.startswith("_") or inspect.getdoc(member), name


def test_help_of_a_reducer_explains_it():
    assert "compiled reducer" in pydoc.render_doc(mr.sum)


def test_help_of_the_engine_explains_each_field():
    for option in options_of(mr.Engine):
        assert f"\n{option.name}: {option.help}" in inspect.getdoc(mr.Engine)


def test_help_of_cells_lists_its_keywords():
    assert {*_LAYOUT} <= {*re.findall(r"\w+", mr.cells.__doc__)}
