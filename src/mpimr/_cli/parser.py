"""Builds command-line flags from declared options."""

import argparse
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any, NoReturn

from mpimr._base.errors import Help, UsageError
from mpimr._base.options import REQUIRED, Option
from mpimr._base.urls import censored

_SHORT = {"ranks": ["-n", "-np"], "quiet": ["-q"]}
_METAVARS = {
    "SIZE": ("memory_per_rank", "split_size", "size"),
    "SECONDS": ("checkpoint_every", "time_limit", "silence_limit", "task_timeout"),
    "DIR": ("scratch", "checkpoint", "root", "state"),
    "MARK": ("thousands", "comment", "escape"),
    "WORD": ("na",),
    "JOB.OPTION": ("allow_text",),
}


class Parser(argparse.ArgumentParser):
    def __init__(self, command: str, description: str | None, **settings: Any) -> None:
        super().__init__(
            f"mpimr {command}",
            description=description and description.replace("%", "%%"),
            allow_abbrev=False,
            conflict_handler="resolve",
            formatter_class=argparse.RawDescriptionHelpFormatter,
            **settings,
        )
        self._takes_value: set[str] = set()
        self._group = cache(self.add_argument_group)  # by its heading

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{censored(message)}; see `{self.prog} --help`")

    def print_help(self, file: Any = None) -> NoReturn:
        raise Help(self.format_help().rstrip())

    def heading(self, option: Option, title: str) -> str | None:
        """The heading under which the help shows an option. With None, it is not shown."""
        return f"{title} options"

    def add_options(self, title: str, options: Iterable[Option]) -> None:
        """Adds a group of flags, read back by `given(parsed, title)`. A later flag wins a clash."""
        for option in options:
            heading = self.heading(option, title)
            flags = [*(_SHORT.get(option.name, []) if title == "engine" else []), option.flag]
            settings: dict[str, Any] = {"default": argparse.SUPPRESS}
            settings["help"] = _help(option) if heading else argparse.SUPPRESS
            if option.type is bool:
                settings["action"] = (
                    "store_true" if option.default is False else argparse.BooleanOptionalAction
                )
                self._takes_value.discard(option.flag)
            else:
                settings["metavar"] = _metavar(option)
                settings["action"] = "append" if option.repeats else "store"
                self._takes_value.add(option.flag)
            self._group(heading).add_argument(*flags, dest=f"{title}.{option.name}", **settings)

    def parse(self, arguments: list[str]) -> argparse.Namespace:
        """Flags may stand between inputs, and a value may start with a dash, as -1e30 does."""
        joined: list[str] = []
        for argument in arguments:
            if joined and joined[-1] in self._takes_value and argument[:1] == "-" != argument[1:2]:
                joined[-1] += f"={argument}"
            else:
                joined.append(argument)
        return self.parse_intermixed_args(joined)


def given(parsed: argparse.Namespace, title: str) -> dict[str, Any]:
    prefix = f"{title}."
    return {k.removeprefix(prefix): v for k, v in vars(parsed).items() if k.startswith(prefix)}


def _metavar(option: Option) -> str:
    if option.choices:
        return "|".join(map(str, option.choices))
    for metavar, names in _METAVARS.items():
        if option.name in names:
            return metavar
    kinds = {int: "N", float: "NUMBER", Path: "FILE"}
    return kinds.get(option.type, option.name.rpartition("_")[2].upper())


def _help(option: Option) -> str:
    text = option.help
    if option.default is REQUIRED:
        text += " (required)"
    elif option.type is not bool and isinstance(option.default, int | float | str):
        text += f" (default: {option.default})"
    return text.strip().replace("%", "%%")
