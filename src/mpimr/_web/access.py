"""Authentication. Browsers sign in once and get a cookie; scripts send their token each time."""

import hmac
import re
import secrets

from flask import Blueprint, abort, g, redirect, render_template, request, session, url_for
from flask.typing import ResponseReturnValue

from mpimr._web.current import site, wants_json
from mpimr._web.users import digest

pages = Blueprint("access", __name__)
CSRF_FIELD = "csrf"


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
        wanted = request.full_path.removesuffix("?") if request.method == "GET" else "/"
        return redirect(url_for("access.login", next=None if wanted == "/" else wanted), 303)
    if request.method not in ("GET", "HEAD"):
        _check_origin()
    return None


def _check_origin() -> None:
    # Another port of the same host shares our cookies, so the token alone is not enough.
    foreign = request.headers.get("Sec-Fetch-Site", "same-origin") != "same-origin"
    sent = request.form.get(CSRF_FIELD, "").encode(errors="replace")
    if foreign or not hmac.compare_digest(sent, csrf_token().encode()):
        abort(403, "That form is stale, or came from another site. Reload it, and try again.")


@pages.route("/login", methods=["GET", "POST"])
def login() -> ResponseReturnValue:
    if request.method != "POST":
        return render_template("login.html")
    token = request.form.get("token", "").strip()
    if not site.users.find(digest(token)):
        return render_template("login.html", refused=True), 401
    _end_session()
    session["key"] = site.sessions.begin(token)
    # Only a path of this server: a browser takes two slashes, or a backslash, for another host.
    wanted = re.fullmatch(r"/\w[!-~]*|/\?[!-~]*", request.args.get("next", ""))
    return redirect(wanted[0] if wanted else url_for("jobs.listing"), 303)


@pages.post("/logout")
def logout() -> ResponseReturnValue:
    _end_session()
    return redirect(url_for("access.login"), 303)


def _end_session() -> None:
    site.sessions.end(session.get("key", ""))
    session.clear()
