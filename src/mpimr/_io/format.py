"""What mpimr needs to know of a file format. Each module in formats/ has one of these."""

import importlib.util
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from mpimr._base.errors import UsageError
from mpimr._base.types import Pair
from mpimr._engine.context import Context
from mpimr._io.form import Content, Form
from mpimr._io.output import Output
from mpimr._io.sinks import MatrixSink, TableSink
from mpimr._io.source import ArraySource, Table


@dataclass(frozen=True, kw_only=True)
class Format:
    """Leave out what a format cannot do. Help, errors and the web form then do not offer it."""

    name: str  # as `--input-format` takes it, and `mpimr info` shows it

    # To be read, a format needs both of these.
    magic: bytes | None = None  # a regular expression that matches the start of such a file
    read: Callable[[str, Context], ArraySource | Table] | None = None  # called on rank 0

    # To be written, it needs a suffix and a sink. Every rank calls the function that makes one.
    suffixes: tuple[str, ...] = ()
    aliases: tuple[str, ...] = ()  # other suffixes, which are accepted but never suggested
    matrix_sink: Callable[[Output, Form, Context], MatrixSink] | None = None
    table_sink: Callable[[Output, Context, Pair | None], TableSink] | None = None

    library: str | None = None  # a module that writing needs; rank 0 imports it while others map
    extra: str | None = None  # the extra of mpimr that installs it, if it is optional
    facts: Callable[[str], dict[str, Any]] = lambda path: {}  # more lines for `mpimr info`

    def writes(self, content: Content | None) -> bool:
        return bool({"matrix": self.matrix_sink, "table": self.table_sink}.get(content or ""))

    @property
    def is_installed(self) -> bool:
        return not (self.extra and self.library) or bool(importlib.util.find_spec(self.library))

    def check_installed(self) -> None:
        if not self.is_installed:
            raise UsageError(f"{self.name} needs an extra: pip install 'mpimr[{self.extra}]'")

    def __str__(self) -> str:
        return self.name
