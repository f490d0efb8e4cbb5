"""Nothing public that was released has gone or changed. Additions pass."""

import json

import pytest

from released.archives import DATA
from released.surface import PARTS

RELEASED = json.loads((DATA / "surface.json").read_text())


@pytest.mark.parametrize("part", RELEASED)
def test_what_was_released_still_holds(part):
    lost = sorted({*RELEASED[part]} - {*PARTS[part]()})
    assert not lost, "no longer so:\n" + "\n".join(lost)
