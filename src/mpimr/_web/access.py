"""Authentication. Browsers sign in once and get a cookie; scripts send their token each time."""

import hmac
import re
import secrets

from flask import Blueprint, abort, g, redirect, render_template, request, session, url_for
from flask.typing import ResponseReturnValue
from werkzeug.exceptions import Forbidden

from mpimr._web.current import site, wants_json
from mpimr._web.users import digest

pages = Blueprint("access", __name__)
CSRF_FIELD = "csrf"
FORM_ID = "form_id"  # a hidden field that only a job's form sends, new each time it is drawn


class StaleForm(Forbidden):
    """The page was drawn for another session, as when the user has signed in again elsewhere."""

    name = "That page was out of date"
    description = "It was opened before you last signed in, so nothing was done. Try it again."


@pages.app_template_global()
def csrf_token() -> str:
    """The session's secret that every form must send back, and another site cannot know."""
    return session.setdefault(CSRF_FIELD, secrets.token_urlsafe())


@pages.before_app_request
def authenticate() -> ResponseReturnValue | None:
    g.user = None
    if request.endpoint == "static":
        return None
    if request.authorization and request.authorization.type == "bearer":
        # No browser adds this header by itself, so it cannot be forged from another site.
        g.user = site.users.find(digest(request.authorization.token or ""))
        return None if g.user else abort(401, "That token is not valid.")

    g.user = site.sessions.user(session.get("key", ""))
    if not g.user and request.endpoint != "access.login":
        if wants_json():
            abort(401, "Send your token in the header Authorization: Bearer TOKEN.")
        if FORM_ID in request.form:
            return _sign_in_page(request.path), 401
        wanted = request.full_path.removesuffix("?") if request.method == "GET" else "/"
        return redirect(url_for("access.login", next=None if wanted == "/" else wanted), 303)
    if request.method not in ("GET", "HEAD"):
        _check_origin()
    return None


def _check_origin() -> None:
    # Another port of the same host shares our cookies, so the token alone is not enough.
    if request.headers.get("Sec-Fetch-Site", "same-origin") != "same-origin":
        abort(403, "That form came from another site.")
    sent = request.form.get(CSRF_FIELD, "").encode(errors="replace")
    if not hmac.compare_digest(sent, csrf_token().encode()):
        raise StaleForm


@pages.route("/login", methods=["GET", "POST"])
def login() -> ResponseReturnValue:
    if request.method != "POST":
        return _sign_in_page(request.args.get("next"))
    if not site.users.find(digest(_token())):
        return _sign_in_page(request.args.get("next"), "That token is not valid."), 401
    _end_session()
    session["key"] = site.sessions.begin(_token())
    return _go_on()


@pages.errorhandler(StaleForm)
def _stale(error: StaleForm) -> ResponseReturnValue:
    if request.endpoint != "access.login":
        return render_template("error.html", error=error), 403
    if g.user and g.user == site.users.find(digest(_token())):  # another tab has signed in
        return _go_on()
    return _sign_in_page(request.args.get("next"), "That page was out of date. Try again."), 403


def _token() -> str:
    return request.form.get("token", "").strip()


def _sign_in_page(wanted: str | None, fault: str = "") -> str:
    """A job's form that was sent with no session travels in this page, as hidden fields."""
    kept = [pair for pair in request.form.items(multi=True) if pair[0] not in (CSRF_FIELD, "token")]
    return render_template("login.html", wanted=wanted, fault=fault, kept=kept)


def _go_on() -> ResponseReturnValue:
    # Only a path of this server: a browser takes two slashes, or a backslash, for another host.
    if not (wanted := re.fullmatch(r"/\w[!-~]*|/\?[!-~]*", request.args.get("next", ""))):
        return redirect(url_for("jobs.listing"), 303)
    # 307 sends a kept form again. Its key is from before the sign-in, so it is shown and not run.
    return redirect(wanted[0], 307 if FORM_ID in request.form else 303)


@pages.post("/logout")
def logout() -> ResponseReturnValue:
    _end_session()
    return redirect(url_for("access.login"), 303)


def _end_session() -> None:
    site.sessions.end(session.get("key", ""))
    session.clear()
