"""What a filter adds to its results."""

import io
import os
import re
from typing import Any

import numpy as np

from mpimr._base.errors import Error
from mpimr._base.types import Array
from mpimr._base.units import show_count, show_size
from mpimr._io.access import is_file, open_input
from mpimr._kinds.windows.kernel import MAX_FILE


def load_bias(bias: Any, filters: int) -> Array:
    """A number for each filter, from numbers, from text that lists them, or from a file."""
    named = isinstance(bias, str | os.PathLike)
    label = f"--bias {os.fspath(bias)}" if named else "the bias"
    try:
        values = np.asarray(_load(os.fspath(bias)) if named else bias).reshape(-1)
    except (ValueError, EOFError) as error:
        raise Error(f"{label} is neither numbers nor a file of them: {error}") from error
    if values.dtype.kind not in "biuf" or values.dtype.itemsize > 8:
        raise Error(f"{label} holds {values.dtype.name} values, not integers or floats")
    if len(values) not in (1, filters):
        raise Error(
            f"{label} has {show_count(len(values), 'value')}, "
            f"but the kernel has {show_count(filters, 'filter')}"
        )
    return values.astype(values.dtype.newbyteorder("="))


def _load(text: str) -> Any:
    if is_file(text):
        with io.BufferedReader(open_input(text)) as file:
            data = file.read(MAX_FILE + 1)
        if len(data) > MAX_FILE:
            raise ValueError(f"it is over {show_size(MAX_FILE)}")
        if data.startswith(np.lib.format.MAGIC_PREFIX):
            return np.load(io.BytesIO(data))
        text = data.decode("utf-8-sig")
    words = re.findall(r"[^,\s]+", re.sub("#.*", "", text))
    return [int(word) if re.fullmatch(r"[-+]?\d+", word) else float(word) for word in words]
