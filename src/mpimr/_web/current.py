"""The current request's site, and the format that it asks for."""

from typing import cast

from flask import current_app, request
from werkzeug.local import LocalProxy

from mpimr._web.site import Site

site = cast(Site, LocalProxy(lambda: current_app.extensions["mpimr"]))


def wants_json() -> bool:
    """Whether the client is a script. Each route gives JSON to scripts and HTML to browsers."""
    by_token = request.authorization is not None and request.authorization.type == "bearer"
    return by_token or request.accept_mimetypes.best == "application/json"
