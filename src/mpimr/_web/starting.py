"""The pages that start a job: the choice of one, and its form."""

import secrets
from collections.abc import Mapping
from typing import Any

from flask import Blueprint, abort, g, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue

from mpimr._web.access import CSRF_FIELD, FORM_ID, StaleForm
from mpimr._web.current import site, wants_json
from mpimr._web.job_catalog import CatalogEntry, Field
from mpimr._web.preflight import field_at_fault, find_fault
from mpimr._web.runs import QueueFull
from mpimr._web.submission import InvalidForm, Submission
from mpimr._web.wording import reword

pages = Blueprint("starting", __name__)


@pages.get("/new")
def choose() -> ResponseReturnValue:
    if wants_json():
        return {
            name: {field.key: field.option.help for field in entry.all_fields}
            for name, entry in site.catalog.items()
        }
    return render_template("choose.html", catalog=site.catalog, inputs=request.args.get("inputs"))


@pages.get("/new/<job>")
def form(job: str) -> str:
    return _show(_entry(job), request.args, {})


@pages.post("/new/<job>")
def submit(job: str) -> ResponseReturnValue:
    entry, form_id = _entry(job), request.form.get(FORM_ID)
    # A repeated key is the same as several lines.
    sent = {key: "\n".join(values) for key, values in request.form.lists()}
    sent = {key: value for key, value in sent.items() if key not in (CSRF_FIELD, FORM_ID)}
    try:
        submission = site.validator.validate(g.user, job, sent)
        if form_id:
            _plan(entry, submission, sent)
        filled = {key: value for key, value in sent.items() if value}
        number = site.runs.add(g.user, job, filled, submission.ranks, submission.output, form_id)
    except InvalidForm as error:
        return _refuse(entry, sent, error, error.errors), 400
    except QueueFull as error:
        return _refuse(entry, sent, error, {}), 429
    page = url_for("jobs.page", number=number)
    if wants_json():
        return {"id": number}, 201, {"Location": page}
    return redirect(page, 303)


@pages.errorhandler(StaleForm)
def _stale(error: StaleForm) -> ResponseReturnValue:
    entry = site.catalog.get((request.view_args or {})["job"])
    if not entry:
        return redirect(url_for(".choose"), 303)
    return _show(entry, request.form, {}, is_restored=True), 403


def _entry(job: str) -> CatalogEntry:
    return site.catalog.get(job) or abort(404, f"There is no job {job!r} here.")


def _plan(entry: CatalogEntry, submission: Submission, sent: Mapping[str, str]) -> None:
    if fault := find_fault(submission, site.config):
        key = field_at_fault(fault, entry.all_fields, sent)
        if fault.startswith(submission.output) and submission.output not in sent["inputs"]:
            key = "format"
        raise InvalidForm({key: reword(fault, entry.all_fields)})


def _refuse(
    entry: CatalogEntry, sent: Mapping[str, str], error: Exception, errors: dict[str, str]
) -> Any:
    if wants_json():
        return {"error": str(error), "fields": errors}
    return _show(entry, sent, errors or {"queue": str(error)})


def _hint(field: Field, entry: CatalogEntry) -> str:
    """It starts with a capital, unless its first word is a value to type."""
    hint = reword(field.option.help, entry.all_fields)
    return hint if hint.partition(",")[0] in field.suggestions else hint[:1].upper() + hint[1:]


def _show(
    entry: CatalogEntry,
    values: Mapping[str, str],
    errors: dict[str, str],
    is_restored: bool = False,
) -> str:
    return render_template(
        "form.html",
        entry=entry,
        catalog=site.catalog,
        own=entry.own_fields,
        common=[field for field in entry.fields if field not in entry.own_fields],
        engine=entry.engine_fields,
        hints={field.key: _hint(field, entry) for field in entry.all_fields},
        is_restored=is_restored,
        max_ranks=site.config.max_ranks,
        form_id=secrets.token_urlsafe(12),
        values=values,
        errors=errors,
    )
