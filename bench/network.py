"""Several hosts on one machine: network namespaces, joined by a switch. It needs root.

As a program, it runs a command on the first host, and adds the bytes that crossed the links to
the counters of the command's --stats file:  python network.py HOSTS RATE DELAY STATS COMMAND...
"""

import json
import os
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path


def addresses(count: int) -> tuple[str, ...]:
    return tuple(f"10.77.0.{number}" for number in range(1, count + 1))


HOSTS = addresses(3)

# Stands in for ssh. Like it, it starts with a bare environment in another folder.
_SSH = """#!/bin/sh
while [ "${{1#-}}" != "$1" ]; do shift; done
host=$1; shift
cd / && exec env -i PATH=/usr/sbin:/usr/bin HOME=/ {enter} "$host" sh -c "$*"
"""
# Each host has a name of its own. All but the first see a disk of their own as `private`.
_ENTER = """#!/bin/sh
exec nsenter --net=/run/netns/{prefix}-"$1" unshare --uts --mount sh -ec '
  hostname "host${{2##*.}}"
  [ ! -d "$1/disk-$2" ] || mount --bind "$1/disk-$2" "$1/private"
  shift 2; exec "$@"' - {folder} "$@"
"""


def _run(words: str) -> str:
    return subprocess.run(words.split(), check=True, stdout=subprocess.PIPE, text=True).stdout


@contextmanager
def namespace(name: str) -> Iterator[None]:
    """A network with only a loopback. Whatever still runs in it at the end is killed."""
    _run(f"ip netns add {name}")
    try:
        _run(f"ip -n {name} link set lo up")
        yield
    finally:
        for pid in _run(f"ip netns pids {name}").split():
            with suppress(ProcessLookupError):
                os.kill(int(pid), signal.SIGKILL)
        _run(f"ip netns delete {name}")


class Network:
    def __init__(self, folder: Path, hosts: tuple[str, ...]) -> None:
        self.prefix, self.hosts = f"mpimr-{os.getpid()}", hosts
        self.private = folder / "private"
        self.disks = {host: folder / f"disk-{host}" for host in hosts[1:]}
        for disk in (self.private, *self.disks.values()):
            disk.mkdir()
        enter, ssh = folder / "enter", folder / "ssh"
        enter.write_text(_ENTER.format(prefix=self.prefix, folder=shlex.quote(str(folder))))
        ssh.write_text(_SSH.format(enter=shlex.quote(str(enter))))
        for script in (enter, ssh):
            script.chmod(0o755)
        # Runs a command on the first host. Without UCX_TLS, MPICH would find shared memory.
        self.enter = [str(enter), hosts[0], "env", "UCX_TLS=tcp,self", "HYDRA_IFACE=eth0"]
        self.enter += ["HYDRA_LAUNCHER=ssh", f"HYDRA_LAUNCHER_EXEC={ssh}"]
        self.enter += [f"PRTE_MCA_plm_ssh_agent={ssh}"]

    def traffic(self) -> list[tuple[int, int]]:
        """The bytes that each host has received and sent."""
        shown = (_run(f"ip -n {self.prefix}-{host} -s -j link show eth0") for host in self.hosts)
        counts = (json.loads(text)[0]["stats64"] for text in shown)
        return [(count["rx"]["bytes"], count["tx"]["bytes"]) for count in counts]


@contextmanager
def network(
    hosts: tuple[str, ...] = HOSTS, rate: str | None = None, delay: float = 0
) -> Iterator[Network]:
    """Links carry `rate` each way, as in 100mbit. A frame takes `delay` milliseconds to cross."""
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="hosts-"))
        made, ports = Network(Path(folder), hosts), [f"port{n}" for n in range(len(hosts))]
        stack.enter_context(namespace(hub := f"{made.prefix}-hub"))
        for number, (host, port) in enumerate(zip(hosts, ports, strict=True), 1):
            stack.enter_context(namespace(name := f"{made.prefix}-{host}"))
            _run(f"ip -n {hub} link add {port} up type veth peer eth0 netns {name}")
            _run(f"ip -n {name} address add {host}/24 dev eth0")
            _run(f"ip -n {name} link set eth0 address 02:00:00:00:00:{number:02x} up")
            for side, link in ((name, "eth0"), (hub, port)) if rate else ():
                _run(
                    f"tc -n {side} qdisc add dev {link} root tbf rate {rate} burst 128k latency 1s"
                )
        if delay:
            stack.enter_context(_delaying_switch(hub, ports, delay))
        else:
            _run(f"ip -n {hub} link add switch up type bridge")
            for port in ports:
                _run(f"ip -n {hub} link set {port} master switch")
        for host in hosts:  # Linux takes up to a second to notice, and until then MPI sees no link
            while "state UP" not in _run(f"ip -n {made.prefix}-{host} link show eth0"):
                time.sleep(0.05)
        yield made


@contextmanager
def _delaying_switch(hub: str, ports: list[str], delay: float) -> Iterator[None]:
    program = [sys.executable, "-IS", Path(__file__).with_name("switch.py"), str(delay), *ports]
    with subprocess.Popen(["ip", "netns", "exec", hub, *program], stdout=subprocess.PIPE) as switch:
        try:
            switch.stdout.readline()
            yield
        finally:
            switch.kill()


def main(count: str, rate: str, delay: str, stats: str, *command: str) -> int:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # so that the namespaces are removed
    with network(addresses(int(count)), rate, float(delay)) as hosts:
        if status := subprocess.run([*hosts.enter, *command]).returncode:
            return status
        figures = json.loads(Path(stats).read_text())
        figures["counters"]["link_bytes"] = sum(sent for _, sent in hosts.traffic())
        Path(stats).write_text(json.dumps(figures))
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
