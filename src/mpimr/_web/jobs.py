"""The pages of a user's jobs: the list, one job, and its files."""

import html
import re
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from flask import (
    Blueprint,
    Response,
    abort,
    g,
    redirect,
    render_template,
    request,
    send_file,
    url_for,
)
from flask.typing import ResponseReturnValue

from mpimr._web.current import site, wants_json
from mpimr._web.folder import LOG, REPORT, STATS
from mpimr._web.result import PLACES, read_page
from mpimr._web.runs import Conflict, Run
from mpimr._web.scheduler import start_order
from mpimr._web.wording import reword

pages = Blueprint("jobs", __name__)
PAGE = 50
_JOB = "/jobs/<int(max=1000000000000):number>"

# A report holds users' text, so nothing in it may run or load, even if it were badly escaped.
_REPORT_POLICY = (
    "default-src 'none'; style-src 'unsafe-inline'; img-src data:; form-action 'none'; "
    "base-uri 'none'; frame-ancestors 'self'"
)
# A framed report hides the parts that the job's page shows itself.
_FRAMED = "body > header, .alert, #result { display: none } body { padding-block: 0 }"
_ADVICE = r'(?<=<span class="soft">)[^<]+'  # of a finding


@dataclass(frozen=True)
class Status:
    """A run, with its current progress and place in the queue."""

    run: Run
    place: int | None = None  # in the queue, from 1

    @property
    def label(self) -> str:
        run = self.run
        if run.state != "running":
            return run.state
        if run.cancelling:
            return "cancelling"
        return "pending" if run.launcher == "slurm" and run.folder.size(LOG) is None else "running"

    @property
    def seconds(self) -> float | None:
        return self.run.started and (self.run.ended or time.time()) - self.run.started

    @property
    def progress(self) -> float | None:
        return float(part) if (part := self._meta("progress")) else None

    @property
    def doing(self) -> str:
        if self.place:
            return f"number {self.place} in the queue" if self.place > 1 else "next in the queue"
        if self.label == "pending":
            return f"waits in Slurm as job {self.run.handle or '...'}"
        return "stopping" if self.run.cancelling else self._meta("doing") or "starting"

    @property
    def report_version(self) -> int | None:
        """None if there is no report, or if a killed run left one that says "running"."""
        report = self.run.folder.path / REPORT
        if not report.exists() or (not self.run.active and '"refresh"' in self._head()):
            return None
        return report.stat().st_mtime_ns

    def as_json(self) -> dict[str, Any]:
        names = "id job state ranks form error submitted started ended"
        record = {name: getattr(self.run, name) for name in names.split()}
        return record | {"place": self.place, "progress": self.progress}

    def _head(self) -> str:
        return self.run.folder.read(REPORT, 2048).partition("<title")[0]

    def _meta(self, name: str) -> str:
        found = re.search(f'<meta name="mpimr-{name}" content="([^"]*)"', self._head())
        return html.unescape(found[1]) if found else ""


def _places(active: list[Run]) -> dict[int, int]:
    order = start_order(active, site.config.policy, site.runs.last_starts())
    return {run.id: place for place, run in enumerate(order, 1)}


def _own_run(number: int) -> Run:
    """Finds the user's run. Another user's gives the same 404 as one that does not exist."""
    return site.runs.find(g.user, number) or abort(404, f"You have no job {number}.")


@pages.get("/")
def listing() -> ResponseReturnValue:
    page = min(max(request.args.get("page", 1, int), 1), 1 << 30)
    active = site.runs.active()
    places = _places(active)
    mine = [Status(run, places.get(run.id)) for run in active if run.user == g.user]
    mine.sort(key=lambda status: status.place or 0)
    ended = site.runs.past(g.user, PAGE + 1, (page - 1) * PAGE)
    past = [Status(run) for run in ended[:PAGE] if all(run.id != s.run.id for s in mine)]
    if wants_json():
        return {"jobs": [status.as_json() for status in mine + past], "more": len(ended) > PAGE}
    running = [run for run in active if run.state == "running"]
    return render_template(
        "jobs.html",
        active=mine,
        past=past,
        page=page,
        more=len(ended) > PAGE,
        catalog=site.catalog,
        config=site.config,
        busy=sum(run.ranks for run in running),
        held=sum(run.ranks for run in running if run.user == g.user),
        waiting=len(places),
    )


@pages.get(_JOB)
def page(number: int) -> ResponseReturnValue:
    run = _own_run(number)
    status = Status(run, _places(site.runs.active()).get(number) if run.state == "queued" else None)
    if wants_json():
        return status.as_json()
    return _show(status)


def _show(status: Status, readers: Sequence[Run] = ()) -> str:
    starts = {name: request.args.get(name, 0, int) for name in PLACES if name in request.args}
    return render_template(
        "job.html",
        status=status,
        run=status.run,
        catalog=site.catalog,
        result=read_page(status.run, starts),
        starts=starts,
        readers=readers,
    )


@pages.get(f"{_JOB}/report")
def report(number: int) -> Response:
    # Not send_file: the report may be replaced between finding its size and opening it.
    run = _own_run(number)
    text = run.folder.as_typed(_path(run, REPORT).read_text("utf-8"))
    if "frame" in request.args:
        fields = site.validator.fields_of(run.job)
        text = re.sub(_ADVICE, lambda advice: reword(advice[0], fields), text)
        text = re.sub(r'<meta http-equiv="refresh"[^>]*>', "", text, count=1)
        text = text.replace("</style>", _FRAMED + "</style>", 1)
    return Response(text, headers={"Content-Security-Policy": _REPORT_POLICY})


@pages.get(f"{_JOB}/stats")
def stats(number: int) -> Response:
    return _send(_own_run(number), STATS, "application/json")


@pages.get(f"{_JOB}/log")
def log(number: int) -> Response:
    return _send(_own_run(number), LOG, "text/plain")


@pages.get(f"{_JOB}/result")
def result(number: int) -> Response:
    run = _own_run(number)
    name = f"{run.job}-{run.id}{run.result.suffix}"
    return _send(
        run, run.output, "application/octet-stream", as_attachment=True, download_name=name
    )


@pages.post(f"{_JOB}/cancel")
def cancel(number: int) -> ResponseReturnValue:
    site.runs.cancel(_own_run(number))
    if wants_json():
        return Status(_own_run(number)).as_json()
    back = url_for(".listing") if "list" in request.args else url_for(".page", number=number)
    return redirect(back, 303)


@pages.post(f"{_JOB}/delete")
def delete(number: int) -> ResponseReturnValue:
    run = _own_run(number)
    try:
        site.runs.delete(run)
    except Conflict as error:
        if not wants_json() and (readers := site.runs.readers(run)):
            return _show(Status(run), readers), 409
        abort(409, str(error))
    return {} if wants_json() else redirect(url_for(".listing"), 303)


def _path(run: Run, name: str) -> Path:
    if not run.folder.contains(name):
        abort(404, f"Job {run.id} is {run.state}, and has no {name}.")
    return run.folder.path / name


def _send(run: Run, name: str, mimetype: str, **settings: Any) -> Response:
    response = send_file(_path(run, name), mimetype, **settings)
    response.headers["Cache-Control"] = "no-store"
    return response
