"""A real nginx on loopback that speaks HTTPS, with a certificate that it signs itself."""

import socket
import subprocess
from contextlib import contextmanager
from pathlib import Path

from harness import until

HOST = "mpimr.test"  # a browser would trust plain HTTP to localhost as it does HTTPS
CONFIGURATION = """
daemon off;
master_process off;
pid nginx.pid;
events {{}}
http {{
    access_log off;
    client_body_temp_path body;
    proxy_temp_path proxied;
    server {{
        listen 127.0.0.1:{port} ssl;
        ssl_certificate cert.pem;
        ssl_certificate_key key.pem;
        location / {{ proxy_pass {behind}; }}
    }}
}}
"""


@contextmanager
def https_proxy(behind):
    """Gives the address at which it serves the one `behind`."""
    (home := Path("nginx").resolve()).mkdir()
    words = (
        f"openssl req -x509 -newkey rsa:2048 -nodes -subj /CN={HOST} -keyout key.pem -out cert.pem"
    )
    subprocess.run(words.split(), cwd=home, check=True, capture_output=True, timeout=60)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    (home / "nginx.conf").write_text(CONFIGURATION.format(port=port, behind=behind))
    with subprocess.Popen(
        ["/usr/sbin/nginx", "-p", home, "-c", "nginx.conf", "-e", "stderr"]
    ) as nginx:
        try:
            until((home / "nginx.pid").exists)  # which it writes once it listens
            yield f"https://{HOST}:{port}"
        finally:
            nginx.terminate()
