"""The programs of the manual at 53ff3af still run, but for the upgrade steps of CHANGELOG.md."""

from pathlib import Path

import pytest
from manual import TIMEOUT, run
from released.archives import unpack

PAGES = (
    *("README", "tutorial", "recipes", "commands", "jobs", "matrices", "formats"),
    *("clusters", "recovery", "streaming", "report", "web"),
)
# Of each page, the text that has to change, and what it becomes.
CHANGES = {"formats": {"town=str, mm=float": "town=str, mm=int"}}


@pytest.mark.system
@pytest.mark.timeout(TIMEOUT + 60)
@pytest.mark.parametrize("name", PAGES)
def test_a_released_page_runs(name, tmp_path):
    unpack("53ff3af", "manual")
    page = Path(f"{name}.md").read_text()
    for old, new in CHANGES.get(name, {}).items():
        assert old in page
        page = page.replace(old, new)
    run(page, tmp_path)
