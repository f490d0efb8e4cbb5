"""These tests run inside ranks: test_in_ranks.py starts them with `mpirun pytest --with-mpi`.

Every rank runs every test, in one shared folder.
"""

import pytest

from mpimr._launch.join import join


def pytest_ignore_collect(collection_path, config):
    return None if config.getoption("--with-mpi") else True


@pytest.fixture
def world():
    return join()


@pytest.fixture
def once(world):
    """Calls a function on rank 0 while the others sleep, and returns its value on all."""

    def call(function, *arguments):
        with world.together():
            world.gather(None)  # no rank is still reading what this may replace
            return world.once(lambda: function(*arguments))

    return call


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path_factory, monkeypatch, once):
    # Only rank 0 may ask for one, since pytest first empties the base folder that all share.
    monkeypatch.chdir(once(tmp_path_factory.mktemp, "test"))
