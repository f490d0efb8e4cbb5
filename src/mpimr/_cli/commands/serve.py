"""Start jobs from a web form, and watch them run.

The first start prints a link to sign in with. Jobs read only what is in the root.
"""

from importlib.util import find_spec

from mpimr._base.errors import UsageError
from mpimr._base.options import options_of, resolve
from mpimr._cli.parser import Parser, given
from mpimr._web.config import Config


def main(arguments: list[str]) -> None:
    parser = Parser("serve", __doc__, usage="%(prog)s --root DIR [options]")
    parser.add_options("server", options_of(Config))
    users = parser.add_argument_group("users (these end at once, and work beside a running server)")
    users.add_argument("--add-user", metavar="NAME", help="print a new token for this user")
    users.add_argument("--remove-user", metavar="NAME", help="withdraw this user's token")
    parsed = parser.parse(arguments)
    config = Config(**resolve(options_of(Config), given(parsed, "server"), "serve"))
    if not (find_spec("flask") and find_spec("waitress")):
        raise UsageError("serve needs Flask and waitress; install the extra mpimr[web]")

    from mpimr._web.server import serve
    from mpimr._web.site import Site

    site = Site(config)
    if parsed.remove_user is not None:
        site.users.remove(parsed.remove_user)
    elif parsed.add_user is not None:
        print(site.users.add(parsed.add_user))
    else:
        serve(site)
