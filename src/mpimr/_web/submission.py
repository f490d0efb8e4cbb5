"""From the fields of a form to the arguments of `mpimr run`.

Every argument is rebuilt from a checked value. This is done when a job is submitted, and again when
it starts, since files and the operator's settings may have changed while it waited.
"""

import re
import shlex
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from difflib import get_close_matches
from pathlib import Path

from mpimr._base.errors import UsageError
from mpimr._base.options import Option, at_least
from mpimr._base.units import show_count
from mpimr._web.folder import DATA, RESULT
from mpimr._web.job_catalog import CatalogEntry, Field
from mpimr._web.root import NoSuchFile, PathChecker, Root, can_be_typed, check_no_url
from mpimr._web.runs import RESULT_NAME, Run
from mpimr._web.wording import reword

MAX_VALUES = 200  # the inputs of a job, or the values of one option

_RANKS = Option("ranks", int, converter=at_least(1))
_DECIMAL = r"[-+]?(\d+(\.\d*)?|\.\d+)([eE][-+]?\d+)?"
_SIDE = r"(\d+|all)"
_PATTERNS = {
    "number": (rf"(?i){_DECIMAL} ?([KMGT]i?)?B?|nan|[-+]?inf", "a number"),
    "size": (
        rf"{_SIDE}([xX\u00d7,]{_SIDE})*|\w+={_SIDE}(, ?\w+={_SIDE})*|same",
        "a whole number, or sizes such as 5x3, or sizes by axis such as lat=4,lon=4",
    ),
    "word": (r"[A-Za-z0-9][\w-]*", "a name of letters and digits"),
}


class InvalidForm(UsageError):
    def __init__(self, errors: dict[str, str]) -> None:
        super().__init__("\n".join(errors.values()))
        self.errors = errors  # by the field's key


@dataclass
class Submission:
    ranks: int = 1
    output: str = ""
    arguments: list[str] = field(default_factory=list)  # engine options, JOB, and what follows
    links: dict[str, Path] = field(default_factory=dict)  # the symlinks to make in the run's folder


@dataclass(frozen=True)
class Validator:
    """Turns a form into a Submission, or raises InvalidForm with an error for each bad field."""

    root: Root
    catalog: dict[str, CatalogEntry]
    max_ranks: int
    find_run: Callable[[str, int], Run | None]

    def validate(self, user: str, job: str, form: Mapping[str, str]) -> Submission:
        if job not in self.catalog:
            raise InvalidForm({"job": f"{job} is not on offer"})
        return _FormReader(self, user).read(self.catalog[job], form)

    def fields_of(self, job: str) -> tuple[Field, ...]:
        """A job that is no longer on offer has none."""
        return self.catalog[job].all_fields if job in self.catalog else ()

    def finished_run(self, user: str, name: str) -> Run | None:
        """The run whose result a name such as @12 stands for. None if the name is a path."""
        if not (found := RESULT_NAME.fullmatch(name)):
            return None
        self.root.relative(name)  # a variable's name is held to the rules of a path
        run = self.find_run(user, int(found[1]))
        if run is None or run.state != "finished":
            raise UsageError(f"@{found[1]} is not a finished job of yours")
        return run


class _FormReader:
    def __init__(self, validator: Validator, user: str) -> None:
        self._validator, self._user = validator, user
        self._paths = PathChecker(validator.root)
        self._submission = Submission(links={DATA: validator.root.path})
        self._errors: dict[str, str] = {}

    def read(self, entry: CatalogEntry, form: Mapping[str, str]) -> Submission:
        submission = self._submission
        offered = {"inputs", "ranks", "format", *(f.key for f in entry.all_fields)}
        for key in sorted(form.keys() - offered):
            self._errors[key] = f"{entry.name} has no field {key!r} here"
        with self._checking("ranks"):
            submission.ranks = _RANKS.convert(form.get("ranks") or 1)
            if submission.ranks > self._validator.max_ranks:
                raise UsageError(f"a job has at most {self._validator.max_ranks} ranks here")

        submission.arguments += [*self._flags(entry.engine_fields, form), entry.spec]
        for key in {"engine.map_ranks", "engine.reduce_ranks"} - self._errors.keys():
            if (
                "ranks" not in self._errors
                and int(form.get(key, "").strip() or 0) > submission.ranks
            ):
                self._errors[key] = f"the job has only {show_count(submission.ranks, 'rank')}"
        with self._checking("inputs"):
            if not (names := _lines(form.get("inputs", ""))):
                raise UsageError(f"{entry.name} needs an input")
            submission.arguments += [self._path(name, self._paths.input) for name in names]
        submission.arguments += self._flags(entry.fields, form)
        with self._checking("format"):
            suffixes = entry.suffixes(entry.is_sparse(submission.arguments))
            formats = Option("format", str, choices=tuple(suffixes))
            submission.output = "result" + formats.convert(form.get("format") or suffixes[0])
        if self._errors:
            raise InvalidForm({k: reword(e, entry.all_fields) for k, e in self._errors.items()})
        return submission

    @contextmanager
    def _checking(self, key: str) -> Iterator[None]:
        try:
            yield
        except UsageError as error:
            self._errors[key] = str(error)

    def _flags(self, fields: tuple[Field, ...], form: Mapping[str, str]) -> list[str]:
        flags = []
        for each in fields:
            with self._checking(each.key):
                text = form.get(each.key, "")
                values = _lines(text) if each.option.repeats else [text] * bool(text.strip())
                if each.required and not values:
                    raise UsageError(f"{each.option.flag} is needed")
                flags += [flag for value in values if (flag := self._flag(each, value))]
        return flags

    def _flag(self, field: Field, typed: str) -> str | None:
        option, value = field.option, typed if field.kind == "text" else typed.strip()
        check_no_url(value)
        if not can_be_typed(value):
            raise UsageError(f"{option.flag} holds a character that cannot be printed")
        match field.kind:
            case "switch":
                if (on := option.convert(value)) is option.default:
                    return None
                return option.flag if on else "--no-" + option.flag[2:]
            case "name or file":
                value = self._name_or_file(field, value)
            case "bias" if all(re.fullmatch(_DECIMAL, n) for n in re.split(r"[,; ]+", value)):
                pass
            case "file" | "bias":
                value = self._path(value, self._paths.file)
            case "layer":
                value = self._layer(value)
            case kind:
                if kind == "size":  # a blank may stand for the comma, as in lat=4 lon=4
                    value = re.sub(r" *([=,]) *| +(?=\w+ *=)", lambda it: it[1] or ",", value)
                # The pattern is checked first, so that no converter is ever handed a path.
                pattern, expected = _PATTERNS.get(kind, (".*", ""))
                if not re.fullmatch(pattern, value):
                    raise UsageError(f"{option.flag} takes {expected}, not {typed.strip()!r}")
                option.convert(value)
        return f"{option.flag}={value}"

    def _name_or_file(self, field: Field, value: str) -> str:
        if re.sub(r":[0-9]+$", ":5", value) in field.suggestions:
            return value
        try:
            return self._path(value, self._paths.file)
        except NoSuchFile:
            close = get_close_matches(value.lower(), field.suggestions, cutoff=0.75)
            names = " or ".join(sorted(close)) or f"one of {', '.join(field.suggestions)}"
            raise UsageError(
                f"{value!r} is neither a known name nor a file in the data folder; try {names}"
            ) from None

    def _path(self, name: str, check: Callable[[str], str]) -> str:
        if not (run := self._validator.finished_run(self._user, name)):
            return f"{DATA}/{check(name)}"
        self._submission.links[f"{RESULT}{run.id}"] = run.folder.path
        return f"{RESULT}{run.id}/{run.output}{name.lstrip('@0123456789')}"

    def _layer(self, text: str) -> str:
        """A layer is a command line of its own, and is held to the same rules."""
        try:
            name, *words = shlex.split(text)
        except ValueError as error:
            raise UsageError(f"the layer {text!r} cannot be read: {error}") from None
        if not re.fullmatch(r"[a-z][a-z0-9]*", name):
            raise UsageError(f"{name!r} is not a layer")
        entry = self._validator.catalog.get(name)
        fields = {f.option.flag: f for f in entry.fields if f.kind != "layer"} if entry else {}
        rebuilt: list[str | None] = [name]
        while words:
            flag, equals, value = words.pop(0).partition("=")
            if flag not in fields:
                raise UsageError(f"the layer {name} has no option {flag} here")
            if not equals and fields[flag].kind == "switch":
                value = "true"
            elif not equals and words:
                value = words.pop(0)
            if not value:
                raise UsageError(f"in the layer {name}, {flag} needs a value")
            rebuilt.append(self._flag(fields[flag], value))
        return shlex.join(filter(None, rebuilt))


def as_typed(path: str) -> str:
    """Spells a path in the root so that no blank is stripped, and it is not taken for a result."""
    needs_dot = not path or path != path.lstrip() or RESULT_NAME.fullmatch(path)
    return "./" * bool(needs_dot) + path + "/" * (path != path.rstrip())


def _lines(text: str) -> list[str]:
    lines = [line.strip() for line in text.split("\n") if line.strip()]
    if len(lines) > MAX_VALUES:
        raise UsageError(f"give at most {MAX_VALUES} lines; a folder or a glob names many files")
    return lines
