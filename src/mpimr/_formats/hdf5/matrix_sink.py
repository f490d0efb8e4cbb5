"""Writes an array as HDF5."""

from typing import Any

import numpy as np

from mpimr._arrays.form import ArrayForm
from mpimr._engine.context import Context
from mpimr._formats.format import MatrixSink, RawSink
from mpimr._formats.hdf5.files import PICTURE, allocate, open_file, text_type, write_provenance
from mpimr._output.file import Output


def open_sink(output: Output, form: ArrayForm, context: Context) -> MatrixSink:
    def lay_out(path: str) -> int:
        with open_file(path, "w") as file:
            offset = allocate(file, "result", form.shape, form.dtype)
            if form.fill is not None:
                file["result"].attrs["_FillValue"] = form.dtype.type(form.fill)
            if form.labels:
                _write_labels(file, form)
            return offset

    output.write_provenance = write_provenance
    return RawSink(output, form, lay_out)


def _write_labels(file: Any, form: ArrayForm) -> None:
    """The names of the axes and their coordinates, so that the next job can use them."""
    from mpimr._arrays.cf_results import complete_labels

    result, labels = file["result"], complete_labels(form)
    result.attrs.update(_small(labels.attributes))
    if labels.picture:
        result.attrs[PICTURE] = labels.picture.as_json()
    for name, axis in zip(labels.axes, result.dims, strict=True):
        axis.label = name
    for name, coordinate in labels.coordinates.items():
        if name == "result":
            continue
        values = np.asarray(coordinate.load())
        text = {"dtype": text_type(None)} if values.dtype.kind in "OUT" else {}
        stored = file.create_dataset(name, data=values.astype(object) if text else values, **text)
        stored.attrs.update(_small(coordinate.attributes))
        if coordinate.axes == (name,):
            stored.make_scale(name)
            result.dims[labels.axes.index(name)].attach_scale(stored)
        else:
            for axis, label in zip(stored.dims, coordinate.axes, strict=True):
                axis.label = label


def _small(attributes: dict[str, Any]) -> dict[str, Any]:
    """HDF5 holds at most 64 KiB in an attribute of numbers."""
    return {name: value for name, value in attributes.items() if np.size(value) < 1000}
