"""`mr.Pipeline`, and layers as they are typed."""

import shlex
from typing import Any

from mpimr._api.catalog import find_job
from mpimr._base.errors import UsageError
from mpimr._base.options import options_of, resolve
from mpimr._kinds.windows.chain import Relu, Sequential
from mpimr._kinds.windows.job import WindowJob
from mpimr._kinds.windows.layer import Layer

JOBS = ("conv2d", "maxpool", "minpool", "avgpool", "sumpool")
MAX_LAYERS = 256


class Pipeline(Sequential):
    """A layer that applies several `layers`, one after the other, in one job.

    Each is a layer such as `mr.Pool`, a window job such as a stencil, "relu", or the command line
    of a built-in window job such as "maxpool --window 2".

    >>> layer = mr.Pipeline(mr.Conv2d("sobel-x"), "relu", "maxpool --window 2")
    """

    def __init__(self, *layers: Layer | WindowJob | str) -> None:
        if not 0 < len(layers) <= MAX_LAYERS:
            raise UsageError(f"a pipeline has 1 to {MAX_LAYERS} layers, not {len(layers)}")
        super().__init__([*map(_layer, layers)])


def _layer(given: Any) -> Layer:
    if isinstance(given, Layer):
        return given
    if isinstance(given, WindowJob):
        return given._layer(resolve(given._provided.options([given._function]), {}, given.name))
    if not isinstance(given, str):
        raise UsageError(f"a {type(given).__name__} cannot be a layer")
    try:
        return _parse(shlex.split(given))
    except (UsageError, ValueError) as error:
        raise UsageError(f"--layer {given!r}: {error}") from error


def _parse(words: list[str]) -> Layer:
    if words == ["relu"]:
        return Relu()
    if not words or words[0] not in JOBS:
        raise UsageError(f"a layer is relu, or one of {', '.join(JOBS)} with its options")
    job = find_job(words[0])
    assert isinstance(job, WindowJob)
    options = {option.flag: option for option in options_of(job._function)}
    given, rest = {}, iter(words[1:])
    for word in rest:
        flag, equals, value = word.partition("=")
        if flag not in options:
            raise UsageError(f"{job.name} takes {', '.join(options)} here, not {flag!r}")
        if not equals:
            value = "true" if options[flag].type is bool else next(rest, "")
        given[options[flag].name] = value
    return job._layer(resolve(options.values(), given, job.name))
