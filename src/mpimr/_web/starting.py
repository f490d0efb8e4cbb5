"""The pages that start a job: its form, and the file picker."""

from collections.abc import Mapping
from typing import Any

from flask import Blueprint, abort, g, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue

from mpimr._base.errors import UsageError
from mpimr._base.units import show_size
from mpimr._web.access import FORM_KEY
from mpimr._web.current import site, wants_json
from mpimr._web.job_catalog import ENGINE_FIELDS, Offer
from mpimr._web.runs import QueueFull
from mpimr._web.submission import KERNELS, Refused

pages = Blueprint("starting", __name__)
MAX_LISTED = 500  # of a folder's entries at a time


@pages.get("/new")
def choose() -> ResponseReturnValue:
    if wants_json():
        return {
            name: {field.key: field.option.help for field in offer.fields + ENGINE_FIELDS}
            for name, offer in site.offers.items()
        }
    return render_template("choose.html", offers=site.offers, inputs=request.args.get("inputs"))


@pages.get("/new/<job>")
def form(job: str) -> str:
    return _show(_offer(job), request.args, {})


@pages.post("/new/<job>")
def submit(job: str) -> ResponseReturnValue:
    offer = _offer(job)
    # A repeated key is the same as several lines.
    sent = {key: "\n".join(values) for key, values in request.form.lists() if key != FORM_KEY}
    try:
        order = site.desk.take(g.user, job, sent)
        filled = {key: value for key, value in sent.items() if value}
        number = site.runs.add(g.user, job, filled, order.ranks, order.output)
    except (Refused, QueueFull) as error:
        faults, status = (error.faults, 400) if isinstance(error, Refused) else ({}, 429)
        if wants_json():
            return {"error": str(error), "fields": faults}, status
        return _show(offer, sent, faults or {"queue": str(error)}), status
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


def _offer(job: str) -> Offer:
    return site.offers.get(job) or abort(404, f"There is no job {job!r} here.")


def _show(offer: Offer, values: Mapping[str, str], faults: dict[str, str]) -> str:
    return render_template(
        "form.html",
        offer=offer,
        offers=site.offers,
        own=offer.own_fields,
        common=[field for field in offer.fields if field not in offer.own_fields],
        engine=ENGINE_FIELDS,
        kernels=KERNELS,
        budget=site.config.budget,
        values=values,
        faults=faults,
    )
