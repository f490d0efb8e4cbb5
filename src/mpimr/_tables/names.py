"""How names find columns: those that a job declares, and those of a mapper's parameters."""

import re
from collections.abc import Iterable, Sequence

from mpimr._base.errors import Error
from mpimr._base.options import Parameters


def fold(name: str) -> str:
    """Without case and punctuation, so that `unit_price` finds "Unit Price"."""
    return re.sub(r"\W+", "_", name.lower()).strip("_") or name


def find_names(present: Sequence[str], wanted: Iterable[str]) -> dict[str, list[int]]:
    """The places of each wanted name that is there, as it is spelled or else when it is folded."""
    exact, folded = dict[str, list[int]](), dict[str, list[int]]()
    wanted = dict.fromkeys(wanted)
    for place, name in enumerate(present):
        exact.setdefault(name, []).append(place)
    for place, name in enumerate(present) if wanted.keys() - exact.keys() else ():
        if name not in wanted:
            folded.setdefault(fold(name), []).append(place)
    found = {name: exact.get(name) or folded.get(fold(name)) for name in wanted}
    return {name: places for name, places in found.items() if places}


def place_names(present: Sequence[str], wanted: Iterable[str], path: str) -> dict[str, int]:
    """As `find_names`, but a name may have only one place."""
    found = find_names(present, wanted)
    for name in (name for name, places in found.items() if len(places) > 1):
        raise Error(f"{path} has two columns named {name}; rename one")
    return {name: places[0] for name, places in found.items()}


def bind(parameters: Parameters, columns: Sequence[str], path: str) -> list[int]:
    """The column for each parameter: by name if all name one, and otherwise by position."""
    names = parameters.names
    found = place_names(columns, names, path)
    if names and len(found) == len(names) and not parameters.is_variadic:
        return [*found.values()]
    is_misplaced = any(place != names.index(name) for name, place in found.items())
    if is_misplaced or not parameters.takes(len(columns)):
        raise Error(
            f"{parameters.function} takes ({parameters}), but the columns of {path} are "
            f"({', '.join(columns)[:300]}). Give it a table of those columns, or name each "
            "parameter after its column, or declare the columns in the job's `input`"
        )
    return [*range(len(columns))]
