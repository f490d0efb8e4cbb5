"""What there is to pick: the files of a folder, the user's results, and a file's variables."""

import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from flask import Blueprint, abort, g, request

from mpimr._base.errors import Error, UsageError
from mpimr._base.units import show_size
from mpimr._formats.registry import binary_format
from mpimr._web.arrays import axes_in, open_variable, reading, show_meaning, show_sizes
from mpimr._web.current import site
from mpimr._web.root import PathChecker, is_folder
from mpimr._web.runs import Run
from mpimr._web.submission import as_typed

pages = Blueprint("picker", __name__)
MAX_LISTED = 500  # of each list at a time
TIME_LIMIT = 2  # seconds; the variables that have not been opened by then have only their names
_WITH_VARIABLES = "hdf5", "netcdf", "zarr"


@pages.get("/files")
def files() -> dict[str, Any]:
    folder, wanted = request.args.get("in", ""), request.args.get("find", "").casefold()
    skip = max(request.args.get("skip", 0, int), 0)
    stop = skip + MAX_LISTED
    try:
        paths = [path for path in site.root.entries(folder) if wanted in path.name.casefold()]
        entries = [*map(_entry, paths[skip:stop])]
    except UsageError as error:
        abort(404, str(error))
    except OSError as error:
        abort(403, f"{folder}: {error.strerror}")
    runs = [
        run
        for run in (() if folder else site.runs.finished(g.user))
        if wanted in f"{run.result_name} {run.job} {run.inputs}".casefold()
    ]
    return {
        "value": as_typed(folder),
        "entries": entries,
        "more": max(len(paths) - stop, 0),
        "results": [*filter(None, map(_result, runs[skip:stop]))],
        "more_results": max(len(runs) - stop, 0),
        "next": stop,
    }


def _entry(path: Path) -> dict[str, Any]:
    return {
        "name": path.name,
        "value": as_typed(str(path.relative_to(site.root.path))),
        "folder": is_folder(path),
        "note": "" if path.is_dir() else show_size(path.stat().st_size),
    }


def _result(run: Run) -> dict[str, Any] | None:
    if (size := run.folder.size(run.output)) is None:
        return None
    return {
        "name": f"{run.result_name} {run.job}",
        "value": run.result_name,
        "detail": run.inputs[:200],
        "note": show_size(size),
    }


@pages.get("/variables")
def variables() -> dict[str, Any]:
    """Those of an input's first file. A fault is left for the form to show, when it is sent."""
    name = request.args.get("input", "")
    file, mark, dataset = name.rpartition(":/")
    file, chosen = (file, f"/{dataset}") if mark else (name, None)
    with suppress(Error, OSError):
        path = _first_file(name)
        if path and (format := binary_format(str(path))) and format.name in _WITH_VARIABLES:
            with reading:
                return {"file": file, "variables": _variables(path, file, chosen)}
    return {"file": file, "variables": []}


def _first_file(name: str) -> Path | None:
    if run := site.validator.finished_run(g.user, name):
        return run.result
    (paths := PathChecker(site.root)).input(name)
    return paths.first_file()


def _variables(path: Path, file: str, chosen: str | None) -> list[dict[str, Any]]:
    names = open_variable(str(path), "all").siblings[:MAX_LISTED]
    chosen = chosen or (names[0] if len(names) == 1 else None)
    deadline, listed = time.monotonic() + TIME_LIMIT, []
    for name in names:
        entry = {"name": name[1:], "value": f"{file}:{name}", "chosen": name == chosen}
        if name == chosen or time.monotonic() < deadline:
            with suppress(Error):
                array = open_variable(f"{path}:{name}")
                entry |= {"meaning": show_meaning(array), "sizes": show_sizes(array)}
                if name == chosen:
                    entry["ranges"] = [axis.extent for axis in axes_in(array) if axis.coordinate]
        listed.append(entry)
    return listed
