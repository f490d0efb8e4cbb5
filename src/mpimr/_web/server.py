"""Serves a site on waitress until it is told to stop."""

import fcntl
import getpass
import ipaddress
import logging
import signal
import socket
import sys

import waitress

from mpimr._base.errors import UsageError
from mpimr._base.units import show_count
from mpimr._web.app import MAX_HEADERS, MAX_REQUEST, create_app
from mpimr._web.site import Site


def serve(site: Site) -> None:
    config, folder = site.config, site.config.state_dir
    logging.basicConfig(format="%(asctime)s mpimr serve: %(message)s")
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)
    with open(folder / "server.lock", "wb") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise UsageError(f"another server uses {folder}; name another --state") from None
        listener = _listen(config.host, config.port)
        server = waitress.create_server(
            create_app(site),
            sockets=[listener],
            threads=8,
            ident="mpimr",
            max_request_body_size=MAX_REQUEST + 1,
            max_request_header_size=MAX_HEADERS,
        )
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        with site.scheduler.running():
            _announce(site, *listener.getsockname()[:2])
            server.run()  # it returns on an interrupt
    print("Stopped. Running jobs go on, and queued ones wait for a restart.", file=sys.stderr)


def _listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family)
    except OSError as error:
        raise UsageError(
            f"cannot listen on {host}:{port}: {error.strerror}; name another --host or --port"
        ) from None


def _announce(site: Site, host: str, port: int) -> None:
    config = site.config
    url = f"http://[{host}]:{port}/" if ":" in host else f"http://{host}:{port}/"
    where = "through Slurm" if config.slurm else "on this machine"
    lines = [f"Serving {config.root} at {url}", f"  {show_count(config.max_ranks, 'rank')} {where}"]
    if not ipaddress.ip_address(host).is_loopback and not config.https:
        lines.append("  Tokens cross the network in the clear. Prefer an SSH tunnel, or --https.")
    if names := site.users.names():
        lines.append(f"  Users: {', '.join(names)}. For a new token, run again with --add-user.")
    else:
        # After the #, the token stays in the browser, and out of any log.
        name = getpass.getuser()
        lines.append(f"  Sign in as {name} (shown once): {url}login#{site.users.add(name)}")
    print("\n".join(lines), flush=True)
