"""Every block of the README and docs/ is run, and prints what its page shows."""

import re

import pytest
from manual import FENCE, TIMEOUT, blocks_of, run

from harness import ROOT

PAGES = {path.stem: path for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
NOT_RUN = {"README": 1, "architecture": 1, "clusters": 1, "performance": 2, "stores": 1}
LINK = re.compile(r"\]\((?!http)([^)#]*)#?([^)]*)\)")
each_page = pytest.mark.parametrize("name", PAGES)


@pytest.mark.system
@pytest.mark.timeout(TIMEOUT + 60)
@each_page
def test_a_page_runs(name, tmp_path):
    run(PAGES[name].read_text(), tmp_path)


@each_page
def test_every_block_is_run_or_declared(name):
    declared = [block.line for block in blocks_of(PAGES[name].read_text()) if not block.is_run]
    assert len(declared) == NOT_RUN.get(name, 0), declared


@each_page
def test_links_lead_somewhere(name):
    page = PAGES[name]
    for path, anchor in LINK.findall(FENCE.sub("", page.read_text())):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", FENCE.sub("", target.read_text()).lower())
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings], path


@pytest.mark.parametrize(
    ("page", "fault"),
    [
        ("Text\n\n    true\n", "line 3: a block needs a fence"),
        ("```sh\ntrue\n", "needs a fence"),
        ("```text\na sketch\n```\n", "neither run nor declared"),
        ("<!-- skip -->\n```sh\nfalse\n```\n", "unknown remark"),
        ("```python\n# job.py\n1 / 0\n```\n", "an unused file"),
        ("```sh\nfalse\ntrue\n```\n", "status 1"),
        ("```sh\nfalse && true\n```\n\n```sh\ntrue\n```\n", "status 1"),
        ("```sh\nfalse | cat\n```\n", "status 1"),
        ("<!--\n```sh\nfalse\n```\n-->\n", "status 1"),
        ("<!-- status 1 -->\n```sh\ntrue\n```\n", "status 1"),
        ("```console\n$ echo 3 rows in 0.10 s\n4 rows in 0.10 s\n```\n", "it printed\n3 rows"),
        ("```console\n$ echo unshown\n```\n", "it printed\nunshown"),
        ("```python\n1 / 0\n```\n", "ZeroDivisionError"),
        ("```pycon\n>>> 1 + 1\n3\n```\n", "Got:"),
    ],
)
def test_a_wrong_page_fails(page, fault, tmp_path):
    with pytest.raises(AssertionError, match=fault):
        run(page, tmp_path)


def test_times_and_progress_may_differ(tmp_path):
    printed = r"job: 0:02 map 5%%\nin 9.75 s (1.0 KiB/s)\nand more\n"
    run(f"```console\n$ printf '{printed}'\nin 0.10 s (2.5 MiB/s)\nand ...\n```\n", tmp_path)
