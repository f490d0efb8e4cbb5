"""The Flask application: its limits, its headers and its error pages."""

from datetime import UTC, datetime

from flask import Flask, Response, render_template
from flask.typing import ResponseReturnValue
from werkzeug.exceptions import HTTPException

from mpimr._base.units import KIB, show_count, show_size
from mpimr._report.markup import show_value
from mpimr._web import access, jobs, picker, starting
from mpimr._web.current import wants_json
from mpimr._web.site import Site
from mpimr._web.users import digest

MAX_REQUEST = 64 * KIB
MAX_HEADERS = 32 * KIB

_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; "
        "connect-src 'self'; frame-src 'self'; form-action 'self'; base-uri 'none'; "
        "frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


def create_app(site: Site) -> Flask:
    app = Flask(__name__)
    app.extensions["mpimr"] = site
    app.config.update(
        SECRET_KEY=site.database.secret,
        MAX_CONTENT_LENGTH=MAX_REQUEST,
        # Cookies ignore the port, so each server needs a name of its own.
        SESSION_COOKIE_NAME=f"mpimr-{digest(site.database.secret)[:8]}",
        SESSION_COOKIE_SAMESITE="Lax",
        SESSION_COOKIE_SECURE=site.config.https,
    )
    app.jinja_env.trim_blocks = app.jinja_env.lstrip_blocks = True
    app.jinja_env.filters.update(
        size=show_size, counted=show_count, value=show_value, span=_span, instant=_instant
    )
    for module in (access, jobs, picker, starting):
        app.register_blueprint(module.pages)
    app.after_request(_add_security_headers)
    app.register_error_handler(HTTPException, _error_response)
    return app


def _add_security_headers(response: Response) -> Response:
    for name, value in _HEADERS.items():
        response.headers.setdefault(name, value)
    return response


def _error_response(error: HTTPException) -> ResponseReturnValue:
    if wants_json():
        return {"error": error.description}, error.code or 500
    return render_template("error.html", error=error), error.code or 500


def _span(seconds: float) -> str:
    if seconds < 59.95:
        return f"{max(seconds, 0):.1f} s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s" if minutes < 60 else "{} h {} min".format(*divmod(minutes, 60))


def _instant(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="seconds")
