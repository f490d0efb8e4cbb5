"""What the file picker lists: a folder of the root, and the user's results."""

from pathlib import Path
from typing import Any

from flask import Blueprint, abort, g, request

from mpimr._base.errors import UsageError
from mpimr._base.units import show_size
from mpimr._web.current import site
from mpimr._web.runs import Run
from mpimr._web.submission import as_typed

pages = Blueprint("picker", __name__)
MAX_LISTED = 500  # of each list at a time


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
        "folder": path.is_dir(),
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
