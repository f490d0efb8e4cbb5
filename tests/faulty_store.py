"""An S3 server behind a proxy that records each request, and can make any go wrong."""

import http.client
import io
import json
import socket
import threading
import time
from contextlib import closing, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from bench.object_store import BUCKET, HOST, KEY, SECRET, client, free_ports, serving

SLOW = 1.5  # seconds
CODES = {403: "AccessDenied", 500: "InternalError", 503: "SlowDown"}
AS_IT_IS = {"ContentType": "application/zip"}  # SeaweedFS would compress text, which is slow


def seaweed(folder):
    """SeaweedFS, which conda-forge has. Its `weed` must be on PATH."""
    rights = {"owner": ["Admin"], KEY: ["Read", "Write", "List"]}  # an owner's write makes a bucket
    identities = [
        {"name": key, "credentials": [{"accessKey": key, "secretKey": SECRET}], "actions": may}
        for key, may in rights.items()
    ]
    (users := folder / "users.json").write_text(json.dumps({"identities": identities}))
    parts = "s3", "master", "volume", "filer"
    names = [f"{part}.port{end}" for part in parts for end in ("", ".grpc")]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    command = ["weed", "server", "-s3", f"-dir={folder}", f"-ip={HOST}", f"-ip.bind={HOST}"]
    command += [f"-s3.config={users}", "-s3.port.iceberg=0", "-master.telemetry=false"]
    command += ["-volume.max=40", "-master.volumeSizeLimitMB=1024", "-master.raftHashicorp"]
    command += [f"-{name}={port}" for name, port in ports.items()]
    return serving(command, ports["s3.port"], folder / "log", "owner")


class Request(NamedTuple):
    method: str
    path: str  # with its query
    range: str | None
    is_copy: bool

    @property
    def writes(self):
        return self.method not in ("GET", "HEAD")


class Proxy(ThreadingHTTPServer):
    """`fault(request)` may return a status, "reset", "cut", "lost", "slow" or "whole"."""

    request_queue_size = 256

    def __init__(self, port):
        super().__init__((HOST, 0), _Handler)
        self.target, self.requests, self.sent = port, [], 0
        self.fault, self.lock = lambda request: None, threading.Lock()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def handle_error(self, request, address):
        """A client that has been stopped hangs up."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def log_message(self, *arguments):
        pass

    def relay(self):
        proxy, headers = self.server, dict(self.headers)
        body = self.rfile.read(size := int(self.headers.get("Content-Length", 0)))
        if len(body) < size:
            return self.hang_up()
        is_copy = "x-amz-copy-source" in self.headers
        request = Request(self.command, unquote(self.path), self.headers["Range"], is_copy)
        with proxy.lock:
            proxy.requests.append(request)
            fault = proxy.fault(request)
        if fault == "reset":
            return self.hang_up()
        if isinstance(fault, int):
            text = f"<Error><Code>{CODES[fault]}</Code><Message>{self.path}</Message></Error>"
            return self.answer(fault, {"Content-Length": len(text)}, text.encode())
        if fault == "slow":
            time.sleep(SLOW)
        if fault == "whole":
            headers.pop("Range", None)
        with closing(http.client.HTTPConnection(HOST, proxy.target)) as server:
            server.request(self.command, self.path, body, headers)
            reply = server.getresponse()
            data = reply.read()
        if fault == "lost":  # the server has done it
            return self.hang_up()
        kept = {k: v for k, v in reply.getheaders() if k.lower() != "transfer-encoding"}
        kept.setdefault("Content-Length", len(data))
        self.answer(reply.status, kept, data[: len(data) // 2] if fault == "cut" else data)
        return self.hang_up() if fault == "cut" else None

    def answer(self, status, headers, data):
        self.send_response_only(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.server.sent += len(data)
            self.wfile.write(data)

    def hang_up(self):
        self.close_connection = True
        with suppress(OSError):
            self.connection.shutdown(socket.SHUT_RDWR)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay


class Store:
    """One test's folder in the bucket. Its own calls pass the proxy by."""

    def __init__(self, port, folder):
        self.proxy, self._s3, self._folder = Proxy(port), client(port), folder

    def close(self):
        self.proxy.shutdown()
        self.proxy.server_close()
        self._s3.close()

    def _at(self, name):
        return {"Bucket": BUCKET, "Key": f"{self._folder}/{name}"}

    def url(self, name):
        return f"s3://{BUCKET}/{self._folder}/{name}"

    def signed(self, name):
        with closing(client(self.proxy.server_port)) as s3:
            return s3.generate_presigned_url("get_object", self._at(name))

    def put(self, name, data=None):
        """With no data, the local file or folder of that name."""
        if data is None and Path(name).is_dir():
            for file in filter(Path.is_file, Path(name).rglob("*")):
                self.put(str(file))
        else:
            data = Path(name).read_bytes() if data is None else data
            self._s3.put_object(**self._at(name), Body=io.BytesIO(data), **AS_IT_IS)
        return self.url(name)

    def remove(self, name):
        self._s3.delete_object(**self._at(name))

    def names(self):
        pages = self._s3.get_paginator("list_objects_v2")
        found = pages.paginate(Bucket=BUCKET, Prefix=f"{self._folder}/").search("Contents[].Key")
        return sorted(key.partition("/")[2] for key in found if key and not key.endswith("/"))

    def contents(self):
        return {name: self._s3.get_object(**self._at(name))["Body"].read() for name in self.names()}

    def download(self):
        """Into the local folder `got`."""
        for name, data in self.contents().items():
            (path := Path("got", name)).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(data)

    def unfinished_uploads(self):
        found = self._s3.list_multipart_uploads(Bucket=BUCKET, Prefix=f"{self._folder}/")
        return [upload["Key"] for upload in found.get("Uploads", ())]
