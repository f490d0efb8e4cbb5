"""Keeps a trial's jobs from writing anywhere but in one folder."""

import os
from dataclasses import dataclass, field, replace
from typing import ClassVar

from mpimr._base.settings import Engine
from mpimr._inputs.files import File, Input
from mpimr._output.target import OutputName
from mpimr._storage.paths import split_dataset


@dataclass(eq=False, repr=False)
class Sandbox:
    """While it is `current`, an output goes into `folder`, and later jobs find it there."""

    folder: str
    engine: Engine  # of the trial
    _moved: dict[str, str] = field(default_factory=dict)  # by the path that a job named

    current: ClassVar["Sandbox | None"] = None

    def confine(self, engine: Engine) -> Engine:
        """A step may ask for other files to be written, or for ranks that would escape."""
        names = "ranks", "hosts", "retries", "checkpoint", "time_limit", "report", "stats"
        return replace(engine, **{name: getattr(self.engine, name) for name in names})

    def redirect(self, inputs: list[Input], output: str | None) -> tuple[list[Input], str | None]:
        inputs = [File(self._find(i.name), i.written) if isinstance(i, File) else i for i in inputs]
        if output is None or os.path.abspath(output).startswith(self.folder + os.sep):
            return inputs, output
        path = os.path.abspath(OutputName.of(output).path)
        name = f"output-{len(self._moved)}-{os.path.basename(path)}"
        self._moved.setdefault(path, os.path.join(self.folder, name))
        return inputs, self._find(output)

    def _find(self, name: str) -> str:
        path = os.path.abspath(file := split_dataset(name)[0])
        for named, moved in self._moved.items():
            if (path + os.sep).startswith(named + os.sep):
                return moved + path.removeprefix(named) + name.removeprefix(file)
        return name
