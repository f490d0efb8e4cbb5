"""What a view needs to know of the request in hand."""

from typing import cast

from flask import current_app, request
from werkzeug.local import LocalProxy

from mpimr._web.site import Site

site = cast(Site, LocalProxy(lambda: current_app.extensions["mpimr"]))


def wants_json() -> bool:
    """Scripts get JSON from the addresses that give browsers pages."""
    by_token = request.authorization is not None and request.authorization.type == "bearer"
    return by_token or request.accept_mimetypes.best == "application/json"
