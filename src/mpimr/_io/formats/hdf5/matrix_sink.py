"""Writes an array as HDF5."""

from typing import Any

import numpy as np

from mpimr._engine.context import Context
from mpimr._io.form import Form
from mpimr._io.format import MatrixSink, RawSink
from mpimr._io.formats.hdf5.files import allocate, open_file, write_provenance
from mpimr._io.labels import Labels
from mpimr._io.output import Output


def open_sink(output: Output, form: Form, context: Context) -> MatrixSink:
    def lay_out(path: str) -> int:
        with open_file(path, "w") as file:
            offset = allocate(file, "result", form.shape, form.dtype)
            if form.fill is not None:
                file["result"].attrs["_FillValue"] = form.dtype.type(form.fill)
            if form.labels:
                _write_labels(file, form.labels)
            return offset

    output.write_provenance = write_provenance
    return RawSink(output, form, lay_out)


def _write_labels(file: Any, labels: Labels) -> None:
    """The names of the axes and their coordinates, so that the next job can use them."""
    file["result"].attrs.update({k: v for k, v in labels.attributes.items() if np.size(v) < 1000})
    for number, (name, axis) in enumerate(zip(labels.axes, file["result"].dims, strict=True)):
        axis.label, coordinate = name, labels.along(number)
        if coordinate and name not in file and (values := coordinate.load()).dtype.kind in "iuf":
            file.create_dataset(name, data=values).attrs.update(coordinate.attributes)
            file[name].make_scale(name)
            axis.attach_scale(file[name])
