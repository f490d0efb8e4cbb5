from pathlib import Path

import pytest


@pytest.fixture
def numbers(_in_a_folder_of_its_own):
    Path("in.txt").write_text("".join(f"{n}\n" for n in range(1, 1001)))
