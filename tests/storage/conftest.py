import os
from contextlib import closing

import pytest

from bench.object_store import environment
from faulty_store import Store, seaweed


@pytest.fixture(scope="session")
def s3_port(tmp_path_factory):
    with seaweed(tmp_path_factory.mktemp("store")) as port:
        yield port


@pytest.fixture
def store(s3_port, monkeypatch):
    from mpimr._storage.remote import requests

    monkeypatch.setattr(requests, "FIRST_PAUSE", 1e-4)
    with closing(Store(s3_port, os.urandom(6).hex())) as made:
        for name, value in environment(made.proxy.server_port).items():
            monkeypatch.setenv(name, value)
        requests.disconnect()
        yield made
