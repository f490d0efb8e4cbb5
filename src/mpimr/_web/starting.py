"""The pages that start a job: its form, and the file picker."""

from collections.abc import Mapping
from typing import Any

from flask import Blueprint, abort, g, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue

from mpimr._base.errors import UsageError
from mpimr._base.units import show_size
from mpimr._web.access import CSRF_FIELD
from mpimr._web.current import site, wants_json
from mpimr._web.job_catalog import ENGINE_FIELDS, CatalogEntry
from mpimr._web.runs import QueueFull
from mpimr._web.submission import KERNELS, InvalidForm

pages = Blueprint("starting", __name__)
MAX_LISTED = 500  # of a folder's entries at a time


@pages.get("/new")
def choose() -> ResponseReturnValue:
    if wants_json():
        return {
            name: {field.key: field.option.help for field in entry.fields + ENGINE_FIELDS}
            for name, entry in site.catalog.items()
        }
    return render_template("choose.html", catalog=site.catalog, inputs=request.args.get("inputs"))


@pages.get("/new/<job>")
def form(job: str) -> str:
    return _show(_entry(job), request.args, {})


@pages.post("/new/<job>")
def submit(job: str) -> ResponseReturnValue:
    entry = _entry(job)
    # A repeated key is the same as several lines.
    sent = {key: "\n".join(values) for key, values in request.form.lists() if key != CSRF_FIELD}
    try:
        submission = site.validator.validate(g.user, job, sent)
        filled = {key: value for key, value in sent.items() if value}
        number = site.runs.add(g.user, job, filled, submission.ranks, submission.output)
    except (InvalidForm, QueueFull) as error:
        errors, status = (error.errors, 400) if isinstance(error, InvalidForm) else ({}, 429)
        if wants_json():
            return {"error": str(error), "fields": errors}, status
        return _show(entry, sent, errors or {"queue": str(error)}), status
    page = url_for("jobs.page", number=number)
    return ({"id": number}, 201, {"Location": page}) if wants_json() else redirect(page, 303)


@pages.get("/files")
def files() -> dict[str, Any]:
    folder, wanted = request.args.get("in", ""), request.args.get("find", "").casefold()
    try:
        paths = [path for path in site.root.entries(folder) if wanted in path.name.casefold()]
        entries = [
            {
                "name": path.name,
                "value": str(path.relative_to(site.root.path)),
                "folder": path.is_dir(),
                "note": "" if path.is_dir() else show_size(path.stat().st_size),
            }
            for path in paths[:MAX_LISTED]
        ]
    except UsageError as error:
        abort(404, str(error))
    except OSError as error:
        abort(403, f"{folder}: {error.strerror}")
    results = [
        {"name": f"{run.result_name} {run.job}", "value": run.result_name, "note": show_size(size)}
        for run in (() if folder else site.runs.past(g.user, 20))
        if run.state == "finished" and wanted in f"{run.result_name} {run.job}"
        if (size := run.folder.size(run.output)) is not None
    ]
    return {"entries": entries, "more": max(len(paths) - MAX_LISTED, 0), "results": results}


def _entry(job: str) -> CatalogEntry:
    return site.catalog.get(job) or abort(404, f"There is no job {job!r} here.")


def _show(entry: CatalogEntry, values: Mapping[str, str], errors: dict[str, str]) -> str:
    return render_template(
        "form.html",
        entry=entry,
        catalog=site.catalog,
        own=entry.own_fields,
        common=[field for field in entry.fields if field not in entry.own_fields],
        engine=ENGINE_FIELDS,
        kernels=KERNELS,
        max_ranks=site.config.max_ranks,
        values=values,
        errors=errors,
    )
