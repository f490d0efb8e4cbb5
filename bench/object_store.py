"""An S3 server on loopback, and a relay that puts it as far away as a real one.

    python -m bench.object_store PORT SECONDS

runs the relay, and prints the port that it listens on.
"""

import os
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any

HOST, BUCKET = "127.0.0.1", "data"
KEY, SECRET = "dummy-key", "dummy-secret"


def environment(port: int) -> dict[str, str]:
    """With these, a client asks this port, and looks for credentials nowhere else."""
    return {
        "AWS_ENDPOINT_URL": f"http://{HOST}:{port}",
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "no_proxy": HOST,
        "NO_PROXY": HOST,
    }


def client(port: int, key: str = KEY) -> Any:
    import botocore.config
    import botocore.session

    return botocore.session.Session().create_client(
        "s3",
        region_name="us-east-1",
        endpoint_url=f"http://{HOST}:{port}",
        aws_access_key_id=key,
        aws_secret_access_key=SECRET,
        config=botocore.config.Config(signature_version="s3v4", proxies={}),
    )


def free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        held = [stack.enter_context(socket.create_server((HOST, 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in held]


@contextmanager
def _running(command: list[str], **settings: Any) -> Iterator[subprocess.Popen[bytes]]:
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, **settings) as process:
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def serving(command: list[str], port: int, log: Path, owner: str = KEY) -> Iterator[int]:
    """Runs a server, and gives it one empty bucket."""
    with open(log, "wb") as sink, _running(command, stdout=sink, stderr=sink) as server:
        deadline = time.monotonic() + 60
        while not _listens(port):
            if server.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"the server did not start:\n{log.read_text()[-2000:]}")
            time.sleep(0.1)
        with closing(client(port, owner)) as s3:
            s3.create_bucket(Bucket=BUCKET)
        yield port


def minio(folder: Path) -> AbstractContextManager[int]:
    """Of the servers that were tried, it takes least of the cores for a range."""
    (port,) = free_ports(1)
    settings = [f"MINIO_ROOT_USER={KEY}", f"MINIO_ROOT_PASSWORD={SECRET}"]
    settings += [f"MINIO_{name}=off" for name in ("BROWSER", "UPDATE", "CALLHOME_ENABLE")]
    server = ["minio", "server", "--quiet", f"--address={HOST}:{port}", f"--certs-dir={folder}/tls"]
    return serving(["env", *settings, *server, f"{folder}/objects"], port, folder / "log")


def _listens(port: int) -> bool:
    with socket.socket() as probe:
        return not probe.connect_ex((HOST, port))


@contextmanager
def far_away(port: int, delay: float) -> Iterator[int]:
    """Yields a port at which each request waits for so many seconds."""
    command = [sys.executable, __file__, str(port), str(delay)]
    with _running(command, stdout=subprocess.PIPE) as relay:
        assert relay.stdout
        yield int(relay.stdout.readline())


def _relay(near: socket.socket, port: int, delay: float) -> None:
    """A request starts with the first bytes that a client sends after it has had an answer."""
    answered = threading.Event()
    answered.set()

    def answer() -> None:
        out, into = os.pipe()
        with suppress(OSError):
            while size := os.splice(far.fileno(), into, 1 << 20):  # which copies nothing
                answered.set()
                while size:
                    size -= os.splice(out, near.fileno(), size)
            near.shutdown(socket.SHUT_RDWR)
        os.close(out)
        os.close(into)

    with near, socket.create_connection((HOST, port)) as far, suppress(OSError):
        for end in (near, far):
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        (answering := threading.Thread(target=answer, daemon=True)).start()
        try:
            while data := near.recv(1 << 20):
                if answered.is_set():
                    answered.clear()
                    time.sleep(delay)
                far.sendall(data)
        finally:
            far.shutdown(socket.SHUT_RDWR)
            answering.join()


if __name__ == "__main__":
    with socket.create_server((HOST, 0), backlog=256) as listener:
        print(listener.getsockname()[1], flush=True)
        while True:
            arguments = listener.accept()[0], int(sys.argv[1]), float(sys.argv[2])
            threading.Thread(target=_relay, args=arguments, daemon=True).start()
